#pragma once

#include "simulators/dynamics.hpp"

namespace softpg::SOFTPG_TARGET {

template <>
struct Dynamics<Table> : FullyObserved<1> {
  static constexpr bool is_random = true;
  static Size actions(const Table& task) { return task.actions; }

  /// Draws an outcome of each lane's row, by a binary search with no branch on the draw.
  static void draw(const Table& task, Doubles row, Doubles uniform, Size* outcomes) {
    const Spilled rows(row);
    const Spilled uniforms(uniform);
    for (Size lane = 0; lane < width<double>; ++lane) {
      const std::int64_t* bounds = task.offsets + static_cast<Size>(rows[lane]);
      Size first = bounds[0];
      for (Size count = bounds[1] - first; count > 1; count -= count / 2) {
        first += count / 2 & -Size{task.below[first + count / 2] <= uniforms[lane]};
      }
      outcomes[lane] = first;
    }
  }

  template <class T>
  static Doubles field(const T* values, const Size* outcomes) {
    return Lanes<double, true>{}.collect([&](Size lane) { return values[outcomes[lane]]; });
  }

  static void reset(const Table& task, Doubles* state, Random& random) {
    Size outcomes[width<double>];
    draw(task, Doubles(static_cast<double>(task.states * task.actions)), random.uniform(),
         outcomes);
    state[0] = field(task.next_states, outcomes);
  }

  static Result step(const Table& task, Doubles* state, Doubles action, Random& random) {
    Size outcomes[width<double>];
    const Doubles current = clip(state[0], 0, static_cast<double>(task.states - 1));
    draw(task, current * static_cast<double>(task.actions) + action, random.uniform(), outcomes);
    state[0] = field(task.next_states, outcomes);
    Doubles reward = field(task.rewards, outcomes);
    if (task.noise != 0) reward += random.normal() * task.noise;
    return {reward, field(task.terminated, outcomes) != Doubles(0)};
  }

  static bool is_legal(const Table& task, Size state, Size action) {
    return task.mask[state * task.actions + action];
  }
};

}  // namespace softpg::SOFTPG_TARGET
