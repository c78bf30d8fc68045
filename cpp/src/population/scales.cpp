// Keeping the scales of a population's rewards and advantages.
#include "population/scales.hpp"

namespace softpg::SOFTPG_TARGET {

Size track_rewards(const TrackRewards& given) {
  const TrackRewards job = given;
  return each_learner(job.batch, [job]<class L>(L samples, L learners, Live live) {
    const Live terminated = samples.load(job.terminated);
    ScalesOf<L>{job.scales, learners}.track_reward(
        live, samples.load(job.rewards), zero_unless(~terminated, samples.load(job.discounts)),
        terminated);
    return 0;
  });
}

inline void normalise_segment(const Normalise& job, Size begin, Size end) {
  using Some = Lanes<double, true>;
  double count = 0;
  double squares[4] = {};
  for (Size i = begin; i < end; ++i) {
    if (!is_active(job.batch, i)) continue;
    count += 1;
    squares[(i - begin) % 4] += job.advantages[i] * job.advantages[i];
  }
  Scales own = job.scales;
  own.rows.data += job.batch.learner_index[begin];
  const double sum = (squares[0] + squares[1]) + (squares[2] + squares[3]);
  const Doubles gain(ScalesOf<Alone>{own, {}}.track_advantages(count > 0, count, sum));
  each_vector<double>(begin, end, [&](auto lanes) {
    lanes.store(job.out, ScalesOf<Some>::normalised(lanes.load(job.advantages), gain));
  });
}

[[gnu::flatten]] Size normalise_advantages(const Normalise& given) {
  const Normalise job = given;
  if (job.batch.learner_index != nullptr) {
    each_segment(job.batch.learner_index, job.batch.samples,
                 [&](Size begin, Size end) { normalise_segment(job, begin, end); });
    return 0;
  }
  return each_active_between(
      job.batch.active, 0, job.batch.samples, [job]<class L>(L lanes, Live live) {
        const Doubles x = lanes.load(job.advantages);
        const Doubles gain =
            ScalesOf<L>{job.scales, lanes}.track_advantages(live, Doubles(1), x * x);
        lanes.store(job.out, ScalesOf<L>::normalised(x, gain));
        return 0;
      });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(TrackRewards, track_rewards)
SOFTPG_KERNEL(Normalise, normalise_advantages)
}  // namespace softpg
