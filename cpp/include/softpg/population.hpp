// Jobs that make up one step of a population of learners. Arrays are sample-minor, so that vector
// lanes run across samples, and no sample's result depends on another's.
#pragma once

#include "softpg/runtime.hpp"

namespace softpg {

/// A [count, samples] array whose rows are contiguous.
template <class T>
struct Rows {
  T* data = nullptr;
  Size stride = 0;
  Size count = 0;
  T* operator[](Size row) const { return data + row * stride; }
};

/// Who takes part in a job. Results for samples that are not active mean nothing, but no state of
/// theirs changes: no stream, weight, action or total.
struct Batch {
  Size samples = 0;
  const bool* active = nullptr;  ///< Null: all.
  const std::int32_t* learner_index =
      nullptr;  ///< Each sample's learner. Null: sample i is learner i's.
  Size learners = 0;
};

/// Two rows of xoroshiro128++ state, one stream per sample.
using Streams = Rows<std::uint64_t>;

/// rows[k] = cell * grids + k, for the observation's cell of grid k, in row-major order. So the
/// rows of one observation tend to share cache lines and pages.
/// Dimension d is in cell floor(clip((x - low) * scale, 0, top) + offsets[k][d]) of its `cells`.
struct Locate {
  static constexpr Size most_dimensions = 64;
  Batch batch;
  Rows<const double> observations;
  const double* low = nullptr;
  const double* scale = nullptr;
  const double* top = nullptr;
  const double* cells = nullptr;
  Rows<const double> offsets;
  Rows<std::int32_t> rows;
};

/// Linear maps from sparse features to a policy's logits and, after them, a value.
struct LinearMap {
  double* weights = nullptr;  ///< [learners, num_features, width]; the width is a multiple of 4.
  Size num_features = 0;
  Size width = 0;
  Rows<const std::int32_t> rows;  ///< The active features.
  Rows<const double> values;      ///< Their values, or null for 1.
  double scale = 1;               ///< Multiplies every feature.
};

/// outputs = features * weights. A single output may be any column, `first`.
struct Gather {
  Batch batch;
  LinearMap map;
  Rows<double> outputs;
  Size first = 0;
};

/// weights += features^T * (rate * directions), for the logits and for the value after them.
/// A learner with a step that is not finite is marked diverged, and never changes again.
/// Returns 1 if it marked any.
struct Scatter {
  Batch batch;
  LinearMap map;
  Rows<const double> directions;
  const double* value_directions = nullptr;  ///< Null leaves the value alone.
  const double* logit_rates = nullptr;       ///< Per learner, like the next two.
  const double* value_rates = nullptr;
  bool* diverged = nullptr;
};

/// Moves one output toward each target, one sample after another. Returns as Scatter does.
struct Regress {
  Batch batch;
  LinearMap map;
  Size output = 0;
  const double* targets = nullptr;
  const double* shares = nullptr;  ///< Of the rate, per sample. Null for 1.
  const double* rates = nullptr;
  bool* diverged = nullptr;
};

/// Takes one step of Adam in each row that the batch uses, along its summed gradients, and clears
/// those. Other rows keep still, as does their momentum. The logits and the value are two parts.
struct Optimise {
  Batch batch;
  Rows<const std::int32_t> rows;
  Size num_features = 0;
  Size width = 0;
  Size actions = 0;
  double* weights = nullptr;  ///< [learners, num_features, width], like the next three.
  double* gradients = nullptr;
  double* means = nullptr;
  double* squares = nullptr;
  double* states[2] = {};       ///< [learners, num_features, 3], which start at 0.
  const double* rates[2] = {};  ///< Null leaves that part alone.
  bool* diverged = nullptr;
};

/// Softmax, its entropy and one draw from it. Returns 1 if an active sample's policy is NaN.
struct Choose {
  Batch batch;
  Rows<const double> logits;
  Rows<const bool> mask;
  Streams streams;  ///< Null for no draw.
  Rows<double> probs;
  double* entropy = nullptr;
  double* excess =
      nullptr;  ///< If given, `entropy` lacks log(1 + excess), which a sum can take once.
  std::int32_t* actions = nullptr;
};

/// The logit gradient of weights * advantages by each learner's own estimator, plus bonuses.
struct Estimate {
  /// Beyond the values of Estimator: advantage * e_A / pi_A.
  static constexpr std::int32_t natural = 3;
  /// The default: REG, plus the log-barrier of its learner's `barriers`.
  static constexpr std::int32_t standard = 4;
  Batch batch;
  Rows<const double> logits;
  Rows<const double> probs;
  const std::int32_t* actions = nullptr;
  const double* advantages = nullptr;
  const double* weights = nullptr;           ///< Null for 1.
  const std::int32_t* estimators = nullptr;  ///< Per learner, like the next two.
  const double* entropy_bonus = nullptr;     ///< Adds -tau * pi * (log pi + H). Null for 0.
  const double* log_barrier = nullptr;       ///< Adds lambda * (1 / k - pi). Null for 0.
  const double* barriers = nullptr;
  const double* bonus_weights = nullptr;  ///< Per sample. Null for 1.
  Rows<double> out;
};

/// out = rewards + discounts * next_values - values, without the middle term after termination.
struct TemporalDifference {
  Batch batch;
  const double* rewards = nullptr;
  const double* discounts = nullptr;
  const bool* terminated = nullptr;
  const double* values = nullptr;
  const double* next_values = nullptr;
  const double* offsets = nullptr;  ///< If given, per learner: each value is offset + scale * that.
  const double* scales = nullptr;
  double* out = nullptr;
};

/// Keeps gamma^t: weights *= discounts, and back to 1 when an episode ends.
struct Discount {
  Batch batch;
  const double* discounts = nullptr;
  const bool* terminated = nullptr;
  const bool* truncated = nullptr;
  double* weights = nullptr;
};

/// What a step of the environment gave each sample. A sample stops being `running` when its budget
/// is spent, its learner has diverged or its episode has reached `most_steps` without an end.
/// A job on this returns 1 if an active sample still runs.
struct Progress {
  const double* rewards = nullptr;
  const bool* terminated = nullptr;
  const bool* truncated = nullptr;
  const bool* diverged = nullptr;
  bool count_episodes = false;  ///< The budget is in episodes, not steps.
  bool* running = nullptr;      ///< May be the batch's `active`.
  double* lengths = nullptr;    ///< Of the episodes under way.
  /// The longest of the recent episodes. It fades by `fading` per step, and at most 5% per episode.
  double* longest = nullptr;
  double fading = 0;
  double most_steps = 0;
};

/// Sums a run into [samples, bins] curves.
struct Record {
  /// The rows of `totals`, which start at 0, except that `edge` starts at edges[0].
  enum Row : Size {
    bin,
    edge,
    spent,
    episode_return,
    steps,
    reward,
    entropy,
    rest,  ///< The entropy that is still owed is log(1 + rest).
    episodes,
    returns,
    first_return,
    last_return,
    empty_bins,
    row_count
  };
  Batch batch;
  Progress progress;
  const double* entropies = nullptr;  ///< With `excess`, as Choose gives them.
  const double* excess = nullptr;
  const std::int32_t* places = nullptr;  ///< Each sample's row of the curves.
  const double* edges = nullptr;         ///< The budget spent when each bin closes.
  Size bins = 0;
  Size rows = 0;
  Rows<double> totals;
  double* return_curves = nullptr;
  double* reward_curves = nullptr;
  double* entropy_curves = nullptr;
};

/// Adds (sample, return, length) to a log for each episode that ends.
struct Tally {
  Batch batch;
  Progress progress;
  double* budgets = nullptr;  ///< What each sample has left.
  double* returns = nullptr;  ///< Of the episodes under way.
  double* log = nullptr;      ///< [capacity, 3]
  Size capacity = 0;
  std::int64_t* logged = nullptr;  ///< The number of rows in use.
};

}  // namespace softpg
