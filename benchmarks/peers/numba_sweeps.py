"""Whole sweeps as fused, parallel Numba loops in float64: one learner at a time, start to finish.

``settings`` has a row (lr, critic_lr, estimator) per learner, with 0, 1, 2 for reg, alt, guarded.
Each function returns rewards summed into 100 bins, which is less than softpg records.
"""

# ruff: noqa: NPY002
import math

import numba
import numpy as np

BINS = 100
sweep = numba.njit(parallel=True, fastmath=True, error_model="numpy")
inline = numba.njit(inline="always", fastmath=True, error_model="numpy")


@inline
def pick(logits, weights):
    """An action, and the inverse of the sum of the ``weights`` that it leaves behind."""
    top, total = logits[0], 0.0
    for a in range(1, len(weights)):
        top = max(top, logits[a])
    for a in range(len(weights)):
        weights[a] = math.exp(logits[a] - top)
        total += weights[a]
    left, action = np.random.random() * total, 0
    for a in range(len(weights) - 1):
        left -= weights[a]
        action += left >= 0
    return action, 1 / total


@inline
def centring(estimator, delta, logits, count):
    if estimator < 2:
        return 1.0 - estimator
    total = 0.0
    for a in range(count):
        total += logits[a]
    return 1.0 * ((delta > 0) & (total >= -1e-4))


@inline
def ascend(logits, weights, inverse, action, step, estimator):
    pull = step * inverse * centring(estimator, step, logits, len(weights))
    for a in range(len(weights)):
        logits[a] += step * (a == action) - pull * weights[a]


