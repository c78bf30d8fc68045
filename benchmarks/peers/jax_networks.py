"""Whole runs of PPO and online actor-critic with tanh networks, compiled by JAX in float32.

``vmap`` runs a block of learners and each core takes blocks. Random numbers are drawn in bulk, and
PPO's critic sees whole rollouts at once.
"""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

GAMMA, LAM, CLIP = 0.99, 0.95, 0.2
ROLLOUT, EPOCHS, MINIBATCHES = 256, 4, 4
TIME_LIMIT = 500


class CartPole:
    inputs, actions, spread = 4, 2, 0.05

    @staticmethod
    def observe(state):
        return state

    @staticmethod
    def step(state, action):
        _, velocity, angle, turning = state
        sine, cosine = jnp.sin(angle), jnp.cos(angle)
        shove = (jnp.where(action == 1, 10.0, -10.0) + 0.05 * turning * turning * sine) / 1.1
        twist = (9.8 * sine - cosine * shove) / (0.5 * (4 / 3 - 0.1 * cosine * cosine / 1.1))
        state += 0.02 * jnp.array([velocity, shove - 0.05 * twist * cosine / 1.1, turning, twist])
        return state, 1.0, (abs(state[0]) > 2.4) | (abs(state[2]) > np.radians(12))


class Acrobot:
    inputs, actions, spread = 6, 3, 0.1

    @staticmethod
    def observe(state):
        circle = jnp.stack([jnp.cos(state[:2]), jnp.sin(state[:2])], 1)
        return jnp.concatenate([circle.ravel(), state[2:]])

    @staticmethod
    def step(state, action):
        def slope(state):
            upper, lower, upper_speed, lower_speed = state
            sine, cosine = jnp.sin(lower), jnp.cos(lower)
            inertia, coupling = 3.5 + cosine, 1.25 + 0.5 * cosine
            hanging = 4.9 * jnp.sin(upper + lower)
            swing = sine * lower_speed * (0.5 * lower_speed + upper_speed)
            load = 14.7 * jnp.sin(upper) + hanging - swing
            torque = action - 1 + coupling / inertia * load - 0.5 * sine * upper_speed**2 - hanging
            second = torque / (1.25 - coupling**2 / inertia)
            return jnp.array(
                [upper_speed, lower_speed, -(coupling * second + load) / inertia, second]
            )

        a = slope(state)
        b = slope(state + 0.1 * a)
        c = slope(state + 0.1 * b)
        state += (a + 2 * b + 2 * c + slope(state + 0.2 * c)) / 30
        most = np.float32([np.inf, np.inf, 4 * np.pi, 9 * np.pi])
        is_up = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state.clip(-most, most), is_up - 1.0, is_up


def _network(key, sizes):
    """As softpg starts one: uniform within ±1/√inputs, and a last layer of zeros."""
    layers = []
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes), 2):
        bound = inputs**-0.5 * (depth < len(sizes))
        own = jax.random.fold_in(key, depth)
        block = jax.random.uniform(own, (inputs + 1, outputs), minval=-bound, maxval=bound)
        layers.append((block[:-1], block[-1]))
    return layers


def _outputs(layers, x, small=0):
    """Products with ``small`` matrices are written out, so that XLA fuses them with what follows."""
    for depth, (matrix, bias) in enumerate(layers):
        x = jnp.tanh(x) if depth else x
        x = bias + ((x[:, None] * matrix).sum(0) if matrix.size <= small else x @ matrix)
    return x


def _start(task, hidden, key):
    keys = jax.random.split(key, 3)
    actor = _network(keys[0], [task.inputs, *hidden, task.actions])
    critic = _network(keys[1], [task.inputs, *hidden, 1])
    return actor, critic, (_draws(task, keys[2], 1)[1][0], jnp.int32(0))


def _draws(task, key, steps):
    """For each step, a number to choose the action with, and a state to restart from."""
    uniform = jax.random.uniform(key, (steps, 5))
    return uniform[:, 0], task.spread * (2 * uniform[:, 1:] - 1)


def _act(task, logits, world, draws):
    probs = jax.nn.softmax(logits)
    action = sum(x <= draws[0] for x in itertools.accumulate(probs[:-1]))
    state, reward, terminated = task.step(world[0], action)
    ended = terminated | (world[1] + 1 == TIME_LIMIT)
    world = jnp.where(ended, draws[1], state), jnp.where(ended, 0, world[1] + 1)
    return world, (probs, action, reward, task.observe(state), GAMMA * ~terminated, ended)


