"""Whole sweeps. Our time includes checks, starting workers, recording and building the Dataset."""

from collections.abc import Iterator

import numpy as np

import softpg as pg
from benchmarks.peers import jax_sweeps, numba_sweeps
from benchmarks.sweep_races import BOTH, FEW, GUARDED, ONE, TABULAR, Peers, compare
from benchmarks.timing import Row
from softpg.rollout.opening import Recipe


def bandit() -> Iterator[Row]:
    for group, estimators, grid, seeds, arms, steps in [
        ("bandit", BOTH, TABULAR, 600, 3, 1000),
        ("bandit", GUARDED, TABULAR, 150, 3, 10_000),
        ("bandit", GUARDED, TABULAR, 150, 10, 5000),
        ("small sweeps", GUARDED, ONE, 30, 3, 100_000),
        ("small sweeps", GUARDED, ONE, 1, 3, 100_000),
    ]:
        means, logits = np.arange(1.0, arms + 1), 10 * np.eye(arms)[0]
        peers = {"Numba": lambda *run, m=means, z=logits: numba_sweeps.bandit(*run, m, z, 4.0)}
        if group == "bandit":
            peers["JAX"] = jax_sweeps.bandit(means, logits, 4.0)
        yield compare(
            group,
            f", {arms} arms",
            peers,
            grid | {"estimator": estimators},
            seeds,
            pg.ActorCritic,
            "softpg/Bandit-v0",
            params={"logits_init": logits, "critic_init": 4},
            env_params={"means": means},
            steps=steps,
        )


def chain() -> Iterator[Row]:
    numba = {"Numba": lambda *run: numba_sweeps.chain(*run, 3.0, 4.0)}
    # JAX is too slow to time on the larger cases.
    both = numba | {"JAX": jax_sweeps.chain(3.0, 4.0)}
    params = {"logits_init": [3, 0], "critic_init": 4, "gamma": 0.9}
    for peers, estimators, seeds, episodes in [
        (numba, BOTH, 600, 100),
        (numba, GUARDED, 150, 1000),
        (both, GUARDED, 100, 100),
    ]:
        grid = TABULAR | {"estimator": estimators}
        yield compare(
            "chain",
            "",
            peers,
            grid,
            seeds,
            pg.Reinforce,
            "softpg/Chain-v0",
            params=params,
            episodes=episodes,
        )


def tiles() -> Iterator[Row]:
    for group, name, estimators, grid, seeds, tiling, steps in [
        ("MountainCar", "MountainCar", BOTH, FEW, 16, {}, 200_000),
        ("MountainCar", "MountainCar", GUARDED, FEW, 200, {}, 50_000),
        ("MountainCar", "MountainCar", GUARDED, FEW, 75, {"tiles": 8, "tilings": 16}, 50_000),
        ("Acrobot", "Acrobot", BOTH, FEW, 16, {}, 100_000),
        ("Acrobot", "Acrobot", GUARDED, FEW, 50, {"tiles": 3, "tilings": 5}, 50_000),
        ("small sweeps", "MountainCar", GUARDED, ONE, 30, {}, 100_000),
    ]:
        build = numba_sweeps.acrobot if name == "Acrobot" else numba_sweeps.mountain_car
        model = pg.Tiles(**tiling)
        peers = {"Numba": build(**tiling)}
        if estimators is BOTH:
            peers["JAX"] = jax_sweeps.tiled(f"{name}-v{int(name == 'Acrobot')}")
        yield compare(
            group,
            f", {model.tilings} tilings",
            peers,
            grid | {"estimator": estimators},
            seeds,
            pg.ActorCritic,
            f"softpg/{name}-v0",
            params={"gamma": 1, "model": model},
            steps=steps,
        )


def _table_peer(name: str) -> Peers:
    mdp = Recipe(name).task.mdp
    offsets, shape = mdp.table["offsets"][:-1], (mdp.states, mdp.actions, -1)
    ranks = np.arange(np.diff(offsets).max())
    places = np.minimum(offsets[:-1, None] + ranks, offsets[1:, None] - 1).reshape(shape)
    columns = [mdp.table[key][places] for key in ("below", "next_states", "payoffs", "endings")]
    penalty = np.where(True if mdp.mask is None else mdp.mask, np.zeros(shape[:2]), -1e4)
    task = mdp.max_episode_steps, np.flatnonzero(mdp.start), *columns, penalty
    return {"Numba": lambda *run: numba_sweeps.table(*run, *task)}


def tables() -> Iterator[Row]:
    for group, name in [("FrozenLake 8×8", "FrozenLake8x8"), ("Taxi", "Taxi")]:
        grid = FEW | {"estimator": GUARDED}
        yield compare(group, "", _table_peer(name), grid, 150, pg.ActorCritic, name, steps=60_000)


def ppo() -> Iterator[Row]:
    for states, actions, seeds, steps in [(50, 4, 64, 25_600), (10, 2, 500, 5120)]:
        random = np.random.default_rng(0)
        reached = random.integers(states, size=(states, actions, 3))
        rewards = random.random((states, actions))
        transitions = np.eye(states)[reached].mean(axis=2)
        task = 100, reached, rewards
        yield compare(
            "PPO on a table",
            f", {states} × {actions}",
            {"Numba": lambda *run, task=task: numba_sweeps.ppo(*run, *task)},
            {"lr": [0.5, 2.0], "critic_lr": [0.02, 0.1], "estimator": BOTH},
            seeds,
            pg.PPO,
            pg.FiniteMDP(transitions, rewards, start=np.eye(states)[0], max_episode_steps=100),
            steps=steps,
        )
