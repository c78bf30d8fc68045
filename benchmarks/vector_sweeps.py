"""A sweep over a hand-written vector environment, against ``train`` on the same learners."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

import softpg as pg
from benchmarks.timing import OURS, Row, race


class Corridor(gymnasium.vector.VectorEnv):
    """A slippery walk. Its step is so cheap that softpg's own costs show in full."""

    single_observation_space = gymnasium.spaces.Discrete(9)
    single_action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.places = np.full(self.num_envs, 4)
        return self.places, {}

    def step(self, actions: Any) -> Any:
        slips = self.np_random.random(self.num_envs) < 0.1
        places = self.places + 2 * (actions ^ slips) - 1
        ended = places % 8 == 0
        self.places = np.where(ended, 4, places)
        return self.places, 1.0 * (places == 8), ended, np.zeros_like(ended), {}


def _row(env: Any, cells: int, seeds: int, steps: int) -> Row:
    lrs, one = np.geomspace(0.001, 0.01, cells), env(num_envs=1)

    def train() -> None:
        spaces = one.single_observation_space, one.single_action_space
        agent = pg.ActorCritic(*spaces, learners=cells * seeds, lr=lrs.repeat(seeds), seed=0)
        pg.train(agent, env, steps)

    def sweep() -> None:
        pg.sweep(pg.ActorCritic, env, grid={"lr": lrs}, seeds=seeds, steps=steps)

    seconds = race({OURS: sweep, "train": train}, 3, warm=False)
    case = f"{env.__name__}, {cells} × {seeds} × {steps:,}"
    return Row(
        "sweep against train", case, seconds, f"{seconds[OURS] / seconds['train']:.2f}x its time"
    )


def vector_envs() -> Iterator[Row]:
    """On one core, for cells × seeds × steps."""
    threads = pg.get_num_threads()
    pg.set_num_threads(1)
    try:
        for env in (Corridor, CartPoleVectorEnv):
            for shape in [(1, 30, 5000), (16, 30, 3000), (1, 1000, 2000), (100, 100, 500)]:
                yield _row(env, *shape)
    finally:
        pg.set_num_threads(threads)
