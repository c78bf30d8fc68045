// What a task supplies to be simulated. Dynamics<Task> has:
//   state_size, observation_size, is_random (whether `step` draws), and actions(task);
//   reset(task, state, random, wanted), which need only fill the lanes that are wanted;
//   step(task, state, action, random), and observe(state, observation).
// With has_fixed_start, `reset` is called at every step, which must then be cheap.
#pragma once

#include "simd/random.hpp"
#include "softpg/simulators.hpp"

namespace softpg::SOFTPG_TARGET {

template <class Task>
struct Dynamics;

struct Result {
  Doubles reward;
  Flags<double> terminated;
};

/// The base of tasks whose observation is their state.
template <Size size>
struct FullyObserved {
  static constexpr Size state_size = size;
  static constexpr Size observation_size = size;
  static void observe(const Doubles* state, Doubles* observation) {
    for (Size i = 0; i < size; ++i) observation[i] = state[i];
  }
};

}  // namespace softpg::SOFTPG_TARGET
