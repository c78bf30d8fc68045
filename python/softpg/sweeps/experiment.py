"""What a sweep is asked to do, checked in full before any work starts."""

import dataclasses
import functools
import itertools
import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from softpg import checks, memory
from softpg.agents import AGENTS, Agent
from softpg.agents.population import RANGES
from softpg.lanes import Array
from softpg.models import MLP, model_from
from softpg.rollout import loop
from softpg.rollout.opening import Recipe
from softpg.rollout.recorders import bin_edges
from softpg.sweeps import values

SEEDS, BINS = 30, 100  # The defaults.
_PER_LEARNER = {*RANGES, "estimator", "logits_init"}
_SET_BY_THE_SWEEP = {"seed", "learners"}


@dataclasses.dataclass
class Group:
    """The cells of the grid that differ only in what learners of one population may differ in."""

    place: tuple[int | slice, ...]
    """Its index into the grid."""
    recipe: Recipe
    options: dict[str, Any]
    step_bytes: int = 0
    """Per learner, the memory that every step goes through."""
    weight_bytes: int = 0
    active_features: int = 0
    episode_bytes: int = 0
    is_finite: bool = False
    is_neural: bool = False
    shares_stream: bool = False
    """Whether the environment has one random stream for all of its copies."""


class Experiment:
    """Learners are numbered in row-major order over the grid's keys and then the seeds."""

    def __init__(
        self,
        agent: type[Agent] | str,
        env: Any,
        *,
        grid: Mapping[str, Iterable[Any]] | None = None,
        params: Mapping[str, Any] | None = None,
        env_params: Mapping[str, Any] | None = None,
        seeds: int | Iterable[int] = SEEDS,
        steps: int | None = None,
        episodes: int | None = None,
        bins: int = BINS,
    ) -> None:
        self.agent = _agent_class(agent)
        self._env = env
        self.params = {key: _option(key, item) for key, item in _table("params", params).items()}
        self.env_params = _table("env_params", env_params)
        self.grid = {key: _axis(key, items) for key, items in _table("grid", grid).items()}
        self._check_keys()
        self.budget = loop.Budget.of(steps, episodes)
        self.edges = bin_edges(self.budget.amount, checks.whole("bins", bins, high=10**7))
        self.seeds = _seeds(seeds)
        self.shape = (*map(len, self.grid.values()), len(self.seeds))
        self.learners = math.prod(self.shape)
        memory.require(32 * self.learners, f"listing {self.learners:,} runs", "Use a smaller grid.")
        self._varying = [
            key
            for key, items in self.grid.items()
            if key in _PER_LEARNER and not any(item is None for item in items)
        ]
        self.groups = [self._tried(group) for group in self._groups()]

    def _check_keys(self) -> None:
        known = [name for name in self.agent.option_names() if name not in _SET_BY_THE_SWEEP]
        for key in self.params:
            checks.one_of("a key of params", key, known)
        for key in self.grid:
            owner, _, inner = key.partition(".")
            if not (inner and owner in ("env", "model")):
                checks.one_of("a key of grid", key, [*known, "env.NAME", "model.NAME"])
            if key in self.params or (owner == "env" and inner in self.env_params):
                raise ValueError(f"{key!r} is in the grid and also has a fixed value: keep one")

    def _groups(self) -> Iterator[Group]:
        choices: list[Any] = [
            [slice(None)] if key in self._varying else range(len(items))
            for key, items in self.grid.items()
        ]
        recipes: dict[tuple[Any, ...], Recipe] = {}
        for place in itertools.product(*choices):
            chosen = {
                key: items[index]
                for (key, items), index in zip(self.grid.items(), place, strict=True)
                if isinstance(index, int)
            }
            task = tuple(
                i for key, i in zip(self.grid, place, strict=True) if key.startswith("env.")
            )
            if task not in recipes:
                recipes[task] = Recipe(self._env, self.env_params | _within("env", chosen))
            options = self.params | {key: item for key, item in chosen.items() if "." not in key}
            if changes := _within("model", chosen):
                if options.get("model") is None:
                    raise ValueError(
                        f'the grid varies model.{min(changes)}, so name the model in params, as model="Tiles"'
                    )
                options["model"] = model_from(options["model"], changes)
            yield Group(place, recipes[task], options)

    def _tried(self, group: Group) -> Group:
        """Starts a few learners that between them take every value, and notes what they need."""
        count = max((len(self.grid[key]) for key in self._varying), default=1)
        picks = {key: np.arange(count) % len(self.grid[key]) for key in self._varying}
        source = group.recipe.open(count)
        try:
            agent = self._agent(group, source, picks, np.zeros(count, np.uint64))
            track = loop.begin(agent, source, self.budget)
            group.is_finite = source.mdp() is not None
            group.shares_stream = source.shares_stream
        finally:
            source.close()
        group.step_bytes = agent.population.step_bytes
        group.weight_bytes = agent.population.weights.bytes_per_learner
        group.active_features = agent.population.coder.active
        group.is_neural = isinstance(agent.model, MLP)
        group.episode_bytes = track.bytes_for(min(group.recipe.time_limit, 1000))
        return group

    def agent_for(self, group: Group, source: Any, cells: Array, seeds: Array) -> Agent:
        """A population with one learner for each of these cells of the grid and seeds."""
        digits = np.unravel_index(cells, (*self.shape[:-1], 1))
        picks = dict(zip(self.grid, digits, strict=False))
        return self._agent(group, source, picks, seeds.astype(np.uint64))

    def _agent(self, group: Group, source: Any, picks: dict[str, Array], seeds: Array) -> Agent:
        options = dict(group.options)
        for key in self._varying:
            items = self.grid[key]
            if key == "logits_init":
                choices = (int(getattr(source.action_space, "n", 1)),)
                items = [checks.stretched(key, np.asarray(item), choices) for item in items]
            options[key] = np.array(items, object if key == "estimator" else float)[picks[key]]
        return self.agent(
            source.observation_space,
            source.action_space,
            learners=len(seeds),
            seed=seeds,
            **options,
        )

    @functools.cached_property
    def plan(self) -> dict[str, Any]:
        """All of it in plain values. Plans with one ``identity`` may share a folder."""
        identity = {
            "agent": self.agent.__name__ if self.agent in AGENTS.values() else self.agent,
            "env": self.groups[0].recipe.identity,
            "params": {
                key: item
                for key, item in self.params.items()
                if values.to_plain(item) != values.to_plain(self.agent.defaults()[key])
            },
            "env_params": self.env_params,
            "grid_keys": sorted(self.grid),
            f"{self.budget.unit}s": self.budget.amount,
            "bins": len(self.edges),
        }
        return {
            "identity": values.to_plain(identity),
            "defaults": values.to_plain(self.agent.defaults()),
            "grid": [[key, values.to_plain(items)] for key, items in self.grid.items()],
            "seeds": self.seeds.tolist(),
            "has_final_value": self.has_final_value,
        }

    @property
    def has_final_value(self) -> bool:
        return any(group.is_finite for group in self.groups)


