// Running means and variances of a population's observed numbers, and the numbers in those units.
#include "population/moments.hpp"

namespace softpg::SOFTPG_TARGET {

[[gnu::flatten]] Size standardise(const Standardise& given) {
  const Standardise job = given;
  for (Size i = 0; i < job.numbers.count; ++i) {
    const Standardiser standard(job.moments, i);
    each_vector<double>(0, job.batch.samples, [&](auto lanes) {
      const auto own = [&](const double* line) { return per_learner(job.batch, lanes, line); };
      lanes.store(job.out[i], standard(lanes.load(job.numbers[i]), own));
    });
  }
  return 0;
}

Size track_moments(const TrackMoments& given) {
  const TrackMoments job = given;
  return each_learner(job.batch, [job](auto samples, auto learners, Live live) {
    take_in_numbers(job.moments, learners, live, job.numbers.count,
                    [&](Size i) { return samples.load(job.numbers[i]); });
    return 0;
  });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Standardise, standardise)
SOFTPG_KERNEL(TrackMoments, track_moments)
}  // namespace softpg
