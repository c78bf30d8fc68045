"""Tasks of a user's own, each fused with actor-critic into one Numba loop."""

# ruff: noqa: NPY002
import math

import numba
import numpy as np

from benchmarks.peers.numba_sweeps import BINS, ascend, inline, pick, sweep, tiled


@inline
def glider_start(state, seen):
    seen[0], seen[1] = 0.0, np.random.uniform(0.2, 0.8)


@inline
def glider_move(state, seen, action):
    lift = 0.1 * (seen[0] - 0.3) * (0.7 - seen[0]) + np.random.uniform(-0.01, 0.01)
    seen[0] = min(1.0, seen[0] + (0.02 if action == 1 else 0.008))
    seen[1] = max(0.0, min(1.0, seen[1] + lift + 0.015 * (action - 1)))
    return seen[0] >= 1 and seen[1] > 0.7


@inline
def pendulum_start(state, seen):
    state[0], state[1] = np.random.normal(0, 0.1), 0.0
    seen[0], seen[1], seen[2] = math.cos(state[0]), math.sin(state[0]), state[1]


@inline
def pendulum_move(state, seen, action):
    push = 2.0 * (action - 1) - 10 * seen[1] + np.random.normal(0, 0.5)
    state[1] = max(-8.0, min(8.0, state[1] + 0.05 * push))
    state[0] += 0.05 * state[1]
    seen[0], seen[1], seen[2] = math.cos(state[0]), math.sin(state[0]), state[1]
    return seen[0] < -0.5


def glider():
    return tiled(glider_start, glider_move, [0, 0], [1, 1])


def pendulum():
    return tiled(pendulum_start, pendulum_move, [-1, -1, -8], [1, 1, 8])


@sweep
def queue(settings, steps, room, arrival, rates, costs):
    """Actor-critic with gamma 0.99 on a table. An empty queue allows only action 0."""
    sums = np.zeros((len(settings), BINS))
    for n in numba.prange(len(settings)):
        lr, critic_lr, estimator = settings[n, 0], settings[n, 1], settings[n, 2]
        rows, weights, waiting, age = np.zeros((room + 1, 4)), np.empty(3), 0, 0
        for part in range(BINS):
            earned = 0.0
            for _ in range(steps // BINS):
                if age == 0:
                    waiting = int(np.random.random() * (room + 1))
                row, empty = rows[waiting], waiting == 0
                action, inverse = (0, 1.0) if empty else pick(row, weights)
                waiting -= np.random.random() < rates[action]
                waiting = min(room, waiting + (np.random.random() < arrival))
                reward = -0.1 * waiting - costs[action]
                delta = reward + 0.99 * rows[waiting, 3] - row[3]
                if not empty:
                    ascend(row, weights, inverse, action, lr * delta, estimator)
                row[3] += critic_lr * delta
                age = 0 if age == 199 else age + 1
                earned += reward
            sums[n, part] = earned
    return sums
