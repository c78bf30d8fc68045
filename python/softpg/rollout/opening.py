"""From what a user calls an environment to a source of experience."""

import importlib
import inspect
import math
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from softpg._support import checks
from softpg.envs import ENTRY_POINT, TASKS, CompiledEnv, CompiledTask, PhasedTables, Table, Task
from softpg.mdp import FiniteMDP, Phases
from softpg.mdp.layers import beyond_table
from softpg.rollout.single_envs import EnvSource
from softpg.rollout.sources import NativeSource, Source
from softpg.rollout.vector_envs import VectorSource

_TASKS = (FiniteMDP, Phases, CompiledEnv)


class Recipe:
    """Makes any number of copies of an environment, from an id, a spec, a task or a factory.

    A task is a FiniteMDP, Phases or a CompiledEnv. A factory returns a task, an Env or, if it has
    a parameter ``num_envs``, a VectorEnv. That it makes a task is known once it has been opened.
    """

    def __init__(self, env: Any, options: Mapping[str, Any] | None = None) -> None:
        self._env = _resolved(env)
        self._options = dict(options or {})
        self.task = self._native_task()
        self._vectorised = callable(env) and "num_envs" in inspect.signature(env).parameters
        self.is_factory = self.task is None and not isinstance(self._env, EnvSpec)

    @property
    def is_batched(self) -> bool:
        return self.task is not None or self._vectorised

    @property
    def time_limit(self) -> float:
        return math.inf if self.task is None else self.task.max_episode_steps

    @property
    def identity(self) -> Any:
        return identity_of(self._env)

    def _native_task(self) -> Task | None:
        env, options = self._env, self._options
        if isinstance(env, FiniteMDP):
            return Table.make(env, **options)
        if isinstance(env, Phases):
            return PhasedTables.make(env, **options)
        if isinstance(env, CompiledEnv):
            return CompiledTask(env, options)
        if (preset := _native_options(env)) is not None:
            # As in gymnasium.make, a time limit of None leaves the spec's in force.
            kept = {x for x in preset if x == "max_episode_steps" and options.get(x) is None}
            return TASKS[env.id].make(**(preset | options | {x: preset[x] for x in kept}))
        if not (isinstance(env, EnvSpec) and "gymnasium.envs.toy_text" in str(env.entry_point)):
            return None
        own = {name: value for name, value in options.items() if name != "swap_actions_at"}
        try:
            made = _make(env, own)
        except KeyError as error:
            raise ValueError(f"{env.id} does not know {error}, in env_params {own}") from None
        if env.additional_wrappers or made.render_mode is not None or beyond_table(made):
            return None
        swap = options.get("swap_actions_at")
        return Table.make(FiniteMDP.from_gymnasium(made), swap_actions_at=swap)

    def open(self, num_envs: int) -> Source:
        if self.task is not None:
            return NativeSource(self.task, num_envs)
        if isinstance(self._env, EnvSpec):
            return EnvSource([_make(self._env, self._options) for _ in range(num_envs)])
        if self._vectorised:
            vector = self._env(num_envs=num_envs, **self._options)
            if getattr(vector, "num_envs", None) != num_envs or not isinstance(vector, VectorEnv):
                raise TypeError(f"env must return a VectorEnv of {num_envs} copies, got {vector!r}")
            return VectorSource(vector)
        first = self._env(**self._options)
        if isinstance(first, _TASKS):
            self.task = Recipe(first).task
            return self.open(num_envs)
        envs = [first, *(self._env(**self._options) for _ in range(num_envs - 1))]
        if (
            not isinstance(envs[0], gymnasium.Env)
            or len({id(x.unwrapped) for x in envs}) < num_envs
        ):
            raise TypeError(
                f"env must return a FiniteMDP, a CompiledEnv, or a new Env at each call, got {envs[0]!r}. "
                "To return a VectorEnv, give it a parameter num_envs"
            )
        return EnvSource(envs)


def identity_of(env: Any) -> Any:
    """What the environment is. Any id but ours may be registered anew with another meaning."""
    env = _resolved(env)
    return env.id if _native_options(env) == {} else env


def _native_options(env: Any) -> dict[str, Any] | None:
    """For the spec of a native task with no wrappers, the options that it sets. Else None."""
    if not (isinstance(env, EnvSpec) and env.id in TASKS and env.entry_point == ENTRY_POINT):
        return None
    options = dict(env.kwargs)
    if options.pop("task", None) != env.id or env.additional_wrappers:
        return None
    checks.one_of("render_mode", options.pop("render_mode", None), [None])
    if env.max_episode_steps != TASKS[env.id].default_limit:
        options.setdefault("max_episode_steps", env.max_episode_steps or -1)
    return options


def _resolved(env: Any) -> Any:
    """An id becomes its spec, which means the same in a process that never registered it."""
    if isinstance(env, str):
        module, _, name = env.rpartition(":")
        found = getattr(importlib.import_module(module), name, None) if module else None
        if isinstance(found, _TASKS):
            return found
        if name not in gymnasium.registry:
            versions = [
                spec for spec in gymnasium.registry.values() if spec.id.startswith(f"{name}-v")
            ]
            if not versions:
                hint = checks.suggestion(name, gymnasium.registry)
                raise ValueError(f"env {name!r} is not a registered Gymnasium id.{hint}")
            return max(versions, key=lambda spec: spec.version or 0)
        return gymnasium.spec(name)
    if not (isinstance(env, (*_TASKS, EnvSpec)) or callable(env)):
        raise TypeError(
            "env must be an id, a FiniteMDP, a CompiledEnv or a function that makes an environment, "
            f"got {env!r}"
        )
    return env


def _make(spec: EnvSpec, options: dict[str, Any]) -> Any:
    return gymnasium.make(spec, disable_env_checker=True, **options)


def open_source(env: Any, options: Mapping[str, Any] | None, num_envs: int) -> tuple[Source, bool]:
    """The source, and whether it was made here and so should be closed here."""
    if not isinstance(env, gymnasium.Env | VectorEnv):
        return Recipe(env, options).open(num_envs), True
    if options:
        raise ValueError("env_params is for an id or a factory, but env is already made")
    return (VectorSource(env) if isinstance(env, VectorEnv) else EnvSource([env])), False
