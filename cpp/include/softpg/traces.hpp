// Jobs for accumulating eligibility traces on linear maps, at the cost of the active features.
//
// A trace is kept divided by the product of all decays so far, so only active rows change. Its
// steps are kept as one running sum per learner, and a weight is `weights` + trace * sum. When the
// product has grown small, the rows in use are settled. That takes a few rows per active feature
// and step, whatever the decay is.
#pragma once

#include "softpg/population.hpp"

namespace softpg {

/// Each learner has `kinds` traces. With two, one is for positive advantages and one for negative.
struct Traces {
  LinearMap map;
  Size kinds = 0;
  Size actions = 0;
  bool is_dense = false;           ///< Every feature is active, and has a value of its own.
  double* traces = nullptr;        ///< [learners, num_features, kinds, width]
  double* sums = nullptr;          ///< [learners, kinds, width]
  double* products = nullptr;      ///< [learners], which start at 1.
  std::int32_t* in_use = nullptr;  ///< [learners, 1 + num_features]: a count, and that many rows.
};

/// Gather, for weights that have traces.
struct GatherTraced {
  Batch batch;
  Traces traces;
  Rows<double> outputs;
};

/// Scatter's step for the latest features, and the traces' for all earlier ones. The latest then
/// join the traces, which decay. A step that is not finite marks its learner as diverged.
struct StepTraces {
  Batch batch;
  Traces traces;
  Rows<const double> directions;
  const double* value_directions = nullptr;
  const double* logit_rates = nullptr;
  const double* value_rates = nullptr;
  Rows<const double> scores[2];      ///< What each kind of the logits' trace gains.
  const double* advantages[2] = {};  ///< What each kind steps by.
  const double* decays = nullptr;
  bool* diverged = nullptr;
};

/// Moves all that is pending into the active learners' weights, and multiplies their traces.
struct SettleTraces {
  Batch batch;
  Traces traces;
  double factor = 1;
};

}  // namespace softpg
