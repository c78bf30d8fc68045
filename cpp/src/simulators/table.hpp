#pragma once

#include "simd/transpose.hpp"
#include "simulators/dynamics.hpp"

namespace softpg::SOFTPG_TARGET {

template <>
struct Dynamics<Table> : FullyObserved<1> {
  static constexpr bool is_random = true;
  static Size actions(const Table& task) { return task.actions; }

  /// An outcome of a row, by a binary search with no branch on the draw.
  static Size draw(const Table& task, Size row, double uniform) {
    Size first = task.offsets[row];
    for (Size count = task.offsets[row + 1] - first; count > 1; count -= count / 2) {
      first += count / 2 & -Size{task.below[first + count / 2] <= uniform};
    }
    return first;
  }

  template <class T>
  static auto field(const T* values, const Size* outcomes) {
    return Lanes<double, true>{}.pick(values, outcomes);
  }

  static void reset(const Table& task, Doubles* state, Random& random, Flags<double> wanted) {
    const Spilled uniforms(random.uniform());
    each_set(wanted, [&](Size lane) {
      const Size outcome = draw(task, task.states * task.actions, uniforms[lane]);
      state[0] = select(lane_numbers<double>() == Doubles(static_cast<double>(lane)),
                        Doubles(task.next_states[outcome]), state[0]);
    });
  }

  /// Where each lane's state starts among the rows.
  static Doubles first_row(const Table& task, Doubles state) {
    return clip(state, 0, static_cast<double>(task.states - 1)) * static_cast<double>(task.actions);
  }

  static Result step(const Table& task, Doubles* state, Doubles action, Random& random) {
    const Spilled rows(whole(first_row(task, state[0]) + action));
    const Spilled uniforms(random.uniform());
    Size outcomes[width<double>];
    unrolled<width<double>>(
        [&](auto lane) { outcomes[lane] = draw(task, rows[lane], uniforms[lane]); });
    state[0] = field(task.next_states, outcomes);
    Doubles reward = field(task.rewards, outcomes);
    if (task.noise != 0) reward += random.normal() * task.noise;
    return {reward, field(task.terminated, outcomes)};
  }

  /// Calls visit(action, where it is legal). Eight flags of a state are read as one word.
  template <class Visit>
  static void each_legality(const Table& task, const Doubles* state, Visit visit) {
    using Words = Vector<std::uint64_t>;
    const Spilled rows(whole(first_row(task, state[0])));
    for (Size first = 0; first < task.actions; first += 8) {
      const Words words = Lanes<std::uint64_t, true>{}.collect([&](Size lane) {
        const Size start = rows[lane] + first;
        const Size left = task.states * task.actions - start;
        std::uint64_t word = 0;
        left >= 8 ? std::memcpy(&word, task.mask + start, 8)
                  : std::memcpy(&word, task.mask + start, left);
        return word;
      });
      for (Size i = 0; i < smaller(8, task.actions - first); ++i) {
        visit(first + i, xsimd::batch_bool_cast<double>(
                             (words & Words(std::uint64_t{0xFF} << 8 * i)) != Words(0)));
      }
    }
  }
};

}  // namespace softpg::SOFTPG_TARGET
