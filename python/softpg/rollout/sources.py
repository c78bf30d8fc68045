"""Sources of experience: environments of every kind, behind one interface."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

from softpg._engine.buffers import Array, Transition
from softpg.envs import Simulator, Task
from softpg.mdp import FiniteMDP


class Source(abc.ABC):
    observation_space: Any
    action_space: Any
    num_envs: int
    step: Callable[[], int]
    """Takes the transition's actions, fills in what happened, and returns the events."""
    running: Array
    """The copies whose budget is not spent. The recorder clears these flags."""
    shares_stream = False
    """Whether one random stream serves all copies, so that each one's draws depend on the others."""
    is_endless = False
    """Whether it is known that no episode can ever end."""
    has_settled_masks = False
    """Whether it is known from the start if there are masks."""
    prepare: Callable[[], None] | None = None
    """Chooses the next step's active copies, if they are not simply the running ones."""

    @abc.abstractmethod
    def start(self, transition: Transition, streams: Array) -> None:
        """Resets every copy, with a random stream each."""

    @abc.abstractmethod
    def mdp(self) -> FiniteMDP | None: ...

    def mdps(self) -> list[FiniteMDP]:
        """One for each phase, or none if the task is not known to be finite."""
        return [] if (mdp := self.mdp()) is None else [mdp]

    def phases(self, ago: int = 0) -> Array:
        """Each copy's index into ``mdps`` for the next step, or ``ago`` before."""
        return np.zeros(self.num_envs, int)

    def changes(self, steps: int) -> list[int]:
        """As far as they are known: see ``Task.changes``."""
        return []

    @abc.abstractmethod
    def has_time_limit(self) -> bool: ...

    def swapped(self, ago: int = 0) -> Array:
        """Where the order of the actions is reversed for the next step, or was ``ago`` before."""
        return np.zeros(self.num_envs, bool)

    def close(self) -> None:  # noqa: B027
        """Releases the environments."""


class NativeSource(Source):
    has_settled_masks = True

    def __init__(self, task: Task, num_envs: int) -> None:
        self.task = task
        self.is_endless = task.is_endless
        self.num_envs = num_envs
        self.observation_space, self.action_space = task.observation_space, task.action_space

    def start(self, transition: Transition, streams: Array) -> None:
        self.simulator = Simulator(self.task, transition, streams)
        self.simulator.restart()
        self.step = self.simulator.step
        self.running = transition.active

    def mdp(self) -> FiniteMDP | None:
        return self.task.mdp

    def mdps(self) -> list[FiniteMDP]:
        return self.task.mdps

    def phases(self, ago: int = 0) -> Array:
        return self.task.phase_at(self.simulator.clock - ago)

    def changes(self, steps: int) -> list[int]:
        return self.task.changes(steps)

    def has_time_limit(self) -> bool:
        return self.task.max_episode_steps < np.inf

    def swapped(self, ago: int = 0) -> Array:
        return self.simulator.swapped(ago)
