// Keeping each sample's past steps, and handing them back as a batch.
#include "population/batch.hpp"
#include "simd/transpose.hpp"

namespace softpg::SOFTPG_TARGET {

/// The term and the decay come before a step's other reals.
constexpr Size header = 2;

/// The lines of reals that a step is made of, from some sample on.
template <class T>
struct StepRows {
  T* terms;
  T* decays;
  Rows<T> reals;
  Size first = 0;
  T* operator[](Size line) const {
    return (line == 0 ? terms : line == 1 ? decays : reals[line - header]) + first;
  }
};

/// Writes the integers of one chunk's next steps, and notes where their reals go. A sample that is
/// not active writes past its end, which does no harm.
Size begin_steps(const Remember& given, auto integers, Size begin, Size end, std::int64_t* starts) {
  const Remember job = given;  // No store can change a copy.
  const Trajectories& kept = job.trajectories;
  Size longest = 0;
  for (Size sample = begin; sample < end; ++sample) {
    const Size length = kept.lengths[sample];
    if (length < 0 || length >= kept.capacity) fail("trajectory %td is full", sample);
    const Size step = sample * kept.capacity + length;
    const Size start = starts[sample - begin] = step * (header + job.reals.count);
    __builtin_prefetch(kept.integers + (step + 2) * integers, 1, 2);
    __builtin_prefetch(kept.reals + start + 2 * (header + job.reals.count) - 1, 1, 2);
    for (Size i = 0; i < integers; ++i)
      kept.integers[step * integers + i] = job.integers[i][sample];
    const Size grown = length + Size{is_active(job.batch, sample)};
    kept.lengths[sample] = static_cast<std::int32_t>(grown);
    longest = larger(longest, grown);
  }
  return longest;
}

Size remember(const Remember& job) {
  Size longest = 0;
  for (Size begin = 0; begin < job.batch.samples; begin += chunk_samples) {
    const Size end = smaller(job.batch.samples, begin + chunk_samples);
    std::int64_t starts[chunk_samples];
    longest = larger(longest, with_count<2>(job.integers.count, [&](auto integers) {
                       return begin_steps(job, integers, begin, end, starts);
                     }));
    transpose(RowList<double>{job.trajectories.reals, starts, header + job.reals.count},
              end - begin, StepRows<const double>{job.terms, job.decays, job.reals, begin});
  }
  return longest;
}

/// Lists the trajectories to take, and returns how many there are.
inline Size list_chosen(const Recall& job, std::int32_t* chosen) {
  Size count = 0;
  each_active_between(job.batch.active, 0, job.batch.samples, [&, job](auto lanes, Live live) {
    if (job.terminated) live = live & (lanes.load(job.terminated) | lanes.load(job.truncated));
    count += lanes.list(chosen + count, live);
    return 0;
  });
  return count;
}

/// Lays out one trajectory's integers from position `first`, and notes where its reals are.
void lay_out(const Recall& job, auto integers, Size sample, Size first, std::int64_t* starts) {
  const Trajectories& kept = job.trajectories;
  const Size length = kept.lengths[sample];
  const auto learner = static_cast<std::int32_t>(learner_of(job.batch, sample));
#pragma GCC unroll 1
  for (Size t = 0; t < length; ++t) {
    const Size step = sample * kept.capacity + t;
    starts[first + t] = step * (header + job.reals.count);
    __builtin_prefetch(kept.reals + starts[first + t], 0, 2);
    job.learner_index[first + t] = learner;
    for (Size i = 0; i < integers; ++i)
      job.integers[i][first + t] = kept.integers[step * integers + i];
  }
}

/// Turns one trajectory's terms into sums. They are scalar, so that their rounding does not depend
/// on where in the batch they fall.
inline void add_up(const Recall& job, Size sample, Size first, const double* decays) {
  const Size end = first + job.trajectories.lengths[sample];
  double sum = job.terminated && !job.terminated[sample] ? job.tails[sample] : 0;
  for (Size i = end - 1; i >= first; --i) job.sums[i] = sum = job.sums[i] + decays[i] * sum;
  for (Size i = first; job.totals != nullptr && i < end; ++i) job.totals[i] = sum;
}

Size recall_steps(const Recall job, auto integers) {
  const Trajectories& kept = job.trajectories;
  const Scratch<std::int32_t> chosen(job.batch.samples + width<double>);
  const Size count = list_chosen(job, chosen.data());
  Size steps = 0;
  for (Size i = 0; i < count; ++i) {
    const Size length = kept.lengths[chosen[i]];
    if (length < 0 || length > kept.capacity) fail("trajectory %d is damaged", chosen[i]);
    steps += length;
    __builtin_prefetch(kept.integers + chosen[i] * kept.capacity * integers);
  }
  *job.steps = steps > job.room ? -steps : steps;
  if (steps > job.room) return 0;
  const Scratch<std::int64_t> starts(steps);
  const Scratch<double> decays(steps);
  for (Size i = 0, first = 0; i < count; first += kept.lengths[chosen[i++]]) {
    lay_out(job, integers, chosen[i], first, starts.data());
  }
  transpose(RowList<const double>{kept.reals, starts.data(), header + job.reals.count}, steps,
            StepRows<double>{job.sums, decays.data(), job.reals});
  for (Size i = 0, first = 0; i < count; ++i) {
    add_up(job, chosen[i], first, decays.data());
    first += job.terminated ? std::exchange(kept.lengths[chosen[i]], 0) : kept.lengths[chosen[i]];
  }
  return 0;
}

Size recall(const Recall& job) {
  return with_count<2>(job.integers.count,
                       [&](auto integers) { return recall_steps(job, integers); });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Remember, remember)
SOFTPG_KERNEL(Recall, recall)
}  // namespace softpg
