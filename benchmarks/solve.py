"""python -m benchmarks.solve LIBRARY TASK SEED: trains PPO until it is solved, and prints the steps.

The networks are 64 × 64 with tanh. A task is solved once the episodes that end within a stretch
reach Gymnasium's threshold on average. Each library is imported only if it is used.
"""

import functools
import sys

SOLVED = {"CartPole": 475, "Acrobot": -100}
RATES = 0.0005, 0.002
STRETCH, MOST_STEPS = 4096, 1_000_000


def with_softpg(task, seed):
    import gymnasium

    import softpg as pg

    name = f"softpg/{task}-v0"
    env = gymnasium.make(name)
    options = {"model": pg.MLP((64, 64), "tanh"), "estimator": "reg", "seed": seed}
    agent = pg.PPO(
        env.observation_space, env.action_space, lr=RATES[0], critic_lr=RATES[1], **options
    )
    while True:
        yield pg.train(
            agent, name, STRETCH, env_params={"max_episode_steps": 500}, progress=False
        ).returns


def with_jax(task, seed):
    import jax
    import numpy as np

    from benchmarks.peers import jax_networks as peer

    @jax.jit
    def advance(carry, key):
        key, own = jax.random.split(key)
        return key, *peer.ppo(getattr(peer, task), STRETCH, RATES, carry, own)

    start = jax.jit(functools.partial(peer.start_ppo, getattr(peer, task), (64, 64)))
    key = jax.random.key(seed)
    carry, last_end = start(key), -1
    while True:
        key, carry, ended = advance(carry, key)
        ends = np.flatnonzero(np.asarray(ended))
        lengths, last_end = np.diff(ends, prepend=last_end), ends[-1] - STRETCH
        yield lengths if task == "CartPole" else (lengths < peer.TIME_LIMIT) - lengths


def with_stable_baselines(task, seed):
    """With its own defaults, on the one thread that suits such networks."""
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    model = stable_baselines3.PPO("MlpPolicy", f"{task}-v1", seed=seed, device="cpu")
    while True:
        model.learn(STRETCH, reset_num_timesteps=False)
        yield [episode["r"] for episode in model.ep_info_buffer]
        model.ep_info_buffer.clear()


def main(library, task, seed):
    train = {"softpg": with_softpg, "JAX": with_jax, "Stable-Baselines3": with_stable_baselines}
    stretches = train[library](task, int(seed))
    for steps in range(STRETCH, MOST_STEPS, STRETCH):
        returns = next(stretches)
        if sum(returns) / len(returns) >= SOLVED[task]:
            return steps
    raise RuntimeError(f"{library} did not solve {task} in {MOST_STEPS:,} steps")


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
