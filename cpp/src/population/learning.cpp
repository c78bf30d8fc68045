// Choosing actions, and turning their outcomes into logit gradients.
#include "policy.hpp"
#include "population/batch.hpp"
#include "population/scales.hpp"
#include "simd/random.hpp"

namespace softpg::SOFTPG_TARGET {

/// Stores the exponentials, and the two sums behind the entropy.
[[gnu::noinline]] void weigh_actions(const Choose& job, auto actions, Size begin, Size end,
                                     double* excess) {
  each_active_between(job.batch.active, begin, end,
                      [job, actions, begin, excess]<class L>(L lanes, Live /*live*/) {
                        const Across<double, L> rows{lanes, lanes, counted(job.logits, actions),
                                                     job.mask, job.probs};
                        const Spread<double> sums = spread<true>(rows, Doubles(1));
                        lanes.at(lanes.start - begin).store(excess, sums.rest);
                        lanes.store(job.entropy, sums.weighted);
                        return 0;
                      });
}

[[gnu::noinline]] Size draw_actions(const Choose& job, auto actions, Size begin, Size end,
                                    const double* excess) {
  return each_active_between(
      job.batch.active, begin, end, [job, actions, begin, excess]<class L>(L lanes, Live live) {
        const Across<double, L> rows{lanes, lanes, counted(job.logits, actions), {}, job.probs};
        const Doubles total = lanes.at(lanes.start - begin).load(excess) + 1.0;
        if (job.streams.data != nullptr) {
          Random random(job.streams, lanes);
          lanes.update(job.actions, live, draw(rows, random.uniform(), total));
          random.save(job.streams, lanes, live);
        }
        const Doubles entropy = -lanes.load(job.entropy) * normalise(rows, total);
        lanes.store(job.entropy, entropy);
        return Size{xsimd::any(live & xsimd::isnan(entropy))};
      });
}

inline void complete_entropy(const Choose& job, Size begin, Size end, const double* excess) {
  each_active_between(
      job.batch.active, begin, end, [line = job.entropy, begin, excess](auto lanes, Live /*live*/) {
        lanes.store(line,
                    lanes.load(line) + log_one_plus(lanes.at(lanes.start - begin).load(excess)));
        return 0;
      });
}

/// In short passes: one long chain of dependent steps per vector would leave the processor no room
/// to start on the next.
Size choose_among(const Choose& job, auto actions) {
  return each_chunk(job.batch.samples, actions, [&](Size begin, Size end) {
    alignas(64) double own[chunk_samples];
    double* excess = job.excess ? job.excess + begin : own;
    weigh_actions(job, actions, begin, end, excess);
    const Size broken = draw_actions(job, actions, begin, end, excess);
    if (job.excess == nullptr) complete_entropy(job, begin, end, excess);
    return broken;
  });
}

Size choose(const Choose& job) {
  return with_count<2, 3, 4>(job.logits.count,
                             [&](auto count) { return choose_among(job, count); });
}

/// Adds both bonuses over the legal actions. log pi + H is z less its mean under pi.
template <class L>
void add_bonuses(const Estimate& job, const Across<double, L>& rows) {
  const Doubles weight = job.bonus_weights ? rows.lanes.load(job.bonus_weights) : Doubles(1);
  const auto strength = [&](const double* values) {
    return values ? per_learner(job.batch, rows.lanes, values) * weight : Doubles(0);
  };
  const auto prob = [&](Size action) { return rows.lanes.load(job.probs[action]); };
  const auto legal = [&](Size action) {
    return zero_unless(prob(action) > Doubles(0), Doubles(1));
  };
  const auto sums = rows.sum([&](Size action) {
    return Sums<double, 2>{prob(action) * rows.unmasked(action), legal(action)};
  });
  const Doubles bonus = strength(job.entropy_bonus);
  const Doubles barrier = strength(job.log_barrier);
  const Doubles uniform = 1.0 / sums[1];
  rows.each([&](Size action) {
    rows.store(action, rows.stored(action) -
                           bonus * prob(action) * (rows.unmasked(action) - sums[0]) +
                           barrier * (legal(action) * uniform - prob(action)));
  });
}

template <class L>
void add_barrier(const Estimate& job, const Across<double, L>& rows, Live where) {
  Doubles barrier = zero_unless(where, per_learner(job.batch, rows.lanes, job.barriers));
  if (job.bonus_weights) barrier *= rows.lanes.load(job.bonus_weights);
  const auto prob = [&](Size action) { return rows.lanes.load(job.probs[action]); };
  Doubles legal(0);
  rows.each([&](Size action) { legal += zero_unless(prob(action) > Doubles(0), Doubles(1)); });
  const Doubles lift = barrier / legal;
  rows.each([&](Size action) {
    rows.store(action, with_barrier(rows.stored(action), prob(action), barrier, lift));
  });
}

Size estimate_among(const Estimate& job, auto actions) {
  return each_active(job.batch, actions / 2, [job, actions]<class L>(L lanes, Live /*live*/) {
    const Across<double, L> rows{lanes, lanes, counted(job.logits, actions), {}, job.out};
    const Doubles taken = rows.taken(job.actions);
    const Doubles weight = job.weights ? lanes.load(job.weights) : Doubles(1);
    Doubles advantage = lanes.load(job.advantages) * weight;
    const Doubles estimators = per_learner(job.batch, lanes, job.estimators);
    const auto is = [&](auto kind) { return estimators == Doubles(static_cast<int>(kind)); };
    const Across<double, L> probs{lanes, lanes, counted(job.probs, actions), {}, {}};
    const auto rule = estimator_rule(
        is(Estimator::reg) | is(Estimate::standard), is(Estimator::guarded), advantage,
        [&] { return sum_of_logits(rows); }, [&] { return probs.logit_of(taken); });
    advantage = unless_spared(rule, advantage);
    if (xsimd::any(is(Estimate::natural))) {
      advantage = select(is(Estimate::natural), advantage / probs.logit_of(taken), advantage);
    }
    store_gradient(rows, taken, advantage, zero_unless(rule.centred, advantage),
                   [&](Size action) { return lanes.load(job.probs[action]); });
    if (job.barriers) add_barrier(job, rows, is(Estimate::standard));
    if (job.entropy_bonus || job.log_barrier) add_bonuses(job, rows);
    return 0;
  });
}

Size estimate(const Estimate& job) {
  return with_count<2, 3, 4>(job.logits.count,
                             [&](auto count) { return estimate_among(job, count); });
}

Size temporal_difference(const TemporalDifference& job) {
  return each_active(job.batch, 1, [job](auto lanes, Live /*live*/) {
    Doubles value = lanes.load(job.values);
    Doubles next_value = lanes.load(job.next_values);
    if (job.offsets) {
      const Doubles offset = per_learner(job.batch, lanes, job.offsets);
      const Doubles scale = per_learner(job.batch, lanes, job.scales);
      value = value * scale + offset;
      next_value = next_value * scale + offset;
    }
    const Doubles future = lanes.load(job.discounts) * next_value;
    const Doubles target =
        lanes.load(job.rewards) + zero_unless(~lanes.load(job.terminated), future);
    lanes.store(job.out, target - value);
    return 0;
  });
}

Size discount(const Discount& job) {
  return each_active(job.batch, 1, [job](auto lanes, Live live) {
    const Live ended = lanes.load(job.terminated) | lanes.load(job.truncated);
    const Doubles weight = lanes.load(job.weights) * lanes.load(job.discounts);
    lanes.update(job.weights, live, select(ended, Doubles(1), weight));
    return 0;
  });
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(Choose, choose)
SOFTPG_KERNEL(Estimate, estimate)
SOFTPG_KERNEL(TemporalDifference, temporal_difference)
SOFTPG_KERNEL(Discount, discount)
}  // namespace softpg
