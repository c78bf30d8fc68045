// One learner inside a C++17 simulator. The functions are those of softpg.h, but throw
// std::invalid_argument, having changed no weight. arrays.hpp has the kernels for batches.
#pragma once

#include <memory>

#include "softpg/runtime.hpp"
#include "softpg/softpg.h"

namespace softpg {

using Policy = softpg_policy;

/// An observation's active features. For a table, `rows` points at the state's number.
struct Active {
  const std::int32_t* rows = nullptr;
  const double* values = nullptr;  ///< Only a linear model has these.
};

/// A table on the caller's `weights`: states * softpg_width(actions) numbers, usually all zero.
inline Policy table(double* weights, Size states, Size actions, double lr, double critic_lr,
                    Estimator estimator = Estimator::guarded) {
  return {weights, states,    actions, 1, 1, static_cast<std::int64_t>(estimator),
          lr,      critic_lr, 1,       0, 0, nullptr};
}

/// Reads a file from Agent.export.
std::unique_ptr<Policy, void (*)(Policy*)> load(const char* path);

/// Fills `rows` and, for a linear model, `values`. Each has room for policy.active numbers.
Active encode(const Policy& policy, const double* observation, std::int32_t* rows,
              double* values = nullptr);

struct Decide {
  const Policy* policy;
  Active active;
  const bool* mask;
  double uniform;
  double* probs;
};

struct Update {
  const Policy* policy;
  Active active;
  const double* probs;
  Size action;
  double advantage;
};

/// Fills `probs`, and returns the action at `uniform`, a random number in [0, 1).
inline Size decide(const Policy& policy, Active active, double uniform, double* probs,
                   const bool* mask = nullptr) {
  return run(Decide{&policy, active, mask, uniform, probs});
}

/// Steps the policy and the critic along the advantage of a decision.
inline void update(const Policy& policy, Active active, const double* probs, Size action,
                   double advantage) {
  run(Update{&policy, active, probs, action, advantage});
}

[[noreturn]] void refuse_feature(const Policy& policy, std::int32_t row);

/// The critic's value.
inline double value(const Policy& policy, Active active) {
  double sum = 0;
  for (Size k = 0; k < policy.active; ++k) {
    const std::int32_t row = active.rows[k];
    if (row < 0 || row >= policy.features) refuse_feature(policy, row);
    const double weight = policy.weights[row * softpg_width(policy.actions) + policy.actions];
    sum += active.values ? weight * active.values[k] : weight;
  }
  return sum * policy.feature_scale;
}

}  // namespace softpg
