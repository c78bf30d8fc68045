"""Every algorithm, model, optimiser and option, by its cost against the plain case."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import softpg as pg
from benchmarks.timing import OURS, Row

MODELS = {
    "Tabular": ("FrozenLake8x8-v1", pg.Tabular()),
    "Tiles": ("softpg/MountainCar-v0", pg.Tiles()),
    "Linear": ("softpg/CartPole-v0", pg.Linear()),
    "MLP": ("softpg/CartPole-v0", pg.MLP((16, 16))),
}
OPTIONS: dict[str, dict[str, Any]] = {
    "the defaults": {"estimator": "default"},
    "guarded": {"estimator": "guarded"},
    "natural": {"estimator": "natural", "lr": 1e-4},
    "adam": {"optimizer": "adam"},
    "entropy": {"entropy": 0.01, "entropy_in_reward": True},
    "log_barrier": {"log_barrier": 0.01},
    "gradient_noise": {"gradient_noise": 0.01},
    "escort": {"escort": 2},
}
OWN = {
    pg.ActorCritic: {"lam": {"lam": 0.9}, "average_reward": {"average_reward": True}},
    pg.Reinforce: {"whole returns": {"returns": "episode"}},
    pg.PPO: {},
}


def _seconds(agent: Any, env: str, seeds: int, steps: int, **params: Any) -> float:
    """Per step, on one core. Processor time leaves out what else the machine is doing."""
    times = []
    for _ in range(2):
        started = time.process_time()
        pg.sweep(agent, env, params=params, seeds=seeds, steps=steps, bins=10)
        times.append(time.process_time() - started)
    return min(times) / (seeds * steps)


def _cases(seeds: int, steps: int) -> Iterator[Row]:
    for agent, own in OWN.items():
        for name, (env, model) in MODELS.items():
            run = functools.partial(
                _seconds, agent, env, seeds, steps // (4 if name == "MLP" else 1)
            )
            plain = {"model": model, "estimator": "reg", "optimizer": "sgd"}
            base = run(**plain)
            for option, params in (OPTIONS | own).items():
                seconds = {OURS: run(**plain | params), "plain": base}
                yield Row(f"options, {seeds} runs", f"{agent.__name__}, {name}, {option}", seconds)


def options() -> Iterator[Row]:
    threads = pg.get_num_threads()
    pg.set_num_threads(1)
    for seeds, steps in [(256, 4096), (8, 32_768)]:
        yield from sorted(_cases(seeds, steps), key=lambda row: row.ratio)
    pg.set_num_threads(threads)
