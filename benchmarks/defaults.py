"""python -m benchmarks.defaults [held-out] [tuning] [outside]: how well the defaults learn.

A score runs from about chance (0) to the best (1). The defaults' constants were chosen on the
tuning tasks and on those from outside, which need the packages minigrid, minatar and box2d.
"""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import softpg as pg
from softpg.rollout.opening import Recipe

AGENTS = (pg.ActorCritic, pg.Reinforce, pg.PPO)
BANDIT, CHAIN, CAR = "softpg/Bandit-v0", "softpg/Chain-v0", "softpg/MountainCar-v0"
POLE, ACROBOT, DOT = "softpg/CartPole-v0", "softpg/Acrobot-v0", "softpg/DotReacher-v0"


class Task(NamedTuple):
    env: Any
    steps: int
    env_params: dict = {}  # noqa: RUF012
    params: dict = {}  # noqa: RUF012
    returns: tuple[float, float] | None = None
    """The worst and the best return, for a task that is not scored by its exact value."""

    def swapped(self) -> "Task":
        env_params = self.env_params | {"swap_actions_at": self.steps}
        return self._replace(steps=2 * self.steps, env_params=env_params)

    def span(self) -> tuple[float, float]:
        if self.returns:
            return self.returns
        mdp, gamma = Recipe(self.env, self.env_params).task.mdp, self.params.get("gamma", 0.99)
        uniform = pg.softmax(np.zeros((mdp.states, mdp.actions)), mask=mdp.mask)
        return mdp.start @ mdp.values(uniform, gamma), mdp.start @ mdp.optimal_values(gamma)


def random_mdp(seed: int, states: int, scale: float = 1, shift: float = 0, ends: float = 0) -> Any:
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(states, 0.1), (states, 4))
    rewards, terminated = (
        scale * rng.normal(size=(states, 4)) + shift,
        rng.random((states, 4)) < ends,
    )
    return pg.FiniteMDP(transitions, rewards, terminated=terminated, noise=0.3 * scale)


def tasks(held_out: bool) -> dict[str, Task]:
    lake, pole = Task("FrozenLake-v1", 200_000), Task(POLE, 400_000, returns=(22, 500))
    taxi = Task("Taxi", 300_000, returns=(-200, 7.9))
    cliff = Task("CliffWalking", 100_000, {"max_episode_steps": 200}, returns=(-200, -13))
    acrobot, dot = (
        Task(ACROBOT, 100_000, returns=(-1000, -80)),
        Task(DOT, 200_000, returns=(-8, -0.2)),
    )
    if held_out:
        moved = {"goal": (0.7, 0.7), "move_goal_at": 200_000, "moved_goal": (-0.7, -0.7)}
        long_chain = Task(CHAIN, 50_000, {"states": 9, "noise": 0.3}, {"gamma": 0.95})
        costs = {"means": -1e-3 * np.array([5, 4, 6, 3, 7]), "noise": 1e-3}
        return {
            "30 arms": Task(BANDIT, 50_000, {"means": np.sin(np.arange(30))}),
            "a noisy best arm": Task(BANDIT, 20_000, {"means": [1, 1.5, 0], "noise": [0, 3, 1]}),
            "small costs, swapped": Task(BANDIT, 10_000, costs).swapped(),
            "saturated, pessimistic critic": Task(
                BANDIT, 20_000, {"means": [1, 2, 3]}, {"logits_init": [8, 0, 0], "critic_init": -4}
            ),
            "100 states": Task(random_mdp(5, 100), 200_000, params={"gamma": 0.9}),
            "20 states × 1,000, swapped": Task(random_mdp(6, 20, 1000), 50_000).swapped(),
            "30 states with endings": Task(random_mdp(7, 30, shift=-0.5, ends=0.1), 100_000),
            "long chain": long_chain,
            "long chain, swapped": long_chain.swapped(),
            "FrozenLake 8×8": Task("FrozenLake8x8-v1", 500_000),
            "FrozenLake, swapped": lake.swapped(),
            "Taxi, swapped": taxi.swapped(),
            "CliffWalking, swapped": cliff.swapped(),
            "slippery CliffWalking": Task(
                "CliffWalkingSlippery", 300_000, {"max_episode_steps": 500}, returns=(-500, -65)
            ),
            "Acrobot, swapped": acrobot.swapped(),
            "DotReacher, goal moved": dot._replace(steps=400_000, env_params=moved),
        }
    chain, car = (
        Task(CHAIN, 20_000, params={"gamma": 0.9}),
        Task(CAR, 100_000, returns=(-1000, -110)),
    )
    three = Task(BANDIT, 10_000, {"means": [1, 2, 3]})
    return {
        "rewards + 1,000": Task(BANDIT, 10_000, {"means": [1000, 1001, 1002]}),
        "10 arms": Task(BANDIT, 20_000, {"means": np.linspace(0, 1, 10)}),
        "saturated": three._replace(params={"logits_init": [10, 0, 0]}),
        "3 arms, swapped": three.swapped(),
        "50 states - 100": Task(random_mdp(0, 50, shift=-100), 100_000),
        "20 states, swapped": Task(random_mdp(1, 20), 50_000).swapped(),
        "chain": chain,
        "chain, swapped": chain.swapped(),
        "FrozenLake": lake,
        "Taxi": taxi,
        "CliffWalking": cliff,
        "MountainCar": car,
        "MountainCar, swapped": car.swapped(),
        "CartPole": pole,
        "CartPole, swapped": pole.swapped(),
        "Acrobot": acrobot,
        "DotReacher": dot,
    }


