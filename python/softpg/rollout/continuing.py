"""What a call of ``train`` leaves with its agent, so that the next can carry on."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from softpg._engine.buffers import Array
from softpg.agents import Algorithm
from softpg.learning.rollout_state import RolloutState
from softpg.rollout import loop
from softpg.rollout.opening import open_source
from softpg.rollout.recorders import EpisodeLog
from softpg.rollout.single_envs import GymnasiumSource
from softpg.rollout.vector_envs import VectorSource

_KEY = "_sessions"
_FREE_COPY_BYTES = 2**26  # A larger agent is copied only for a caller who has asked to carry on.

_USERS: weakref.WeakValueDictionary[int, "Session"] = weakref.WeakValueDictionary()
"""By the id of an environment that a user made, the session that last ran in it."""


class _Ending:
    """A call ends by learning from its unfinished episodes and dropping their traces.

    A longer call would not have, so this keeps what those steps change, to put it back.
    """

    def __init__(self, arrays: list[Array]) -> None:
        self._before = [(array, array.copy()) for array in arrays]
        self._changes: list[tuple[Array, Array, Array, Array]] = []

    def note_changes(self) -> None:
        for array, before in self._before:
            if (changed := _bits(array) != _bits(before)).any():
                where: Any = changed.nonzero()
                self._changes.append((array, where, before[where], array[where]))
        self._before = []

    def undo(self) -> None:
        """Unless the agent has since learned in some other way."""
        if all((_bits(x[where]) == _bits(after)).all() for x, where, _, after in self._changes):
            for array, where, before, _ in self._changes:
                array[where] = before


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


class Session:
    """An agent's environments, with the episodes under way in them."""

    def __init__(self, agent: Algorithm, env: Any, options: Mapping[str, Any] | None) -> None:
        self._env, self._options = env, dict(options or {})
        self.source, made_here = open_source(env, options, agent.population.size)
        self._close = weakref.finalize(self, self.source.close) if made_here else None
        if not made_here:
            if (other := _USERS.get(id(env.unwrapped))) is not None:
                other.obstacle = "env has been reset since, by another call of train or evaluate"
            _USERS[id(env.unwrapped)] = self
        self.obstacle: str | None = None
        """Why it cannot be carried on."""
        self._log: EpisodeLog | None = None
        self._ending: _Ending | None = None
        self._every = np.ones(self.source.num_envs, bool)

    @classmethod
    def of(
        cls, agent: Algorithm, env: Any, options: Mapping[str, Any] | None, reset: bool
    ) -> "Session":
        # In a list, which the stand-ins of a recording share, so that they keep no old one alive.
        kept: list[Session] = vars(agent).setdefault(_KEY, [])
        if kept and not reset:
            kept[0]._check(env, dict(options or {}))
        else:
            if kept:
                kept.pop().close()
            kept.append(cls(agent, env, options))
        return kept[0]

    def _check(self, env: Any, options: dict[str, Any]) -> None:
        obstacle = self.obstacle
        if env != self._env:
            obstacle = "env is not the one that it had"
        elif options.keys() != self._options.keys() or not all(
            x is options[key] or np.array_equal(x, options[key]) for key, x in self._options.items()
        ):
            obstacle = f"env_params are not the ones that it had, {self._options}"
        if obstacle is not None:
            raise ValueError(
                f"reset=False carries on from the agent's last call of train, but {obstacle}. "
                "To start afresh, pass reset=True"
            )

    def begin(self, agent: Algorithm, budget: loop.Budget) -> tuple[RolloutState, EpisodeLog]:
        source, last = self.source, self._log
        if last is None:
            try:
                self._rollout = loop.begin(agent, source, budget)
            except BaseException:
                vars(agent)[_KEY].pop().close()
                raise
            self._rollout.abandon(self._every)
        else:
            loop.fit(agent, source, budget)
            self._rollout.most_episode_steps = loop.most_episode_steps(source, budget)
            source.running[:] = True
        self.obstacle = "that call was interrupted"
        self._log = log = EpisodeLog(self._rollout, source.running, budget)
        if last is not None:
            self._carry_on(last, log, agent.frozen)
        self._ending = None
        return self._rollout, log

    def _carry_on(self, last: EpisodeLog, log: EpisodeLog, frozen: bool) -> None:
        if self._ending is not None and not frozen:
            self._ending.undo()
            population = self._rollout.population
            for weights in (population.weights, *population.extra_weights.values()):
                weights.note_change()
        if isinstance(self.source, VectorSource):
            self._rollout.abandon(self.source.strays.rejoin(last.endings.lengths, last.returns))
        log.carry_on(last)

    def note_last_step(self, wanted: bool) -> None:
        """Call this before the unfinished episodes are learned from."""
        rollout, population = self._rollout, self._rollout.population
        arrays = rollout.episode_arrays()
        if rollout.learns_from_cuts or population.weights.traces is not None:
            if not wanted and population.size * population.weight_bytes > _FREE_COPY_BYTES:
                return
            arrays += population.state().values()
        self._ending = _Ending(arrays)

    def end(self, finished: bool, keep_open: bool) -> None:
        self._rollout.abandon(self._every)
        if self._ending is not None:
            self._ending.note_changes()
        if finished:
            self.obstacle = None
        if not (finished and keep_open):
            self.close()

    def close(self) -> None:
        if self._close is None:
            return
        self._close()
        if isinstance(self.source, GymnasiumSource) and not self.source.outlives_closing():
            self.obstacle = self.obstacle or (
                "that call closed the environment that it made: pass reset=False to every call"
            )
