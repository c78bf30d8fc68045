"""Actor-critic with eligibility traces on MountainCar, against dense traces in a fused Numba loop."""

from collections.abc import Iterator

import numba
import numpy as np

import softpg as pg
from benchmarks.peers.numba_sweeps import BINS, car_move, car_start, inline, pick, sweep
from benchmarks.sweep_races import BOTH, compare
from benchmarks.timing import Row


def dense(lam: float, tiles: int, tilings: int):
    low, scale = np.array([-1.2, -0.07]), tiles / np.array([1.8, 0.14])
    shifts = np.outer(range(tilings), [1, 3]) % tilings / tilings
    bias, active = tilings * (tiles + 1) ** 2, tilings + 1

    @inline
    def locate(seen, places):
        x, y = (seen[0] - low[0]) * scale[0], (seen[1] - low[1]) * scale[1]
        for grid in range(tilings):
            row, column = min(tiles, int(x + shifts[grid, 0])), min(tiles, int(y + shifts[grid, 1]))
            places[grid] = 4 * ((row * (tiles + 1) + column) * tilings + grid)

    @sweep
    def run(settings, steps):
        sums = np.zeros((len(settings), BINS))
        for n in numba.prange(len(settings)):
            lr, critic_lr, centre = (
                settings[n, 0] / active,
                settings[n, 1] / active,
                1 - settings[n, 2],
            )
            table, trace = np.zeros(4 * bias + 4), np.zeros(4 * bias + 4)
            state, seen, outputs, weights = np.zeros(4), np.zeros(2), np.empty(4), np.empty(3)
            places, age = np.full(active, 4 * bias), 0
            for step in range(steps):
                if age == 0:
                    car_start(state, seen)
                    locate(seen, places)
                    trace[:] = 0
                outputs[:] = 0
                for k in range(active):
                    for i in range(4):
                        outputs[i] += table[places[k] + i] / active
                action, inverse = pick(outputs, weights)
                for k in range(active):
                    for i in range(3):
                        trace[places[k] + i] += lr * ((action == i) - centre * inverse * weights[i])
                    trace[places[k] + 3] += critic_lr
                ended, later = car_move(state, seen, action), 0.0
                locate(seen, places)
                for k in range(active):
                    later += table[places[k] + 3]
                delta = later * (not ended) / active - outputs[3] - 1
                for i in range(4 * bias + 4):
                    table[i] += delta * trace[i]
                    trace[i] *= lam
                age = 0 if ended or age == 999 else age + 1
                sums[n, int(step * (BINS / steps))] -= not ended
        return sums

    return run


def traces() -> Iterator[Row]:
    grid = {"lr": [2**-6, 2**-5], "critic_lr": [0.05, 0.1], "estimator": BOTH}
    for lam, tiles, tilings in [(0.5, 4, 8), (0.9, 4, 8), (0.99, 4, 8), (0.9, 8, 16)]:
        yield compare(
            "traces",
            f", λ {lam}, {tilings} tilings",
            {"Numba": dense(lam, tiles, tilings)},
            grid,
            32 if tilings == 8 else 8,
            pg.ActorCritic,
            "softpg/MountainCar-v0",
            params={"gamma": 1, "lam": lam, "model": pg.Tiles(tiles, tilings)},
            steps=50_000,
        )