def scores(agent: Any, task: Task, seeds: int = 12, **params: Any) -> np.ndarray:
    """For the default, REG and ALT. A run that is stuck, or below chance, scores 0."""
    results = pg.sweep(
        agent,
        task.env,
        grid={"estimator": ["default", "reg", "alt"]},
        params=task.params | params,
        env_params=task.env_params,
        steps=task.steps,
        seeds=range(100, 100 + seeds),
        bins=10,
    )
    last = results["episode_return"][..., -1] if task.returns else results["final_value"]
    low, high = task.span()
    return ((last - low) / (high - low)).fillna(0).clip(0).mean("seed").values


def suite(held_out: bool) -> Iterator[list[str]]:
    """Bold marks where the default is over 0.1 behind the better of the others."""
    yield ["task", *(agent.__name__ for agent in AGENTS)]
    table = []
    for name, task in tasks(held_out).items():
        table.append([scores(agent, task) for agent in AGENTS])
        yield [name, *map(_cell, table[-1])]
    yield ["mean", *map(_cell, np.mean(table, axis=0))]


def _cell(three: np.ndarray) -> str:
    mark = "**" * bool(three[0] < three[1:].max() - 0.1)
    return f"{mark}{three[0]:.2f}{mark} / {three[1]:.2f} / {three[2]:.2f}"


def outside() -> Iterator[list[str]]:
    """The lowest and highest of five seeds' mean returns over their last 50 episodes."""
    import minatar.gym
    from minigrid.wrappers import ImgObsWrapper

    minatar.gym.register_envs()
    yield ["task", "steps", "random", *(agent.__name__ for agent in AGENTS)]
    for name, wrap, steps in [
        ("MiniGrid-Empty-5x5-v0", ImgObsWrapper, 10_000),
        ("MinAtar/Breakout-v1", gymnasium.Wrapper, 50_000),
        ("LunarLander-v3", gymnasium.Wrapper, 50_000),
    ]:
        cells, env = [], wrap(gymnasium.make(name))
        for number, kind in enumerate((pg.ActorCritic, *AGENTS)):
            agent = kind(env.observation_space, env.action_space, learners=5, seed=100)
            agent.frozen = number == 0
            budget = {"episodes": 50} if agent.frozen else {"steps": steps}
            history = pg.train(agent, lambda n=name, w=wrap: w(gymnasium.make(n)), **budget)
            means = [returns[-50:].mean() for returns in history.returns]
            cells.append(f"{min(means):.3g} to {max(means):.3g}")
        yield [name, f"{steps:,}", *cells]


def main() -> None:
    parts = {"held-out": lambda: suite(True), "tuning": lambda: suite(False), "outside": outside}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    warnings.filterwarnings("ignore", ".*runs diverged")  # They score 0.
    for part in parser.parse_args().parts or ["held-out", "tuning"]:
        for number, row in enumerate(parts[part]()):
            print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (number == 0), flush=True)
        print()


if __name__ == "__main__":
    main()
