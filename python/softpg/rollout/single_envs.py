"""Environments that speak Gymnasium's interface. All that they return is checked and copied."""

import abc
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from softpg import spaces
from softpg._engine.buffers import Array, Transition
from softpg._support import checks
from softpg.actions import actions_of
from softpg.envs import Simulator
from softpg.envs.known import shared_mdp
from softpg.learning.rollout_state import EVENTS
from softpg.mdp import FiniteMDP, protocol
from softpg.mdp.layers import current_mask, layers, mask_holder
from softpg.rollout.infos import InfoMeans
from softpg.rollout.sources import Source

OBSERVATION, REWARD = "the environment's observation", "the environment's reward"
INFO_MASK, METHOD_MASK = 'info["action_mask"]', "the result of action_masks()"
_HARMLESS_CLOSERS = tuple(
    f"gymnasium.{x}"
    for x in ("core", "envs.", "vector.vector_env", "vector.sync_vector_env", "wrappers.common")
)


def _declares_time_limit(env: object) -> bool:
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, gymnasium.wrappers.TimeLimit):
        env = env.env
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    return isinstance(env, gymnasium.wrappers.TimeLimit) or (limit or 0) > 0


class GymnasiumSource(Source):
    _envs: list[Any]
    _singles: list[Any]
    """The single environments inside, as far as they can be reached."""
    infos: InfoMeans | None = None
    """Hears each step's info."""
    _idle_steps: int | Array = 0
    """Those that each copy has taken since it stopped running."""

    def start(self, transition: Transition, streams: Array) -> None:
        self._transition = transition
        actions = actions_of(self.action_space)
        self._layout = spaces.Layout(self.observation_space, actions)
        self._actions = actions.sent()
        self.running = transition.active
        # Some environments pass their seed to a generator that takes only 32 bits.
        self._reset((streams[0] >> 32).tolist())

    @abc.abstractmethod
    def _reset(self, seeds: list[int]) -> None: ...

    def _note_final_masks(self, cut: Array, given: Mapping[str, Any]) -> None:
        """For the copies numbered ``cut``, from the masks ``given`` by name and the observations'.

        Many environments blank their mask at any ending, so one that leaves no action is ignored.
        """
        transition = self._transition
        assert transition.final_mask is not None
        legal = np.ones((len(cut), len(transition.final_mask)), bool)
        part = self._layout.mask_part
        entries = None if part is None else transition.next_observations[part][:, cut].T
        entries = None if part is None else self._layout.flags(spaces.MASK_ENTRY, entries)
        for name, masks in {**given, spaces.MASK_ENTRY: entries}.items():
            if masks is not None:
                allowed = checks.stretched(name, checks.real_array(name, masks), legal.shape)
                both = legal & checks.flags(name, allowed)
                np.copyto(legal, both, where=both.any(axis=1, keepdims=True))
        transition.final_mask[:, cut] = legal.T

    def mdp(self) -> FiniteMDP | None:
        return shared_mdp(self._envs)

    def has_time_limit(self) -> bool:
        return all(map(_declares_time_limit, self._singles or self._envs))

    def _simulators(self) -> list[Simulator]:
        found: list[Any] = [
            getattr(env.unwrapped, "simulator", None) for env in self._singles or self._envs
        ]
        return found if all(isinstance(simulator, Simulator) for simulator in found) else []

    def swapped(self, ago: int = 0) -> Array:
        if not (found := self._simulators()):
            return super().swapped(ago)
        agos = np.full(self.num_envs, ago + self._idle_steps).reshape(len(found), -1)
        return np.concatenate([*map(Simulator.swapped, found, agos)])

    def changes(self, steps: int) -> list[int]:
        return sorted({time for x in self._simulators() for time in x.task.changes(steps)})

    def outlives_closing(self) -> bool:
        """The ``close`` of Gymnasium's own single environments only shuts a window."""
        closers = (
            getattr(type(layer), name)
            for env in (*self._envs, *self._singles)
            for layer in layers(env)
            for name in ("close", "close_extras")
            if hasattr(type(layer), name)
        )
        return all(x.__module__.startswith(_HARMLESS_CLOSERS) for x in closers)

    def close(self) -> None:
        for env in self._envs:
            env.close()


