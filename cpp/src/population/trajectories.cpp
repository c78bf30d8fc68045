// Keeping each sample's past steps, and handing them back as a batch.
#include "population/batch.hpp"
#include "simd/transpose.hpp"
#include "softpg/operations.hpp"

namespace softpg::SOFTPG_TARGET {

/// Rows that lie anywhere, from some sample on.
template <class T>
struct StepRows {
  T* const* rows;
  Size first = 0;
  T* operator[](Size row) const { return rows[row] + first; }
};

/// Writes the integers of one chunk's next steps, and notes where their reals go. A sample that is
/// not active writes past its end, which does no harm.
Size begin_steps(const Append& given, auto integers, Size begin, Size end, std::int64_t* starts) {
  const Append job = given;  // No store can change a copy.
  const Trajectories& kept = job.trajectories;
  Size longest = 0;
  for (Size sample = begin; sample < end; ++sample) {
    const Size length = kept.lengths[sample];
    if (length < 0 || length >= kept.capacity) fail("trajectory %td is full", sample);
    const Size step = sample * kept.capacity + length;
    const Size start = starts[sample - begin] = step * kept.num_reals;
    __builtin_prefetch(kept.integers + (step + 2) * integers, 1, 2);
    __builtin_prefetch(kept.reals + start + 2 * kept.num_reals - 1, 1, 2);
    for (Size i = 0; i < integers; ++i)
      kept.integers[step * integers + i] = job.integers[i][sample];
    const Size grown = length + Size{is_active(job.batch, sample)};
    kept.lengths[sample] = static_cast<std::int32_t>(grown);
    longest = larger(longest, grown);
  }
  return longest;
}

Size append(const Append& job) {
  const Trajectories& kept = job.trajectories;
  for (Size begin = 0; begin < job.batch.samples; begin += chunk_samples) {
    const Size end = smaller(job.batch.samples, begin + chunk_samples);
    std::int64_t starts[chunk_samples];
    const Size longest = with_count<2>(kept.num_integers, [&](auto integers) {
      return begin_steps(job, integers, begin, end, starts);
    });
    *job.alarm |= longest >= *job.limit;
    transpose(RowList<double>{kept.reals, starts, kept.num_reals}, end - begin,
              StepRows<const double>{job.reals, begin});
  }
  *kept.cursor = 0;
  return 0;
}

/// Lists the trajectories of a chunk that are due, and returns how many there are.
inline Size list_due(const Collect& job, Size quota, Size begin, Size end, std::int32_t* due) {
  Size count = 0;
  // Samples that share a learner hand over their rollouts together, active or not.
  const bool* active = job.quota > 0 ? nullptr : job.batch.active;
  each_active_between(active, begin, end, [&, job](auto lanes, Live live) {
    if (job.terminated) live = live & (lanes.load(job.terminated) | lanes.load(job.truncated));
    if (quota > 0) live = live & (lanes.load(job.trajectories.lengths) >= Doubles(double(quota)));
    count += lanes.list(due + count, live);
    return 0;
  });
  return count;
}

/// The length from which a trajectory is due.
inline Size quota_of(const Collect& job) {
  for (Size i = 0; job.quota > 0 && job.learner_index && i < job.batch.samples; ++i) {
    if (job.trajectories.lengths[i] >= job.quota) return 1;
  }
  return job.quota;
}

/// Lays out one trajectory's integers from position `first`, and notes where its reals are.
void lay_out(const Collect& job, auto integers, Size sample, Size first, std::int64_t* starts) {
  const Trajectories& kept = job.trajectories;
  const Size length = kept.lengths[sample];
#pragma GCC unroll 1
  for (Size t = 0; t < length; ++t) {
    const Size step = sample * kept.capacity + t;
    starts[first + t] = step * kept.num_reals;
    __builtin_prefetch(kept.reals + starts[first + t], 0, 2);
    job.sample_index[first + t] = static_cast<std::int32_t>(sample);
    for (Size i = 0; i < integers; ++i)
      job.integers[i][first + t] = kept.integers[step * integers + i];
  }
  for (Size t = 0; job.learner_index && t < length; ++t)
    job.learner_index[first + t] = job.batch.learner_index[sample];
}

/// Lays out the trajectories from the cursor on that fit, and returns their steps.
Size lay_out_due(const Collect job, auto integers, std::int64_t* starts) {
  const Trajectories& kept = job.trajectories;
  const Size quota = quota_of(job);
  Size steps = 0;
  for (Size begin = *kept.cursor; begin < job.batch.samples; begin += chunk_samples) {
    std::int32_t due[chunk_samples + width<double>];
    const Size count =
        list_due(job, quota, begin, smaller(job.batch.samples, begin + chunk_samples), due);
    for (Size i = 0; i < count; ++i)
      __builtin_prefetch(kept.integers + due[i] * kept.capacity * integers);
    for (Size i = 0; i < count; ++i) {
      const Size length = kept.lengths[due[i]];
      if (length < 0 || length > kept.capacity) fail("trajectory %d is damaged", due[i]);
      *kept.cursor = due[i];
      if (steps + length > job.room) return steps;
      lay_out(job, integers, due[i], steps, starts);
      steps += length;
      if (job.empties) kept.lengths[due[i]] = 0;
    }
  }
  *kept.cursor = job.batch.samples;
  return steps;
}

Size collect(const Collect& job) {
  const Trajectories& kept = job.trajectories;
  if (*kept.cursor < 0 || *kept.cursor >= job.batch.samples) return 0;
  const Scratch<std::int64_t> starts(job.room);
  const Size steps = with_count<2>(
      kept.num_integers, [&](auto integers) { return lay_out_due(job, integers, starts.data()); });
  transpose(RowList<const double>{kept.reals, starts.data(), kept.num_reals}, steps,
            StepRows<double>{job.reals});
  return *job.steps = steps;
}

/// Steps are dropped several at a time, as the rest must be moved.
Size fade(const Fade& job) {
  const Trajectories& kept = job.trajectories;
  for (Size sample = 0; sample < job.batch.samples; ++sample) {
    const Size length = kept.lengths[sample];
    if (!is_active(job.batch, sample) || length < 1 || length > kept.capacity) continue;
    double* reals = kept.reals + sample * kept.capacity * kept.num_reals;
    std::int32_t* integers = kept.integers + sample * kept.capacity * kept.num_integers;
    Size left = 0;
    for (double product = 1; left < smaller(length, job.longest); ++left) {
      product *= reals[(length - 1 - left) * kept.num_reals + job.column];
      if (!(product >= job.faded)) break;
    }
    const Size dropped = length - left;
    if (left > 0 && dropped <= 4 + length / 8) continue;
    std::memmove(reals, reals + dropped * kept.num_reals, sizeof *reals * left * kept.num_reals);
    std::memmove(integers, integers + dropped * kept.num_integers,
                 sizeof *integers * left * kept.num_integers);
    kept.lengths[sample] = static_cast<std::int32_t>(left);
  }
  return 0;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Append, append)
SOFTPG_KERNEL(Collect, collect)
SOFTPG_KERNEL(Fade, fade)
}  // namespace softpg
