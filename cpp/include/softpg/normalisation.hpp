// Jobs that keep each learner's running statistics, and use them to make learning independent of
// units. docs/defaults.md has the rules. Arrays are laid out as in population.hpp.
#pragma once

#include "softpg/population.hpp"

namespace softpg {

/// What is known of each number that a model reads.
struct Moments {
  /// The rows of `constants`, each with an entry per number.
  enum Constant : Size {
    lowest,   ///< The range is the mean +- `reach` deviations, within these two bounds.
    highest,
    reach,    ///< 0 for a number that is only multiplied by its `span`.
    span,     ///< The range is mapped onto +- this,
    limit,    ///< and what lies far outside is clipped to +- this.
    constant_count
  };
  /// Each number's rows of `statistics`, which start at 0. After them all comes a count.
  enum Statistic : Size { mean, variance, centre, gain, statistic_count };
  Rows<const double> constants;
  Rows<double> statistics;  ///< [numbers * statistic_count + 1, learners]
};

struct Standardise {
  Batch batch;
  Moments moments;
  Rows<const double> numbers;
  Rows<double> out;
};

/// Takes the active samples' numbers into their learners' moments.
struct TrackMoments {
  Batch batch;
  Moments moments;
  Rows<const double> numbers;
};

}  // namespace softpg
