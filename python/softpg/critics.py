"""Critics supply the baseline. The model stores their values; they choose how those move."""

from collections.abc import Callable

import numpy as np

from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel
from softpg.mdp import FiniteMDP


class Critic:
    """Values that stay at their start. This is the "fixed" critic and, at zero, no critic."""

    rates: Array | None = None
    """The step sizes of the model's values, or None if those do not learn."""
    reads_observations = False

    def valuer(self, batch: Batch, values: Array, observations: Array) -> Kernel:
        """Binds what remains to be done for the samples' values once the model has been read."""
        return buffers.nothing

    def watcher(self, batch: Batch) -> Kernel:
        """Binds what to do after these samples' learners have changed their policies."""
        return buffers.nothing


class LearnedCritic(Critic):
    def __init__(self, rates: Array) -> None:
        self.rates = rates


class ExactCritic(Critic):
    """The true values of each learner's current policy, solved for when they are next needed."""

    reads_observations = True

    def __init__(self, solve: Callable[[FiniteMDP, Array, Array], Array], learners: int) -> None:
        """``solve(mdp, learners, swapped)`` gives those learners' values, [learners, states]."""
        self._solve = solve
        self._stale = np.ones(learners, bool)
        self._swapped = np.zeros(learners, bool)
        self.mdp: FiniteMDP | None = None

    def attach(self, mdp: FiniteMDP, swapped: Callable[[], Array] | None = None) -> None:
        """``swapped()`` says in which environments the order of the actions is now reversed."""
        self.mdp = mdp
        self._swapped_now = swapped
        self._swapped[:] = False
        self._stale[:] = True
        self._values = np.empty((len(self._stale), mdp.states))

    def valuer(self, batch: Batch, values: Array, observations: Array) -> Kernel:
        learner_index = batch.per_sample(np.arange(len(self._stale)))

        def look_up() -> None:
            table, first = self._current_values()
            states = (observations[0] - first).astype(np.intp).clip(0, table.shape[1] - 1)
            values[:] = table[learner_index, states]

        return look_up

    def watcher(self, batch: Batch) -> Kernel:
        learner_index = batch.per_sample(np.arange(len(self._stale)))
        active = batch.active
        return lambda: self._stale.put(
            learner_index if active is None else learner_index[active], True
        )

    def task(self) -> tuple[FiniteMDP, Array]:
        """The MDP, and for which learners its actions are reversed."""
        if self.mdp is None:
            raise ValueError(
                'critic="exact" needs a finite MDP: train on an environment that is one, '
                "or pass the agent mdp=..."
            )
        if self._swapped_now is not None:
            swapped = self._swapped_now()[: len(self._stale)]
            self._stale |= swapped != self._swapped
            self._swapped[:] = swapped
        return self.mdp, self._swapped

    def _current_values(self) -> tuple[Array, int]:
        mdp, swapped = self.task()
        stale = np.flatnonzero(self._stale)
        if len(stale):
            self._values[stale] = self._solve(mdp, stale, swapped[stale])
            self._stale[:] = False
        return self._values, mdp.first_state
