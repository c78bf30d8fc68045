"""Critics supply the baseline. The model stores their values; they choose how those move."""

from collections.abc import Callable

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel, Transition
from softpg.mdp import FiniteMDP
from softpg.models import Parameters, Samples

NAMES = ("learned", "fixed", "exact", None)


class Critic:
    """Values that stay at their start. This is the "fixed" critic and, at zero, no critic."""

    rates: Array | None = None
    """The step sizes for a step along δ that rides on the actor's, or None for no step."""

    def valuer(self, samples: Samples, observations: Array) -> Kernel:
        """Binds what remains to be done for the samples' values once the model has been read."""
        return buffers.nothing

    def fit(self, samples: Samples, targets: Array) -> Kernel:
        """Binds the step that moves each sample's value toward its target, one after another."""
        return buffers.nothing

    def watcher(self, samples: Samples) -> Kernel:
        """Binds what to do after these samples' learners have changed their policies."""
        return buffers.nothing


class LearnedCritic(Critic):
    rates: Array

    def __init__(self, weights: Parameters, rates: Array) -> None:
        self._weights = weights
        self.rates = rates

    def fit(self, samples: Samples, targets: Array) -> Kernel:
        return self._weights.fit(samples, targets, self.rates)


class ExactCritic(Critic):
    """The true values of each learner's current policy, solved for when they are next needed."""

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

    def valuer(self, samples: Samples, observations: Array) -> Kernel:
        learner_index = samples.batch.per_sample(np.arange(len(self._stale)))

        def look_up() -> None:
            values, first = self._current_values()
            states = (observations[0] - first).astype(np.intp).clip(0, values.shape[1] - 1)
            samples.values[:] = values[learner_index, states]

        return look_up

    def watcher(self, samples: Samples) -> Kernel:
        learner_index = samples.batch.per_sample(np.arange(len(self._stale)))
        active = samples.batch.active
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


def temporal_difference(
    transition: Transition,
    rewards: Array,
    discounts: Array,
    now: Samples,
    later: Samples,
    out: Array,
) -> Kernel:
    """Binds δ = r + γ·v(s′) - v(s), with v(s′) = 0 after termination but not after truncation."""
    return _core.temporal_difference(
        batch=transition.batch,
        rewards=rewards,
        discounts=discounts,
        terminated=transition.terminated,
        values=now.values,
        next_values=later.values,
        out=out,
    )


def monte_carlo(steps: Samples, returns: Array, out: Array) -> Kernel:
    """Binds δ = G - v(s), which is the temporal difference of a last step that pays G."""
    return _core.temporal_difference(
        batch=steps.batch,
        rewards=returns,
        discounts=returns,
        terminated=np.ones(len(returns), bool),
        values=steps.values,
        next_values=returns,
        out=out,
    )
