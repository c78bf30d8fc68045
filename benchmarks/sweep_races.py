"""Timing a sweep against its peers, and checking that they do the same work."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import softpg as pg
from benchmarks.timing import OURS, Row, race
from softpg.estimators import NAMES

BOTH, GUARDED = ["reg", "alt"], ["guarded"]
TABULAR = {"lr": 2.0 ** np.arange(-6, 2), "critic_lr": 2.0 ** np.arange(-4, 1)}
FEW = {"lr": [2**-5, 2**-3], "critic_lr": [0.1, 0.5]}
ONE = {"lr": [2**-3], "critic_lr": [0.5]}

Peers = dict[str, Callable[[np.ndarray, int], Any]]


def compare(
    group: str, case: str, peers: Peers, grid: dict, seeds: int, *arguments: Any, **options: Any
) -> Row:
    cells = itertools.product(grid["lr"], grid["critic_lr"], map(NAMES.index, grid["estimator"]))
    # Shuffled, so that the peer's threads get equal shares of the slow settings.
    settings = np.random.default_rng(0).permutation(np.repeat([*cells], seeds, axis=0))
    unit = "steps" if "steps" in options else "episodes"
    amount, results = options[unit], {}

    def keep(name: str, call: Callable[[], Any]) -> Callable[[], None]:
        return lambda: results.__setitem__(name, call())

    calls = {OURS: keep(OURS, lambda: pg.sweep(*arguments, grid=grid, seeds=seeds, **options))}
    for name, peer in peers.items():
        calls[name] = keep(name, lambda peer=peer: np.asarray(peer(settings, amount)))
    seconds = race(calls, rounds=3)
    ours = results.pop(OURS)["reward" if unit == "steps" else "episode_return"].values.mean(-1)
    for name, sums in results.items() if len(settings) > 1 else ():  # The work must be the same.
        gap = abs(sums.sum(axis=1).mean() / amount - ours.mean())
        assert gap < 6 * ours.std() / len(settings) ** 0.5 + 0.01 * abs(ours.mean()), (name, gap)
    case = f"{len(settings):,} × {amount:,} {'/'.join(grid['estimator'])}{case}"
    return Row(
        group, case, seconds, f"{len(settings) * amount / seconds[OURS] / 1e6:.3g} M {unit}/s"
    )
