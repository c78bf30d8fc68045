"""python -m benchmarks.estimators [pairings] [tables]: how well each estimator learns.

Each cell runs five values of lr, from a ninth of the default to nine times it.
"""

import argparse
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

import softpg as pg
from softpg.report import Study, interval
from softpg.rollout.opening import Recipe

AGENTS = (pg.Reinforce, pg.ActorCritic, pg.PPO)
FACTORS = 3.0 ** np.arange(-2, 3)


def study(agent: Any, env: Any, estimators: list[str], params: dict, **options: Any) -> Study:
    lr = agent.step_sizes[params["optimizer"]][type(params["model"]).__name__][0]
    grid = {"estimator": estimators, "lr": lr * FACTORS}
    return Study(pg.sweep(agent, env, grid=grid, params=params, bins=10, **options))


def pairings() -> Iterator[list[str]]:
    """The mean over the step sizes and, in brackets, the held-out score of the best."""
    estimators = ["reg", "alt", "guarded"]
    yield ["task", "algorithm", "model", *estimators]
    network = pg.MLP((16, 16))
    every_model = (pg.Tabular(), pg.Linear(), network)
    for task, env, env_params, models, gamma, steps in [
        ("chain", "Chain", {}, every_model, 0.9, 8000),
        ("chain, swapped", "Chain", {"swap_actions_at": 8000}, every_model, 0.9, 16_000),
        ("CartPole", "CartPole", {}, (pg.Linear(), network), 0.99, 40_000),
    ]:
        for agent, model in itertools.product(AGENTS, models):
            params = {
                "model": model,
                "gamma": gamma,
                "optimizer": "adam" if model is network else "sgd",
            }
            found = study(
                agent,
                f"softpg/{env}-v0",
                estimators,
                params,
                env_params=env_params,
                steps=steps,
                seeds=10,
            )
            means, best = found.scores.mean(["lr", "seed"]).values, found.summary()[found.metric]
            digits = 2 if env == "Chain" else 0
            cells = [
                f"{mean:.{digits}f} ({top:.{digits}f})"
                for mean, top in zip(means, best, strict=True)
            ]
            yield [task, agent.__name__, type(model).__name__, *cells]


def random_mdp(scale: float = 1, shift: float = 0) -> pg.FiniteMDP:
    """Fifty states, four actions with three outcomes each, and no end but a time limit."""
    rng = np.random.default_rng(0)
    places = np.arange(200).repeat(3), rng.integers(50, size=600)
    transitions = sparse.coo_array((rng.dirichlet(np.ones(3), 200).ravel(), places), (200, 50))
    return pg.FiniteMDP(
        transitions, scale * rng.normal(size=(50, 4)) + shift, max_episode_steps=100
    )


def tables() -> Iterator[list[str]]:
    """REG's and then guarded's share of the way from the uniform policy's value to the best,
    over all step sizes. A star marks a paired 95% interval that lies 0.02 or more from zero.
    """
    setups = list(itertools.product(AGENTS, ("sgd", "adam")))
    yield ["task", *(f"{agent.__name__}, {optimizer}" for agent, optimizer in setups)]
    tasks = {name: Recipe(name).task.mdp for name in ("FrozenLake", "Taxi", "CliffWalking")}
    tasks |= {"random": random_mdp(), "random ×0.1": random_mdp(0.1), "random ×10": random_mdp(10)}
    tasks |= {"random +5": random_mdp(1, 5), "random -5": random_mdp(1, -5)}
    for name, mdp in tasks.items():
        uniform = pg.softmax(np.zeros((mdp.states, mdp.actions)), mask=mdp.mask)
        low, high = mdp.start @ mdp.values(uniform, 0.99), mdp.start @ mdp.optimal_values(0.99)
        cells = []
        for agent, optimizer in setups:
            params = {"model": pg.Tabular(), "optimizer": optimizer}
            limit = {"max_episode_steps": mdp.max_episode_steps or 200}
            found = study(
                agent, mdp, ["reg", "guarded"], params, env_params=limit, steps=100_000, seeds=12
            )
            reg, guarded = ((found.scores - low) / (high - low)).mean("lr").values
            _, lowest, highest = interval(guarded - reg)
            cells.append(
                f"{reg.mean():.2f} / {guarded.mean():.2f}{' *' * bool(lowest > 0.02 or highest < -0.02)}"
            )
        yield [name, *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    warnings.filterwarnings("ignore", ".*runs diverged")  # They count as the worst.
    for part in parser.parse_args().parts or ["pairings", "tables"]:
        for number, row in enumerate({"pairings": pairings, "tables": tables}[part]()):
            print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (number == 0), flush=True)
        print()


if __name__ == "__main__":
    main()
