"""The bias and variance of REINFORCE under each baseline, against the exact gradient.

The policy is fixed. Every row estimates the same gradient from the same episodes of the chain.
"""

import gymnasium
import numpy as np

import softpg as pg

GAMMA, STATES, GROUP = 0.9, 5, 4
LOGITS = np.tile([-0.5, 0.5], (STATES, 1))


def play(episodes: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """States, actions, rewards, and which steps are part of the episode: each [time, episodes]."""
    env = gymnasium.make_vec("softpg/Chain-v0", episodes, noise=0.1)
    states, _ = env.reset(seed=int(rng.integers(2**32)))
    steps, playing = [], np.ones(episodes, bool)
    while playing.any():
        actions = pg.sample(LOGITS[states], rng)
        reached, rewards, terminated, truncated, _ = env.step(actions)
        steps.append((states, actions, rewards, playing))
        states, playing = reached, playing & ~terminated & ~truncated
    return tuple(map(np.array, zip(*steps, strict=True)))


def learned_values() -> np.ndarray:
    """A critic that has watched this policy for 200 episodes."""
    agent = pg.Reinforce(
        STATES, 2, lr=0, critic_lr=0.05, gamma=GAMMA, logits_init=LOGITS[0], normalize=False, seed=0
    )
    pg.train(agent, "softpg/Chain-v0", episodes=200, env_params={"noise": 0.1})
    return np.array([agent.value(state) for state in range(STATES)])


def measure(episodes: int = 100_000) -> dict[str, tuple[float, float, float]]:
    """For each baseline: the bias and its standard error, as shares of the gradient's length,
    and the total variance of one episode's estimate.
    """
    mdp = gymnasium.make("softpg/Chain-v0").unwrapped.task.mdp
    exact, values = mdp.gradient(LOGITS, GAMMA), mdp.values(pg.softmax(LOGITS), GAMMA)
    states, actions, rewards, playing = play(episodes, np.random.default_rng(0))
    to_go = pg.reward_to_go(rewards, GAMMA, mask=playing, axis=0)
    discounts = GAMMA ** np.arange(len(to_go))[:, None]
    whole = np.broadcast_to(to_go[0], to_go.shape)
    in_groups = pg.group_advantages(to_go[0].reshape(-1, GROUP), axis=1).ravel()
    per_action = np.array([to_go[playing & (actions == action)].mean() for action in (0, 1)])
    rows = {
        "whole return": (whole, "reg"),
        "whole return, leave-one-out of 4": (np.broadcast_to(in_groups, to_go.shape), "reg"),
        "reward-to-go": (discounts * to_go, "reg"),
        "reward-to-go, constant": (discounts * (to_go - mdp.start @ values), "reg"),
        "reward-to-go, learned": (discounts * (to_go - learned_values()[states]), "reg"),
        "reward-to-go, exact": (discounts * (to_go - values[states]), "reg"),
        "reward-to-go, depends on the action": (discounts * (to_go - per_action[actions]), "reg"),
        "ALT, exact": (discounts * (to_go - values[states]), "alt"),
        "ALT, no baseline": (discounts * to_go, "alt"),
    }
    # One copy of the table for each episode keeps their gradients apart.
    tables, places = np.tile(LOGITS, (episodes, 1)), states + STATES * np.arange(episodes)
    measured = {}
    for name, (advantages, estimator) in rows.items():
        seen = places[playing], actions[playing], advantages[playing]
        estimates = pg.tabular_gradient(tables, *seen, estimator=estimator).reshape(episodes, -1)
        groups = estimates.reshape(-1, GROUP, exact.size).mean(axis=1)  # These are independent.
        bias = np.linalg.norm(groups.mean(axis=0) - exact.ravel()) / np.linalg.norm(exact)
        error = np.sqrt(groups.var(axis=0).sum() / len(groups)) / np.linalg.norm(exact)
        measured[name] = bias, error, estimates.var(axis=0).sum()
    return measured


if __name__ == "__main__":
    print(f"{'':<38}{'bias':>8}{'noise':>8}{'variance':>10}")
    for name, (bias, error, variance) in measure().items():
        print(f"{name:<38}{bias:>8.1%}{error:>8.1%}{variance:>10.3f}")
