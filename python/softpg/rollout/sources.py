"""Sources of experience: environments of every kind, behind one interface."""

import abc
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from softpg import checks, spaces
from softpg.agents.track import EVENTS, events_in
from softpg.envs import Simulator, Task
from softpg.envs.gymnasium import NativeVectorEnv
from softpg.lanes import Array, Exchange
from softpg.mdp import FiniteMDP
from softpg.mdp.gymnasium import beyond_table


class Source(abc.ABC):
    observation_space: Any
    action_space: Any
    copies: int
    step: Callable[[], int]
    """Takes the exchange's actions, fills in what happened, and returns the events."""
    running: Array
    """The copies whose budget is not spent. The recorder clears these flags."""
    shares_stream = False
    """Whether one random stream serves all copies, so that each one's draws depend on the others."""
    is_endless = False
    """Whether it is known that no episode can ever end."""
    prepare: Callable[[], None] | None = None
    """Chooses the next step's active copies, if they are not simply the running ones."""

    @abc.abstractmethod
    def start(self, exchange: Exchange, streams: Array) -> None:
        """Resets every copy, with a random stream each."""

    @abc.abstractmethod
    def mdp(self) -> FiniteMDP | None: ...

    def swapped(self, ago: int = 0) -> Array:
        """Where the order of the actions is reversed for the next step, or was ``ago`` before."""
        return np.zeros(self.copies, bool)

    def close(self) -> None:  # noqa: B027
        """Releases the environments."""


class NativeSource(Source):
    def __init__(self, task: Task, copies: int) -> None:
        self.task = task
        self.is_endless = task.is_endless
        self.copies = copies
        self.observation_space, self.action_space = task.observation_space, task.action_space

    def start(self, exchange: Exchange, streams: Array) -> None:
        self.simulator = Simulator(self.task, exchange, streams)
        self.simulator.restart()
        self.step = self.simulator.step
        self.running = exchange.active

    def mdp(self) -> FiniteMDP | None:
        return self.task.mdp

    def swapped(self, ago: int = 0) -> Array:
        return self.simulator.swapped(ago)


class _Foreign(Source):
    """Environments that speak Gymnasium's interface. All that they return is checked and copied."""

    _envs: list[Any]
    _singles: list[Any]
    """The single environments inside, as far as they can be reached."""

    def start(self, exchange: Exchange, streams: Array) -> None:
        self._exchange = exchange
        self._layout = spaces.Layout(self.observation_space)
        self._first_action = int(self.action_space.start)
        self.running = exchange.active
        exchange.mask[:] = True
        # Some environments pass their seed to a generator that takes only 32 bits.
        self._reset((streams[0] >> 32).tolist())

    @abc.abstractmethod
    def _reset(self, seeds: list[int]) -> None: ...

    def mdp(self) -> FiniteMDP | None:
        env = (self._singles or self._envs)[0]
        task = getattr(env.unwrapped, "task", None)
        if isinstance(task, Task):
            return None if beyond_table(env) else task.mdp
        has_table = hasattr(env.unwrapped, "P") and hasattr(env.unwrapped, "initial_state_distrib")
        return FiniteMDP.from_gymnasium(env) if has_table and not beyond_table(env) else None

    def swapped(self, ago: int = 0) -> Array:
        found = [getattr(env.unwrapped, "simulator", None) for env in self._singles or self._envs]
        if all(isinstance(simulator, Simulator) for simulator in found):
            return np.concatenate([simulator.swapped(ago) for simulator in found])  # type: ignore[union-attr]
        return super().swapped(ago)

    def close(self) -> None:
        for env in self._envs:
            env.close()


class EnvSource(_Foreign):
    """Single environments, stepped one after another."""

    def __init__(self, envs: list[Any]) -> None:
        self._envs = self._singles = envs
        self.copies = len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.step = self._step

    def _reset(self, seeds: list[int]) -> None:
        for index, (env, seed) in enumerate(zip(self._envs, seeds, strict=True)):
            self._present(index, *env.reset(seed=seed))

    def _vector(self, observation: Any) -> Any:
        return self._layout.vector(observation, "the environment's observation")

    def _present(self, index: int, observation: Any, info: dict[str, Any]) -> None:
        self._exchange.observations[:, index] = self._vector(observation)
        self._present_mask(index, info)

    def _present_mask(self, index: int, info: dict[str, Any]) -> None:
        exchange = self._exchange
        if "action_mask" in info:
            exchange.masked = True
            exchange.mask[:, index] = spaces.legal_actions(
                info["action_mask"], (len(exchange.mask),)
            )
        elif exchange.masked:
            exchange.mask[:, index] = True

    def _step(self) -> int:
        exchange, events = self._exchange, 0
        actions, active = exchange.actions.data, exchange.active.data
        for index, env in enumerate(self._envs):
            if not active[index]:
                continue
            observation, reward, terminated, truncated, info = env.step(
                actions[index] + self._first_action
            )
            terminated, truncated = bool(terminated), bool(truncated)
            exchange.rewards[index] = checks.reward("the environment's reward", reward)
            exchange.terminated[index], exchange.truncated[index] = terminated, truncated
            if not terminated:
                exchange.reached[:, index] = vector = self._vector(observation)
            if terminated or truncated:
                self._present(index, *env.reset())
            else:
                exchange.observations[:, index] = vector
                self._present_mask(index, info)
            events |= EVENTS[terminated][truncated]
        return events


