// One learner's model among some candidates, with the interface of those in models.hpp.
// models/scorers.py joins the same kernels for a population.
#pragma once

#include "single/models.hpp"
#include "softpg/candidates.hpp"

namespace softpg {
template <>
Size execute<Target::SOFTPG_TARGET, ScoreCandidates>(const ScoreCandidates& job);
template <>
Size execute<Target::SOFTPG_TARGET, SumCandidates>(const SumCandidates& job);
}  // namespace softpg

namespace softpg::SOFTPG_TARGET {

/// What both scorers have. The critic and the step sizes are the inner model's.
template <class Inner>
struct Scorer {
  const Policy& policy;
  Active active;
  Inner inner;
  Size actions;    ///< The candidates, and not the inner model's outputs.
  double* scores;  ///< Room for a number per candidate.

  double value_at(Active other) const { return inner.value_at(other); }
  double actor_rate() const { return inner.actor_rate(); }
  double critic_rate() const { return inner.critic_rate(); }

  auto found_logits() const {
    return [logits = scores](Size candidate) { return logits[candidate]; };
  }
};

/// The inner model gives a coefficient for each feature.
struct LinearScorer : Scorer<LinearOutputs<Size, false>> {
  CandidateRows<const double> candidates;
  double* coefficients;

  auto logits(double* /*room*/) const {
    const auto coefficient = inner.logits(nullptr);
    for (Size f = 0; f < candidates.features; ++f) coefficients[f] = coefficient(f);
    execute<Target::SOFTPG_TARGET>(ScoreCandidates{
        one_sample, candidates, {coefficients, 1, candidates.features}, {scores, 1, actions}});
    return found_logits();
  }

  double sum_of_logits() const { return sum_of_finite(actions, logits(nullptr)); }

  void step(const auto& direction, double critic_step) const {
    direction.write(scores, actions);
    execute<Target::SOFTPG_TARGET>(SumCandidates{
        one_sample, candidates, {scores, 1, actions}, {coefficients, 1, candidates.features}});
    for (Size f = 0; f < candidates.features; ++f) {
      if (!is_finite(coefficients[f])) refuse_step();
    }
    // A pull of -1 adds the numbers as they are.
    inner.step(Direction<false>{coefficients, 0, 0, -1, 0, 0}, critic_step);
  }
};

/// A network's inputs, with a sample for each candidate.
struct Listed {
  Rows<double> values;
  Rows<std::int32_t> rows;
  std::int32_t* learner_index;
};

/// The actor scores each candidate as a sample of its own.
struct NetworkScorer : Scorer<NetworkOutputs> {
  Listed listed;

  auto logits(double* /*room*/) const {
    score();
    return found_logits();
  }

  double sum_of_logits() const { return sum_of_finite(actions, logits(nullptr)); }

  [[gnu::noinline]] void step(const auto& direction, double critic_step) const {
    direction.write(scores, actions);
    const WorkingAlone alone;  // Other threads would allocate their working memory.
    {
      const LentRoom lent = inner.lend_room();
      inner.follow(inner.batch(actions, listed.learner_index), inputs(), {scores, actions, 1}, {});
    }
    const LentRoom lent = inner.lend_room();
    inner.follow(inner.batch(), inner.networks(active), {}, {&critic_step, 1, 1});
  }

 private:
  Networks inputs() const {
    const auto [values, rows, learner_index] = listed;
    return inner.networks({values.data, values.stride, values.count},
                          {rows.data, rows.stride, rows.count});
  }

  /// As many at a time as the stack has room for.
  [[gnu::noinline]] void score() const {
    const WorkingAlone alone;
    NetworkForward job{{}, inputs(), {}};
    const Size floats = 2 * (job.networks.architecture.networks[0].units + listed.values.count);
    const Size most = larger(1, NetworkOutputs::stack_bytes / (floats * Size{sizeof(float)}));
    for (Size first = 0; first < actions; first += most) {
      job.batch = inner.batch(smaller(most, actions - first), listed.learner_index);
      job.networks.values.data = listed.values.data + first;
      if (job.networks.rows.data != nullptr) job.networks.rows.data = listed.rows.data + first;
      job.outputs[0] = {scores + first, actions, 1};
      NetworkOutputs::forward(job);
    }
  }
};

}  // namespace softpg::SOFTPG_TARGET
