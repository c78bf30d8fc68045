// softpg.h: the C++ functions, with exceptions turned into codes.
#include <array>
#include <climits>
#include <cstdio>
#include <exception>

#include "extras.hpp"
#include "softpg/arrays.hpp"
#include "softpg/softpg.hpp"
#include "support.hpp"

namespace {

using namespace softpg;
using std::int32_t;
using std::int64_t;

thread_local std::array<char, PATH_MAX + 256> last_error{};  // A message may name a file.

/// Runs `body`, if no size is negative and no pointer that it needs is null.
template <class Body>
int guarded(std::initializer_list<int64_t> sizes, std::initializer_list<const void*> needed,
            Body body) noexcept {
  try {
    for (const int64_t size : sizes) {
      if (size < 0) fail("a size must not be negative, got %td", Size{size});
    }
    for (const void* pointer : needed) {
      if (pointer == nullptr) fail("a pointer that is not optional is NULL");
    }
    body();
    return SOFTPG_OK;
  } catch (const std::exception& error) {
    std::snprintf(last_error.data(), last_error.size(), "%s", error.what());
    return SOFTPG_ERROR;
  }
}

Estimator estimator_coded(int64_t code) {
  if (code < SOFTPG_REG || code > SOFTPG_GUARDED)
    fail("estimator must be one of 'reg', 'alt', 'guarded'");
  return static_cast<Estimator>(code);
}

void check_uniforms(const double* uniforms, Size rows) {
  for (Size row = 0; row < rows; ++row) {
    if (!(uniforms[row] >= 0 && uniforms[row] < 1))
      fail("uniforms must be in [0, 1), got %g in row %td", uniforms[row], row);
  }
}

Active active_of(const Policy& policy, const int32_t* rows, const double* values) {
  if (policy.coder != nullptr && policy.grids == 0 && values == nullptr) refuse_missing_values();
  return {rows, values};
}

/// C cannot tell how long a decision is, so it passes for one that is long enough.
Size trusted_size(const Policy& policy) {
  return candidate_features_of(policy) != 0 ? PTRDIFF_MAX : DecisionLayout(policy).size;
}

/// Runs make(options), and hands the new policy to the caller.
int made(const softpg_options* given, softpg_policy** policy, auto make) noexcept {
  return guarded({}, {static_cast<void*>(policy)}, [&] {
    Options options;
    if (given != nullptr) static_cast<softpg_options&>(options) = *given;
    *policy = make(options).release();
  });
}

/// A copy of an optional array. A length that is out of range is left for the constructor to
/// refuse.
std::vector<double> bounds_from(const double* bounds, int64_t dimensions) {
  if (bounds == nullptr || dimensions < 1 || dimensions > Locate::most_dimensions) return {};
  return {bounds, bounds + dimensions};
}

}  // namespace

const char* softpg_last_error() { return last_error.data(); }

int softpg_load(const char* path, softpg_policy** policy) {
  return guarded({}, {path, static_cast<void*>(policy)}, [&] { *policy = load(path).release(); });
}

int softpg_save(const softpg_policy* policy, const char* path) {
  return guarded({}, {policy, path}, [&] { save(*policy, path); });
}

int softpg_new_table(int64_t states, int64_t actions, double lr, double critic_lr, double gamma,
                     softpg_policy** policy) {
  return guarded({}, {static_cast<void*>(policy)},
                 [&] { *policy = new_table(states, actions, lr, critic_lr, gamma).release(); });
}

int softpg_new_table_with(int64_t states, int64_t actions, const softpg_options* options,
                          softpg_policy** policy) {
  return made(options, policy, [&](const Options& all) { return new_table(states, actions, all); });
}

int softpg_new_tiles(int64_t dimensions, int64_t actions, const double* low, const double* high,
                     const softpg_options* options, softpg_policy** policy) {
  return made(options, policy, [&](const Options& all) {
    return new_tiles(dimensions, actions, bounds_from(low, dimensions),
                     bounds_from(high, dimensions), all);
  });
}

int softpg_new_linear(int64_t dimensions, int64_t actions, const softpg_options* options,
                      softpg_policy** policy) {
  return made(options, policy,
              [&](const Options& all) { return new_linear(dimensions, actions, all); });
}

int softpg_new_network(int64_t dimensions, int64_t actions, const int64_t* hidden, int64_t layers,
                       const softpg_options* options, softpg_policy** policy) {
  return made(options, policy, [&](const Options& all) {
    if (layers < 0 || layers > Network::most_layers)
      fail("layers must be from 0 to %td, got %td", Network::most_layers, Size{layers});
    if (hidden != nullptr)
      return new_network(dimensions, actions, std::vector<Size>(hidden, hidden + layers), all);
    if (layers != 0) fail("hidden is NULL, but layers is %td", Size{layers});
    return new_network(dimensions, actions, all);
  });
}

int softpg_average_reward(const softpg_policy* policy, double* average) {
  return guarded({}, {policy, average}, [&] { *average = average_reward(*policy); });
}

