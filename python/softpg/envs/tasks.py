"""Each task's options and spaces. Its dynamics are in cpp/src/simulators."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel, Transition
from softpg._support import checks
from softpg.mdp import FiniteMDP

SHARED_OPTIONS = ("max_episode_steps", "swap_actions_at")


class Task:
    """``make`` also takes a time limit, and the step from which the actions' order is reversed."""

    kernel: ClassVar[Callable[..., Kernel]]
    state_size: ClassVar[int] = 1
    default_limit: int | None = None
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    max_episode_steps = math.inf
    swap_actions_at = math.inf
    resets_have_effects = False
    """Whether a reset may change what later episodes are like, so that none may be made twice."""

    @classmethod
    def make(cls, *arguments: Any, **options: Any) -> "Task":
        own = list(inspect.signature(cls).parameters)[len(arguments) :]
        for name in options:
            checks.one_of(f"an option of {cls.__name__}", name, [*own, *SHARED_OPTIONS])
        limit, swap = (options.pop(name, None) for name in SHARED_OPTIONS)
        task = cls(*arguments, **options)
        task.limit(limit, swap)
        return task

    def limit(self, max_episode_steps: Any, swap_actions_at: Any) -> None:
        steps = self.default_limit if max_episode_steps is None else max_episode_steps
        if steps is not None and steps != -1:  # Gymnasium writes "no limit" as -1.
            self.max_episode_steps = checks.whole("max_episode_steps", steps)
        if swap_actions_at is not None:
            self.swap_actions_at = checks.whole("swap_actions_at", swap_actions_at, 0)

    def new_state(self, num_envs: int) -> Array:
        """[state_size, num_envs] zeros."""
        return buffers.rows(self.state_size, num_envs)

    def binder(self, transition: Transition, state: Array) -> Callable[..., Kernel]:
        """The kernel, lacking only the buffers that every task has."""
        return functools.partial(type(self).kernel, state=state, **self.parameters)

    @property
    def is_masked(self) -> bool:
        return self.parameters.get("legal") is not None

    @property
    def parameters(self) -> dict[str, Any]:
        """What the kernel needs to know."""
        return {}

    @property
    def mdp(self) -> FiniteMDP | None:
        return None

    @property
    def is_endless(self) -> bool:
        return False


class Bandit(Task):
    """One state, one-step episodes, and Gaussian rewards. ``noise`` may be one per arm."""

    kernel = _core.bandit

    def __init__(self, means: ArrayLike = (0.0, 0.0, 1.0), noise: ArrayLike = 1.0) -> None:
        self._means = checks.reals("means", means)
        if self._means.ndim != 1 or not self._means.size:
            raise ValueError(f"means must be a list of at least one number, got {means!r}")
        self._noise = checks.stretched("noise", checks.reals("noise", noise, 0), self._means.shape)
        self.observation_space = spaces.Discrete(1)
        self.action_space = spaces.Discrete(len(self._means))

    @property
    def parameters(self) -> dict[str, Any]:
        return {"means": self._means, "noise": self._noise}

    @functools.cached_property
    def mdp(self) -> FiniteMDP:
        ones = np.ones((1, len(self._means)))
        mdp = FiniteMDP(ones[..., None], self._means[None], terminated=ones)
        mdp.noise = self._noise
        return mdp


class Chain(Task):
    """A row of states, entered in the middle. Either exit ends it, and the right one pays 1."""

    kernel = _core.chain
    default_limit = 100

    def __init__(self, states: int = 5, noise: float = 1.0) -> None:
        self._states = checks.whole("states", states, high=10**7)
        self._noise = checks.real("noise", noise, 0)
        self.observation_space = spaces.Discrete(self._states)
        self.action_space = spaces.Discrete(2)

    @property
    def parameters(self) -> dict[str, Any]:
        return {"states": self._states, "noise": self._noise}

    @functools.cached_property
    def mdp(self) -> FiniteMDP:
        from scipy import sparse

        count = self._states
        moved = np.arange(count)[:, None] + np.array([-1, 1])
        places = np.arange(2 * count), moved.clip(0, count - 1).ravel()
        return FiniteMDP(
            sparse.coo_array((np.ones(2 * count), places), (2 * count, count)),
            moved == count,
            count // 2,
            terminated=(moved < 0) | (moved == count),
            noise=self._noise,
            max_episode_steps=self.default_limit,
        )


def _box(low: ArrayLike, high: ArrayLike) -> spaces.Box:
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


class MountainCar(Task):
    kernel = _core.mountain_car
    state_size = 2
    default_limit = 1000

    def __init__(self) -> None:
        self.observation_space = _box([-1.2, -0.07], [0.6, 0.07])
        self.action_space = spaces.Discrete(3)


class Acrobot(Task):
    kernel = _core.acrobot
    state_size = 4
    default_limit = 1000

    def __init__(self) -> None:
        high = np.array([1, 1, 1, 1, 4 * np.pi, 9 * np.pi])
        self.observation_space = _box(-high, high)
        self.action_space = spaces.Discrete(3)


class CartPole(Task):
    kernel = _core.cart_pole
    state_size = 4
    default_limit = 500

    def __init__(self) -> None:
        high = np.array([4.8, np.inf, np.radians(24), np.inf])
        self.observation_space = _box(-high, high)
        self.action_space = spaces.Discrete(2)


class DotReacher(Task):
    """A point in [-1, 1]² with nine moves. It pays 0.01 a step until it is near the goal."""

    kernel = _core.dot_reacher
    state_size = 3
    default_limit = 1000

    def __init__(
        self,
        goal: ArrayLike = (0, 0),
        move_goal_at: int | None = None,
        moved_goal: ArrayLike | None = None,
    ) -> None:
        if (move_goal_at is None) != (moved_goal is None):
            raise ValueError(
                f"move_goal_at and moved_goal go together, got {move_goal_at} and {moved_goal!r}"
            )
        goals = {"goal": goal, "moved_goal": goal if moved_goal is None else moved_goal}
        self._goals = {
            name: checks.shaped(name, checks.reals(name, x, -1, 1), (2,))
            for name, x in goals.items()
        }
        self._move_at = (
            math.inf if move_goal_at is None else checks.whole("move_goal_at", move_goal_at, 0)
        )
        self.observation_space = _box([-1, -1], [1, 1])
        self.action_space = spaces.Discrete(9)

    @property
    def parameters(self) -> dict[str, Any]:
        return {**self._goals, "move_goal_at": float(self._move_at)}


class Table(Task):
    """Any finite MDP."""

    kernel = _core.table

    def __init__(self, mdp: FiniteMDP) -> None:
        if np.ptp(mdp.noise) != 0 or mdp.first_state != 0:
            raise ValueError("env can be simulated only with one noise level and states from 0")
        self._mdp = mdp
        self.default_limit = mdp.max_episode_steps
        self.observation_space, self.action_space = mdp.observation_space, mdp.action_space

    @property
    def parameters(self) -> dict[str, Any]:
        return {**self._mdp.table, "noise": float(np.max(self._mdp.noise))}

    @property
    def mdp(self) -> FiniteMDP:
        return self._mdp

    @property
    def is_endless(self) -> bool:
        return self.max_episode_steps == math.inf and not self._mdp.table["endings"].any()


TASKS: dict[str, type[Task]] = {
    f"softpg/{task.__name__}-v0": task
    for task in (Bandit, Chain, MountainCar, Acrobot, CartPole, DotReacher)
}
