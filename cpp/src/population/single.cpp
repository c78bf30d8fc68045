// One learner's decision and update. Here latency is all that counts, so lanes run along the
// actions, sums are scalar, and the draw does not wait for the division.
#include "policy.hpp"
#include "softpg/softpg.hpp"

namespace softpg::SOFTPG_TARGET {

/// A policy's outputs at some features. `Actions` is a number or a constant.
template <class Actions, bool tabular>
struct Outputs {
  const Policy& policy;
  Active active;
  Actions actions;

  Size count() const { return tabular ? 1 : policy.active; }
  double* row(Size k) const { return policy.weights + active.rows[k] * ((actions + 4) / 4 * 4); }
  double feature(Size k) const {
    return tabular || active.values == nullptr ? 1 : active.values[k];
  }
  double scale() const { return tabular ? 1 : policy.feature_scale; }

  double logit(Size action) const {
    double sum = row(0)[action] * feature(0);
    for (Size k = 1; k < count(); ++k) sum += row(k)[action] * feature(k);
    return sum * scale();
  }

  double sum_of_logits() const {
    double sum = 0;
    for (Size action = 0; action < actions; ++action) {
      if (const double z = logit(action); __builtin_isfinite(z)) [[likely]]
        sum += z;
    }
    return sum;
  }
};

template <class Body>
Size with_outputs(const Policy& policy, Active active, Body body) {
  if (policy.active == 1 && active.values == nullptr && policy.feature_scale == 1 &&
      policy.actions > 0 && active.rows[0] >= 0 && active.rows[0] < policy.features) [[likely]] {
    return with_count<4, 2, 3>(policy.actions, [&]<class Actions>(Actions actions) {
      return body(Outputs<Actions, true>{policy, active, actions});
    });
  }
  if (policy.actions < 1 || policy.active < 1)
    fail("a policy needs at least one action and active feature");
  for (Size k = 0; k < policy.active; ++k) {
    if (active.rows[k] < 0 || active.rows[k] >= policy.features)
      refuse_feature(policy, active.rows[k]);
  }
  return body(Outputs<Size, false>{policy, active, policy.actions});
}

/// Room for a row: registers if its length is a constant, and otherwise the caller's array.
template <class Actions>
struct Row {
  double own[4];
  double* given;
  double& operator[](Size action) {
    return std::is_integral_v<Actions> ? given[action] : own[action];
  }
};

[[gnu::flatten]] Size decide(const Decide& given) {
  const Decide job = given;
  return with_outputs(*job.policy, job.active, [&](const auto& outputs) {
    Row<decltype(outputs.actions)> row{{}, job.probs};
    double top = -infinity<double>;
    for (Size action = 0; action < outputs.actions; ++action) {
      row[action] = job.mask && !job.mask[action] ? -infinity<double> : outputs.logit(action);
      top = action == 0 || row[action] > top ? row[action] : top;
    }
    double total = -0.0;  // Adding to this is free.
    each_vector<double>(0, outputs.actions, [&](auto lanes) {
      const Spilled weights(
          exp_of_negative(lanes.collect([&](Size action) { return row[action]; }) - top));
      for (Size lane = 0; lane < lanes.count(); ++lane)
        total += row[lanes.start + lane] = weights[lane];
    });
    if (!(total > 0))
      fail("no action can be drawn: the mask leaves none, or a logit is not finite");
    if (!(job.uniform >= 0 && job.uniform < 1))
      fail("uniform must be in [0, 1), got %g", job.uniform);
    // The threshold is below the total, and a weight of 0 adds nothing, so that is never chosen.
    const double threshold = job.uniform * total;
    double below = -0.0;
    Size chosen = 0;
    for (Size action = 0; action + 1 < outputs.actions; ++action)
      chosen += (below += row[action]) <= threshold;
    const double inverse = 1 / total;
    for (Size action = 0; action < outputs.actions; ++action)
      job.probs[action] = row[action] * inverse;
    return chosen;
  });
}

[[gnu::flatten]] Size update(const Update& given) {
  const Update job = given;
  const Policy& policy = *job.policy;
  return with_outputs(policy, job.active, [&](const auto& outputs) {
    if (job.action < 0 || job.action >= outputs.actions)
      fail("action %td is out of range", job.action);
    if (policy.estimator < SOFTPG_REG || policy.estimator > SOFTPG_GUARDED)
      fail("the estimator is unknown");
    double chance = 0;
    for (Size action = 0; action < outputs.actions; ++action) chance += job.probs[action];
    const auto rule = estimator_rule(
        policy.estimator == SOFTPG_REG, policy.estimator == SOFTPG_GUARDED, job.advantage,
        [&] { return outputs.sum_of_logits(); }, [&] { return job.probs[job.action]; });
    const double push = rule.spared ? 0 : job.advantage * (policy.lr * outputs.scale());
    const double pull = zero_unless(rule.centred, push);
    const double critic_step = job.advantage * (policy.critic_lr * outputs.scale());
    if (!(__builtin_fabs(chance - 1) < 1e-6))
      fail("probs must be those of a decision, but sum to %g", chance);
    if (!__builtin_isfinite(push + critic_step)) {
      fail("the update is not finite: the advantage is %g", job.advantage);
    }
    for (Size k = 0; k < outputs.count(); ++k) {
      double* __restrict row = outputs.row(k);
      const double feature = outputs.feature(k);
      for (Size action = 0; action < outputs.actions; ++action)
        row[action] -= pull * job.probs[action] * feature;
      row[job.action] += push * feature;
      row[outputs.actions] += critic_step * feature;
    }
    return Size{0};
  });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Decide, decide)
SOFTPG_KERNEL(Update, update)
}  // namespace softpg
