"""The base class of every algorithm: from options and an update rule to an agent."""

import abc
import functools
import inspect
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from softpg import spaces
from softpg._engine.buffers import Array
from softpg._engine.options import options_of
from softpg.actions import Candidates, actions_of
from softpg.agents import logs
from softpg.agents.agent import Agent, read_only
from softpg.agents.keys import Decisions
from softpg.agents.native import native_policy
from softpg.agents.options import AgentOptions
from softpg.estimators import Estimator, is_several
from softpg.learning.learner import Learner
from softpg.learning.population import Population
from softpg.learning.program import Policy, Program, Use
from softpg.learning.rollout_state import RolloutState
from softpg.learning.steps import Step
from softpg.models import MLP, Linear, Tiles, default_model, model_from
from softpg.models.linear_map import LinearMap
from softpg.storage.export import NativePolicy

_BONUSES = ("entropy", "log_barrier", "gradient_noise")
_NOT_HOOKS = ("act", "observe", "probs", "logits", "value")


class _Shown:
    """What a rule keeps, as it is read from outside."""

    def __init__(self, agent: Agent, current: Callable[[], Any]) -> None:
        self.get = lambda: agent._plain(read_only(current()))


class Algorithm(Agent):
    """Subclass this and write ``update``, for an agent with all that a built-in one has.

    Annotated fields are further options, and ``State`` and ``Weights`` fields what it keeps.
    docs/own-algorithm.md is the guide.
    """

    step_sizes: ClassVar[Mapping[str, Mapping[str, tuple[float, float]]]] = {
        "sgd": {
            "Tabular": (0.2, 0.05),
            "Tiles": (0.125, 0.5),
            "Linear": (0.01, 0.01),
            "MLP": (0.003, 0.01),
        },
        "normalized sgd": {
            "Tabular": (0.1, 0.05),
            "Tiles": (5.0, 1.5),
            "Linear": (0.06, 0.03),
            "MLP": (0.007, 0.01),
        },
        "normalized adam": {
            "Tabular": (0.03, 0.01),
            "Tiles": (0.03, 0.3),
            "Linear": (0.02, 0.02),
            "MLP": (0.0002, 0.0003),
        },
        "adam": {
            "Tabular": (0.01, 0.01),
            "Tiles": (0.03, 0.3),
            "Linear": (0.003, 0.01),
            "MLP": (0.0003, 0.001),
        },
    }
    """The default lr and critic_lr for each optimizer, with and without normalize, and model."""
    waits_for_episodes: ClassVar = False
    """Whether it learns nothing from a task whose episodes never end."""
    policy: ClassVar[Any] = None
    """Define ``policy(self, learner, observation)`` to give other probabilities than the softmax."""

    if TYPE_CHECKING:
        _programs = dict[Use, Program]()
        _views = dict[int, Population]()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        shared = inspect.cleandoc(AgentOptions.__doc__ or "")
        cls.__init__.__doc__ = cls.__init__.__doc__ or shared

    @abc.abstractmethod
    def update(self, learner: Learner, step: Step) -> None:
        """Learns from one step. It is recorded once, and replayed natively for every learner."""

    def resolve(self) -> None:
        """May check the options and assign to them, before defaults fill those that are None."""

    @property
    def discounts(self) -> bool:
        """Whether a step's discount is gamma. Otherwise it is 1."""
        return True

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        sizes = {
            f"step sizes for {model} with {optimizer}": pair
            for optimizer, pairs in cls.step_sizes.items()
            for model, pair in pairs.items()
        }
        return {name: option.default for name, option in options_of(cls).items()} | sizes

    @classmethod
    def check_overrides(cls) -> None:
        for name in _NOT_HOOKS:
            if getattr(cls, name) is not getattr(Agent, name):
                raise TypeError(
                    f"{cls.__name__} overrides {name}, which train and sweep never call. To change "
                    "how it learns, write update; to change how it acts, write policy"
                )

    def _start(self) -> None:
        model = None if self.model is None else model_from(self.model)
        space = self.observation_space
        if isinstance(model, Tiles) and isinstance(space, int | np.integer):
            space = (space,)
        self.observation_space = spaces.as_space("observation_space", space)
        self.action_space = (actions := actions_of(self.action_space)).space
        layout = spaces.Layout(self.observation_space, actions)
        self._choose_normalize()
        if model is None and isinstance(self.action_space, Candidates):
            model = Linear()  # Its bias lets all observations share what is learned of a feature.
        self.model = model or default_model(layout, bool(self.normalize))
        if self.optimizer is None:
            self.optimizer = "adam" if isinstance(self.model, MLP) else "sgd"
        self._typed = {name for name in ("lr", "critic_lr") if vars(self)[name] is not None}
        self.resolve()
        given = dict(self.options)
        self._fill_defaults()
        population = Population(self, layout, self.discounts)
        vars(self).update(population=population, decisions=Decisions(), _programs={}, _views={})
        self._lock = threading.RLock()
        self._frozen, self._features = False, population.candidate_features
        vars(self)["_given"] = actions.given
        self._handles = {name: _Shown(self, x) for name, x in population.readers().items()}
        if len(population.estimators.own) == 1 and isinstance(self.estimator, Estimator | type):
            self._show_estimator()
        if self.policy is not None:
            population.policy = Policy(self, population)
        if self.program().estimates:
            self._check_baseline()
        else:
            self._go_without_estimator(given)
        if (kinds := self.program().trace_kinds) and isinstance(population.weights, LinearMap):
            population.weights.add_traces(kinds)
            self._programs.clear()
        for name in population.numbers:
            self._show(name)
        if self.mdp is not None:
            self.attach(self.mdp)

    def _show_estimator(self) -> None:
        """A copy, through which this agent's numbers for its state can be read."""
        code, given = next(iter(self.population.estimators.own.items()))
        if isinstance(given, Estimator):
            vars(self)["estimator"] = shown = given.replace()
            shown._handles = {x: self._handles[f"estimator{code}.{x}"] for x in given._declared}

    def _choose_normalize(self) -> None:
        choices: Any = self.estimator if is_several(self.estimator) else [self.estimator]
        defaults = {x is None or (isinstance(x, str) and x == "default") for x in choices}
        if len(defaults) > 1 and not self.normalize:
            raise ValueError(
                "the learners of a population all normalize or all do not, so to mix the default "
                "estimator with others, pass normalize=True"
            )
        if defaults == {True}:
            self.estimator = None
        if self.normalize is None:
            self.normalize = self.estimator is None

    def default_step_sizes(self) -> dict[str, float]:
        """The ``lr`` and ``critic_lr`` that fill in for None, which ``resolve`` may start from."""
        return self._step_sizes(bool(self.normalize))

    def _step_sizes(
        self, normalized: bool, of: Any = None, optimizer: str | None = None
    ) -> dict[str, float]:
        optimizer, tables = optimizer or self.optimizer or "sgd", (of or self).step_sizes
        sizes = tables.get(f"normalized {optimizer}") if normalized else None
        lr, critic_lr = (sizes or tables[optimizer])[type(self.model).__name__]
        if sizes and optimizer == "sgd" and isinstance(self.model, Linear):
            # The more numbers share a step, the fewer of them matter to any one decision.
            growth = (1 + min(spaces.Layout(self.observation_space).size, 1000)) ** 0.25
            lr, critic_lr = lr * growth, critic_lr * growth
        if sizes and isinstance(self.action_space, Candidates):
            # Every decision teaches the one scorer, so the noise of larger steps averages out.
            is_plain = optimizer == "sgd" and not isinstance(self.model, MLP)
            lr *= 2 * min(self.action_space.features, 100) ** 0.5 if is_plain else 4
        return {"lr": lr, "critic_lr": critic_lr}

    def _fill_defaults(self) -> None:
        self.discount_updates = bool(self.discount_updates)
        estimator = "default" if self.normalize else "reg"
        for name, value in {
            "estimator": estimator,
            **self.default_step_sizes(),
        }.items():
            if vars(self)[name] is None:
                setattr(self, name, value)

    def _go_without_estimator(self, given: dict[str, Any]) -> None:
        """Such a rule steps in the rewards' own units, so only its observations are normalised."""
        population = self.population
        bonuses = any(np.any(given[name]) for name in _BONUSES)
        if bonuses or any(x not in ("reg", "default") for x in population.estimators.choices):
            raise ValueError(
                f"{type(self).__name__} takes no estimator, and none of {', '.join(_BONUSES)}, "
                "as its update never calls learner.estimator"
            )
        for name, value in self._step_sizes(False).items():
            if given[name] is None:
                population.set_number(name, value)
        if population.scales is not None:
            population.scales = None
            self._programs.clear()
            if self.policy is not None:
                population.policy = Policy(self, population)

    def _check_baseline(self) -> None:
        choices = self.population.estimators.choices
        if "alt" not in choices and "guarded" not in choices:
            return
        if self.critic is None:
            raise ValueError(
                'estimator "alt" and "guarded" rely on a baseline, but critic is None. '
                'For a constant baseline, pass critic="fixed" and critic_init'
            )
        if self.escort is not None:
            raise ValueError('estimator "alt" and "guarded" are for a softmax, but escort is set')

    def population_for(self, capacity: int) -> Population:
        if capacity in (0, self.population.num_actions):
            return self.population
        if capacity not in self._views:
            self._views[capacity] = view = self.population.with_capacity(capacity)
            if self.policy is not None:
                view.policy = Policy(self, view)
        return self._views[capacity]

    def program(self, *how: Any) -> Program:
        """The recording of ``update`` for a ``Use``."""
        use = Use(*how)
        if use.capacity == self.population.num_actions:
            use = use._replace(capacity=0)
        if use not in self._programs:
            population = self.population_for(use.capacity)
            self._programs[use] = program = Program(self, population, use)
            is_ours = type(self).__module__.startswith("softpg.")
            if self.population.estimators.numbers or not is_ours:
                _require_same(program, Program(self, population, use))
        return self._programs[use]

    def new_rollout(
        self, num_envs: int, by_hand: bool = False, keyed: bool = False, capacity: int = 0
    ) -> RolloutState:
        keyed = keyed and self.population.weights.traces is not None
        return RolloutState(
            self.program(num_envs != self.population.size, by_hand, keyed, capacity), num_envs
        )

    def _online_step_sizes(self, optimizer: str | None) -> dict[str, Array]:
        """For a step after every decision, which PPO's defaults, for one, are far too large for."""
        population = self.population
        sizes = {name: population.numbers[name] for name in ("lr", "critic_lr")}
        if population.scales is not None:
            online = self._step_sizes(True, Algorithm, optimizer)
            for name, default in self._step_sizes(True).items():
                is_default = (sizes[name] == default) & (name not in self._typed)
                sizes[name] = np.where(is_default, online[name], sizes[name])
        learns = {"lr": True, "critic_lr": population.critic.rates is not None}
        return {name: x * (learns[name] and not self._frozen) for name, x in sizes.items()}

    def _native(self, learner: int | None) -> NativePolicy:
        sizes = self._online_step_sizes(None if isinstance(self.model, MLP) else "sgd")
        return native_policy(self.population, learner, sizes, self.discounts)

    def _log_rollout(self, capacity: int) -> RolloutState:
        if self.policy is not None or not self.discounts:
            raise TypeError(
                "learn takes discounted policy-gradient steps on a softmax, so it does not suit "
                "average_reward, or an algorithm with a policy of its own"
            )
        is_adaptive = self.population.weights.is_adaptive  # Adam applies the agent's own sizes.
        sizes = self.population.numbers if is_adaptive else self._online_step_sizes(None)
        program = Program(
            self,
            self.population_for(capacity),
            Use(keyed=True),
            functools.partial(logs.update, sizes),
        )
        return RolloutState(program, self.population.size)


def _require_same(first: Program, second: Program) -> None:
    if first.graph.outline() != second.graph.outline():
        raise ValueError(
            "a rule is recorded once, but this one came out differently twice. For random numbers "
            "use learner.uniform or learner.normal, and for a counter, a pg.State"
        )
