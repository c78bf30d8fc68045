"""What a sweep is asked to do, checked in full before any work starts."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from softpg import estimators
from softpg._engine.buffers import Array
from softpg._support import checks, memory
from softpg.actions import actions_of
from softpg.agents import Algorithm
from softpg.algorithms import AGENTS, agent_class
from softpg.models import model_from
from softpg.rollout import loop, measures
from softpg.rollout.opening import Recipe
from softpg.rollout.recorders import bin_edges
from softpg.sweeps import (
    arguments,
    cells,
    change_points,
    contenders,
    first_defaults,
    keys,
    results,
    values,
)
from softpg.sweeps.design import Design, Place
from softpg.sweeps.user_code import UserCode

SEEDS, BINS = 30, 100  # The defaults.


@dataclasses.dataclass
class Group:
    """The cells of the grid that differ only in what learners of one population may differ in."""

    place: Place
    taken: dict[str, Array]
    """For each of its keys, the indices of the values that it takes."""
    agent: type[Algorithm]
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
    changes: list[int] = dataclasses.field(default_factory=list)
    shares_stream: bool = False
    """Whether the environment has one random stream for all of its copies."""


class Experiment:
    """Learners are numbered in row-major order over the design's axes and then the seeds."""

    is_single = False
    """Whether its one run is made by a single agent, and not by a population of one."""

    def __init__(
        self,
        agent: Any,
        env: Any,
        *,
        grid: Any = None,
        params: Mapping[str, Any] | None = None,
        env_params: Mapping[str, Any] | None = None,
        seeds: int | Iterable[int] = SEEDS,
        steps: int | None = None,
        episodes: int | None = None,
        bins: int = BINS,
        record: Any = None,
        has_first_defaults: bool = False,
    ) -> None:
        self._has_first_defaults = has_first_defaults
        self.design = design = Design(agent, env, grid)
        self.grid = design.values
        self._kinds = design.agents(self.grid)
        self._env = env
        self.params = keys.checked_params(self._kinds, params)
        self.env_params = arguments.table("env_params", env_params)
        limits = (
            arguments.most_copies(x["choice"], self.env_params | x["options"])
            for x in self.grid.get("env", [{"choice": env, "options": {}}])
        )
        self.most_copies = min(filter(None, limits), default=None)
        keys.check(design, self.params, self.env_params)
        self.record = measures.checked(record)
        if shared := self.record.keys() & self.grid.keys():
            raise ValueError(f"{min(shared)!r} is in record and in the grid: rename the function")
        self.budget = loop.Budget.of(steps, episodes)
        self.edges = bin_edges(self.budget.amount, checks.whole("bins", bins, high=10**7))
        self.seeds = arguments.seed_list(seeds)
        self.shape = (*design.shape, len(self.seeds))
        self.learners = math.prod(self.shape)
        memory.require(32 * self.learners, f"listing {self.learners:,} runs", "Use a smaller grid.")
        self._varying = keys.varying(design)
        self.groups = [self._tried(group) for group in self._groups()]
        self.is_native = all(group.recipe.task for group in self.groups)
        has_factory = any(group.recipe.is_factory for group in self.groups)
        has_objects = bool(self.objects - {"env", "grid.env"})
        self.runs_user_code = not self.is_native or has_factory or has_objects
        self.calls_user_code = not self.is_native or any(x.calls_user_code for x in self.groups)
        """Whether it does so at every step, and not only while a rule is recorded."""

    def keep_first_defaults(self) -> None:
        self._has_first_defaults = True
        self.groups = [*map(self._tried, self.groups)]
        vars(self).pop("plan", None)

    def __getstate__(self) -> dict[str, Any]:
        return {key: item for key, item in vars(self).items() if key != "user_code"}

    def _contenders(
        self, chosen: dict[str, Any]
    ) -> tuple[Any, dict[str, Any], Any, dict[str, Any]]:
        """A cell's agent and its fixed options, then its environment and that one's."""
        agent = chosen.get("agent", {"choice": self._kinds[0], "options": {}})
        env = chosen.get("env", {"choice": self._env, "options": {}})
        kind, given = agent_class(agent["choice"]), self.env_params | env["options"]
        if self.most_copies and not arguments.most_copies(env["choice"], given):
            given.pop("num_envs", None)
        return kind, keys.params_of(kind, self.params | agent["options"]), env["choice"], given

    def _groups(self) -> Iterator[Group]:
        recipes: dict[tuple[Any, ...], Recipe] = {}
        for place, taken in self.design.groups(self._varying):
            chosen = {x: self.grid[x][i[0]] for x, i in taken.items() if x not in self._varying}
            kind, options, env, given = self._contenders(chosen)
            task = tuple((x, i[0]) for x, i in taken.items() if change_points.is_task_key(x))
            if task not in recipes:
                if self.most_copies:
                    given.pop("num_envs", None)
                recipes[task] = Recipe(env, given | keys.within("env", chosen))
            options |= {
                k: x for k, x in chosen.items() if "." not in k and k not in contenders.KEYS
            }
            if changes := keys.within("model", chosen):
                if options.get("model") is None:
                    raise ValueError(
                        f'the grid varies model.{min(changes)}, so name the model in params, as model="Tiles"'
                    )
                options["model"] = model_from(options["model"], changes)
            yield Group(place, taken, kind, recipes[task], options)

    def _tried(self, group: Group) -> Group:
        """Starts a few learners that between them take every value, and notes what they need."""
        taken = {key: np.unique(x) for key, x in group.taken.items() if key in self._varying}
        count = max(map(len, taken.values()), default=1)
        count = max(count, 1 if group.recipe.task else 3)  # Copies may differ in their tables.
        picks = {key: np.resize(x, count) for key, x in taken.items()}
        try:
            with contextlib.closing(group.recipe.open(count)) as source:
                agent = self._agent(group, source, picks, np.zeros(count, np.uint64))
                rollout = loop.begin(agent, source, self.budget)
                group.is_finite = bool(source.mdps())
                group.changes = source.changes(self.budget.amount * (self.budget.unit == "step"))
                measures.Measures(self.record, agent, source).try_functions()
                group.shares_stream = source.shares_stream
        except Exception as error:
            plains = self._plain_values
            if setting := {x: plains[x][i[0]] for x, i in group.taken.items() if x not in taken}:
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
        group.calls_user_code |= any(x is not None for x in self.record.values())
        group.episode_bytes = rollout.bytes_for(min(group.recipe.time_limit, 1000))
        return group

    def try_opening(self) -> None:
        """Raises if this process lacks something that an agent or an environment needs."""
        firsts = {
            tuple(x.taken[key][0] for key in contenders.KEYS if key in x.taken): x
            for x in reversed(self.groups)
        }
        for group in firsts.values():
            self._tried(group)

    def group_numbers(self) -> Array:
        """Each cell's group."""
        numbers = np.empty(self.shape[:-1], np.int32)
        for number, group in enumerate(self.groups):
            numbers[group.place] = number
        return numbers.ravel()

    def group_of(self, learners: Array) -> int | None:
        """The group that holds all of these learners, if one does."""
        numbers = self.group_numbers()[learners // len(self.seeds)]
        return int(numbers[0]) if np.ptp(numbers) == 0 else None

    def _setting(self, learner: int) -> dict[str, Any]:
        return cells.at(self.plan, np.array([learner // len(self.seeds)]))[0]

    def describe(self, learner: int) -> str:
        seed = int(self.seeds[learner % len(self.seeds)])
        return values.describe(self._setting(learner) | {"seed": seed})

    def some_settings(self, most: int) -> list[dict[str, Any]]:
        """A few cells along the grid's diagonal, in plain values."""
        found = cells.at(self.plan, np.array(self.design.diagonal(most)))
        return [dict(sorted(cell.items())) for cell in found]

    def _value_of(self, key: str, plain: Any) -> list[Any]:
        """The option that a plain value stands for, in a list, which is empty if none is known."""
        axes = dict(self.plan["grid"])
        if key in axes and plain in axes[key]:
            return [self.grid[key][axes[key].index(plain)]]
        for row, setting in enumerate(axes.get(cells.SETTING, [])):
            if key in setting and setting[key] == plain:
                return [self.grid[key][self.design.picks(row)[key]]]
        return [plain] if type(plain) in (int, float, bool) else []

    def can_narrow(self, setting: Mapping[str, Any]) -> bool:
        return all(self._value_of(key, plain) for key, plain in setting.items())

    def narrowed(
        self, setting: Mapping[str, Any], seed: int, budget: loop.Budget, bins: int
    ) -> "Experiment":
        """The experiment of one run."""
        amount: dict[str, Any] = {f"{budget.unit}s": budget.amount}
        grid = {key: self._value_of(key, plain) for key, plain in setting.items()}
        chosen = {key: grid.pop(key)[0] for key in contenders.KEYS if key in grid}
        kind, params, env, env_params = self._contenders(chosen)
        fixed: dict[str, Any] = {"params": params, "env_params": env_params}
        fixed["record"] = [{name: x} for name, x in self.record.items() if x is not None]
        fixed["has_first_defaults"] = self._has_first_defaults
        return Experiment(kind, env, grid=grid, seeds=[seed], bins=bins, **fixed, **amount)

    def agent_for(self, group: Group, source: Any, cells: Array, seeds: Array) -> Algorithm:
        """A population with one learner for each of these cells of the grid and seeds."""
        picks = {key: x for key, x in self.design.picks(cells).items() if key in group.taken}
        return self._agent(group, source, picks, seeds.astype(np.uint64))

    def _agent(self, group: Group, source: Any, picks: dict[str, Array], seeds: Array) -> Algorithm:
        options = dict(group.options)
        if self._has_first_defaults:
            options = first_defaults.options(options, source.observation_space)
        for key in (key for key in self._varying if key in picks and "." not in key):
            used, places = np.unique(picks[key], return_inverse=True)
            items = [self.grid[key][index] for index in used]
            if key == "logits_init":
                choices = (actions_of(source.action_space).count,)
                items = [checks.stretched(key, np.asarray(item), choices) for item in items]
            options[key] = np.array(items, object if key == "estimator" else float)[places]
        if changes := keys.within("estimator", picks):
            options["estimator"] = self._estimators(options["estimator"], changes, len(seeds))
        if self.is_single:
            varied = {key.partition(".")[0] for key in picks if key in self._varying}
            options |= {key: options[key][0] for key in varied}
            return group.agent(
                source.observation_space, source.action_space, seed=int(seeds[0]), **options
            )
        return group.agent(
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
        marks = list(zip(map(id, choices), *(x.tolist() for x in picks.values()), strict=True))
        for choice, key in zip(choices, marks, strict=True):
            if key not in made:
                given = {
                    x: self.grid[f"estimator.{x}"][i] for x, i in zip(picks, key[1:], strict=True)
                }
                made[key] = estimators.with_options(choice, given)
        return [made[key] for key in marks]

    @property
    def _sole(self) -> dict[str, Any]:
        """The agent and the environment, or None for one that the grid varies."""
        kind = self._kinds[0]
        found = {"agent": kind.__name__ if kind in AGENTS.values() else kind}
        found["env"] = self.groups[0].recipe.identity
        return {key: None if key in self.grid else item for key, item in found.items()}

    @property
    def roots(self) -> dict[str, Any]:
        """The arguments that may lead to the user's code and data, by name."""
        found = {
            key: None if isinstance(x, str) and key == "agent" else x
            for key, x in self._sole.items()
        }
        for name in ("params", "env_params", "grid"):
            found |= {f"{name}.{key}": item for key, item in getattr(self, name).items()}
        return found | {f"record.{x}": item for x, item in self.record.items() if item is not None}

    @property
    def objects(self) -> set[str]:
        """The names of the arguments that plain values cannot describe."""
        return {name for name, item in self.roots.items() if values.has_objects(item)}

    @functools.cached_property
    def user_code(self) -> UserCode:
        return UserCode(self.roots)

    @property
    def _plain_values(self) -> dict[str, list[Any]]:
        """Objects are told apart by their places."""
        return self.design.plain_values(lambda place, _: str(place))

    def plan_for_folders(self) -> dict[str, Any]:
        """There a grid's objects must be known again by their contents."""
        from softpg.sweeps import fingerprints

        plains = self.design.plain_values(lambda _, item: fingerprints.of_grid_value(item))
        for key, items in plains.items():
            arguments.require_distinct(key, [*map(values.text, items)], self.grid[key])
        grid = self.design.plain_axes(plains)
        return self.plan | {"grid": grid, "hashed_by": "joblib"} | self._changes(plains)

    def _changes(self, plains: dict[str, list[Any]]) -> dict[str, Any]:
        return change_points.distinct(
            {
                "where": {
                    x: plains[x][i[0]]
                    for x, i in group.taken.items()
                    if change_points.is_task_key(x)
                },
                "steps": group.changes,
            }
            for group in self.groups
        )

    @functools.cached_property
    def plan(self) -> dict[str, Any]:
        """All of it in plain values. Plans with one ``identity`` may share a folder."""
        is_one = "agent" not in self.grid
        defaults = {
            key if is_one else f"{kind.__name__}.{key}": values.to_plain(item)
            for kind in self._kinds
            for key, item in kind.defaults().items()
        }
        identity = {
            **{key: values.to_plain(item) for key, item in self._sole.items()},
            "params": {
                key: plain
                for key, item in self.params.items()
                if (plain := values.to_plain(item)) != defaults.get(key, ...)
                and (key, plain) != ("estimator", "default")
            },
            "env_params": {key: values.to_plain(item) for key, item in self.env_params.items()},
            "grid_keys": [cells.SETTING]
            if cells.SETTING in self.design.axes
            else sorted(self.grid),
            f"{self.budget.unit}s": self.budget.amount,
            "bins": len(self.edges),
            **({"record": [*self.record]} if self.record else {}),
            **first_defaults.MARK,
        }
        return {
            "identity": first_defaults.identity(identity) if self._has_first_defaults else identity,
            "defaults": defaults,
            "grid": self.design.plain_axes(self._plain_values),
            "seeds": self.seeds.tolist(),
            "has_final_value": self.has_final_value,
            **self._changes(self._plain_values),
        }

    @property
    def has_final_value(self) -> bool:
        return any(group.is_finite for group in self.groups)

    @property
    def variables(self) -> results.Variables:
        return results.variables(len(self.edges), self.has_final_value, self.record)
