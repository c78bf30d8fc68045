"""A router sends jobs to a fast and a slow server. Midway, the fast one slows to a crawl.

Each job's reward, minus its time in the system, arrives when it is done: late, and out of order.
Needs SimPy.
"""

import sys
from collections.abc import Callable

import numpy as np
import simpy
from matplotlib.figure import Figure

import softpg as pg

JOBS, ARRIVAL_RATE = 24_000, 0.25
BEFORE, AFTER = (4.0, 1.0), (0.3, 1.0)  # Jobs per second at each server.
LONGEST_QUEUE = 2  # That the router can tell apart.


def simulate(choose: Callable[..., int], report: Callable[..., None], seed: int) -> np.ndarray:
    """Each job's time in the system."""
    env, rng, delays = simpy.Environment(), np.random.default_rng(seed), np.zeros(JOBS)
    servers = [simpy.Resource(env) for _ in BEFORE]

    def job(number: int):
        queues = [min(LONGEST_QUEUE, server.count + len(server.queue)) for server in servers]
        arrived, chosen = env.now, choose(queues[0] * (LONGEST_QUEUE + 1) + queues[1], key=number)
        with servers[chosen].request() as turn:
            yield turn
            rates = BEFORE if number < JOBS // 2 else AFTER
            yield env.timeout(rng.exponential(1 / rates[chosen]))
        delays[number] = env.now - arrived
        report(-delays[number], None, terminated=True, key=number)

    def arrivals():
        for number in range(JOBS):
            yield env.timeout(rng.exponential(1 / ARRIVAL_RATE))
            env.process(job(number))

    env.process(arrivals())
    env.run()
    return delays


def fixed_rule(state: int, key: int) -> int:
    """The server that was fast, unless it has the longer queue."""
    first, second = divmod(state, LONGEST_QUEUE + 1)
    return int(first > second)


def compare(seeds: int = 5) -> dict[str, np.ndarray]:
    """The mean delay of each job, for each way of routing."""
    runs = {
        "fixed rule": [simulate(fixed_rule, lambda *_, **__: None, seed) for seed in range(seeds)]
    }
    for estimator in ("reg", "alt", "guarded"):
        states = (LONGEST_QUEUE + 1) ** 2
        agents = [
            pg.ActorCritic(states, 2, estimator=estimator, lr=0.3, seed=seed)
            for seed in range(seeds)
        ]
        runs[estimator] = [
            simulate(agent.act, agent.observe, seed) for seed, agent in enumerate(agents)
        ]
    return {name: np.mean(delays, axis=0) for name, delays in runs.items()}


def draw(delays: dict[str, np.ndarray], path: str, window: int = 300) -> None:
    figure = Figure((8, 3.8), layout="constrained")
    axes = figure.subplots()
    for (name, values), colour in zip(
        delays.items(), ("grey", "#D55E00", "#0072B2", "#009E73"), strict=True
    ):
        means, style = values.reshape(-1, window).mean(axis=1), "--" if name == "guarded" else "-"
        axes.plot(np.arange(window, JOBS + 1, window), means, style, color=colour, label=name)
    axes.set(
        xlabel="jobs",
        ylabel="mean time in the system (s)",
        ylim=0,
        title="The fast server slows down halfway",
    )
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    results = compare()
    for name, values in results.items():
        print(
            f"{name:<11} before {values[: JOBS // 2].mean():.2f} s, after {values[JOBS // 2 :].mean():.2f} s"
        )
    draw(results, sys.argv[1] if len(sys.argv) > 1 else "softpg-router.png")
