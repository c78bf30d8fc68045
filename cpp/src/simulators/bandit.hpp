#pragma once

#include "simulators/dynamics.hpp"

namespace softpg::SOFTPG_TARGET {

/// values[index]. Among a few, comparing with each is faster than loading lane by lane.
inline Doubles look_up(const double* values, Size count, Doubles index) {
#ifdef __AVX512F__
  if (count <= 16) {
    return _mm512_permutex2var_pd(
        leftovers::load(values, smaller(count, 8)), whole(index),
        leftovers::load(values + smaller(count, 8), larger(0, count - 8)));
  }
#endif
  if (count > width<double>) return Lanes<double, true>{}.pick(values, Spilled(whole(index)).lanes);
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

  static void reset(const Bandit& /*task*/, Doubles* state, Random& /*random*/,
                    Flags<double> /*wanted*/) {
    state[0] = 0;
  }

  static Result step(const Bandit& task, Doubles* /*state*/, Doubles action, Random& random) {
    const Doubles noise = look_up(task.noise, task.arms, action) * random.normal();
    return {look_up(task.means, task.arms, action) + noise, Flags<double>(true)};
  }
};

}  // namespace softpg::SOFTPG_TARGET
