// Eligibility traces whose steps are put off until a weight is read.
#include "softpg/traces.hpp"

#include "population/batch.hpp"

namespace softpg::SOFTPG_TARGET {

using Four [[gnu::vector_size(32), gnu::aligned(8), gnu::may_alias]] = double;

/// Weights and traces cancel to within rounding over this, so six digits of a step are spent on it.
constexpr double least_product = 0x1p-20;
/// A trace below this share of a fresh one is lost in rounding.
constexpr double negligible_trace = 0x1p-60;

/// One learner's arrays, in fours. `Quads` and `Kinds` are each a number or a constant.
template <class Quads, class Kinds>
struct Traced {
  const Traces& all;
  Quads quads;
  Kinds kinds;
  Size learner;
  Four* weights = reinterpret_cast<Four*>(all.map.weights) + learner * all.map.num_features * quads;
  Four* traces =
      reinterpret_cast<Four*>(all.traces) + learner * all.map.num_features * kinds * quads;
  Four* sums = reinterpret_cast<Four*>(all.sums) + learner * kinds * quads;
  std::int32_t* in_use = all.in_use + learner * (1 + all.map.num_features);

  Four& weight(Size row, Size quad) const { return weights[row * quads + quad]; }
  Four& trace(Size row, Size kind, Size quad) const {
    return traces[(row * kinds + kind) * quads + quad];
  }
  Four& sum(Size kind, Size quad) const { return sums[kind * quads + quad]; }
  /// The value's trace, which is above 0 in exactly the rows in use.
  double mark(Size row) const {
    return reinterpret_cast<const double*>(&trace(row, 0, 0))[all.actions];
  }

  void settle(double factor) const {
    const double kept = all.products[learner] * factor;
    if (in_use[0] < 0 || in_use[0] > all.map.num_features ||
        !all_below(in_use + 1, in_use[0], all.map.num_features))
      fail("a trace is damaged");
    std::int32_t count = 0;
    for (Size i = 1; i <= in_use[0]; ++i) {
      const std::int32_t row = in_use[1 + count] = in_use[i];
      const bool stays = mark(row) * kept > negligible_trace * all.map.scale;
      count += std::int32_t{stays};
      for (Size kind = 0; kind < kinds; ++kind) {
        for (Size quad = 0; quad < quads; ++quad) {
          weight(row, quad) += trace(row, kind, quad) * sum(kind, quad);
          trace(row, kind, quad) *= stays ? kept : 0.0;
        }
      }
    }
    in_use[0] = count;
    all.products[learner] = 1;
    for (Size i = 0; i < kinds * quads; ++i) sums[i] = Four{};
  }
};

/// Calls body(traced, sample) for each active sample.
template <class Body>
[[gnu::flatten]] Size each_traced(const Batch batch, const Traces all, Body body) {
  return with_count<1>(all.map.width / 4, [&]<class Quads>(Quads quads) {
    return with_count<1>(all.kinds, [&]<class Kinds>(Kinds kinds) {
      for (Size sample = 0; sample < batch.samples; ++sample) {
        if (is_active(batch, sample))
          body(Traced<Quads, Kinds>{all, quads, kinds, learner_of(batch, sample)}, sample);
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
      Four total = own.weight(map.rows[0][sample], quad);
      Four pending[2] = {};
      for (Size k = 0; k < map.rows.count; ++k) {
        const Size row = map.rows[k][sample];
        if (k > 0) total += own.weight(row, quad);
        for (Size kind = 0; kind < own.kinds; ++kind) pending[kind] += own.trace(row, kind, quad);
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
inline Four four_of(Size actions, Size quad, double value, auto logit) {
  const auto at = [&](Size i) { return i < actions ? logit(i) : i == actions ? value : 0.0; };
  return Four{at(4 * quad), at(4 * quad + 1), at(4 * quad + 2), at(4 * quad + 3)};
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
  for (Size k = 0; decay > 0 && k < map.rows.count; ++k) {
    const std::int32_t row = map.rows[k][sample];
    if (own.mark(row) != 0) continue;
    if (own.in_use[0] < 0 || own.in_use[0] >= map.num_features) fail("a trace is damaged");
    own.in_use[++own.in_use[0]] = row;
  }
  for (Size quad = 0; quad < own.quads; ++quad) {
    Four step = four_of(actions, quad, error * (critic_lr * map.scale),
                        [&](Size i) { return job.directions[i][sample] * (lr * map.scale); });
    Four gains[2];
    for (Size kind = 0; kind < own.kinds; ++kind) {
      const double push = lr * job.advantages[kind][sample];
      own.sum(kind, quad) +=
          product * four_of(actions, quad, critic_lr * error, [&](Size) { return push; });
      gains[kind] = share * four_of(actions, quad, kind == 0 ? 1 : 0,
                                    [&](Size i) { return job.scores[kind][i][sample]; });
      step -= gains[kind] * own.sum(kind, quad);
    }
    for (Size k = 0; k < map.rows.count; ++k) {
      const Size row = map.rows[k][sample];
      own.weight(row, quad) += step;
      for (Size kind = 0; kind < own.kinds; ++kind) own.trace(row, kind, quad) += gains[kind];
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
