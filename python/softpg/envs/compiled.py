"""A user's own task, from plain functions that Numba compiles."""

import functools
import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel, Transition
from softpg._support import checks, extras
from softpg.envs import faults
from softpg.envs.definition import checked_params, define, param
from softpg.envs.gymnasium import NativeEnv, NativeVectorEnv
from softpg.envs.tasks import SHARED_OPTIONS, Task
from softpg.spaces import Layout, Space

if TYPE_CHECKING:
    from softpg.envs.compiler.programs import Program


class CompiledEnv:
    """An environment from plain functions for one copy, which runs like a native simulator.

    Args:
        reset: ``reset(state, rng, params)`` starts an episode. ``state`` is a float64 vector that
            is zero at first, and lasts across episodes. ``rng`` is the copy's own NumPy Generator.
        step: ``step(state, action, rng, params)`` changes ``state``, and returns
            ``(reward, terminated)``.
        observation_space, action_space: Gymnasium spaces. A number stands for a Discrete one.
        state_size: By default, the size of an observation.
        observe: ``observe(state, out, params)`` fills the observation. By default it is ``state``.
        legal: ``legal(state, out, params)`` sets the legal actions in ``out``, which starts false.
        params: Numbers and arrays, read as ``params.NAME``. ``env_params`` and a grid's
            "env.NAME" replace them.
        max_episode_steps: The time limit, if any.
    """

    def __init__(
        self,
        reset: Callable[..., None],
        step: Callable[..., tuple[Any, Any]],
        observation_space: Space | int | tuple[int, ...],
        action_space: Space | int,
        state_size: int | None = None,
        observe: Callable[..., None] | None = None,
        legal: Callable[..., None] | None = None,
        params: Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        extras.needed("numba", "numba", "softpg.CompiledEnv")
        functions = {"reset": reset, "step": step, "observe": observe, "legal": legal}
        self._definition = define(functions, observation_space, action_space, state_size)
        self._params = checked_params({} if params is None else params)
        self._limit = None
        if max_episode_steps not in (None, -1):
            self._limit = checks.whole("max_episode_steps", max_episode_steps)

    @property
    def observation_space(self) -> Space:
        return self._definition.observation_space

    @property
    def action_space(self) -> Space:
        return self._definition.action_space

    @property
    def params(self) -> Mapping[str, Any]:
        """The defaults."""
        return types.MappingProxyType(self._params)

    @property
    def max_episode_steps(self) -> int | None:
        return self._limit

    def make(self, **env_params: Any) -> NativeEnv:
        """One copy, as a Gymnasium ``Env`` with its time limit. A mask is ``info["action_mask"]``."""
        env = NativeEnv(self._opened(env_params))
        env.spec = EnvSpec("CompiledEnv", self.make, kwargs=env_params)
        return env

    def make_vec(self, num_envs: int = 1, **env_params: Any) -> NativeVectorEnv:
        """Copies as a Gymnasium ``VectorEnv``, in the ``NEXT_STEP`` autoreset mode."""
        return NativeVectorEnv(self._opened(env_params), num_envs)

    def _opened(self, options: dict[str, Any]) -> "CompiledTask":
        checks.one_of("render_mode", options.get("render_mode"), [None])
        return CompiledTask(self, {x: item for x, item in options.items() if x != "render_mode"})

    def __repr__(self) -> str:
        functions = ", ".join(x.__name__ for x in self._definition.functions.values())
        shown = f"{functions}, {self.observation_space}, {self.action_space}"
        return f"CompiledEnv({shown}, params={self._params}, max_episode_steps={self._limit})"


class CompiledTask(Task):
    """A CompiledEnv with its params chosen. It compiles when it is first simulated."""

    resets_have_effects = True

    def __init__(self, env: CompiledEnv, options: Mapping[str, Any]) -> None:
        for name in options:
            checks.one_of("an option of this CompiledEnv", name, [*env.params, *SHARED_OPTIONS])
        self._definition = env._definition
        self._params = {x: param(x, options.get(x, item), item) for x, item in env.params.items()}
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.default_limit = env.max_episode_steps
        self.limit(*map(options.get, SHARED_OPTIONS))

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name != "_program"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle forgets that an array was read-only."""
        vars(self).update(state, _params=checked_params(state["_params"]))

    @functools.cached_property
    def _program(self) -> "Program":
        from softpg.envs.compiler import programs

        return programs.program(self._definition, self._params)

    @property
    def is_masked(self) -> bool:
        return "legal" in self._definition.functions

    def new_state(self, num_envs: int) -> Array:
        sizes = self._definition.sizes
        if sizes.state_by_copy:
            return buffers.aligned((num_envs, sizes.state)).T
        return buffers.rows(sizes.state, num_envs)

    def binder(self, transition: Transition, state: Array) -> Callable[..., Kernel]:
        from softpg.envs.compiler import programs

        count, sizes = transition.batch.samples, self._definition.sizes
        layout = Layout(self.observation_space)
        bounds = faults.Bounds.of(layout)
        # The report also keeps alive what the kernel knows only by address.
        report = faults.Report(transition, layout, bounds, sizes.state, self._params, self._program)
        return functools.partial(
            _core.compiled,
            state=state.T if sizes.state_by_copy else state,
            state_by_copy=sizes.state_by_copy,
            params=np.array(programs.packed(self._params), np.int64),
            num_actions=sizes.actions,
            taken=buffers.row(count, np.int32),
            chosen=buffers.row(count, bool),
            faults=report.faults,
            exceptions=report.exceptions,
            explain=report.explain,
            **bounds._asdict(),
            **self._program.addresses,
        )
