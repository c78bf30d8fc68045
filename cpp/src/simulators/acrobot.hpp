#pragma once

#include "simulators/dynamics.hpp"

namespace softpg::SOFTPG_TARGET {

/// The state is the two joints' angles, then their velocities. Both links have mass, length and
/// inertia 1, with the centre of mass halfway along.
template <>
struct Dynamics<Acrobot> {
  static constexpr Size state_size = 4;
  static constexpr Size observation_size = 6;
  static constexpr bool is_random = false;
  static constexpr double pi = std::numbers::pi;
  static Size actions(const Acrobot& /*task*/) { return 3; }

  static void reset(const Acrobot& /*task*/, Doubles* state, Random& random,
                    Flags<double> /*wanted*/) {
    for (Size i = 0; i < state_size; ++i) state[i] = random.uniform(-0.1, 0.1);
  }

  static void observe(const Doubles* state, Doubles* observation) {
    for (Size joint = 0; joint < 2; ++joint) {
      observation[2 * joint] = cosine(state[joint]);
      observation[2 * joint + 1] = sine(state[joint]);
      observation[4 + joint] = state[2 + joint];
    }
  }

  /// The time derivative of the state.
  static void slope_at(const Doubles* at, Doubles torque, Doubles* slope) {
    const Doubles sin = sine(at[1]);
    const Doubles cos = cosine(at[1]);
    const Doubles inertia = cos + 3.5;
    const Doubles coupling = cos * 0.5 + 1.25;
    const Doubles outer_weight = sine(at[0] + at[1]) * 4.9;
    const Doubles inner_force =
        sine(at[0]) * 14.7 + outer_weight - (at[3] * 0.5 + at[2]) * at[3] * sin;
    const Doubles outer_force = torque - outer_weight - at[2] * at[2] * sin * 0.5;
    const Doubles inverse = 1.0 / (inertia * 1.25 - coupling * coupling);
    slope[0] = at[2];
    slope[1] = at[3];
    slope[2] = (inner_force * -1.25 - coupling * outer_force) * inverse;
    slope[3] = (inertia * outer_force + coupling * inner_force) * inverse;
  }

  /// One classical Runge-Kutta step of 0.2 seconds.
  static Result step(const Acrobot& /*task*/, Doubles* state, Doubles action, Random& /*random*/) {
    constexpr double reach[] = {0.1, 0.1, 0.2, 0};
    constexpr double share[] = {0.2 / 6, 0.2 / 3, 0.2 / 3, 0.2 / 6};
    const Doubles start[] = {state[0], state[1], state[2], state[3]};
    Doubles at[] = {state[0], state[1], state[2], state[3]};
    for (Size stage = 0; stage < 4; ++stage) {
      Doubles slope[state_size];
      slope_at(at, action - 1.0, slope);
      for (Size i = 0; i < state_size; ++i) {
        state[i] = fma(slope[i], Doubles(share[stage]), state[i]);
        at[i] = fma(slope[i], Doubles(reach[stage]), start[i]);
      }
    }
    for (Size i = 0; i < 2; ++i) state[i] -= xsimd::nearbyint(state[i] * (0.5 / pi)) * (2 * pi);
    state[2] = clip(state[2], -4 * pi, 4 * pi);
    state[3] = clip(state[3], -9 * pi, 9 * pi);
    const Flags<double> raised = cosine(state[0]) + cosine(state[0] + state[1]) < Doubles(-1);
    return {zero_unless(~raised, Doubles(-1)), raised};
  }
};

}  // namespace softpg::SOFTPG_TARGET
