#pragma once

#include "simulators/table.hpp"

namespace softpg::SOFTPG_TARGET {

/// The state is the table's, then the phase, then the steps taken in that phase.
template <>
struct Dynamics<Phases> : FullyObserved<1> {
  static constexpr Size state_size = 3;
  static constexpr bool is_random = true;
  static Size actions(const Phases& task) { return task.tables.actions; }

  static Doubles phase_of(const Phases& task, const Doubles* state) {
    return clip(state[1], 0, static_cast<double>(task.count - 1));
  }

  /// Calls move(table, state, random, where) for each phase among the lanes: mostly there is one.
  template <class Move>
  static void each_phase(const Phases& task, Doubles* state, Random& random, Flags<double> left,
                         Move move) {
    const Doubles phases = phase_of(task, state);
    while (xsimd::any(left)) {
      const double phase = Spilled(phases)[__builtin_ctzll(left.mask())];
      const Flags<double> where = left & (phases == Doubles(phase));
      Table table = task.tables;
      table.offsets += static_cast<Size>(phase) * (table.states * table.actions + 2);
      table.noise = task.noises[static_cast<Size>(phase)];
      Doubles moved = state[0];
      Random drawn = random;
      move(table, &moved, drawn, where);
      state[0] = select(where, moved, state[0]);
      random.follow(drawn, where);
      left = left & ~where;
    }
  }

  static void reset(const Phases& task, Doubles* state, Random& random, Flags<double> wanted) {
    each_phase(task, state, random, wanted, Dynamics<Table>::reset);
  }

  static Result step(const Phases& task, Doubles* state, Doubles action, Random& random) {
    Result result{Doubles(0), Flags<double>(false)};
    each_phase(task, state, random, Flags<double>(true),
               [&](const Table& table, Doubles* moved, Random& drawn, Flags<double> where) {
                 const Result own = Dynamics<Table>::step(table, moved, action, drawn);
                 result = {select(where, own.reward, result.reward),
                           result.terminated | (where & own.terminated)};
               });
    const Flags<double> over = state[2] + 1.0 >= Doubles(task.steps);
    state[2] = zero_unless(~over, state[2] + 1.0);
    state[1] += zero_unless(over, Doubles(1));
    state[1] = zero_unless(state[1] < Doubles(static_cast<double>(task.count)), state[1]);
    return result;
  }

  /// The masks of all phases lie one after another, like that of one long table.
  template <class Visit>
  static void each_legality(const Phases& task, const Doubles* state, Visit visit) {
    Table all = task.tables;
    all.states *= task.count;
    const Doubles row = state[0] + phase_of(task, state) * static_cast<double>(task.tables.states);
    Dynamics<Table>::each_legality(all, &row, visit);
  }
};

}  // namespace softpg::SOFTPG_TARGET
