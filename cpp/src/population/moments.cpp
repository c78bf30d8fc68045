// Running means and variances of observed numbers, and the numbers in those units.
#include "population/batch.hpp"
#include "softpg/normalisation.hpp"

namespace softpg::SOFTPG_TARGET {

inline double* statistic(const Moments& moments, Size number, Moments::Statistic which) {
  return moments.statistics[number * Moments::statistic_count + which];
}

[[gnu::flatten]] Size standardise(const Standardise& given) {
  const Standardise job = given;
  for (Size i = 0; i < job.numbers.count; ++i) {
    const double limit = job.moments.constants[Moments::limit][i];
    const double span = job.moments.constants[Moments::span][i];
    const bool adapts = job.moments.constants[Moments::reach][i] > 0;
    const double* centres = statistic(job.moments, i, Moments::centre);
    const double* gains = statistic(job.moments, i, Moments::gain);
    each_vector<double>(0, job.batch.samples, [&](auto lanes) {
      const Doubles x = lanes.load(job.numbers[i]);
      if (!adapts) return lanes.store(job.out[i], x * span);
      const Doubles centred = x - per_learner(job.batch, lanes, centres);
      lanes.store(job.out[i], clip(centred * per_learner(job.batch, lanes, gains), -limit, limit));
    });
  }
  return 0;
}

/// Step t has weight t, so that the first steps of a run are soon forgotten.
Size track_moments(const TrackMoments& given) {
  const TrackMoments job = given;
  return each_learner(job.batch, [job](auto samples, auto learners, Live live) {
    const Moments& moments = job.moments;
    double* counts = moments.statistics[moments.statistics.count - 1];
    const Doubles count = learners.load(counts) + 1.0;
    const Doubles rate = 2.0 / (count + 1.0);
    learners.update(counts, live, count);
    for (Size i = 0; i < job.numbers.count; ++i) {
      const auto constant = [&](Moments::Constant which) { return moments.constants[which][i]; };
      if (constant(Moments::reach) == 0) continue;
      const auto row = [&](Moments::Statistic which) { return statistic(moments, i, which); };
      const Doubles gap = samples.load(job.numbers[i]) - learners.load(row(Moments::mean));
      const Doubles mean = learners.load(row(Moments::mean)) + rate * gap;
      const Doubles variance =
          (1.0 - rate) * (learners.load(row(Moments::variance)) + rate * gap * gap);
      const Doubles reach = xsimd::sqrt(variance) * constant(Moments::reach);
      const Doubles low = clip(mean - reach, constant(Moments::lowest), constant(Moments::highest));
      const Doubles high =
          clip(mean + reach, constant(Moments::lowest), constant(Moments::highest));
      learners.update(row(Moments::mean), live, mean);
      learners.update(row(Moments::variance), live, variance);
      learners.update(row(Moments::centre), live, (low + high) * 0.5);
      learners.update(row(Moments::gain), live,
                      2 * constant(Moments::span) / xsimd::max(high - low, Doubles(1e-150)));
    }
    return 0;
  });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Standardise, standardise)
SOFTPG_KERNEL(TrackMoments, track_moments)
}  // namespace softpg
