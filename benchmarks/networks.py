"""Networks: sweeps against JAX, and the time that a new process takes to solve a task."""

import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

import softpg as pg
from benchmarks import solve
from benchmarks.peers import jax_networks
from benchmarks.timing import OURS, Row, race

PPO = pg.PPO, jax_networks.ppo, "adam", solve.RATES
ACTOR_CRITIC = pg.ActorCritic, jax_networks.actor_critic, "sgd", (0.001, 0.003)
BINS = 4

# The last entry is the sizes of block that suit JAX best.
SWEEPS = [
    (PPO, 64, 1, 51_200, [1]),
    (PPO, 64, 24, 25_600, [4, 12]),
    (PPO, 32, 64, 25_600, [8, 32]),
    (PPO, 16, 128, 25_600, [8, 32]),
    (ACTOR_CRITIC, 32, 256, 10_000, [16, 64]),
    (ACTOR_CRITIC, 16, 512, 10_000, [32, 128]),
]


def _mean_lengths(ended: np.ndarray) -> np.ndarray:
    """Of the episodes that end in each bin of one run."""
    ends = np.flatnonzero(ended)
    bins = ends * BINS // len(ended)
    return np.bincount(bins, np.diff(ends, prepend=-1)) / np.bincount(bins)


def _check_learning(ours: np.ndarray, ended: np.ndarray) -> str:
    """Both must follow the same learning curve. ``ours`` is [learners, bins]."""
    theirs = np.array([*map(_mean_lengths, ended)])
    noise = np.sqrt((ours.var(0) + theirs.var(0)) / len(ours))
    gaps = np.abs(ours.mean(0) - theirs.mean(0))
    assert len(ours) == 1 or (gaps < 5 * noise + 0.01 * ours.mean(0)).all(), (gaps, noise)
    return f"final returns {ours[:, -1].mean():.0f} and {theirs[:, -1].mean():.0f}"


def _sweep(algorithm: tuple, width: int, learners: int, steps: int, blocks: list[int]) -> Row:
    (kind, peer, optimizer, rates), hidden, results = algorithm, (width, width), {}
    params = {"model": pg.MLP(hidden, "tanh"), "estimator": "reg", "optimizer": optimizer}
    params |= {"lr": rates[0], "critic_lr": rates[1], "discount_updates": False}
    options = {"params": params, "seeds": learners, "steps": steps, "bins": BINS}
    calls = {OURS: lambda: pg.sweep(kind, "softpg/CartPole-v0", **options)}
    for block in blocks:
        arguments = peer, jax_networks.CartPole, hidden, steps, rates, learners, block
        calls[f"JAX by {block}"] = jax_networks.sweep(*arguments)
    seconds = race({x: lambda x=x: results.update({x: calls[x]()}) for x in calls}, rounds=2)
    returns = results.pop(OURS)["episode_return"].values
    notes = [_check_learning(returns, ended) for ended in results.values()]
    note = f"{learners * steps / seconds[OURS] / 1e6:.3g} M steps/s, {notes[0]}"
    return Row(f"{kind.__name__}, MLP", f"{learners} × {steps:,}, {hidden}", seconds, note)


def networks() -> Iterator[Row]:
    for case in SWEEPS:
        yield _sweep(*case)


def _new_process(library: str, task: str, seed: int) -> tuple[float, int]:
    started = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-m", solve.__name__, library, task, str(seed)]
    )
    return time.perf_counter() - started, int(output)


def solving() -> Iterator[Row]:
    """The median over seeds. Stable-Baselines3 is too slow for more than one."""
    for task in solve.SOLVED:
        runs = {
            library: np.median([_new_process(library, task, seed) for seed in range(seeds)], axis=0)
            for library, seeds in ((OURS, 5), ("JAX", 3), ("Stable-Baselines3", 1))
        }
        note = "steps: " + ", ".join(f"{steps:,.0f}" for _, steps in runs.values())
        yield Row("a new process", f"PPO solves {task}", {k: x[0] for k, x in runs.items()}, note)
