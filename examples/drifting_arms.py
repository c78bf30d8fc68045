"""A bandit whose arms never stop drifting, so that no arm stays the best for long."""

import softpg as pg

ARMS = 10


def reset(state, rng, params):
    """The state holds the arms' means, and lasts from one episode to the next."""


def step(state, action, rng, params):
    reward = state[action] + rng.normal()
    kept = (1 - params.drift**2) ** 0.5  # So each mean settles to a standard normal.
    for arm in range(ARMS):
        state[arm] = kept * state[arm] + params.drift * rng.normal()
    return reward, True


def observe(state, out, params):
    out[0] = 0


arms = pg.CompiledEnv(
    reset, step, 1, ARMS, state_size=ARMS, observe=observe, params={"drift": 0.02}
)


def rewards(steps=50_000):
    """The reward per step in the second half. A blind choice earns 0, and the best arm about 1.5."""
    grid = {"estimator": ["reg", "alt"], "lr": [0.03, 0.1, 0.3, 1.0]}
    results = pg.sweep(pg.ActorCritic, arms, grid=grid, seeds=32, steps=steps, bins=2)
    return results["reward"].isel(step=-1).mean("seed")


if __name__ == "__main__":
    print(rewards().to_pandas())
