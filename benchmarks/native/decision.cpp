// Prints the seconds per actor-critic step on a table with 4 actions: softpg's textbook update, a
// plain loop's, and softpg's default. Each state depends on the action before it, as in a
// simulator.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include <softpg/softpg.hpp>

namespace {

constexpr int states = 64;
constexpr int actions = 4;
constexpr int stride = 8;
constexpr double lr = 0.001;
constexpr double critic_lr = 0.1;

int next_state(int state, int action) { return (state * 5 + action + 1) % states; }
double reward(int state, int action) { return ((state + action) & 3) * 0.25; }

int plain_step(double* weights, int state, double uniform) {
  double* row = weights + state * stride;
  const double top = *std::max_element(row, row + actions);
  double probs[actions];
  double total = 0;
  for (int a = 0; a < actions; ++a) total += probs[a] = std::exp(row[a] - top);
  int action = 0;
  double below = 0;
  for (int a = 0; a < actions - 1; ++a) action += (below += probs[a]) <= uniform * total;
  const int next = next_state(state, action);
  const double delta =
      reward(state, action) + 0.9 * weights[next * stride + actions] - row[actions];
  for (int a = 0; a < actions; ++a) row[a] += lr * delta * ((a == action) - probs[a] / total);
  row[actions] += critic_lr * delta;
  return next;
}

int softpg_step(const softpg::Policy& policy, int state, double uniform) {
  double probs[actions];
  const auto action = static_cast<int>(softpg::decide(policy, {&state}, uniform, probs));
  const int next = next_state(state, action);
  const double target = reward(state, action) + 0.9 * softpg::value(policy, {&next});
  softpg::update(policy, {&state}, probs, action, target - softpg::value(policy, {&state}));
  return next;
}

int default_step(const softpg::Policy& policy, softpg::Decision& decision, int state,
                 double uniform) {
  const double now = state;
  const auto action = static_cast<int>(softpg::act(policy, decision, &now, uniform));
  const int next = next_state(state, action);
  const double later = next;
  softpg::observe(policy, decision, reward(state, action), &later);
  return next;
}

template <class Step>
double seconds_per_step(const std::vector<double>& uniforms, Step step) {
  const auto started = std::chrono::steady_clock::now();
  int state = 0;
  for (const double uniform : uniforms) state = step(state, uniform);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count() /
         static_cast<double>(uniforms.size());
}

}  // namespace

int main() {
  std::mt19937_64 random;
  std::vector<double> uniforms(100'000);
  for (double& uniform : uniforms) uniform = std::uniform_real_distribution<>()(random);
  std::vector<double> ours(states * stride);
  std::vector<double> theirs(ours);
  const softpg::Policy policy =
      softpg::table(ours.data(), states, actions, lr, critic_lr, softpg::Estimator::reg);
  const auto by_default = softpg::new_table(states, actions, lr, critic_lr, 0.9);
  softpg::Decision decision(*by_default);
  double best[] = {1, 1, 1};
  for (int round = 0; round < 40; ++round) {
    best[0] = std::min(best[0], seconds_per_step(uniforms, [&](int s, double u) {
                         return softpg_step(policy, s, u);
                       }));
    best[1] = std::min(best[1], seconds_per_step(uniforms, [&](int s, double u) {
                         return plain_step(theirs.data(), s, u);
                       }));
    best[2] = std::min(best[2], seconds_per_step(uniforms, [&](int s, double u) {
                         return default_step(*by_default, decision, s, u);
                       }));
  }
  std::printf("%g %g %g\n", best[0], best[1], best[2]);
  return std::abs(ours[0] - theirs[0]) < 1e-6 ? 0 : 1;  // Both must have learned the same.
}
