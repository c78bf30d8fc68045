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

/// Sets a number's range from its moments.
template <class L>
void set_range(const Moments& moments, L learners, auto due, Size i) {
  using Doubles = typename L::V;
  const auto constant = [&](Moments::Constant which) { return moments.constants[which][i]; };
  const auto row = [&](Moments::Statistic which) { return statistic(moments, i, which); };
  const Doubles mean = learners.load(row(Moments::mean));
  const Doubles reach =
      xsimd::sqrt(learners.load(row(Moments::variance))) * constant(Moments::reach);
  const Doubles low = clip(mean - reach, constant(Moments::lowest), constant(Moments::highest));
  const Doubles high = clip(mean + reach, constant(Moments::lowest), constant(Moments::highest));
  learners.update(row(Moments::centre), due, (low + high) * 0.5);
  learners.update(row(Moments::gain), due,
                  2 * constant(Moments::span) / xsimd::max(high - low, Doubles(1e-150)));
}

/// Takes in number(0) to number(size - 1). Step t has weight t, so that the first steps of a run
/// are soon forgotten. After those, the ranges follow once in a while.
template <class L>
void take_in_numbers(const Moments& moments, L learners, auto live, Size size, auto number) {
  using Doubles = typename L::V;
  constexpr double period = 32;
  constexpr double outlier = 4;     // In deviations. Up to 6% of wild numbers then do little harm.
  constexpr double warm_up = 256;   // These steps are forgotten fast, in case the first were wild.
  constexpr double inflated = 1e6;  // A variance so far above the numbers' squares is a wild one's.
  double* counts = moments.statistics[moments.statistics.count - 1];
  const Doubles count = learners.load(counts) + 1.0;
  const decltype(live) is_warming = count < Doubles(warm_up);
  const Doubles least = zero_unless(is_warming, Doubles(0.1));
  const Doubles rate = xsimd::max(2.0 / (count + 1.0), least);
  const auto is_early = count < Doubles(period);
  const decltype(live) due =
      live & (is_early | (xsimd::floor(count * (1 / period)) * period == count));
  learners.update(counts, live, count);
  for (Size i = 0; i < size; ++i) {
    if (moments.constants[Moments::reach][i] == 0) continue;
    double* means = statistic(moments, i, Moments::mean);
    double* variances = statistic(moments, i, Moments::variance);
    const Doubles x = number(i);
    Doubles mean = learners.load(means);
    Doubles variance = learners.load(variances);
    if (any_of(is_warming)) {
      const decltype(live) restarts =
          is_warming & (x * x > Doubles(0)) & (variance > inflated * (x * x + mean * mean));
      mean = select(restarts, x, mean);
      variance = select(restarts, x * x, variance);
    }
    Doubles gap = clip(x - mean, -1e150, 1e150);  // So that its square is finite.
    const decltype(live) wild =
        (gap * gap > (outlier * outlier) * variance) & (variance > Doubles(0));
    if (any_of(wild)) {
      const Doubles limit = outlier * xsimd::sqrt(variance);
      gap = select(wild, xsimd::min(xsimd::max(gap, -limit), limit), gap);
    }
    learners.update(means, live, mean + rate * gap);
    learners.update(variances, live, (1.0 - rate) * (variance + rate * gap * gap));
  }
  for (Size i = 0; any_of(due) && i < size; ++i) {
    if (moments.constants[Moments::reach][i] != 0) set_range(moments, learners, due, i);
  }
}

}  // namespace softpg::SOFTPG_TARGET
