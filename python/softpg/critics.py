"""Critics supply the baseline. The model stores their values; they choose how those move."""

from collections.abc import Callable, Iterator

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
        self._phases = np.zeros(learners, int)
        self.mdps: list[FiniteMDP] = []
        """One for each phase of the task."""

    def attach(self, mdp: FiniteMDP, swapped: Callable[[], Array] | None = None) -> None:
        """``swapped()`` says in which environments the order of the actions is now reversed."""
        self.mdps = [mdp]
        self._swapped_now = swapped
        self._phases_now: Callable[[], Array] | None = None
        self._swapped[:] = self._phases[:] = 0
        self._stale[:] = True
        self._values = np.empty((len(self._stale), mdp.states))

    def follow(self, mdps: list[FiniteMDP], phases: Callable[[], Array]) -> None:
        """After ``attach``, for a task with phases: ``phases()`` says which each environment is in."""
        if len(mdps) > 1:
            self.mdps, self._phases_now = mdps, phases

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

    def regimes(self) -> tuple[Array, Array]:
        """Each learner's phase, and whether its actions are reversed."""
        if not self.mdps:
            raise ValueError(
                'critic="exact" needs a finite MDP: train on an environment that is one, '
                "or pass the agent mdp=..."
            )
        for known, ask in ((self._phases, self._phases_now), (self._swapped, self._swapped_now)):
            if ask is not None:
                now = ask()[: len(self._stale)]
                self._stale |= now != known
                known[:] = now
        return self._phases, self._swapped

    def _current_values(self) -> tuple[Array, int]:
        phases, swapped = self.regimes()
        for mdp, stale in by_phase(self.mdps, phases, np.flatnonzero(self._stale)):
            self._values[stale] = self._solve(mdp, stale, swapped[stale])
        self._stale[:] = False
        return self._values, self.mdps[0].first_state


def by_phase(
    mdps: list[FiniteMDP], phases: Array, learners: Array
) -> Iterator[tuple[FiniteMDP, Array]]:
    """Each MDP that some of these learners are in, with those learners."""
    own = phases[learners]
    return ((mdps[phase], learners[own == phase]) for phase in set(own.tolist()))
