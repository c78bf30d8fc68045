"""Sweeps on a CompiledEnv. Neither side's time includes compiling."""

import math
from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box

import softpg as pg
from benchmarks.peers import numba_tasks
from benchmarks.sweep_races import BOTH, FEW, compare
from benchmarks.timing import Row

QUEUE = {
    "room": 20,
    "arrival": 0.5,
    "rates": np.array([0, 0.6, 0.9]),
    "costs": np.array([0, 0.2, 1]),
}


def glider() -> pg.CompiledEnv:
    """Arithmetic alone: it must arrive high, and the air rises only midway."""

    def reset(state, rng, params):
        state[0], state[1] = 0.0, rng.uniform(0.2, 0.8)

    def step(state, action, rng, params):
        lift = 0.1 * (state[0] - 0.3) * (0.7 - state[0]) + rng.uniform(-0.01, 0.01)
        state[0] = min(1.0, state[0] + (0.02 if action == 1 else 0.008))
        state[1] = max(0.0, min(1.0, state[1] + lift + 0.015 * (action - 1)))
        arrived = state[0] >= 1 and state[1] > 0.7
        return arrived - 1.0, arrived

    return pg.CompiledEnv(reset, step, Box(0, 1, (2,)), 3, max_episode_steps=1000)


def pendulum() -> pg.CompiledEnv:
    """Normal noise and trigonometry: a weak motor swings it up."""

    def reset(state, rng, params):
        angle = rng.normal(0, 0.1)
        state[0], state[1], state[2], state[3] = math.cos(angle), math.sin(angle), 0.0, angle

    def step(state, action, rng, params):
        push = 2.0 * (action - 1) - 10 * state[1] + rng.normal(0, 0.5)
        state[2] = max(-8.0, min(8.0, state[2] + 0.05 * push))
        state[3] += 0.05 * state[2]
        state[0], state[1] = math.cos(state[3]), math.sin(state[3])
        return (state[0] < -0.5) - 1.0, state[0] < -0.5

    def observe(state, out, params):
        out[0], out[1], out[2] = state[0], state[1], state[2]

    high = np.array([1, 1, 8], np.float32)
    return pg.CompiledEnv(reset, step, Box(-high, high), 3, 4, observe, max_episode_steps=1000)


def queue() -> pg.CompiledEnv:
    """Discrete, with a mask and arrays in its params."""

    def reset(state, rng, params):
        state[0] = rng.integers(params.room + 1)

    def step(state, action, rng, params):
        waiting = state[0] - (rng.random() < params.rates[action])
        state[0] = min(params.room, waiting + (rng.random() < params.arrival))
        return -0.1 * state[0] - params.costs[action], False

    def legal(state, out, params):
        out[0] = True
        out[1] = out[2] = state[0] > 0

    states = QUEUE["room"] + 1
    return pg.CompiledEnv(reset, step, states, 3, legal=legal, params=QUEUE, max_episode_steps=200)


def compiled() -> Iterator[Row]:
    tiles, grid = {"gamma": 1, "model": pg.Tiles()}, FEW | {"estimator": BOTH}
    for env, peer, params, seeds, steps in [
        (glider, numba_tasks.glider(), tiles, 16, 200_000),
        (glider, numba_tasks.glider(), tiles, 100, 50_000),
        (pendulum, numba_tasks.pendulum(), tiles, 50, 50_000),
        (queue, lambda *run: numba_tasks.queue(*run, *QUEUE.values()), {}, 100, 50_000),
    ]:
        yield compare(
            "CompiledEnv",
            f", {env.__name__}",
            {"Numba": peer},
            grid,
            seeds,
            pg.ActorCritic,
            env(),
            params=params,
            steps=steps,
        )
