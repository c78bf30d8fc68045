"""A battery learns when to buy and sell power, in an environment that softpg compiles."""

from gymnasium.spaces import MultiDiscrete

import softpg as pg

SELL, HOLD, BUY = range(3)
PRICES = [1.0, 2.0, 3.0, 4.0, 5.0]
CAPACITY = 4


def reset(state, rng, params):
    state[0], state[1] = 0, rng.integers(len(PRICES))


def next_price(level, rng, params):
    return rng.integers(len(PRICES)) if rng.random() < params.volatility else level


def step(state, action, rng, params):
    bought, level = action - HOLD, int(state[1])
    state[0] += bought
    state[1] = next_price(level, rng, params)
    return -bought * PRICES[level] - params.wear * abs(bought), False


def legal(state, out, params):
    out[SELL], out[HOLD], out[BUY] = state[0] > 0, True, state[0] < CAPACITY


battery = pg.CompiledEnv(
    reset,
    step,
    MultiDiscrete([CAPACITY + 1, len(PRICES)]),  # The charge, and the price's level.
    3,
    legal=legal,
    params={"volatility": 0.5, "wear": 0.1},
    max_episode_steps=200,
)


def profits(steps=100_000):
    """The profit per step at the end of training, as prices grow more volatile."""
    params = {"gamma": 0.95, "critic_init": 20}  # Optimism keeps it from settling for no trade.
    results = pg.sweep(
        pg.ActorCritic,
        battery,
        grid={"env.volatility": [0.1, 0.5, 1.0]},
        params=params,
        seeds=16,
        steps=steps,
    )
    return results["reward"].isel(step=slice(-10, None)).mean(["seed", "step"])


if __name__ == "__main__":
    print(profits().to_pandas())
