"""The public face of a population: acting, observing, saving and looking inside."""

import abc
import os
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from softpg import critics, spaces
from softpg._engine.buffers import Array
from softpg._support import checks
from softpg.agents import saving, snapshots
from softpg.agents.decisions import NO_ACTION
from softpg.agents.keys import Decisions
from softpg.agents.options import AgentOptions
from softpg.learning.population import Population
from softpg.learning.rollout_state import RolloutState
from softpg.mdp import FiniteMDP
from softpg.models import Samples
from softpg.storage.export import NativePolicy, write_policy

Action: TypeAlias = int | NDArray[np.int64]
"""One action, or one for each learner of a population."""


def read_only(copy: Array) -> Array:
    """So that writing to a copy, which would change nothing, is an error."""
    copy.flags.writeable = False
    return copy


class Agent(AgentOptions, abc.ABC):
    """One learner or, with ``learners=N``, N independent ones that step together."""

    if TYPE_CHECKING:  # These are not options, so they have no annotations.
        population = Population.__new__(Population)
        decisions = Decisions()
        _frozen, _first_action = False, 0

    def attach(self, mdp: FiniteMDP, swapped: Any = None) -> None:
        """Tells an exact critic its task. Other critics need none."""
        if not isinstance(mdp, FiniteMDP):
            raise TypeError(f"mdp must be a FiniteMDP, got {mdp!r}")
        self.check_spaces(mdp.observation_space, mdp.action_space, "mdp")
        if isinstance(self.population.critic, critics.ExactCritic):
            self.population.critic.attach(mdp, swapped)

    def check_spaces(self, observation_space: Any, action_space: Any, name: str) -> None:
        actions = spaces.as_action_space(action_space)
        if (actions.n, actions.start) != (self.action_space.n, self.action_space.start):
            raise ValueError(f"{name} has actions {actions}, but the agent has {self.action_space}")
        if not self.population.layout.matches(spaces.Layout(observation_space)):
            raise ValueError(
                f"{name} has observations {observation_space}, "
                f"but the agent has {self.observation_space}"
            )

    def act(
        self,
        observation: Any,
        mask: ArrayLike | None = None,
        *,
        key: Hashable = None,
        active: ArrayLike | None = None,
        greedy: bool = False,
    ) -> Action:
        """Draws an action, or with ``greedy`` takes the likeliest, which teaches nothing.

        ``mask`` is true at the legal actions. ``key`` names this decision, so that others may be
        made before its ``observe``. ``active`` marks the learners of a population that take part.
        """
        decisions = self.decisions
        decision = decisions.open.get(key)
        if decision is None:
            decision = decisions.spare(self, key is not None)
        elif key is not None and greedy is False:
            decision.check_free(key, active)
        if greedy is not False and checks.flag("greedy", greedy):
            action = decisions.peek(self, decision, observation, mask, active)
        else:
            action = decision.act(observation, mask, active, False)
        decisions.open[key] = decision
        if key is not None and (decisions.resting or decisions.retired):
            decisions.wake(key)
        return action + self._first_action

    def observe(
        self,
        reward: ArrayLike,
        next_observation: Any,
        terminated: ArrayLike = False,
        truncated: ArrayLike = False,
        *,
        key: Hashable = None,
        active: ArrayLike | None = None,
        elapsed: ArrayLike = 1.0,
        next_mask: ArrayLike | None = None,
    ) -> None:
        """Learns from the outcome of the latest ``act`` with this ``key``.

        What follows is discounted by gamma^elapsed. After termination, ``next_observation`` may be
        None. ``next_mask`` gives the legal actions there, for an algorithm that looks ahead at them.
        Bad input raises, and changes nothing.
        """
        decisions = self.decisions
        decision = decisions.open.get(key)
        if decision is None:
            raise RuntimeError(
                NO_ACTION if key is None else f"{NO_ACTION}, and none is waiting with key {key!r}"
            )
        stale = key is not None or decisions.overlapping
        decision.observe(
            reward,
            next_observation,
            terminated,
            truncated,
            active,
            elapsed,
            next_mask,
            self._frozen,
            stale,
        )
        # In a population, other learners may still hold decisions from before a keyed one.
        decisions.overlapping = key is not None or (stale and self.learners is not None)
        if key is not None and decision.is_idle():
            if decision.rollout.remembers:
                decisions.rest(key, not self._frozen)
            else:
                decisions.close(key)

    def forget(self, key: Hashable = None) -> None:
        """Drops a key's decision and episode under way, whose outcome will never come."""
        self.decisions.retired.pop(key, None)
        if key in self.decisions.open:
            self.decisions.open[key].clear()
            self.decisions.close(key)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, atomically, from which ``softpg.load`` continues bit for bit."""
        saving.save(self, path)

    def export(self, path: str | os.PathLike[str], learner: int | None = None) -> None:
        """Writes one learner's policy, critic and features, for ``softpg::load`` in C++ or C."""
        write_policy(path, self._native(learner))

    @abc.abstractmethod
    def _native(self, learner: int | None) -> NativePolicy:
        """One learner, as Numba, C++ and C run it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return snapshots.restore, (type(self), *snapshots.take(self))

    @abc.abstractmethod
    def new_rollout(
        self, num_envs: int, by_hand: bool = False, keyed: bool = False
    ) -> RolloutState:
        """The algorithm, bound to buffers for this many episodes at once."""

    def probs(self, observation: Any, mask: ArrayLike | None = None) -> Array:
        """The policy at an observation: [actions], or [learners, actions]."""
        population, samples = self.population, self._outputs_at(observation, False)
        batch = () if self.learners is None else (self.learners,)
        vectors = population.layout.vectors(observation, batch, "observation")
        legal = population.layout.legal(vectors, mask, (*batch, population.num_actions))
        return self._plain(population.probs(samples, vectors.reshape(population.size, -1), legal))

    def logits(self, observation: Any) -> Array:
        """The logits behind ``probs``."""
        logits: Array = self._plain(self._outputs_at(observation, False).logits.T.copy())
        return logits

    def value(self, observation: Any) -> Any:
        """The critic's value of an observation: a float, or [learners]."""
        values, scales = self._outputs_at(observation, True).values.copy(), self.population.scales
        if scales is not None:
            values = values * scales.rows["scale"] + scales.rows["offset"]
        return self._plain(values)

    def _outputs_at(self, observation: Any, critic: bool) -> Samples:
        population = self.population
        batch = () if self.learners is None else (self.learners,)
        vectors = population.layout.vectors(observation, batch, "observation")
        learner_index = np.arange(population.size)
        return population.outputs_at(vectors.reshape(population.size, -1), learner_index, critic)

    def _plain(self, per_learner: Array) -> Any:
        """A population's array as it is, and a single agent's one entry."""
        if self.learners is not None:
            return per_learner
        return per_learner.item() if per_learner.ndim == 1 else per_learner[0]

    @property
    def frozen(self) -> bool:
        """While true, the agent acts but learns nothing."""
        return self._frozen

    @frozen.setter
    def frozen(self, value: bool) -> None:
        self._frozen = checks.flag("frozen", value)

    @property
    def diverged(self) -> Any:
        """Whether a learner met numbers that were not finite. If so, it has stopped learning."""
        return self._plain(self.population.weights.diverged.copy())

    @property
    def weights(self) -> Array:
        """A read-only copy of the policy's weights: [features, actions], or an MLP's flat parameters."""
        return self._plain(read_only(self.population.weights.policy_weights()))

    def _assign(self, name: str, value: Any) -> None:
        option = self._options[name]
        if "population" not in vars(self):  # The algorithm is resolving its options.
            vars(self)[name] = option.checked(name, value)
        elif option.per_learner and not option.limits.fixed and name in self.population.numbers:
            self.population.set_number(name, option.checked(name, value))
            self._show(name)
        else:
            free = (x for x, y in self._options.items() if y.per_learner and not y.limits.fixed)
            raise AttributeError(f"{name} is fixed; only {', '.join(free)} and frozen can change")

    def _show(self, name: str) -> None:
        vars(self)[name] = self._plain(read_only(self.population.numbers[name].copy()))

    def __repr__(self) -> str:
        parts = [f"model={self.model}", f"critic={self.critic!r}"]
        if self.learners is None:
            parts += [f"estimator={self.estimator!r}"]
            parts += [
                f"{name}={values[0]:g}"
                for name, values in self.population.numbers.items()
                if name in ("lr", "critic_lr", "gamma") or values[0]
            ]
        else:
            parts += [f"learners={self.learners}"]
        return f"{type(self).__name__}({', '.join(parts)})"