def _within(owner: str, options: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{owner}."
    return {key.removeprefix(prefix): v for key, v in options.items() if key.startswith(prefix)}


def _agent_class(agent: Any) -> type[Agent]:
    if isinstance(agent, type) and issubclass(agent, Agent) and agent is not Agent:
        return agent
    if not isinstance(agent, str):
        raise TypeError(
            f"agent must be a class such as softpg.ActorCritic, or its name, got {agent!r}"
        )
    return AGENTS[checks.one_of("agent", agent, AGENTS)]


def _table(name: str, given: Any) -> dict[str, Any]:
    if given is not None and not (
        isinstance(given, Mapping) and all(type(k) is str for k in given)
    ):
        raise TypeError(f"{name} must map names to values, got {given!r}")
    return dict(given or {})


def _option(key: str, value: Any) -> Any:
    """One value of an agent's option. A list would be taken for one value per learner."""
    if value is None:
        return None
    if key == "model":
        return model_from(value)
    if key in RANGES and isinstance(value, bool):
        raise TypeError(f"{key} must be a number, got {value}")
    if key in RANGES:
        return checks.real(key, value, *RANGES[key])
    if key == "logits_init" and checks.reals(key, value).ndim > 1:
        raise ValueError(f"logits_init must be one number per action, got {value!r}")
    if key == "estimator" and not (isinstance(value, str) or callable(value)):
        raise TypeError(
            f"estimator must be one name or function; to compare several, put them in the grid. Got {value!r}"
        )
    return value


def _axis(key: str, items: Any) -> list[Any]:
    if isinstance(items, str | Mapping | set) or not isinstance(items, Iterable):
        raise TypeError(f"grid[{key!r}] must be a list of values, got {items!r}")
    options = [_option(key, item) for item in items]
    distinct = {values.text(values.to_plain(item)) for item in options}
    if not options or len(distinct) < len(options):
        raise ValueError(
            f"grid[{key!r}] must list at least one value and none twice, got {items!r}"
        )
    return options


def _seeds(seeds: Any) -> Array:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return np.arange(checks.whole("seeds", seeds, high=10**8))
    listed = [checks.whole("each of seeds", seed, 0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(
            f"seeds must list at least one seed and none twice, got {reprlib.repr(listed)}"
        )
    return np.array(listed, np.int64)
