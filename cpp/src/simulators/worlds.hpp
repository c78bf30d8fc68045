// What a step does to every world, whatever its task: swapped actions, time limits and events.
#pragma once

#include "population/batch.hpp"
#include "softpg/simulators.hpp"

namespace softpg::SOFTPG_TARGET {

/// Where an odd number of swaps have come. Lanes mostly share a clock, and then one search.
[[gnu::noinline]] inline Live after_odd_swaps(const double* swaps, Size count, Doubles clock) {
  Live swapped(false);
  for (Live left = clock >= Doubles(swaps[0]); xsimd::any(left);) {
    const double time = Spilled(clock)[__builtin_ctzll(left.mask())];
    Size last = 0;
    for (Size span = count; span > 1; span -= span / 2)
      last += swaps[last + span / 2] <= time ? span / 2 : 0;
    const Live alike = clock == Doubles(time);
    if (last % 2 == 0) swapped = swapped | alike;
    left = left & ~alike;
  }
  return swapped;
}

/// Where the order of the actions is reversed for the next step.
template <class L>
Live is_swapped(const Worlds& worlds, L lanes) {
  const Doubles clock = lanes.load(worlds.clock);
  if (worlds.swap_count == 1) [[likely]]
    return clock >= Doubles(worlds.swaps[0]);
  return after_odd_swaps(worlds.swaps, worlds.swap_count, clock);
}

/// The action as the task sees it. This also moves the clock on.
template <class L>
Doubles take_action(const Worlds& worlds, L lanes, Live live, Size actions) {
  const auto last = static_cast<double>(actions - 1);
  const Doubles given = clip(lanes.load(worlds.actions), 0, last);
  const Live swapped = is_swapped(worlds, lanes);
  lanes.store(worlds.clock, lanes.load(worlds.clock) + zero_unless(live, Doubles(1)));
  return select(swapped, last - given, given);
}

/// Stores what came of a step that made the episodes `age` steps old, and returns the events.
template <class L>
Size store_outcome(const Worlds& worlds, L lanes, Live live, Doubles age, Doubles reward,
                   Live terminated) {
  const Live truncated = live & (age >= Doubles(worlds.max_episode_steps));
  lanes.store(worlds.rewards, zero_unless(live, reward));
  lanes.store(worlds.terminated, live & terminated);
  lanes.store(worlds.truncated, truncated);
  return (xsimd::any((live & terminated) | truncated) ? some_ended : 0) |
         (xsimd::any(truncated) ? some_truncated : 0) |
         (xsimd::any(live & ~terminated) ? some_unterminated : 0);
}

}  // namespace softpg::SOFTPG_TARGET
