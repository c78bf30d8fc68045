// Eligibility traces whose steps are put off until a weight is read.
#include "softpg/traces.hpp"

#include "population/quads.hpp"

namespace softpg::SOFTPG_TARGET {

/// Weights and traces cancel to within rounding over this, so six digits of a step are spent on it.
constexpr double least_product = 0x1p-20;
/// A trace below this share of a fresh one is lost in rounding.
constexpr double negligible_trace = 0x1p-60;

/// One learner's arrays, in quads. `Quads` and `Kinds` are each a number or a constant.
template <class Quads, class Kinds, bool dense>
struct Traced {
  const Traces& all;
  Quads quads;
  Kinds kinds;
  Size learner;
  Quad* weights = reinterpret_cast<Quad*>(all.map.weights) + learner * all.map.num_features * quads;
  Quad* traces =
      reinterpret_cast<Quad*>(all.traces) + learner * all.map.num_features * kinds * quads;
  Quad* sums = reinterpret_cast<Quad*>(all.sums) + learner * kinds * quads;
  std::int32_t* in_use = all.in_use + learner * (1 + all.map.num_features);

  Quad& weight(Size row, Size quad) const { return weights[row * quads + quad]; }
  Quad& trace(Size row, Size kind, Size quad) const {
    return traces[(row * kinds + kind) * quads + quad];
  }
  Quad& sum(Size kind, Size quad) const { return sums[kind * quads + quad]; }
  /// The value's trace, which is above 0 in exactly the rows in use.
  double mark(Size row) const {
    return reinterpret_cast<const double*>(&trace(row, 0, 0))[all.actions];
  }

  /// Features with values of their own are all active, and so always in use.
  static constexpr bool is_dense() { return dense; }
  double feature(Size k, Size sample) const { return is_dense() ? all.map.values[k][sample] : 1; }

