"""What a sweep is asked to do, checked in full before any work starts."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from softpg import estimators
from softpg._engine.buffers import Array
from softpg._engine.options import options_of
from softpg._support import checks, memory
from softpg.agents import Algorithm
from softpg.algorithms import AGENTS, agent_class
from softpg.models import model_from
from softpg.rollout import loop
from softpg.rollout.opening import Recipe
from softpg.rollout.recorders import bin_edges
from softpg.sweeps import arguments, first_defaults, results, values
from softpg.sweeps.user_code import UserCode

SEEDS, BINS = 30, 100  # The defaults.
_SET_BY_THE_SWEEP = {"seed", "learners"}
_MOST_GROUPS = 10**5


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
    dense_bytes: int = 0
    """Those of the weights, if every step goes through them all."""
    active_features: int = 0
    episode_bytes: int = 0
    is_finite: bool = False
    calls_user_code: bool = False
    normalizes: bool = False
    shares_stream: bool = False
    """Whether the environment has one random stream for all of its copies."""


class Experiment:
    """Learners are numbered in row-major order over the grid's keys and then the seeds."""

    def __init__(
        self,
        agent: type[Algorithm] | str,
        env: Any,
        *,
        grid: Mapping[str, Iterable[Any]] | None = None,
        params: Mapping[str, Any] | None = None,
        env_params: Mapping[str, Any] | None = None,
        seeds: int | Iterable[int] = SEEDS,
        steps: int | None = None,
        episodes: int | None = None,
        bins: int = BINS,
        has_first_defaults: bool = False,
    ) -> None:
        self._has_first_defaults = has_first_defaults
        self.agent = agent_class(agent)
        known = options_of(self.agent)
        self._env = env
        self.params = {
            key: arguments.option(known, key, item)
            for key, item in arguments.table("params", params).items()
        }
        self.env_params = arguments.table("env_params", env_params)
        self.most_copies = arguments.most_copies(env, self.env_params)
        self.grid = {
            key: arguments.axis(known, key, items)
            for key, items in arguments.table("grid", grid).items()
        }
        self._check_keys()
        self._swept = list(_within("estimator", self.grid))
        self.budget = loop.Budget.of(steps, episodes)
        self.edges = bin_edges(self.budget.amount, checks.whole("bins", bins, high=10**7))
        self.seeds = arguments.seed_list(seeds)
        self.shape = (*map(len, self.grid.values()), len(self.seeds))
        self.learners = math.prod(self.shape)
        memory.require(32 * self.learners, f"listing {self.learners:,} runs", "Use a smaller grid.")
        per_learner = {name for name, x in known.items() if x.per_learner} | {
            "estimator",
            "logits_init",
        }
        self._varying = [
            key
            for key, items in self.grid.items()
            if key.startswith("estimator.")
            or (key in per_learner and not any(map(_is_default, items)))
        ]
        apart = math.prod(len(x) for key, x in self.grid.items() if key not in self._varying)
        name = "the number of environments, models and other settings that cannot run together"
        checks.whole(name, apart, high=_MOST_GROUPS)
        self.groups = [self._tried(group) for group in self._groups()]
        is_native = all(group.recipe.task for group in self.groups)
        self.runs_user_code = not is_native or bool(self.objects - {"env"})
        self.calls_user_code = not is_native or any(x.calls_user_code for x in self.groups)
        """Whether it does so at every step, and not only while a rule is recorded."""

    def keep_first_defaults(self) -> None:
        self._has_first_defaults = True
        self.groups = [*map(self._tried, self.groups)]
        vars(self).pop("plan", None)

    def __getstate__(self) -> dict[str, Any]:
        return {key: item for key, item in vars(self).items() if key != "user_code"}

    def _check_keys(self) -> None:
        known = [name for name in options_of(self.agent) if name not in _SET_BY_THE_SWEEP]
        for key in self.params:
            checks.one_of("a key of params", key, known)
        for key in self.grid:
            owner, _, inner = key.partition(".")
            if inner and owner == "estimator":
                names = list(_within("estimator", self._estimator_keys()))
                if not names:
                    raise ValueError(f"the grid varies {key}, but no estimator has options")
                checks.one_of("an option of an estimator", inner, dict.fromkeys(names))
            elif key not in known and f"estimator.{key}" in self._estimator_keys():
                raise ValueError(f"{key} is an option of an estimator: write it as estimator.{key}")
            elif not (inner and owner in ("env", "model")):
                checks.one_of(
                    "a key of grid", key, [*known, "env.NAME", "model.NAME", "estimator.NAME"]
                )
            if key in self.params or (owner == "env" and inner in self.env_params):
                raise ValueError(f"{key!r} is in the grid and also has a fixed value: keep one")

    def _estimator_keys(self) -> dict[str, None]:
        choices = self.grid.get("estimator", [self.params.get("estimator")])
        return {f"estimator.{name}": None for x in choices for name in estimators.option_names(x)}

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
                given = self.env_params | _within("env", chosen)
                if self.most_copies:
                    del given["num_envs"]
                recipes[task] = Recipe(self._env, given)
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
        count = max(count, 1 if group.recipe.task else 3)  # Copies may differ in their tables.
        picks = {key: np.arange(count) % len(self.grid[key]) for key in self._varying}
        try:
            with contextlib.closing(group.recipe.open(count)) as source:
                agent = self._agent(group, source, picks, np.zeros(count, np.uint64))
                rollout = loop.begin(agent, source, self.budget)
                group.is_finite = source.mdp() is not None
                group.shares_stream = source.shares_stream
        except Exception as error:
            places = zip(self._plain_grid, group.place, strict=True)
            if setting := {key: x[i] for (key, x), i in places if isinstance(i, int)}:
                error.add_note(f"This stopped the runs with {values.describe(setting)}.")
            raise
        group.normalizes = bool(agent.normalize)
        group.step_bytes = agent.population.step_bytes
        group.weight_bytes = agent.population.weight_bytes
        group.active_features = agent.population.feature_map.num_active
        weights = agent.population.weights
        group.dense_bytes = weights.reads_all_weights * weights.state()["weights"][0].nbytes
        features = getattr(agent.model, "features", None)
        group.calls_user_code = agent.program().calls_python or features is not None
        group.episode_bytes = rollout.bytes_for(min(group.recipe.time_limit, 1000))
        return group

    def try_opening(self) -> None:
        """Raises if this process lacks something that the first group needs."""
        self._tried(self.groups[0])

    def group_of(self, learners: Array) -> int | None:
        """The group that holds all of these learners, if one does."""
        digits = zip(self.grid, np.unravel_index(learners, self.shape), self.shape, strict=False)
        numbers = np.zeros(len(learners), int)
        for key, picks, size in digits:
            numbers = numbers if key in self._varying else numbers * size + picks
        return int(numbers[0]) if np.ptp(numbers) == 0 else None

    def _setting(self, learner: int) -> dict[str, Any]:
        places = zip(self.plan["grid"], np.unravel_index(learner, self.shape), strict=False)
        return {key: items[place] for (key, items), place in places}

    def describe(self, learner: int) -> str:
        seed = int(self.seeds[learner % len(self.seeds)])
        return values.describe(self._setting(learner) | {"seed": seed})

    def some_settings(self, most: int) -> list[dict[str, Any]]:
        """A few cells along the grid's diagonal, in plain values."""
        count = min(most, max(self.shape[:-1], default=1))
        axes = [(key, np.linspace(0, len(x) - 1, count).round(), x) for key, x in self.plan["grid"]]
        return [{key: x[int(places[i])] for key, places, x in sorted(axes)} for i in range(count)]

    def _value_of(self, key: str, plain: Any) -> list[Any]:
        """The option that a plain value stands for, in a list, which is empty if none is known."""
        plains = dict(self.plan["grid"])[key]
        if plain in plains:
            return [self.grid[key][plains.index(plain)]]
        return [plain] if type(plain) in (int, float, bool) else []

    def can_narrow(self, setting: Mapping[str, Any]) -> bool:
        return all(self._value_of(key, plain) for key, plain in setting.items())

    def narrowed(
        self, setting: Mapping[str, Any], seed: int, budget: loop.Budget, bins: int
    ) -> "Experiment":
        """The experiment of one run."""
        amount: dict[str, Any] = {f"{budget.unit}s": budget.amount}
        grid = {key: self._value_of(key, plain) for key, plain in setting.items()}
        fixed: dict[str, Any] = {"params": self.params, "env_params": self.env_params}
        fixed["has_first_defaults"] = self._has_first_defaults
        return Experiment(
            self.agent, self._env, grid=grid, seeds=[seed], bins=bins, **fixed, **amount
        )

    def agent_for(self, group: Group, source: Any, cells: Array, seeds: Array) -> Algorithm:
        """A population with one learner for each of these cells of the grid and seeds."""
        digits = np.unravel_index(cells, (*self.shape[:-1], 1))
        picks = dict(zip(self.grid, digits, strict=False))
        return self._agent(group, source, picks, seeds.astype(np.uint64))

    def _agent(self, group: Group, source: Any, picks: dict[str, Array], seeds: Array) -> Algorithm:
        options = dict(group.options)
        if self._has_first_defaults:
            options = first_defaults.options(options, source.observation_space)
        for key in (key for key in self._varying if "." not in key):
            items = self.grid[key]
            if key == "logits_init":
                choices = (int(getattr(source.action_space, "n", 1)),)
                items = [checks.stretched(key, np.asarray(item), choices) for item in items]
            options[key] = np.array(items, object if key == "estimator" else float)[picks[key]]
        if changes := _within("estimator", picks):
            options["estimator"] = self._estimators(options["estimator"], changes, len(seeds))
        return self.agent(
            source.observation_space,
            source.action_space,
            learners=len(seeds),
            seed=seeds,
            **options,
        )

    def _estimators(self, choices: Any, picks: dict[str, Array], count: int) -> list[Any]:
        """Each learner's estimator with its options. Learners with the same share one object."""
        made: dict[tuple[Any, ...], Any] = {}
        choices = choices if isinstance(choices, np.ndarray) else [choices] * count
        keys = list(zip(map(id, choices), *(x.tolist() for x in picks.values()), strict=True))
        for choice, key in zip(choices, keys, strict=True):
            if key not in made:
                given = {
                    x: self.grid[f"estimator.{x}"][i] for x, i in zip(picks, key[1:], strict=True)
                }
                made[key] = estimators.with_options(choice, given)
        return [made[key] for key in keys]

    @property
    def roots(self) -> dict[str, Any]:
        """The arguments that may lead to the user's code and data, by name."""
        agent = None if self.agent in AGENTS.values() else self.agent
        found = {"agent": agent, "env": self.groups[0].recipe.identity}
        for name in ("params", "env_params", "grid"):
            found |= {f"{name}.{key}": item for key, item in getattr(self, name).items()}
        return found

    @property
    def objects(self) -> set[str]:
        """The names of the arguments that plain values cannot describe."""
        return {name for name, item in self.roots.items() if values.has_objects(item)}

    @functools.cached_property
    def user_code(self) -> UserCode:
        return UserCode(self.roots)

    @property
    def _plain_grid(self) -> list[list[Any]]:
        """Objects are told apart by their places."""

        def plain(place: int, item: Any) -> Any:
            return values.to_plain(item, lambda _: str(place), self._swept)

        return [[key, [*itertools.starmap(plain, enumerate(x))]] for key, x in self.grid.items()]

    def plan_for_folders(self) -> dict[str, Any]:
        """There a grid's objects must be known again by their contents."""
        from softpg.sweeps import fingerprints

        grid = [
            [
                key,
                [values.to_plain(item, fingerprints.of_grid_value, self._swept) for item in items],
            ]
            for key, items in self.grid.items()
        ]
        for key, plains in grid:
            arguments.require_distinct(str(key), [*map(values.text, plains)], self.grid[str(key)])
        return self.plan | {"grid": grid, "hashed_by": "joblib"}

    @functools.cached_property
    def plan(self) -> dict[str, Any]:
        """All of it in plain values. Plans with one ``identity`` may share a folder."""
        identity = {
            "agent": values.to_plain(
                self.agent.__name__ if self.agent in AGENTS.values() else self.agent
            ),
            "env": values.to_plain(self.groups[0].recipe.identity),
            "params": {
                key: plain
                for key, item in self.params.items()
                if (plain := values.to_plain(item)) != values.to_plain(self.agent.defaults()[key])
                and (key, plain) != ("estimator", "default")
            },
            "env_params": {key: values.to_plain(item) for key, item in self.env_params.items()},
            "grid_keys": sorted(self.grid),
            f"{self.budget.unit}s": self.budget.amount,
            "bins": len(self.edges),
            **first_defaults.MARK,
        }
        return {
            "identity": first_defaults.identity(identity) if self._has_first_defaults else identity,
            "defaults": values.to_plain(self.agent.defaults()),
            "grid": self._plain_grid,
            "seeds": self.seeds.tolist(),
            "has_final_value": self.has_final_value,
        }

    @property
    def has_final_value(self) -> bool:
        return any(group.is_finite for group in self.groups)

    @property
    def variables(self) -> results.Variables:
        return results.variables(len(self.edges), self.has_final_value)


def _is_default(value: Any) -> bool:
    """A default may bring other defaults with it, so its runs stay apart."""
    return value is None or (isinstance(value, str) and value == "default")


def _within(owner: str, options: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{owner}."
    return {key.removeprefix(prefix): v for key, v in options.items() if key.startswith(prefix)}
