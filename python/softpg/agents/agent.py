"""The public face of a population: options, acting, observing and looking inside."""

import abc
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from softpg import critics, kernels, spaces
from softpg._engine.buffers import Array
from softpg._support import checks
from softpg.agents import saving, snapshots
from softpg.agents.decisions import NO_ACTION
from softpg.agents.keys import Decisions
from softpg.agents.native import native_policy
from softpg.agents.options import Fixed, Scheduled, read_only
from softpg.agents.population import RANGES, Population
from softpg.agents.rollout_state import RolloutState
from softpg.estimators import Choice
from softpg.mdp import FiniteMDP
from softpg.models import MLP, Model, Samples, Tiles, default_model, model_from
from softpg.storage import export

AGENTS: dict[str, type["Agent"]] = {}
"""softpg's own algorithms, by name."""


class Agent(abc.ABC):
    """One learner or, with ``learners=N``, N independent ones that step together.

    Args:
        observation_space: A Gymnasium space, a number of states, or the shape of a real array.
        action_space: A Discrete space, or a number of actions.
        model: ``Tabular()``, ``Tiles()``, ``Linear()`` or ``MLP()``. By default, the first that fits.
        estimator: "reg", "alt", "guarded", "natural", or a function
            ``(logits, probs, actions, advantages) -> g`` with rows as samples.
        lr, critic_lr: Step sizes. The defaults depend on the algorithm and the model.
        gamma: The discount.
        entropy, log_barrier: The strengths of two bonuses that keep the policy from saturating.
        entropy_in_reward: Whether entropy·H(π) is also added to each reward.
        gradient_noise: The standard deviation of Gaussian noise on each logit gradient.
        escort: A power p, for the policy π ∝ |z|^p in place of the softmax.
        optimizer: "sgd" or "adam". By default, "adam" for an MLP and else "sgd".
        critic: "learned", "fixed", "exact" (needs a finite MDP), or None for no baseline.
        critic_init, logits_init: The value and the logits in every state at the start.
        discount_updates: Whether step t of an episode is weighted by gamma^t.
        learners: The size of a population. Numeric options, ``estimator`` and ``seed`` may then be
            one per learner, and arrays have the learner as their first axis.
        seed: A whole number, or one per learner. A learner with a seed of its own gives the same
            bits as a single agent with that seed.
        mdp: The task, for an exact critic outside ``train``.
    """

    step_sizes: ClassVar[Mapping[str, Mapping[str, tuple[float, float]]]]
    """The default lr and critic_lr for each optimizer and model."""
    own_options: ClassVar[Mapping[str, Any]] = {}
    """The algorithm's further options, with their defaults."""
    waits_for_episodes: ClassVar = False
    """Whether it learns only when an episode ends."""

    lr = Scheduled()
    critic_lr = Scheduled()
    entropy = Scheduled()
    gamma = Fixed()
    critic_init = Fixed()
    log_barrier = Fixed()
    gradient_noise = Fixed()
    lam = Fixed()
    clip = Fixed()
    reward_lr = Fixed()

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        model: Model | None = None,
        estimator: Choice | Sequence[Choice] | None = None,
        lr: ArrayLike | None = None,
        gamma: ArrayLike = 0.99,
        entropy: ArrayLike = 0.0,
        log_barrier: ArrayLike = 0.0,
        gradient_noise: ArrayLike = 0.0,
        entropy_in_reward: bool = False,
        escort: float | None = None,
        optimizer: str | None = None,
        critic: str | None = "learned",
        critic_lr: ArrayLike | None = None,
        critic_init: ArrayLike = 0.0,
        logits_init: ArrayLike = 0.0,
        discount_updates: bool | None = None,
        learners: int | None = None,
        seed: int | Sequence[int] | Array | None = None,
        mdp: FiniteMDP | None = None,
        **own_options: Any,
    ) -> None:
        given = locals()
        for name in own_options:
            checks.one_of(f"an option of {type(self).__name__}", name, self.option_names())
        options = {name: given[name] for name in Agent.option_names()}
        options |= {**self.own_options, **own_options}
        model = None if model is None else model_from(model)
        if isinstance(model, Tiles) and isinstance(observation_space, int):
            observation_space = (observation_space,)
        self.observation_space = spaces.as_space("observation_space", observation_space)
        self.action_space = spaces.as_action_space(action_space)
        self.learners = (
            None if learners is None else checks.whole("learners", learners, 1, 2**31 - 1)
        )
        layout = spaces.Layout(self.observation_space)
        self.model = options["model"] = model or default_model(layout)
        self._fill_defaults(options)
        self.population = Population(
            layout, int(self.action_space.n), self.learners or 1, self.model, options
        )
        self._frozen = False
        self._first_action = int(self.action_space.start)
        self.decisions = Decisions()
        self._check_baseline()
        if mdp is not None:
            self.attach(mdp)

    @classmethod
    def option_names(cls) -> list[str]:
        return [*(Agent.__init__.__kwdefaults__ or ()), *cls.own_options]

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        sizes = {
            f"step sizes for {model} with {optimizer}": pair
            for optimizer, pairs in cls.step_sizes.items()
            for model, pair in pairs.items()
        }
        return {**(Agent.__init__.__kwdefaults__ or {}), **cls.own_options, **sizes}

    def _fill_defaults(self, options: dict[str, Any]) -> None:
        checks.one_of("critic", options["critic"], critics.NAMES)
        checks.flag("entropy_in_reward", options["entropy_in_reward"])
        if options["discount_updates"] is not None:
            checks.flag("discount_updates", options["discount_updates"])
        if options["escort"] is not None:
            options["escort"] = checks.real("escort", options["escort"], 1)
        if checks.one_of("optimizer", options["optimizer"], ("sgd", "adam", None)) is None:
            options["optimizer"] = "adam" if isinstance(self.model, MLP) else "sgd"
        self._settle(options)
        options["discount_updates"] = bool(options["discount_updates"])
        lr, critic_lr = self.step_sizes[options["optimizer"]][type(self.model).__name__]
        estimator = "guarded" if self._suits_guard(options) else "reg"
        defaults = {"estimator": estimator, "lr": lr, "critic_lr": critic_lr}
        options |= {name: value for name, value in defaults.items() if options[name] is None}

    @abc.abstractmethod
    def _settle(self, options: dict[str, Any]) -> None:
        """Checks the algorithm's own options, and fills in what depends on them."""

    def _suits_guard(self, options: dict[str, Any]) -> bool:
        """Whether "guarded" is the default. docs/choosing.md has the evidence."""
        return False

    def _check_baseline(self) -> None:
        options, choices = self.population.options, self.population.estimators.choices
        if "alt" not in choices and "guarded" not in choices:
            return
        if options["critic"] is None:
            raise ValueError(
                'estimator "alt" and "guarded" rely on a baseline, but critic is None. '
                'For a constant baseline, pass critic="fixed" and critic_init'
            )
        if options["escort"] is not None:
            raise ValueError('estimator "alt" and "guarded" are for a softmax, but escort is set')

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
    ) -> Any:
        """Draws an action, or with ``greedy`` takes the likeliest, which teaches nothing.

        ``mask`` is true at the legal actions. ``key`` names this decision, so that others may be
        made before its ``observe``. ``active`` marks the learners of a population that take part.
        """
        decisions = self.decisions
        decision = decisions.open.get(key)
        if decision is None:
            decision = decisions.spare(self)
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
    ) -> None:
        """Learns from the outcome of the latest ``act`` with this ``key``.

        What follows is discounted by gamma^elapsed. After termination, ``next_observation`` may be
        None. Bad input raises, and changes nothing.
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
        saving.save(self, path, AGENTS)

    def export(self, path: str | os.PathLike[str], learner: int | None = None) -> None:
        """Writes one learner's policy, critic and coder, for ``softpg::load`` in C++ or C."""
        export.write(path, *native_policy(self.population, learner))

    def __reduce__(self) -> tuple[Any, ...]:
        return snapshots.restore, (type(self), *snapshots.take(self))

    @abc.abstractmethod
    def new_rollout(self, num_envs: int) -> RolloutState:
        """The algorithm, bound to buffers for this many episodes at once."""

    def probs(self, observation: Any, mask: ArrayLike | None = None) -> Array:
        """The policy at an observation: [actions], or [learners, actions]."""
        logits, layout = self.logits(observation), self.population.layout
        vectors = layout.vectors(observation, logits.shape[:-1], "observation")
        return kernels.softmax(logits, mask=layout.legal(vectors, mask, logits.shape))

    def logits(self, observation: Any) -> Array:
        """The logits behind ``probs``."""
        logits: Array = self._plain(self._outputs_at(observation, False).logits.T.copy())
        return logits

    def value(self, observation: Any) -> Any:
        """The critic's value of an observation: a float, or [learners]."""
        return self._plain(self._outputs_at(observation, True).values.copy())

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

    @property
    def estimator(self) -> Any:
        return self.population.options["estimator"]

    @property
    def average_reward(self) -> Any:
        """With ``average_reward=True``, the estimate of the reward per unit of time."""
        return self._plain(self.population.average_reward.copy())

    def __repr__(self) -> str:
        options = self.population.options
        shown = [
            name
            for name in RANGES
            if name in ("lr", "critic_lr", "gamma") or np.any(options.get(name))
        ]
        parts = [f"model={self.model}", f"critic={options['critic']!r}"]
        if self.learners is None:
            parts += [f"estimator={self.estimator!r}"]
            parts += [f"{name}={self.population.numbers[name][0]:g}" for name in shown]
        else:
            parts += [f"learners={self.learners}"]
        return f"{type(self).__name__}({', '.join(parts)})"