class EnvSource(GymnasiumSource):
    """Single environments, stepped one after another."""

    def __init__(self, envs: list[Any]) -> None:
        self._envs = self._singles = envs
        self.num_envs = len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.step = self._step

    def _reset(self, seeds: list[int]) -> None:
        transition = self._transition
        # Memory views write one number several times faster than array indexing does.
        lines = transition.active, transition.actions, transition.rewards
        lines += transition.terminated, transition.truncated  # type: ignore[assignment]
        self._views: list[Any] = [line.data for line in lines]
        self._now, self._next_observations = map(
            self._by_copy, (transition.observations, transition.next_observations)
        )
        self._holders = [None] * self.num_envs
        for index, (env, seed) in enumerate(zip(self._envs, seeds, strict=True)):
            observation, info = protocol.reset(env, seed=seed)
            self._holders[index] = mask_holder(env)  # It may exist only after a reset.
            self._present(index, observation, info)
        self._always_masked = self._layout.mask_part is not None or any(
            holder is not None for holder in self._holders
        )

    def _by_copy(self, lines: Array) -> Any:
        return lines[0].data if self._layout.plain_states else lines.T

    def _vector(self, observation: Any) -> Any:
        vector = self._layout.vector(observation, OBSERVATION)
        return vector[0] if self._layout.plain_states and type(vector) is np.ndarray else vector

    def _present(self, index: int, observation: Any, info: Mapping[str, Any]) -> None:
        self._now[index] = self._vector(observation)
        self._present_mask(index, info)

    def _present_mask(self, index: int, info: Mapping[str, Any]) -> None:
        """An action is legal if every mask that the environment gives allows it."""
        transition, holder, legal = self._transition, self._holders[index], None
        shape, flags = (len(transition.mask),), self._layout.flags
        if (mask := info.get("action_mask")) is not None:
            legal = spaces.legal_actions(flags(INFO_MASK, mask), shape, name=INFO_MASK)
        if holder is not None and (mask := current_mask(holder)) is not None:
            legal = spaces.narrowed(legal, flags(METHOD_MASK, mask), shape, name=METHOD_MASK)
        if self._layout.mask_part is not None:
            legal = self._layout.within_own_mask(self._now[index], legal, shape)
        if legal is not None:
            transition.masked = True
            transition.mask[:, index] = legal
        elif transition.masked:
            transition.mask[:, index] = True

    def _present_final_mask(self, index: int, info: Mapping[str, Any], terminated: bool) -> None:
        assert self._transition.final_mask is not None
        self._transition.final_mask[:, index] = True
        if not terminated:  # The method need not work in a terminal state.
            holder = self._holders[index]
            asked = None if holder is None else current_mask(holder)
            given = {INFO_MASK: info.get("action_mask"), METHOD_MASK: asked}
            flags = {x: self._layout.flags(x, y) for x, y in given.items() if y is not None}
            self._note_final_masks(np.array([index]), flags)

    def _step(self) -> int:
        active, actions, rewards, terminations, truncations = self._views
        states, events = self._layout.plain_states, 0
        for index, env in enumerate(self._envs):
            if not active[index]:
                continue
            observation, reward, terminated, truncated, info = protocol.step(
                env, self._actions[actions[index]]
            )
            if not (type(reward) is float and -1e308 < reward < 1e308):
                reward = checks.reward(REWARD, reward)
            rewards[index] = reward
            if self.infos is not None:
                self.infos.add(index, info)
            if terminated is not False or truncated is not False:
                terminated = checks.ending("the environment's terminated", terminated)
                truncated = checks.ending("the environment's truncated", truncated)
            terminations[index], truncations[index] = terminated, truncated
            if not terminated:
                if not (type(observation) is int and observation in states):
                    observation = self._vector(observation)
                self._next_observations[index] = observation
            if terminated or truncated:
                if truncated and self._transition.final_mask is not None:
                    self._present_final_mask(index, info, terminated)
                self._present(index, *protocol.reset(env))
            else:
                self._now[index] = observation
                if self._always_masked or self._transition.masked or "action_mask" in info:
                    self._present_mask(index, info)
            events |= EVENTS[terminated][truncated]
        return events
