#pragma once

#include "simulators/dynamics.hpp"

namespace softpg::SOFTPG_TARGET {

/// values[index]. Among a few, comparing with each is faster than loading lane by lane.
inline Doubles look_up(const double* values, Size count, Doubles index) {
  if (count > 12) {
    const Spilled indices(index);
    return Lanes<double, true>{}.collect([&](Size lane) { return values[Size(indices[lane])]; });
  }
  Doubles found(values[0]);
  for (Size i = 1; i < count; ++i) {
    found = select(index == Doubles(static_cast<double>(i)), Doubles(values[i]), found);
  }
  return found;
}

template <>
struct Dynamics<Bandit> : FullyObserved<1> {
  static constexpr bool is_random = true;
  static Size actions(const Bandit& task) { return task.arms; }

  static void reset(const Bandit& /*task*/, Doubles* state, Random& /*random*/) { state[0] = 0; }

  static Result step(const Bandit& task, Doubles* /*state*/, Doubles action, Random& random) {
    const Doubles noise = look_up(task.noise, task.arms, action) * random.normal();
    return {look_up(task.means, task.arms, action) + noise, Flags<double>(true)};
  }
};

}  // namespace softpg::SOFTPG_TARGET