int64_t softpg_decision_size(const softpg_policy* policy) {
  return policy ? DecisionLayout(*policy).size : 0;
}

int softpg_act(const softpg_policy* policy, double* decision, const double* observation,
               double uniform, const bool* mask, int64_t* action) {
  return guarded({}, {policy, decision, observation, action}, [&] {
    *action = run(Act{policy, decision, DecisionLayout(*policy).size, observation, uniform, mask});
  });
}

int64_t softpg_candidate_features(const softpg_policy* policy) {
  return policy ? candidate_features_of(*policy) : 0;
}

int64_t softpg_decision_size_among(const softpg_policy* policy, int64_t room) {
  if (room < 0 || room > most_candidates) return 0;
  if (softpg_candidate_features(policy) == 0) return softpg_decision_size(policy);
  return ListLayout(*policy, policy->extras->parts, room).size;
}

int softpg_act_among(const softpg_policy* policy, double* decision, int64_t room,
                     const double* observation, const double* candidates, int64_t count,
                     double uniform, const bool* mask, int64_t* action) {
  return guarded({}, {policy, decision, observation, candidates, action}, [&] {
    const Act act{policy, decision, trusted_size(*policy), observation, uniform, mask};
    *action = run(ActAmong{act, room, {candidates, count}});
  });
}

int softpg_observe(const softpg_policy* policy, double* decision, double reward,
                   const double* next_observation, bool terminated, double elapsed) {
  return guarded({}, {policy, decision}, [&] {
    run(Observe{policy, decision, trusted_size(*policy), reward, next_observation, terminated,
                elapsed});
  });
}

int softpg_encode(const softpg_policy* policy, const double* observation, int32_t* rows,
                  double* values) {
  return guarded({}, {policy, observation, rows},
                 [&] { encode(*policy, observation, rows, values); });
}

int softpg_decide(const softpg_policy* policy, const int32_t* rows, const double* values,
                  const bool* mask, double uniform, double* probs, int64_t* action) {
  return guarded({}, {policy, rows, probs, action}, [&] {
    *action = decide(*policy, active_of(*policy, rows, values), uniform, probs, mask);
  });
}

int softpg_value(const softpg_policy* policy, const int32_t* rows, const double* values,
                 double* result) {
  return guarded({}, {policy, rows, result},
                 [&] { *result = value(*policy, active_of(*policy, rows, values)); });
}

int softpg_update(const softpg_policy* policy, const int32_t* rows, const double* values,
                  const double* probs, int64_t action, double advantage) {
  return guarded({}, {policy, rows, probs}, [&] {
    update(*policy, active_of(*policy, rows, values), probs, action, advantage);
  });
}

#define SOFTPG_DEFINE_ARRAY_KERNELS(T, f)                                                         \
  int softpg_softmax##f(const T* logits, int64_t rows, int64_t actions, const bool* mask,         \
                        double temperature, T* out) {                                             \
    return guarded({rows, actions}, {logits, out},                                                \
                   [&] { run(Softmax<T>{{logits, rows, actions, 1, mask, temperature}, out}); }); \
  }                                                                                               \
  int softpg_sample##f(const T* logits, int64_t rows, int64_t actions, const bool* mask,          \
                       double temperature, const double* uniforms, int64_t* out) {                \
    return guarded({rows, actions}, {logits, uniforms, out}, [&] {                                \
      check_uniforms(uniforms, rows);                                                             \
      run(Sample<T>{{logits, rows, actions, 1, mask, temperature}, uniforms, out});               \
    });                                                                                           \
  }                                                                                               \
  int softpg_update_weights##f(T* weights, int64_t height, int64_t actions, int64_t samples,      \
                               const int64_t* states, const T* features, const int64_t* taken,    \
                               const T* advantages, double lr, int64_t estimator,                 \
                               const bool* mask, double temperature) {                            \
    const void* inputs = states ? static_cast<const void*>(states) : features;                    \
    return guarded({height, actions, samples}, {weights, inputs, taken, advantages}, [&] {        \
      run(WeightGradient<T>{{weights, height, actions, 1, mask, temperature},                     \
                            {samples, states, states ? nullptr : features},                       \
                            {taken, advantages, estimator_coded(estimator)},                      \
                            lr,                                                                   \
                            weights});                                                            \
    });                                                                                           \
  }                                                                                               \
  int softpg_reward_to_go##f(const T* rewards, int64_t steps, double gamma,                       \
                             const bool* terminated, const bool* truncated, const T* next_values, \
                             const bool* mask, T* out) {                                          \
    return guarded({steps}, {rewards, out}, [&] {                                                 \
      run(Returns<T>{1, steps, 1, rewards, nullptr, next_values, terminated, truncated, mask,     \
                     nullptr, gamma, 1, out});                                                    \
    });                                                                                           \
  }

SOFTPG_DEFINE_ARRAY_KERNELS(double, )
SOFTPG_DEFINE_ARRAY_KERNELS(float, f)
