// Walking a batch of samples, a vector at a time.
#pragma once

#include "simd/lanes.hpp"
#include "softpg/population.hpp"

namespace softpg::SOFTPG_TARGET {

using Live = Flags<double>;

/// Calls body(lanes, live) on each vector in [begin, end) that has an active sample, and returns
/// the results' bitwise or. The body is a copy, so the compiler knows that no store changes it.
template <class Body>
[[gnu::flatten]] Size each_active_vector(const bool* active, Size begin, Size end, Body body) {
  Size result = 0;
  each_vector<double>(begin, end, [&](auto lanes) {
    const Live live = lanes.load_or(active, true);
    if (xsimd::any(live)) result |= body(lanes, live);
  });
  return result;
}

template <class Body>
[[gnu::flatten]] Size first_alone(const Body& body) {
  const Lanes<double, false> one{0, 1};
  return body(one, one.in_use());
}

/// The same, but a single sample is spared the copy and the loop.
template <class Body>
[[gnu::always_inline]] inline Size each_active_between(const bool* active, Size begin, Size end,
                                                       const Body& body) {
#ifdef __AVX512F__
  if (end == 1 && begin == 0) {
    return active == nullptr || *active ? first_alone(body) : 0;
  }
#endif
  return each_active_vector(active, begin, end, body);
}

/// The same for a whole batch, whose samples each cost about `cost` elements of work.
template <class Body>
[[gnu::always_inline]] inline Size each_active(const Batch& batch, Size cost, const Body& body) {
  if (batch.samples <= 64) return each_active_between(batch.active, 0, batch.samples, body);
  return in_parallel(batch.samples, cost, 64, [&](Size begin, Size end) {
    return each_active_vector(batch.active, begin, end, body);
  });
}

/// Samples that go through one pass of a kernel before the next, so that no load waits on a store.
constexpr Size chunk_samples = 128;

/// Calls body(begin, end) on each chunk, and returns the results' bitwise or.
template <class Body>
Size each_chunk(Size samples, Size cost, Body body) {
  return in_parallel(samples, cost, chunk_samples, [&](Size begin, Size end) {
    Size result = 0;
    for (; begin < end; begin += chunk_samples)
      result |= body(begin, smaller(end, begin + chunk_samples));
    return result;
  });
}

/// The same rows, with a count that the compiler may know.
template <class T>
Rows<T> counted(const Rows<T>& rows, Size count) {
  return {rows.data, rows.stride, count};
}

inline Size learner_of(const Batch& batch, Size sample) {
  return batch.learner_index ? batch.learner_index[sample] : sample;
}

inline bool is_active(const Batch& batch, Size sample) {
  return batch.active == nullptr || batch.active[sample];
}

inline bool takes_part(const Batch& batch, const double* where, Size sample) {
  return is_active(batch, sample) && (where == nullptr || where[sample] != 0);
}

/// Whether the first `count` of each row are all from 0 to `limit` - 1.
inline bool all_below(const Rows<const std::int32_t>& rows, Size count, Size limit) {
  using Words = Vector<std::uint32_t>;
  const auto words = [&](Size row) { return reinterpret_cast<const std::uint32_t*>(rows[row]); };
  const auto bound = static_cast<std::uint32_t>(limit);
  if (count < width<float>) {
    bool sound = true;
    for (Size i = 0; i < count; ++i) {
      for (Size row = 0; row < rows.count; ++row) sound &= words(row)[i] < bound;
    }
    return sound;
  }
  Words greatest(0);
  for (Size row = 0; row < rows.count; ++row) {
    const Size last = count - width<float>;
    Words top = Words::load_unaligned(words(row) + last);
    for (Size i = 0; i < last; i += width<float>)
      top = xsimd::max(top, Words::load_unaligned(words(row) + i));
    greatest = xsimd::max(greatest, top);
  }
  return rows.count == 0 || xsimd::all(greatest < Words(bound));
}

inline bool all_below(const std::int32_t* numbers, Size count, Size limit) {
  return all_below({numbers, 0, 1}, count, limit);
}

[[gnu::always_inline]] inline void check_rows(const Batch& batch,
                                              const Rows<const std::int32_t>& rows, Size limit) {
  const bool is_one = batch.samples == 1 && rows.count == 1;
  if (is_one ? *rows.data < 0 || *rows.data >= limit : !all_below(rows, batch.samples, limit))
    fail("a feature is out of range");
}

/// Calls body(begin, end) on each run of equal numbers.
template <class Body>
void each_segment(const std::int32_t* groups, Size count, Body body) {
  using Words = Vector<std::int32_t>;
  for (Size begin = 0, end = 0; begin < count; begin = end) {
    const Words group(groups[begin]);
    while (end + width<float> <= count && xsimd::all(Words::load_unaligned(groups + end) == group))
      end += width<float>;
    while (end < count && groups[end] == groups[begin]) ++end;
    body(begin, end);
  }
}

/// Calls body(samples, learners, live) with the lanes of some active samples and of their learners.
/// Samples that may share a learner come one at a time, in order.
template <class Body>
Size each_learner(const Batch& batch, Body body) {
  if (batch.learner_index == nullptr) {
    return each_active_between(batch.active, 0, batch.samples,
                               [body](auto lanes, Live live) { return body(lanes, lanes, live); });
  }
  for (Size sample = 0; sample < batch.samples; ++sample) {
    const Lanes<double, false> one{sample, 1};
    if (is_active(batch, sample)) body(one, one.at(batch.learner_index[sample]), one.in_use());
  }
  return 0;
}

/// Each sample's entry of an array that has one per learner.
template <class L, class T>
auto per_learner(const Batch& batch, L lanes, const T* values) {
  return batch.learner_index ? lanes.pick(values, batch.learner_index) : lanes.load(values);
}

}  // namespace softpg::SOFTPG_TARGET
