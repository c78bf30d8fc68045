"""python -m benchmarks.longevity: does a default agent still adapt after a long run, in flat memory?"""

import resource

import numpy as np

import softpg as pg

MEANS = (1.0, 2.0, 3.0)


def recovery(age: int, horizon: int = 200_000, bin_steps: int = 1000) -> None:
    """The steps until a bin of 1,000 earns 2.8 again, after the arms are reversed."""
    results = pg.sweep(
        pg.ActorCritic,
        "softpg/Bandit-v0",
        env_params={"means": MEANS, "swap_actions_at": age},
        seeds=8,
        steps=age + horizon,
        bins=(age + horizon) // bin_steps,
    )
    good = results["reward"].sel(step=slice(age + 1, None)) > 2.8
    waits = (good.argmax("step") + 1).where(good.any("step"), np.inf) * bin_steps
    print(f"age {age:,}: {np.sort(waits).tolist()}", flush=True)


def own_loop(steps: int = 10**8) -> None:
    agent, noise = pg.ActorCritic(1, 3, seed=0), np.random.default_rng(0)
    for part in range(steps // 10**5):
        for error in noise.normal(size=10**5).tolist():
            agent.observe(MEANS[agent.act(0)] + error, 0, True)
        if part in (9, steps // 10**5 - 1):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(
                f"after {(part + 1) * 10**5:,} steps: peak {peak:,} kB, logits {agent.logits(0)}",
                flush=True,
            )


if __name__ == "__main__":
    own_loop()
    for steps_before in (10**4, 10**6, 10**7):
        recovery(steps_before)
