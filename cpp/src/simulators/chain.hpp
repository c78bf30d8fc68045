#pragma once

#include "simulators/dynamics.hpp"

namespace softpg::SOFTPG_TARGET {

template <>
struct Dynamics<Chain> : FullyObserved<1> {
  static constexpr bool is_random = true;
  static constexpr bool has_fixed_start = true;
  static Size actions(const Chain& /*task*/) { return 2; }

  static void reset(const Chain& task, Doubles* state, Random& /*random*/,
                    Flags<double> /*wanted*/) {
    const Size middle = task.states / 2;
    state[0] = static_cast<double>(middle);
  }

  /// An exit leaves the state at the edge that it left by.
  static Result step(const Chain& task, Doubles* state, Doubles action, Random& random) {
    const Doubles moved = state[0] + (action * 2.0 - 1.0);
    state[0] = clip(moved, 0, static_cast<double>(task.states - 1));
    return {zero_unless(moved > state[0], Doubles(1)) + random.normal() * task.noise,
            moved != state[0]};
  }
};

}  // namespace softpg::SOFTPG_TARGET
