"""Whole sweeps in JAX, in float64: ``vmap`` over learners and ``scan`` over time.

Arguments and results are those of ``numba_sweeps``. XLA keeps a scan on one core, so blocks of
learners go to a thread each.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import gymnax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.numba_sweeps import BINS

jax.config.update("jax_enable_x64", True)


def _in_blocks(block, size):
    """``block(key, settings, amount)`` runs a few learners."""
    compiled = jax.jit(block, static_argnums=2)

    def run(settings, amount):
        cores = len(os.sched_getaffinity(0))
        parts = np.array_split(settings, cores * max(1, len(settings) // (size * cores)))

        def one(number):
            return np.asarray(compiled(jax.random.key(number), parts[number], amount)[0])

        with ThreadPoolExecutor(cores) as pool:
            return np.concatenate(list(pool.map(one, range(len(parts)))))

    return run


def _binned(advance, state, key, amount):
    """[learners, bins] sums of the rewards from ``advance(state, key)``, and the last weights.

    Without those, XLA would skip all learning on a task whose reward is constant.
    """

    def one_bin(state, key):
        state, rewards = jax.lax.scan(advance, state, jax.random.split(key, amount // BINS))
        return state, rewards.sum(0)

    state, sums = jax.lax.scan(one_bin, state, jax.random.split(key, BINS))
    return sums.T, state[0]


def _pick(logits, uniform):
    probs = jax.nn.softmax(logits)
    return (probs.cumsum()[:-1] <= uniform).sum(), probs


def _gradient(estimator, delta, logits, probs, action):
    centred = jnp.where(estimator < 2, 1 - estimator, (delta > 0) & (logits.sum() >= -1e-4))
    return delta * ((jnp.arange(len(logits)) == action) - centred * probs)


def bandit(means, first_logits, first_value):
    @jax.vmap
    def step(setting, logits, value, uniform, noise):
        action, probs = _pick(logits, uniform)
        reward = jnp.asarray(means)[action] + noise
        logits += setting[0] * _gradient(setting[2], reward - value, logits, probs, action)
        return (logits, value + setting[1] * (reward - value)), reward

    def block(key, settings, steps):
        count = len(settings)

        def advance(state, key):
            one, other = jax.random.split(key)
            draws = jax.random.uniform(one, (count,)), jax.random.normal(other, (count,))
            return step(settings, *state, *draws)

        logits = jnp.tile(first_logits - first_logits.mean(), (count, 1))
        return _binned(advance, (logits, jnp.full(count, first_value)), key, steps)

    return _in_blocks(block, 2000)


def _chain_episode(setting, logits, values, key):
    """Under ``vmap``, each loop runs as long as the block's longest episode."""
    probs = jax.nn.softmax(logits)

    def walk(carry):
        t, state, past = carry
        one, other = jax.random.split(jax.random.fold_in(key, t))
        action = jax.random.uniform(one) >= probs[state, 0]
        reached = state + 2 * action - 1
        reward = (reached == 5) + jax.random.normal(other)
        return t + 1, reached, past.at[t].set(jnp.array([state, action, reward]))

    def inside(carry):
        return (carry[1] >= 0) & (carry[1] < 5)

    start = 0, 2, jnp.zeros((100, 3))
    length, last, past = jax.lax.while_loop(lambda c: inside(c) & (c[0] < 100), walk, start)

    def look_back(later, reward_and_time):
        later = jnp.where(reward_and_time[1] < length, reward_and_time[0] + 0.9 * later, later)
        return later, later

    tail = jnp.where(inside((length, last)), values[last], 0)
    to_go = jax.lax.scan(look_back, tail, (past[:, 2], jnp.arange(100)), reverse=True)[1]

    def learn(t, learned):
        state, action = past[t, 0].astype(int), past[t, 1]
        delta = (to_go[t] - values[state]) * 0.9**t
        step = setting[0] * _gradient(setting[2], delta, logits[state], probs[state], action)
        fit = setting[1] * (to_go[t] - learned[1][state])
        return learned[0].at[state].add(step), learned[1].at[state].add(fit)

    return jax.lax.fori_loop(0, length, learn, (logits, values)), past[:, 2].sum()


def chain(left_logit, first_value):
    def block(key, settings, episodes):
        count = len(settings)

        def advance(state, key):
            return jax.vmap(_chain_episode)(settings, *state, jax.random.split(key, count))

        logits = jnp.tile(jnp.array([left_logit, -left_logit]) / 2, (count, 5, 1))
        return _binned(advance, (logits, jnp.full((count, 5), first_value)), key, episodes)

    return _in_blocks(block, 16)


def tiled(name, tiles=4, tilings=8):
    """Actor-critic with gamma 1 on one of gymnax's tasks."""
    env, task = gymnax.make(name)
    task = task.replace(max_steps_in_episode=1000)
    space = env.observation_space(task)
    low, size, active = np.asarray(space.low, float), len(space.low), tilings + 1
    scale = tiles / (np.asarray(space.high, float) - low)
    shifts = np.outer(range(tilings), range(1, 2 * size, 2)) % tilings / tilings
    strides, bias = (tiles + 1) ** np.arange(size) * tilings, tilings * (tiles + 1) ** size

    def locate(seen):
        cells = ((seen - low) * scale + shifts).astype(int).clip(0, tiles)
        return jnp.append((cells * strides).sum(1) + np.arange(tilings), bias)

    @jax.vmap
    def step(setting, quads, seen, world, key):
        one, other = jax.random.split(key)
        here = locate(seen)
        outputs = quads[here].mean(0)
        action, probs = _pick(outputs[:3], jax.random.uniform(one))
        seen, world, reward, terminated, _, info = env.step(other, world, action, task)
        later = quads[locate(info["final_observation"]), 3].mean()
        delta = reward + jnp.where(terminated, 0, later) - outputs[3]
        push = setting[0] * _gradient(setting[2], delta, outputs[:3], probs, action)
        quads = quads.at[here].add(jnp.append(push, setting[1] * delta) / active)
        return (quads, seen, world), reward

    def block(key, settings, steps):
        count = len(settings)

        def advance(state, key):
            return step(settings, *state, jax.random.split(key, count))

        first, key = jax.random.split(key)
        start = jax.vmap(lambda key: env.reset(key, task))(jax.random.split(first, count))
        return _binned(advance, (jnp.zeros((count, bias + 1, 4)), *start), key, steps)

    return _in_blocks(block, 64)
