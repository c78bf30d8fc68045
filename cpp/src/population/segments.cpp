// Sums and shuffles along steps that lie end to end. They are scalar, so that their rounding does
// not depend on where in the batch they fall.
#include "population/batch.hpp"
#include "simd/random.hpp"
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

/// Sorts `first`, `first` + 1, ... by a uniform key each. With two buckets per key, few share one.
inline void shuffle_segment(std::uint64_t& stream, Size first, Size count, std::int32_t* order) {
  const auto bits = static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(count)));
  const Size buckets = Size{1} << bits;
  const Scratch<std::uint64_t> keys(count);
  const Scratch<std::uint64_t> sorted(count);
  const Scratch<std::int32_t> places(buckets + 1);
  std::memset(places.data(), 0, sizeof(std::int32_t) * (buckets + 1));
  std::uint64_t word = stream;
  for (Size i = 0; i < count; ++i) keys[i] = split_mix(word);
  stream = word;
  const auto bucket = [&](Size i) { return static_cast<Size>(keys[i] >> (52 - bits)); };
  for (Size i = 0; i < count; ++i) ++places[bucket(i) + 1];
  for (Size i = 0; i < buckets; ++i) places[i + 1] += places[i];
  for (Size i = 0; i < count; ++i) {
    const Size place = places[bucket(i)]++;
    sorted[place] = keys[i];
    order[place] = static_cast<std::int32_t>(first + i);
  }
  for (Size i = 1; i < count; ++i) {
    for (Size j = i; j > 0 && sorted[j] < sorted[j - 1]; --j) {
      sorted[j] = std::exchange(sorted[j - 1], sorted[j]);
      order[j] = std::exchange(order[j - 1], order[j]);
    }
  }
}

Size minibatch(const Minibatch& job) {
  if (job.cursor[0] >= static_cast<double>(job.epochs)) return 0;
  const auto part = static_cast<Size>(job.cursor[1]);
  Size size = 0;
  Size longest = 0;
  each_segment(job.batch.learner_index, job.batch.samples, [&](Size begin, Size end) {
    const std::int32_t learner = job.batch.learner_index[begin];
    if (part == 0) shuffle_segment(job.words[learner], begin, end - begin, job.order + begin);
    const Size each = (end - begin) / job.parts;
    const Size extra = (end - begin) % job.parts;
    const Size first = begin + part * each + smaller(part, extra);
    for (Size i = first; i < first + each + Size{part < extra}; ++i, ++size) {
      job.sample_index[size] = job.order[i];
      job.learner_index[size] = learner;
    }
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