  void settle(double factor) const {
    const double kept = all.products[learner] * factor;
    if (in_use[0] < 0 || in_use[0] > all.map.num_features ||
        !all_below(in_use + 1, in_use[0], all.map.num_features))
      fail("a trace is damaged");
    std::int32_t count = 0;
    for (Size i = 1; i <= in_use[0]; ++i) {
      const std::int32_t row = in_use[1 + count] = in_use[i];
      const bool stays = is_dense() || mark(row) * kept > negligible_trace * all.map.scale;
      count += std::int32_t{stays};
      for (Size kind = 0; kind < kinds; ++kind) {
        for (Size quad = 0; quad < quads; ++quad) {
          weight(row, quad) += trace(row, kind, quad) * sum(kind, quad);
          const Quad left = trace(row, kind, quad) * (stays ? kept : 0.0);
          trace(row, kind, quad) = left * left > 1e-280 ? left : Quad{};  // Never subnormal.
        }
      }
    }
    in_use[0] = count;
    all.products[learner] = 1;
    for (Size i = 0; i < kinds * quads; ++i) sums[i] = Quad{};
  }
};

/// Calls body(traced, sample) for each active sample.
template <class Body>
[[gnu::flatten]] Size each_traced(const Batch batch, const Traces all, Body body) {
  return with_count<1>(all.map.width / 4, [&]<class Quads>(Quads quads) {
    return with_count<1>(all.kinds, [&]<class Kinds>(Kinds kinds) {
      for (Size sample = 0; sample < batch.samples; ++sample) {
        if (!is_active(batch, sample)) continue;
        const Size learner = learner_of(batch, sample);
        all.is_dense ? body(Traced<Quads, Kinds, true>{all, quads, kinds, learner}, sample)
                     : body(Traced<Quads, Kinds, false>{all, quads, kinds, learner}, sample);
      }
      return Size{0};
    });
  });
}

Size gather_traced(const GatherTraced& job) {
  const LinearMap map = job.traces.map;
  check_rows(job.batch, map.rows, map.num_features);
  return each_traced(job.batch, job.traces, [map, out = job.outputs](const auto& own, Size sample) {
    for (Size quad = 0; quad < own.quads; ++quad) {
      Quad total = own.weight(map.rows[0][sample], quad) * own.feature(0, sample);
      Quad pending[2] = {};
      for (Size k = 0; k < map.rows.count; ++k) {
        const Size row = map.rows[k][sample];
        if (k > 0) total += own.weight(row, quad) * own.feature(k, sample);
        for (Size kind = 0; kind < own.kinds; ++kind)
          pending[kind] += own.trace(row, kind, quad) * own.feature(k, sample);
      }
      for (Size kind = 0; kind < own.kinds; ++kind) total += pending[kind] * own.sum(kind, quad);
      total *= map.scale;
      for (Size i = 0; i < 4; ++i) {
        if (4 * quad + i < out.count) out[4 * quad + i][sample] = total[i];
      }
    }
  });
}

/// Four of a sample's outputs: logit(action) for the logits, then `value`, then 0.
inline Quad quad_of(Size actions, Size quad, double value, auto logit) {
  const auto at = [&](Size i) { return i < actions ? logit(i) : i == actions ? value : 0.0; };
  return Quad{at(4 * quad), at(4 * quad + 1), at(4 * quad + 2), at(4 * quad + 3)};
}

inline bool is_sound(const StepTraces& job, Size sample, double lr, double critic_lr) {
  double flaws = job.value_directions[sample] * critic_lr * 0.0;  // Either 0 or NaN.
  for (Size action = 0; action < job.traces.actions; ++action) {
    flaws += job.directions[action][sample] * lr * 0.0;
    for (Size kind = 0; kind < job.traces.kinds; ++kind)
      flaws += job.scores[kind][action][sample] * job.advantages[kind][sample] * lr * 0.0;
  }
  return flaws == 0;
}

template <class Own>
void step_sample(const StepTraces& job, const Own& own, Size sample) {
  const LinearMap& map = job.traces.map;
  const Size actions = job.traces.actions;
  const double lr = job.logit_rates[own.learner];
  const double critic_lr = job.value_rates[own.learner];
  job.diverged[own.learner] |= !is_sound(job, sample, lr, critic_lr);
  if (job.diverged[own.learner]) return;
  const double product = job.traces.products[own.learner];
  const double decay = job.decays[sample];
  const double share = decay > 0 ? map.scale / product : 0;
  const double error = job.value_directions[sample];
  for (Size k = 0; decay > 0 && !own.is_dense() && k < map.rows.count; ++k) {
    const std::int32_t row = map.rows[k][sample];
    if (own.mark(row) != 0) continue;
    if (own.in_use[0] < 0 || own.in_use[0] >= map.num_features) fail("a trace is damaged");
    own.in_use[++own.in_use[0]] = row;
  }
  for (Size quad = 0; quad < own.quads; ++quad) {
    Quad step = quad_of(actions, quad, error * (critic_lr * map.scale),
                        [&](Size i) { return job.directions[i][sample] * (lr * map.scale); });
    Quad gains[2];
    for (Size kind = 0; kind < own.kinds; ++kind) {
      const double push = lr * job.advantages[kind][sample];
      own.sum(kind, quad) +=
          product * quad_of(actions, quad, critic_lr * error, [&](Size) { return push; });
      gains[kind] = share * quad_of(actions, quad, kind == 0 ? 1 : 0,
                                    [&](Size i) { return job.scores[kind][i][sample]; });
      step -= gains[kind] * own.sum(kind, quad);
    }
    for (Size k = 0; k < map.rows.count; ++k) {
      const Size row = map.rows[k][sample];
      own.weight(row, quad) += step * own.feature(k, sample);
      for (Size kind = 0; kind < own.kinds; ++kind)
        own.trace(row, kind, quad) += gains[kind] * own.feature(k, sample);
    }
  }
  job.traces.products[own.learner] = product * decay;
  if (product * decay < least_product) own.settle(1);
}

Size step_traces(const StepTraces& job) {
  check_rows(job.batch, job.traces.map.rows, job.traces.map.num_features);
  return each_traced(job.batch, job.traces,
                     [job](const auto& own, Size sample) { step_sample(job, own, sample); });
}

Size settle_traces(const SettleTraces& job) {
  return each_traced(job.batch, job.traces,
                     [&](const auto& own, Size /*sample*/) { own.settle(job.factor); });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(GatherTraced, gather_traced)
SOFTPG_KERNEL(StepTraces, step_traces)
SOFTPG_KERNEL(SettleTraces, settle_traces)
}  // namespace softpg
