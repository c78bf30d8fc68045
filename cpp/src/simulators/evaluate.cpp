// Exact values of many policies on one small table.
//
// States are eliminated one by one, and each pivot is the sum of the ways out of its state rather
// than 1 minus the way back (Grassmann, Taksar and Heyman). With no subtraction, values stay
// accurate for a policy that almost never ends, and the pivot is exactly 0 for one that never does.
#include <cstring>

#include "kernel.hpp"
#include "softpg/simulators.hpp"

namespace softpg::SOFTPG_TARGET {

/// Row s holds the discounted flow from s to each state, then out of the task, then the reward.
class Flows {
 public:
  explicit Flows(Size states) : states_(states), cells_(states * (states + 2)) {}

  void fill(const Table& table, const double* probs, double gamma) const {
    std::memset(cells_.data(), 0, sizeof(double) * states_ * (states_ + 2));
    for (Size state = 0; state < states_; ++state) {
      double* flow = row(state);
      flow[states_] = 1 - gamma;
      for (Size pair = state * table.actions; pair < (state + 1) * table.actions; ++pair) {
        for (Size i = table.offsets[pair]; i < table.offsets[pair + 1]; ++i) {
          const double chance = probs[pair] * table.probabilities[i];
          flow[table.terminated[i] ? states_ : table.next_states[i]] += gamma * chance;
          flow[states_ + 1] += chance * table.rewards[i];
        }
      }
    }
  }

  void solve(double* values) const {
    for (Size state = 0; state < states_; ++state) eliminate(state);
    for (Size state = states_ - 1; state >= 0; --state) {
      const double* flow = row(state);
      double value = flow[states_ + 1];
      for (Size later = state + 1; later < states_; ++later) {
        if (flow[later] != 0) value += flow[later] * values[later];
      }
      values[state] = value;
    }
  }

 private:
  double* row(Size state) const { return cells_.data() + state * (states_ + 2); }

  /// Rewrites a state's row in terms of later states alone, as where it goes when it leaves.
  void eliminate(Size state) const {
    double* flow = row(state);
    for (Size earlier = 0; earlier < state; ++earlier) {
      const double share = flow[earlier];
      if (share == 0) continue;
      const double* onward = row(earlier);
      for (Size i = earlier + 1; i < states_ + 2; ++i) flow[i] += share * onward[i];
    }
    double leaving = 0;
    for (Size i = state + 1; i <= states_; ++i) leaving += flow[i];
    for (Size i = state + 1; i <= states_; ++i) flow[i] = leaving == 0 ? 0 : flow[i] / leaving;
    flow[states_ + 1] = leaving == 0 ? __builtin_nan("") : flow[states_ + 1] / leaving;
  }

  Size states_;
  Scratch<double> cells_;
};

Size evaluate_policies(const EvaluatePolicies& job) {
  const Size states = job.table.states;
  const Flows flows(states);
  for (Size policy = 0; policy < job.policies; ++policy) {
    flows.fill(job.table, job.probs + policy * states * job.table.actions, job.gammas[policy]);
    flows.solve(job.values + policy * states);
  }
  return 0;
}

}  // namespace softpg::SOFTPG_TARGET

namespace softpg {
SOFTPG_KERNEL(EvaluatePolicies, evaluate_policies)
}  // namespace softpg