@sweep
def bandit(settings, steps, means, first_logits, first_value):
    sums = np.zeros((len(settings), BINS))
    for n in numba.prange(len(settings)):
        lr, critic_lr, estimator = settings[n, 0], settings[n, 1], settings[n, 2]
        logits, weights, value = (
            first_logits - first_logits.mean(),
            np.empty(len(means)),
            first_value,
        )
        for part in range(BINS):
            earned = 0.0
            for _ in range(steps // BINS):
                action, inverse = pick(logits, weights)
                reward = means[action] + np.random.standard_normal()
                ascend(logits, weights, inverse, action, lr * (reward - value), estimator)
                value += critic_lr * (reward - value)
                earned += reward
            sums[n, part] = earned
    return sums


@sweep
def chain(settings, episodes, left_logit, first_value):
    """REINFORCE with gamma 0.9. Two logits are kept as their difference and their sum."""
    sums = np.zeros((len(settings), BINS))
    for n in numba.prange(len(settings)):
        lr, critic_lr, estimator = settings[n, 0], settings[n, 1], settings[n, 2]
        lead, total, values = np.full(5, -left_logit), np.zeros(5), np.full(5, first_value)
        right, held, to_go = np.empty(5), np.empty(5, np.bool_), np.empty(100)
        path = np.empty(101, np.int64)
        for episode in range(episodes):
            for s in range(5):
                right[s], held[s] = 1 / (1 + math.exp(-lead[s])), total[s] >= -1e-4
            path[0], length, state, earned = 2, 0, 2, 0.0
            while length < 100 and 0 <= state < 5:
                state += 1 if np.random.random() < right[state] else -1
                to_go[length] = np.random.standard_normal() + (state == 5)
                earned += to_go[length]
                length += 1
                path[length] = state
            sums[n, episode * BINS // episodes] += earned
            later, rate = values[state] if 0 <= state < 5 else 0.0, lr
            for t in range(length - 1, -1, -1):
                later = to_go[t] = to_go[t] + 0.9 * later
            for t in range(length):
                s = path[t]
                step = rate * (to_go[t] - values[s])
                c = 1.0 - estimator if estimator < 2 else 1.0 * ((step > 0) & held[s])
                lead[s] += step * (path[t + 1] - s - c * (2 * right[s] - 1))
                total[s] += step * (1 - c)
                rate *= 0.9
            for t in range(length):
                values[path[t]] += critic_lr * (to_go[t] - values[path[t]])
    return sums


@sweep
def table(settings, steps, limit, starts, below, reached, rewards, ends, penalty):
    """Actor-critic with gamma 0.99 on outcomes [state, action, k]. ``penalty`` is the mask."""
    sums = np.zeros((len(settings), BINS))
    states, actions, outcomes = below.shape
    masked = penalty.min() < 0
    for n in numba.prange(len(settings)):
        lr, critic_lr, estimator = settings[n, 0], settings[n, 1], settings[n, 2]
        rows, legal, weights = np.zeros((states, actions + 1)), np.empty(actions), np.empty(actions)
        age, state = 0, 0
        for part in range(BINS):
            earned = 0.0
            for _ in range(steps // BINS):
                if age == 0:
                    state = starts[int(np.random.random() * len(starts))]
                row = rows[state]
                for a in range(actions):
                    legal[a] = row[a] + penalty[state, a] if masked else row[a]
                action, inverse = pick(legal, weights)
                k, u = 0, np.random.random() if outcomes > 1 else 0.0
                for other in range(1, outcomes):
                    k += below[state, action, other] <= u
                reward, ended = rewards[state, action, k], ends[state, action, k]
                state = reached[state, action, k]
                delta = reward + (0.0 if ended else 0.99 * rows[state, actions]) - row[actions]
                ascend(row, weights, inverse, action, lr * delta, estimator)
                row[actions] += critic_lr * delta
                age = 0 if ended or age + 1 == limit else age + 1
                earned += reward
            sums[n, part] = earned
    return sums


@inline
def car_start(state, seen):
    seen[0], seen[1] = -0.6 + 0.2 * np.random.random(), 0.0


@inline
def car_move(state, seen, action):
    velocity = seen[1] + (action - 1) * 0.001 - math.cos(3 * seen[0]) * 0.0025
    velocity = max(-0.07, min(0.07, velocity))
    seen[0] = max(-1.2, seen[0] + velocity)
    seen[1] = velocity * (seen[0] > -1.2)
    return seen[0] >= 0.5


@inline
def arm_show(state, seen):
    for joint in range(2):
        seen[2 * joint], seen[2 * joint + 1] = math.cos(state[joint]), math.sin(state[joint])
        seen[4 + joint] = state[2 + joint]


@inline
def arm_start(state, seen):
    for i in range(4):
        state[i] = 0.2 * np.random.random() - 0.1
    arm_show(state, seen)


@inline
def arm_accelerations(a, b, da, db, torque):
    sine, cosine, hanging = math.sin(b), math.cos(b), 4.9 * math.sin(a + b)
    inertia, coupling = cosine + 3.5, 0.5 * cosine + 1.25
    inner = 14.7 * math.sin(a) + hanging - (da + 0.5 * db) * db * sine
    outer = torque - hanging - 0.5 * da * da * sine
    inverse = 1 / (1.25 * inertia - coupling * coupling)
    return (-1.25 * inner - coupling * outer) * inverse, (
        inertia * outer + coupling * inner
    ) * inverse


@inline
def arm_move(state, seen, action):
    a0, b0, da0, db0 = a, b, da, db = state[0], state[1], state[2], state[3]
    for share, reach in ((1 / 30, 0.1), (1 / 15, 0.1), (1 / 15, 0.2), (1 / 30, 0.0)):
        dda, ddb = arm_accelerations(a, b, da, db, action - 1.0)
        state[0] += share * da
        state[1] += share * db
        state[2] += share * dda
        state[3] += share * ddb
        a, b, da, db = a0 + reach * da, b0 + reach * db, da0 + reach * dda, db0 + reach * ddb
    for joint, top in ((0, 4 * math.pi), (1, 9 * math.pi)):
        state[joint] -= math.tau * np.rint(state[joint] / math.tau)
        state[2 + joint] = max(-top, min(top, state[2 + joint]))
    arm_show(state, seen)
    return seen[0] + seen[0] * seen[2] - seen[1] * seen[3] < -1


def tiled(start, move, low, high, tiles=4, tilings=8):
    """Compiles actor-critic with gamma 1 for one task and tiling, which are then constants."""
    size, low = len(low), np.array(low, float)
    scale, active = tiles / (np.array(high) - low), tilings + 1
    shifts = np.outer(range(tilings), range(1, 2 * size, 2)) % tilings / tilings
    bias = tilings * (tiles + 1) ** size

    @inline
    def locate(seen, rows):
        for grid in range(tilings):
            cell = 0
            for d in range(size):
                place = int((seen[d] - low[d]) * scale[d] + shifts[grid, d])
                cell = cell * (tiles + 1) + max(0, min(tiles, place))
            rows[grid] = cell * tilings + grid

    @sweep
    def run(settings, steps):
        sums = np.zeros((len(settings), BINS))
        for n in numba.prange(len(settings)):
            lr, critic_lr, estimator = (
                settings[n, 0] / active,
                settings[n, 1] / active,
                settings[n, 2],
            )
            quads, here, there = (
                np.zeros((bias + 1, 4)),
                np.full(active, bias),
                np.full(active, bias),
            )
            state, seen, logits, weights, age = (
                np.zeros(4),
                np.zeros(size),
                np.empty(3),
                np.empty(3),
                0,
            )
            for step in range(steps):
                if age == 0:
                    start(state, seen)
                    locate(seen, here)
                x = y = z = value = later = 0.0
                for k in range(active):
                    row = here[k]
                    x, y, z, value = (
                        x + quads[row, 0],
                        y + quads[row, 1],
                        z + quads[row, 2],
                        value + quads[row, 3],
                    )
                logits[0], logits[1], logits[2] = x / active, y / active, z / active
                action, inverse = pick(logits, weights)
                ended = move(state, seen, action)
                locate(seen, there)
                for k in range(active):
                    later += quads[there[k], 3]
                delta = (later * (not ended) - value) / active - 1
                pull = inverse * centring(estimator, delta, logits, 3)
                x = lr * delta * ((action == 0) - pull * weights[0])
                y = lr * delta * ((action == 1) - pull * weights[1])
                z = lr * delta * ((action == 2) - pull * weights[2])
                for k in range(active):
                    row, here[k] = here[k], there[k]
                    quads[row, 0] += x
                    quads[row, 1] += y
                    quads[row, 2] += z
                    quads[row, 3] += critic_lr * delta
                age = 0 if ended or age == 999 else age + 1
                sums[n, int(step * (BINS / steps))] -= not ended
        return sums

    return run


def mountain_car(**tiling):
    return tiled(car_start, car_move, [-1.2, -0.07], [0.6, 0.07], **tiling)


def acrobot(**tiling):
    high = np.array([1, 1, 1, 1, 4 * math.pi, 9 * math.pi])
    return tiled(arm_start, arm_move, -high, high, **tiling)


ROLLOUT, EPOCHS, MINIBATCH = 256, 4, 64


@inline
def softmax_of_row(row, probs):
    top, total = row[0], 0.0
    for a in range(1, len(probs)):
        top = max(top, row[a])
    for a in range(len(probs)):
        probs[a] = math.exp(row[a] - top)
        total += probs[a]
    for a in range(len(probs)):
        probs[a] *= 1 / total


@inline
def clipped_epoch(rows, order, steps, centring, lr, critic_lr, pushes, probs):
    """One shuffled pass. A minibatch's gradients are all taken before any is applied."""
    states, actions, old, advantages, targets = steps
    for i in range(ROLLOUT - 1, 0, -1):
        j = int(np.random.random() * (i + 1))
        order[i], order[j] = order[j], order[i]
    for first in range(0, ROLLOUT, MINIBATCH):
        for i in range(MINIBATCH):
            t = order[first + i]
            softmax_of_row(rows[states[t]], probs)
            ratio = probs[actions[t]] / old[t]
            free = ((advantages[t] > 0) & (ratio <= 1.2)) | ((advantages[t] <= 0) & (ratio >= 0.8))
            push = free * ratio * advantages[t] * (lr / MINIBATCH)
            for a in range(len(probs)):
                pushes[i, a] = push * ((a == actions[t]) - centring * probs[a])
        for i in range(MINIBATCH):
            t = order[first + i]
            for a in range(len(probs)):
                rows[states[t], a] += pushes[i, a]
            rows[states[t], -1] += critic_lr * (targets[t] - rows[states[t], -1])


@sweep
def ppo(settings, steps, limit, reached, rewards):
    """PPO's defaults with reg or alt. From state 0, a step goes to any of reached[state, action]."""
    sums = np.zeros((len(settings), BINS))
    count, choices, outcomes = reached.shape
    for n in numba.prange(len(settings)):
        lr, critic_lr, centring = settings[n, 0], settings[n, 1], 1 - settings[n, 2]
        rows, probs = np.zeros((count, choices + 1)), np.empty(choices)
        states, actions = np.empty(ROLLOUT, np.int64), np.empty(ROLLOUT, np.int64)
        old, advantages, targets = np.empty(ROLLOUT), np.empty(ROLLOUT), np.empty(ROLLOUT)
        order, decays, pushes = (
            np.arange(ROLLOUT),
            np.empty(ROLLOUT),
            np.empty((MINIBATCH, choices)),
        )
        age, state = 0, 0
        for first in range(0, steps, ROLLOUT):
            for t in range(ROLLOUT):
                action, inverse = pick(rows[state], probs)
                reward = rewards[state, action]
                later = reached[state, action, int(np.random.random() * outcomes)]
                states[t], actions[t], old[t] = state, action, probs[action] * inverse
                targets[t] = rows[state, choices]
                advantages[t] = reward + 0.99 * rows[later, choices] - targets[t]
                age = 0 if age + 1 == limit else age + 1
                state, decays[t] = later * (age > 0), 0.99 * 0.95 * (age > 0)
                sums[n, int((first + t) * (BINS / steps))] += reward
            ahead = total = 0.0
            for t in range(ROLLOUT - 1, -1, -1):
                ahead = advantages[t] = advantages[t] + decays[t] * ahead
                targets[t] += ahead
                total += ahead
            for t in range(ROLLOUT):
                advantages[t] -= centring * total / ROLLOUT
            for _ in range(EPOCHS):
                kept = states, actions, old, advantages, targets
                clipped_epoch(rows, order, kept, centring, lr, critic_lr, pushes, probs)
    return sums