def _adam(network, averages, gradient, size):
    mean = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, averages[0], gradient)
    square = jax.tree.map(lambda old, new: 0.999 * old + 0.001 * new**2, averages[1], gradient)
    moved = jax.tree.map(lambda w, m, v: w + size * m / (v**0.5 + 1e-8), network, mean, square)
    return moved, (mean, square)


def _clipped_gain(actor, seen, chosen, old, advantage):
    ratio = (jax.nn.softmax(_outputs(actor, seen)) * chosen).sum(1) / old
    return jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage).mean()


def _fit(critic, seen, target):
    return -0.5 * ((_outputs(critic, seen)[:, 0] - target) ** 2).mean()


def _collect(task, actor, critic, world, key):
    def one_step(world, draws):
        seen = task.observe(world[0])
        world, outcome = _act(task, _outputs(actor, seen, 1024), world, draws)
        return world, (seen, *outcome)

    world, steps = jax.lax.scan(one_step, world, _draws(task, key, ROLLOUT))
    seen, probs, action, reward, reached, discount, ended = steps
    value, later = _outputs(critic, jnp.concatenate([seen, reached])).reshape(2, -1)
    terms = reward + discount * later - value, GAMMA * LAM * ~ended
    advantage = jax.lax.scan(lambda y, x: 2 * (x[0] + x[1] * y,), 0.0, terms, reverse=True)[1]
    chosen = jax.nn.one_hot(action, task.actions)
    columns = (probs * chosen).sum(1), advantage - advantage.mean(), advantage + value
    return world, (seen, chosen, *columns), ended


def ppo(task, steps, rates, carry, key):
    """Takes some steps, and gives the new carry and whether each step ended an episode."""

    def improve(learner, minibatch):
        (actor, actor_averages), (critic, critic_averages), count = learner
        seen, *choices, target = minibatch
        unbias = (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
        gradients = (
            jax.grad(_clipped_gain)(actor, seen, *choices),
            jax.grad(_fit)(critic, seen, target),
        )
        actor = _adam(actor, actor_averages, gradients[0], rates[0] * unbias)
        critic = _adam(critic, critic_averages, gradients[1], rates[1] * unbias)
        return (actor, critic, count + 1), None

    def iteration(carry, keys):
        learner, world = carry
        world, rollout, ended = _collect(task, learner[0][0], learner[1][0], world, keys[0])
        order = jax.random.bits(keys[1], (EPOCHS, ROLLOUT)).argsort(1)
        minibatches = [x[order.reshape(EPOCHS * MINIBATCHES, -1)] for x in rollout]
        return (jax.lax.scan(improve, learner, minibatches)[0], world), ended

    keys = jax.random.split(key, (steps // ROLLOUT, 2))
    carry, ended = jax.lax.scan(iteration, carry, keys)
    return carry, ended.ravel()


def start_ppo(task, hidden, key):
    *networks, world = _start(task, hidden, key)
    zeros = jax.tree.map(jnp.zeros_like, networks)
    return (*((x, (y, y)) for x, y in zip(networks, zeros, strict=True)), jnp.float32(1)), world


def actor_critic(task, steps, rates, carry, key):
    """The same, with plain steps."""

    def one_step(carry, draws):
        *networks, world = carry
        seen = task.observe(world[0])
        (logits, value), pull = jax.vjp(lambda both: [_outputs(x, seen) for x in both], networks)
        world, (probs, action, reward, reached, discount, ended) = _act(task, logits, world, draws)
        error = reward + discount * _outputs(networks[1], reached) - value
        score = jax.nn.one_hot(action, task.actions) - probs
        (change,) = pull([rates[0] * error * score, rates[1] * error])
        return (*jax.tree.map(jnp.add, networks, change), world), ended

    return jax.lax.scan(one_step, carry, _draws(task, key, steps))


def sweep(algorithm, task, hidden, steps, rates, learners, block):
    """Compiles a function that gives [learners, steps]: whether each step ended an episode."""

    def run(keys):
        carry = (start_ppo if algorithm is ppo else _start)(task, hidden, keys[0])
        return algorithm(task, steps, rates, carry, keys[1])[1]

    with jax.enable_x64(False):
        keys = list(jax.random.split(jax.random.key(0), (learners // block, block, 2)))
        compiled = jax.jit(jax.vmap(run)).lower(keys[0]).compile()

    def run_all():
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return np.concatenate(list(pool.map(lambda x: np.asarray(compiled(x)), keys)))

    return run_all
