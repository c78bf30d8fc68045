"""Keeping the learners that still run side by side.

With a budget in episodes, a few learners with long episodes outlast the rest many times over.
Scattered, each would keep a whole vector of lanes busy.
"""

import numpy as np

from softpg._engine.buffers import Array
from softpg.learning.rollout_state import RolloutState
from softpg.rollout.recorders import Curves
from softpg.rollout.sources import NativeSource

STEPS_BETWEEN_LOOKS = 256
_WORTH_MOVING = 16


class Packer:
    def __init__(self, rollout: RolloutState, source: NativeSource, curves: Curves) -> None:
        population = rollout.population
        self._running = source.running
        self.arrays = [
            *population.per_learner_arrays(),
            *rollout.per_sample(),
            *source.simulator.per_sample(),
            *curves.per_sample(),
        ]
        self.trajectories = [*rollout.trajectories, *rollout.rollouts]
        self._weights = population.weights, *population.extra_weights.values()
        self._used = rollout.used
        self._places = curves.places

    def pack(self) -> None:
        """Once a quarter have finished, swaps those still running to the front."""
        count = int(np.count_nonzero(self._running))
        if 0 < count < min(0.75 * self._used[0], self._used[0] - _WORTH_MOVING):
            self._used[0] = count
            sources = count + np.flatnonzero(self._running[count:])
            targets = np.flatnonzero(~self._running[:count])
            self._move(np.concatenate([sources, targets]), np.concatenate([targets, sources]))
            for trajectories in self.trajectories:
                trajectories.move(sources, targets)

    def unpack(self) -> None:
        """Puts every learner back in its place, once all have finished."""
        self._used[0] = len(self._running)
        moved = np.flatnonzero(self._places != np.arange(len(self._places)))
        self._move(moved, self._places[moved])

    def _move(self, sources: Array, targets: Array) -> None:
        for array in self.arrays:
            array[targets] = array[sources]
        for weights in self._weights:
            weights.note_change()
