"""Keeping the learners that still run side by side.

With a budget in episodes, a few learners with long episodes outlast the rest many times over.
Scattered, each would keep a whole vector of lanes busy.
"""

import numpy as np

from softpg.agents.track import Track
from softpg.lanes import Array
from softpg.rollout.recorders import Curves
from softpg.rollout.sources import NativeSource

STEPS_BETWEEN_LOOKS = 128


class Packer:
    def __init__(self, track: Track, source: NativeSource, curves: Curves) -> None:
        population = track.population
        self._running = source.running
        self._arrays = [
            *population.per_learner_arrays(),
            *track.per_sample(),
            *source.simulator.per_sample(),
            *curves.per_sample(),
        ]
        self._trajectories = [
            x for x in (track.trajectories, *population.shared.values()) if x is not None
        ]
        self._packed = len(self._running)
        self._swaps: list[tuple[Array, Array]] = []

    def pack(self) -> None:
        """Once a quarter have finished, swaps those still running to the front."""
        count = int(np.count_nonzero(self._running))
        if 0 < count < 0.75 * self._packed:
            self._packed = count
            sources = count + np.flatnonzero(self._running[count:])
            targets = np.flatnonzero(~self._running[:count])
            self._swap(sources, targets)
            self._swaps.append((sources, targets))
            for trajectories in self._trajectories:
                trajectories.move(sources, targets)

    def unpack(self) -> None:
        """Puts every learner back in its place, once all have finished."""
        while self._swaps:
            self._swap(*self._swaps.pop())

    def _swap(self, first: Array, second: Array) -> None:
        for array in self._arrays:
            array[first], array[second] = array[second], array[first]
