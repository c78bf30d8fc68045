// Keeping each sample's past steps, and handing them back as a batch.
#include "population/batch.hpp"

namespace softpg::SOFTPG_TARGET {

/// Trajectories outgrow the cache, and each step is in a place of its own.
template <class Job>
void prefetch(const Job& job, Size step) {
  const double* reals = job.trajectories.reals + step * (job.reals.count + 2);
  __builtin_prefetch(reals);
  __builtin_prefetch(reals + job.reals.count + 1);
  __builtin_prefetch(job.trajectories.integers + step * job.integers.count);
}

constexpr Size prefetch_distance = 24;

Size remember(const Remember& given) {
  const Remember job = given;
  const Trajectories& kept = job.trajectories;
  Size longest = 0;
  each_active_between(job.batch.active, 0, job.batch.samples, [&](auto lanes, Live live) {
    each_set(live, [&](Size lane) {
      const Size sample = lanes.start + lane;
      const Size length = kept.lengths[sample];
      if (length < 0 || length >= kept.capacity) fail("trajectory %td is full", sample);
      const Size ahead = smaller(sample + prefetch_distance, job.batch.samples - 1);
      prefetch(job, kept.lengths[ahead] * job.batch.samples + ahead);
      const Size step = length * job.batch.samples + sample;
      double* reals = kept.reals + step * (job.reals.count + 2);
      std::int32_t* integers = kept.integers + step * job.integers.count;
      reals[0] = job.terms[sample];
      reals[1] = job.decays[sample];
      for (Size i = 0; i < job.reals.count; ++i) reals[i + 2] = job.reals[i][sample];
      for (Size i = 0; i < job.integers.count; ++i) integers[i] = job.integers[i][sample];
      longest = larger(longest, ++kept.lengths[sample]);
    });
    return 0;
  });
  return longest;
}

Size recall(const Recall& given) {
  const Recall job = given;
  const Trajectories& kept = job.trajectories;
  Size first = 0;
  for (Size i = 0; i < job.chosen_count; ++i) {
    const Size sample = job.chosen[i];
    const Size length = sample >= 0 && sample < job.samples ? kept.lengths[sample] : -1;
    if (length < 0 || length > smaller(kept.capacity, job.steps - first)) {
      fail("trajectory %td does not fit the batch", sample);
    }
    const Size next = job.chosen[smaller(i + 1, job.chosen_count - 1)];
    for (Size t = 0; next >= 0 && next < job.samples && t < kept.lengths[next]; ++t)
      prefetch(job, t * job.samples + next);
    // The sum is scalar so that its rounding does not depend on where in the batch it falls.
    double sum = 0;
    for (Size t = length - 1; t >= 0; --t) {
      const Size step = t * job.samples + sample;
      const double* reals = kept.reals + step * (job.reals.count + 2);
      const std::int32_t* integers = kept.integers + step * job.integers.count;
      sum = reals[0] + reals[1] * sum;
      job.sums[first + t] = sum;
      for (Size k = 0; k < job.reals.count; ++k) job.reals[k][first + t] = reals[k + 2];
      for (Size k = 0; k < job.integers.count; ++k) job.integers[k][first + t] = integers[k];
    }
    first += length;
  }
  return 0;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Remember, remember)
SOFTPG_KERNEL(Recall, recall)
}  // namespace softpg