class VectorSource(_Foreign):
    """A vector environment, in any of the three autoreset modes."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._envs = [env]
        self._singles = list(getattr(env.unwrapped, "envs", []))
        self.copies = env.num_envs
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self._mode = _autoreset_mode(env)
        self.shares_stream = not isinstance(
            env.unwrapped, SyncVectorEnv | AsyncVectorEnv | NativeVectorEnv
        )
        self.step = self._step
        self.prepare = self._prepare

    def _reset(self, seeds: list[int]) -> None:
        feeds_one = self._exchange.batch.owners is not None
        bare = type(self._env) in (SyncVectorEnv, AsyncVectorEnv)
        if feeds_one and bare and self._mode is AutoresetMode.NEXT_STEP:
            # A copy that sat out a call would reorder what the one learner sees. These two can be
            # reset early instead, which a wrapper might not survive.
            self._mode = AutoresetMode.DISABLED
        self.running = self._exchange.active.copy()
        self._resetting = np.zeros(self.copies, bool)
        seed = seeds[0] if self.shares_stream else seeds
        self._reset_copies(~self._resetting, seed=seed)

    def _reset_copies(self, chosen: Array, **arguments: Any) -> None:
        observations, info = self._env.reset(**arguments)
        self._present(observations, info, chosen)

    def _prepare(self) -> None:
        self._exchange.active[:] = self.running & ~self._resetting

    def _write(self, lines: Array, observations: Any, used: Array) -> None:
        name = "the environment's observation"
        np.copyto(lines, self._layout.vectors(observations, used.shape, name, used).T, where=used)

    def _present(self, observations: Any, info: dict[str, Any], used: Array) -> None:
        """Takes the observations and masks that the ``used`` copies will act on."""
        exchange = self._exchange
        if not isinstance(info, Mapping):
            raise TypeError(
                f"env must give its info as a dict, which may hold masks; got {type(info).__name__}"
            )
        self._write(exchange.observations, observations, used)
        if exchange.masked:
            exchange.mask[:, used] = True
        if "action_mask" in info:
            exchange.masked = True
            given = used & info.get("_action_mask", True)
            masks = info["action_mask"]
            if np.asarray(masks).dtype.kind == "O":  # Gymnasium keeps lists as objects.
                masks = [
                    mask if has else exchange.mask[:, 0]
                    for mask, has in zip(masks, given, strict=True)
                ]
            legal = spaces.legal_actions(masks, exchange.mask.T.shape, given)
            np.copyto(exchange.mask, legal.T, where=given)

    def _step(self) -> int:
        exchange, active = self._exchange, self._exchange.active
        # Copies that are resetting or finished are stepped too, so they need some legal action.
        actions = np.where(active, exchange.actions, exchange.mask.argmax(axis=0))
        observations, rewards, terminated, truncated, info = self._env.step(
            actions + self._first_action
        )
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        ended = terminated | truncated
        name = "the environment's reward"
        rewards = checks.shaped(name, checks.real_array(name, rewards), active.shape)
        exchange.rewards[:] = checks.reals(name, np.where(active, rewards, 0))
        exchange.terminated[:], exchange.truncated[:] = terminated & active, truncated & active
        same_step = self._mode is AutoresetMode.SAME_STEP
        self._present(observations, info, ~ended | same_step)
        exchange.reached[:] = exchange.observations
        cut = active & truncated & ~terminated
        if same_step:
            for index in np.flatnonzero(cut):
                exchange.reached[:, index] = self._layout.vector(
                    info["final_obs"][index], "final_obs"
                )
        elif cut.any():
            self._write(exchange.reached, observations, cut)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        elif self._mode is AutoresetMode.DISABLED and ended.any():
            self._reset_copies(ended, options={"reset_mask": ended})
        return events_in(exchange.terminated, exchange.truncated)


def _autoreset_mode(env: Any) -> AutoresetMode:
    """The attribute comes first: vector environments can share one metadata dict, and so be stale."""
    for layer in (env.unwrapped, env):
        if hasattr(layer, "autoreset_mode"):
            return AutoresetMode(layer.autoreset_mode)
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
