// The rules for the running moments of observed numbers, for a vector of learners or for one.
#pragma once

#include "population/alone.hpp"
#include "softpg/normalisation.hpp"

namespace softpg::SOFTPG_TARGET {

inline double* statistic(const Moments& moments, Size number, Moments::Statistic which) {
  return moments.statistics[number * Moments::statistic_count + which];
}

/// Puts one of the numbers in standard units.
struct Standardiser {
  double limit;
  double span;
  bool adapts;
  const double* centres;
  const double* gains;

  Standardiser(const Moments& moments, Size number)
      : limit(moments.constants[Moments::limit][number]),
        span(moments.constants[Moments::span][number]),
        adapts(moments.constants[Moments::reach][number] > 0),
        centres(statistic(moments, number, Moments::centre)),
        gains(statistic(moments, number, Moments::gain)) {}

  /// own(line) gives each lane its learner's entry.
  template <class Number>
  Number operator()(Number x, auto own) const {
    return adapts ? clip((x - own(centres)) * own(gains), -limit, limit) : x * span;
  }
};

/// Takes in number(0) to number(size - 1). Step t has weight t, so that the first steps of a run
/// are soon forgotten.
template <class L>
void take_in_numbers(const Moments& moments, L learners, auto live, Size size, auto number) {
  using Doubles = typename L::V;
  double* counts = moments.statistics[moments.statistics.count - 1];
  const Doubles count = learners.load(counts) + 1.0;
  const Doubles rate = 2.0 / (count + 1.0);
  learners.update(counts, live, count);
  for (Size i = 0; i < size; ++i) {
    const auto constant = [&](Moments::Constant which) { return moments.constants[which][i]; };
    if (constant(Moments::reach) == 0) continue;
    const auto row = [&](Moments::Statistic which) { return statistic(moments, i, which); };
    const Doubles gap = number(i) - learners.load(row(Moments::mean));
    const Doubles mean = learners.load(row(Moments::mean)) + rate * gap;
    const Doubles variance =
        (1.0 - rate) * (learners.load(row(Moments::variance)) + rate * gap * gap);
    const Doubles reach = xsimd::sqrt(variance) * constant(Moments::reach);
    const Doubles low = clip(mean - reach, constant(Moments::lowest), constant(Moments::highest));
    const Doubles high = clip(mean + reach, constant(Moments::lowest), constant(Moments::highest));
    learners.update(row(Moments::mean), live, mean);
    learners.update(row(Moments::variance), live, variance);
    learners.update(row(Moments::centre), live, (low + high) * 0.5);
    learners.update(row(Moments::gain), live,
                    2 * constant(Moments::span) / xsimd::max(high - low, Doubles(1e-150)));
  }
}

}  // namespace softpg::SOFTPG_TARGET
