// Sums and shuffles along steps that lie end to end. They are scalar, so that their rounding does
// not depend on where in the batch they fall.
#include "population/batch.hpp"
#include "simd/random.hpp"
#include "simd/sort.hpp"
#include "softpg/operations.hpp"

namespace softpg::SOFTPG_TARGET {

/// In NumPy's order: by halves, and eight at a time.
inline double pairwise_sum(const double* terms, Size count) {
  if (count > 128) {
    const Size half = count / 16 * 8;
    return pairwise_sum(terms, half) + pairwise_sum(terms + half, count - half);
  }
  double sums[8] = {};
  Size i = 0;
  for (; i + 8 <= count; i += 8) {
    for (Size j = 0; j < 8; ++j) sums[j] += terms[i + j];
  }
  double sum =
      ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
  for (; i < count; ++i) sum += terms[i];
  return sum;
}

inline void discounted_sums(const Segments job) {
  double sum = 0;
  for (Size i = job.batch.samples - 1, later = -1; i >= 0; later = job.groups[i--]) {
    const double tail = job.tails ? job.tails[job.groups[i]] : 0;
    job.out[i] = sum = job.terms[i] + job.decays[i] * (job.groups[i] == later ? sum : tail);
  }
}

inline double summary(const Segments& job, Size begin, Size count) {
  if (job.kind == Segments::is_last) return 0;
  if (job.kind == Segments::count) return static_cast<double>(count);
  const double* terms = job.terms + begin;
  if (job.kind == Segments::sum) return pairwise_sum(terms, count);
  if (job.kind == Segments::mean) return pairwise_sum(terms, count) / static_cast<double>(count);
  double result = terms[0];
  for (Size i = 1; job.kind == Segments::max && i < count; ++i)
    result = terms[i] > result || __builtin_isnan(terms[i]) ? terms[i] : result;
  return result;
}

Size segments(const Segments& job) {
  if (job.kind == Segments::discounted_sum) {
    if (job.tails && !all_below(job.groups, job.batch.samples, job.num_groups))
      fail("a group is out of range");
    discounted_sums(job);
    return 0;
  }
  each_segment(job.groups, job.batch.samples, [job](Size begin, Size end) {
    if (job.kind == Segments::following) {
      for (Size i = begin; i < end; ++i) job.out[i] = i + 1 < end ? job.terms[i + 1] : 0;
      return;
    }
    const double result = summary(job, begin, end - begin);
    each_vector<double>(begin, end, [&](auto lanes) { lanes.store(job.out, Doubles(result)); });
    if (job.kind == Segments::is_last) job.out[end - 1] = 1;
  });
  return 0;
}

/// Sorts `first`, `first` + 1, ... by a uniform key each. What is sorted is a number of type T with
/// the key's leading bits and then its place. The rare ties are settled by the whole keys.
template <class T>
void shuffle_segment(std::uint64_t& stream, Size first, Size count, std::int32_t* order) {
  constexpr int bits = 8 * sizeof(T) - 3;  // Under a leading 001, any bits make a normal number.
  const auto room = std::bit_ceil(static_cast<Bits<T>>(larger(count, width<T>)));
  const Scratch<std::uint64_t> keys(count);
  const Scratch<T> numbers(room);
  std::uint64_t word = stream;
  for (Size i = 0; i < count; ++i) {
    keys[i] = split_mix(word);
    const auto leading = static_cast<Bits<T>>(keys[i] << 12 >> (64 - bits));
    numbers[i] = std::bit_cast<T>(Bits<T>{1} << bits | (leading & -room) | static_cast<Bits<T>>(i));
  }
  stream = word;
  for (Size i = count; i < Size(room); ++i) numbers[i] = infinity<T>;
  sort(numbers.data(), room);
  const auto sorted = [&](Size i) { return std::bit_cast<Bits<T>>(numbers[i]); };
  Bits<T> ties = 0;
  for (Size i = 0; i < count; ++i)
    order[i] = static_cast<std::int32_t>(first) + static_cast<std::int32_t>(sorted(i) & (room - 1));
  for (Size i = 1; i < count; ++i) ties += Bits<T>{(sorted(i) ^ sorted(i - 1)) < room};
  for (Size i = 1; ties > 0 && i < count; ++i) {
    for (Size j = i; j > 0 && keys[order[j] - first] < keys[order[j - 1] - first]; --j)
      order[j] = std::exchange(order[j - 1], order[j]);
  }
}

Size minibatch(const Minibatch& job) {
  if (job.cursor[0] >= static_cast<double>(job.epochs)) return 0;
  const auto part = static_cast<Size>(job.cursor[1]);
  Size size = 0;
  Size longest = 0;
  each_segment(job.batch.learner_index, job.batch.samples, [&](Size begin, Size end) {
    const std::int32_t learner = job.batch.learner_index[begin];
    const auto mix = end - begin <= 4096 ? shuffle_segment<float> : shuffle_segment<double>;
    if (part == 0) mix(job.words[learner], begin, end - begin, job.order + begin);
    const Size each = (end - begin) / job.parts;
    const Size extra = (end - begin) % job.parts;
    const Size first = begin + part * each + smaller(part, extra);
    const Size count = each + Size{part < extra};
    std::memcpy(job.sample_index + size, job.order + first, count * sizeof *job.order);
    for (Size i = 0; i < count; ++i) job.learner_index[size + i] = learner;
    size += count;
    longest = larger(longest, end - begin);
  });
  const bool is_last = part + 1 >= smaller(job.parts, longest);
  job.cursor[0] += is_last ? 1 : 0;
  job.cursor[1] = is_last ? 0 : job.cursor[1] + 1;
  return *job.size = size;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Segments, segments)
SOFTPG_KERNEL(Minibatch, minibatch)
}  // namespace softpg
