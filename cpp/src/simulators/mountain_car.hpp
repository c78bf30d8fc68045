#pragma once

#include "simulators/dynamics.hpp"

namespace softpg::SOFTPG_TARGET {

/// The state is the position and the velocity.
template <>
struct Dynamics<MountainCar> : FullyObserved<2> {
  static constexpr bool is_random = false;
  static Size actions(const MountainCar& /*task*/) { return 3; }

  static void reset(const MountainCar& /*task*/, Doubles* state, Random& random,
                    Flags<double> /*wanted*/) {
    state[0] = random.uniform(-0.6, -0.4);
    state[1] = 0;
  }

  static Result step(const MountainCar& /*task*/, Doubles* state, Doubles action,
                     Random& /*random*/) {
    const Doubles push = (action - 1.0) * 0.001 - cosine(state[0] * 3.0) * 0.0025;
    const Doubles velocity = clip(state[1] + push, -0.07, 0.07);
    state[0] = clip(state[0] + velocity, -1.2, 0.6);
    state[1] = zero_unless((state[0] > Doubles(-1.2)) | (velocity > Doubles(0)), velocity);
    return {Doubles(-1), (state[0] >= Doubles(0.5)) & (state[1] >= Doubles(0))};
  }
};

}  // namespace softpg::SOFTPG_TARGET
