"""What exact curves and changing tasks add to a sweep."""

import numpy as np

import softpg as pg
from benchmarks.timing import OURS, Row, race

EXACT = ["value", "regret", "best_action", "critic_error"]


def dense_mdp(seed):
    """Every state leads to every other, which is the solver's worst case."""
    rng = np.random.default_rng(seed)
    moves, rewards = rng.dirichlet(np.ones(64), (64, 4)), rng.normal(size=(64, 4))
    return pg.FiniteMDP(moves, rewards, max_episode_steps=100)


def _row(case, plain, seeds, **changed):
    request = {"agent": "ActorCritic", "env": plain, "seeds": seeds, "steps": 100_000, "bins": 100}
    calls = {
        OURS: lambda: pg.sweep(**request | changed, progress=False),
        "plain": lambda: pg.sweep(**request, progress=False),
    }
    seconds = race(calls, rounds=2)
    note = f"adds {seconds[OURS] / seconds['plain'] - 1:.0%} to the plain sweep"
    return Row("recording", f"{case}, {seeds:,} runs", {OURS: seconds[OURS]}, note)


def recording():
    tasks = {"64 dense states": dense_mdp(0), "FrozenLake 8×8": "FrozenLake8x8-v1"}
    for name, env in tasks.items():
        for seeds in (30, 512):
            yield _row(f"4 curves, {name}", env, seeds, record=EXACT)
    phases = pg.Phases([dense_mdp(0), dense_mdp(1)], steps=1000)
    yield _row("two phases", dense_mdp(0), 512, env=phases)
    swaps = {"swap_actions_at": range(1000, 100_000, 1000)}
    yield _row("99 swaps", dense_mdp(0), 512, env_params=swaps)
