"""The native simulators behind Gymnasium's two interfaces."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array

from softpg._engine import buffers, streams
from softpg._engine.buffers import Array, Batch, Transition
from softpg._support import checks
from softpg.envs.simulator import Simulator
from softpg.envs.tasks import TASKS, Task
from softpg.spaces import Layout


class _Copies:
    """A simulator with its own buffers, in the spaces' types."""

    def __init__(self, task: str | Task, count: int, options: dict[str, Any]) -> None:
        self._arguments = task, count, dict(options)
        checks.one_of("render_mode", options.pop("render_mode", None), [None])
        self.task = task = TASKS[task].make(**options) if isinstance(task, str) else task
        self.actions, self._layout = Layout(task.action_space), Layout(task.observation_space)
        num_actions = int(np.ptp([self.actions.low, self.actions.high]) + 1) * task.is_masked
        self.transition = Transition(
            Batch(count, buffers.row(count, bool, True), None, count),
            self._layout.size,
            buffers.row(count, np.int32),
            num_actions,
        )
        self._final_mask = self.transition.final_mask = buffers.rows(num_actions, count, bool)
        self._restarted = buffers.row(count, bool)
        """Where the latest step ended an episode, and so has begun the next."""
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
        if seed is None and self.task.resets_have_effects:
            active &= ~self._restarted
        np.copyto(self._restarted, False, where=chosen)
        try:
            self.simulator.restart()
        finally:
            active[:] = later

    @property
    def started(self) -> bool:
        return bool(self.streams[0, 0] or self.streams[1, 0])

    def step(self, actions: Any) -> None:
        if not self.started:
            raise ResetNeeded("step was called before reset")
        transition = self.transition
        transition.actions[:] = actions - self.actions.plain_states.start
        self.simulator.step()
        if self.task.resets_have_effects:
            np.logical_or(transition.terminated, transition.truncated, out=self._restarted)

    def observations(self, lines: Array) -> Any:
        space = self.task.observation_space
        if space.shape is not None:
            return lines.T.astype(space.dtype, order="C").reshape(-1, *space.shape)
        each = [self._layout.observation(line) for line in lines.T]
        out: Any = create_empty_array(space, len(each))
        return concatenate(space, each, out)

    def observation(self, lines: Array) -> Any:
        """The first copy's."""
        if self.task.observation_space.shape is None:
            return self._layout.observation(lines[:, 0])
        return self.observations(lines)[0]

    def masks(self) -> Array:
        """[copies, actions] at the observations that were last shown. A terminal one allows all."""
        transition = self.transition
        last = self._final_mask | transition.terminated
        return np.where(self._restarted, last, transition.mask).T.astype(np.int8, order="C")

    def _arrays(self) -> list[Array]:
        simulator, transition = self.simulator, self.transition
        own = [simulator.state, simulator.clock, simulator.age, self.streams, self._restarted]
        masks = [transition.mask, self._final_mask, transition.terminated]
        return [
            *own,
            *masks,
            transition.active,
            transition.observations,
            transition.next_observations,
        ]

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
    """One copy of a task. For an id, the time limit is the wrapper that ``gymnasium.make`` adds."""

    def __init__(self, task: str | Task, **options: Any) -> None:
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
        return self._copies.observation(self._copies.transition.observations), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        copies, transition = self._copies, self._copies.transition
        copies.step(copies.actions.vector(action, "action"))
        flags = transition.terminated.item(), transition.truncated.item()
        observation = copies.observation(transition.next_observations)
        return observation, transition.rewards.item(), *flags, self._info()

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self._copies.masks()[0]} if self._copies.transition.masked else {}


class NativeVectorEnv(VectorEnv):  # type: ignore[type-arg, unused-ignore]
    """``num_envs`` copies of a task. Each resets in the call after its episode ends."""

    def __init__(self, task: str | Task, num_envs: int = 1, **options: Any) -> None:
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
        shown = np.where(transition.active, transition.observations, last)
        return copies.observations(shown), self._info()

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
        rewards = np.where(active, transition.rewards, 0)
        return observations, rewards, terminated, truncated, self._info()

    def _info(self) -> dict[str, Any]:
        if not self._copies.transition.masked:
            return {}
        return {"action_mask": self._copies.masks(), "_action_mask": np.ones(self.num_envs, bool)}
