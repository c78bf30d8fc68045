"""The native simulators behind Gymnasium's two interfaces."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from softpg._engine import buffers, streams
from softpg._engine.buffers import Array, Batch, Transition
from softpg._support import checks
from softpg.envs.simulator import Simulator
from softpg.envs.tasks import TASKS
from softpg.spaces import Layout


class _Copies:
    """A simulator with its own buffers, in the spaces' types."""

    def __init__(self, name: str, count: int, options: dict[str, Any]) -> None:
        self._arguments = name, count, dict(options)
        checks.one_of("render_mode", options.pop("render_mode", None), [None])
        self.task = task = TASKS[name].make(**options)
        self.actions = Layout(task.action_space)
        self.transition = Transition(
            Batch(count, buffers.row(count, bool, True), None, count),
            Layout(task.observation_space).size,
            buffers.row(count, np.int32),
            0,
        )
        self.streams = buffers.rows(2, count, np.uint64)
        self.simulator = Simulator(task, self.transition, self.streams)

    def reset(self, seed: object, chosen: Any = True) -> None:
        """A seed starts a new run, so it also winds back the clock that ``swap_actions_at`` reads."""
        if seed is not None:
            np.copyto(self.streams, streams.from_seed(seed, self.streams.shape[1]), where=chosen)
            for array in (self.simulator.clock, self.simulator.state):
                np.copyto(array, 0, where=chosen)
        active = self.transition.active
        later = active | chosen
        active[:] = chosen
        self.simulator.restart()
        active[:] = later

    @property
    def started(self) -> bool:
        return bool(self.streams[0, 0] or self.streams[1, 0])

    def step(self, actions: Any) -> None:
        if not self.started:
            raise ResetNeeded("step was called before reset")
        self.transition.actions[:] = actions
        self.simulator.step()

    def observations(self, lines: Array) -> Array:
        space = self.task.observation_space
        return lines.T.astype(space.dtype, order="C").reshape(-1, *(space.shape or ()))

    def _arrays(self) -> list[Array]:
        simulator, transition = self.simulator, self.transition
        own = [simulator.state, simulator.clock, simulator.age, self.streams]
        return [*own, transition.active, transition.observations, transition.next_observations]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Copies, self._arguments, self._arrays()

    def __setstate__(self, arrays: list[Array]) -> None:
        for array, saved in zip(self._arrays(), arrays, strict=True):
            array[...] = saved


def _refuse_options(options: dict[str, Any] | None, *known: str) -> None:
    if unknown := [name for name in options or {} if name not in known]:
        allowed = f"only {known[0]}" if known else "none"
        raise ValueError(
            f"reset got the options {unknown}, but a native task takes {allowed}: "
            "its start distribution is fixed"
        )


class NativeEnv(gymnasium.Env[Any, Any]):
    """One copy of a task. Its time limit is the wrapper that ``gymnasium.make`` adds."""

    def __init__(self, task: str, **options: Any) -> None:
        self._copies = _Copies(task, 1, {"max_episode_steps": -1, **options})
        self.task = self._copies.task
        self.observation_space = self.task.observation_space
        self.action_space = self.task.action_space

    @property
    def simulator(self) -> Simulator:
        return self._copies.simulator

    @property
    def state(self) -> Array:
        return self.simulator.state[:, 0].copy()

    @state.setter
    def state(self, state: Any) -> None:
        self.simulator.state[:, 0] = checks.reals("state", state)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        _refuse_options(options)
        super().reset(seed=seed)
        fresh = seed is not None or not self._copies.started
        self._copies.reset(int(self.np_random.integers(2**63)) if fresh else None)
        return self._copies.observations(self._copies.transition.observations)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        copies, transition = self._copies, self._copies.transition
        copies.step(copies.actions.vector(action, "action"))
        flags = transition.terminated.item(), transition.truncated.item()
        return (
            copies.observations(transition.next_observations)[0],
            transition.rewards.item(),
            *flags,
            {},
        )


class NativeVectorEnv(VectorEnv):  # type: ignore[type-arg, unused-ignore]
    """``num_envs`` copies of a task. Each resets in the call after its episode ends."""

    def __init__(self, task: str, num_envs: int = 1, **options: Any) -> None:
        self.num_envs = checks.whole("num_envs", num_envs, high=2**27)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}
        self._copies = _Copies(task, self.num_envs, options)
        self.task = self._copies.task
        self.single_observation_space = self.task.observation_space
        self.single_action_space = self.task.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @property
    def simulator(self) -> Simulator:
        return self._copies.simulator

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        _refuse_options(options, "reset_mask")
        copies, transition = self._copies, self._copies.transition
        chosen = checks.flags("reset_mask", (options or {}).get("reset_mask", True))
        checks.shaped("reset_mask", chosen, (), (self.num_envs,))
        if not (copies.started or chosen.all()):
            raise ResetNeeded("reset_mask leaves out copies that have never been reset")
        if np.ndim(seed) == 0:
            super().reset(seed=seed)
        if seed is None and not self._copies.started:
            seed = int(self.np_random.integers(2**63))
        # A copy that is left waiting for its autoreset still shows its episode's last observation.
        last = transition.next_observations.copy()
        copies.reset(seed, chosen)
        transition.next_observations[:] = last
        return copies.observations(np.where(transition.active, transition.observations, last)), {}

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        copies, transition = self._copies, self._copies.transition
        copies.step(copies.actions.vectors(actions, (self.num_envs,), "actions")[:, 0])
        # A copy whose episode has just ended was restarted at once, and sits this call out.
        active = transition.active.copy()
        terminated, truncated = transition.terminated & active, transition.truncated & active
        transition.active[:] = ~(terminated | truncated)
        observations = copies.observations(
            np.where(active, transition.next_observations, transition.observations)
        )
        return observations, np.where(active, transition.rewards, 0), terminated, truncated, {}
