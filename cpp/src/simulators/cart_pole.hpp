#pragma once

#include "simulators/dynamics.hpp"

namespace softpg::SOFTPG_TARGET {

/// The state is the cart's position and velocity, then the pole's angle and angular velocity.
template <>
struct Dynamics<CartPole> : FullyObserved<4> {
  static constexpr bool is_random = false;
  static Size actions(const CartPole& /*task*/) { return 2; }

  static void reset(const CartPole& /*task*/, Doubles* state, Random& random,
                    Flags<double> /*wanted*/) {
    for (Size i = 0; i < state_size; ++i) state[i] = random.uniform(-0.05, 0.05);
  }

  static Result step(const CartPole& /*task*/, Doubles* state, Doubles action, Random& /*random*/) {
    constexpr double half_length = 0.5;
    constexpr double total_mass = 1.1;
    constexpr double pole_share = 0.1 / total_mass;
    constexpr double seconds = 0.02;
    constexpr double fallen = 12 * std::numbers::pi / 180;
    const Doubles sin = sine(state[2]);
    const Doubles cos = cosine(state[2]);
    const Doubles drive = (action * 20.0 - 10.0) * (1 / total_mass) +
                          state[3] * state[3] * sin * (pole_share * half_length);
    const Doubles spin =
        (sin * 9.8 - cos * drive) / ((4.0 / 3 - cos * cos * pole_share) * half_length);
    state[0] += state[1] * seconds;
    state[1] += (drive - spin * cos * (pole_share * half_length)) * seconds;
    state[2] += state[3] * seconds;
    state[3] += spin * seconds;
    return {Doubles(1),
            (xsimd::abs(state[0]) > Doubles(2.4)) | (xsimd::abs(state[2]) > Doubles(fallen))};
  }
};

}  // namespace softpg::SOFTPG_TARGET
