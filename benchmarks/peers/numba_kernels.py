"""Array kernels as fused Numba loops, each compiled both serial and parallel."""

import types

import numba
import numpy as np
from numba import prange

# Everything but the assumption that there are no infinities, which masks would break.
FAST = {"reassoc", "contract", "arcp", "afn", "nsz"}
helper = numba.njit(inline="always", fastmath=FAST, error_model="numpy")


def compiled(function):
    """By name. The copy keeps Numba's cache from confusing the two."""
    twin = types.FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__name__}_parallel"
    options = {"fastmath": FAST, "error_model": "numpy", "cache": True}
    return {
        "Numba": numba.njit(**options)(function),
        "Numba parallel": numba.njit(parallel=True, **options)(twin),
    }


@helper
def greatest(logits, i):
    top = logits[i, 0]
    for a in range(1, logits.shape[1]):
        top = max(top, logits[i, a])
    return top


@helper
def exponentiate(logits, i, out, j):
    top, total = greatest(logits, i), logits.dtype.type(0)
    for a in range(logits.shape[1]):
        out[j, a] = np.exp(logits[i, a] - top)
        total += out[j, a]
    return total


@helper
def score(logits, i, action, advantage, out, j):
    factor = -advantage / exponentiate(logits, i, out, j)
    for a in range(logits.shape[1]):
        out[j, a] *= factor
    out[j, action] += advantage


@compiled
def softmax(logits):
    out = np.empty(logits.shape, logits.dtype)
    for i in prange(len(logits)):
        inverse = logits.dtype.type(1) / exponentiate(logits, i, out, i)
        for a in range(logits.shape[1]):
            out[i, a] *= inverse
    return out


@compiled
def masked_softmax(logits, mask):
    out = np.empty(logits.shape, logits.dtype)
    for i in prange(len(logits)):
        for a in range(logits.shape[1]):
            out[i, a] = logits[i, a] if mask[i, a] else logits.dtype.type(-np.inf)
        inverse = logits.dtype.type(1) / exponentiate(out, i, out, i)
        for a in range(logits.shape[1]):
            out[i, a] *= inverse
    return out


@compiled
def log_softmax(logits):
    out = np.empty(logits.shape, logits.dtype)
    for i in prange(len(logits)):
        top, total = greatest(logits, i), logits.dtype.type(0)
        for a in range(logits.shape[1]):
            total += np.exp(logits[i, a] - top)
        shift = np.log(total)
        for a in range(logits.shape[1]):
            out[i, a] = logits[i, a] - top - shift
    return out


@compiled
def sample(logits):
    rows, width = logits.shape
    out, parts = np.empty(rows, np.int64), min(rows, 8)
    weights = np.empty((parts, width + 32), logits.dtype)
    for part in prange(parts):
        for i in range(rows * part // parts, rows * (part + 1) // parts):
            left, action = np.random.random() * exponentiate(logits, i, weights, part), 0  # noqa: NPY002
            for a in range(width - 1):
                left -= weights[part, a]
                action += left >= 0
            out[i] = action
    return out


@compiled
def logit_gradient(logits, actions, advantages):
    out = np.empty(logits.shape, logits.dtype)
    for i in prange(len(logits)):
        score(logits, i, actions[i], advantages[i], out, i)
    return out


@compiled
def tabular_gradient(table, states, actions, advantages):
    rows, width = len(states), table.shape[1]
    parts = 2 if rows > 4 * len(table) else 1
    sums, scores = (
        np.zeros((parts, len(table), width), table.dtype),
        np.empty((parts, width + 32), table.dtype),
    )
    for part in prange(parts):
        for i in range(rows * part // parts, rows * (part + 1) // parts):
            score(table, states[i], actions[i], advantages[i], scores, part)
            for a in range(width):
                sums[part, states[i], a] += scores[part, a]
    return sums[0] if parts == 1 else sums[0] + sums[1]


@compiled
def linear_gradient(weights, features, actions, advantages):
    logits = features @ weights
    for i in prange(len(logits)):
        score(logits, i, actions[i], advantages[i], logits, i)
    return features.T @ logits


@numba.njit(fastmath=FAST, cache=True)
def reward_to_go(rewards, gamma, terminated):
    out, later = np.empty_like(rewards), np.zeros(rewards.shape[1], rewards.dtype)
    if rewards.shape[1] == 1:
        carried = later[0]
        for t in range(len(rewards) - 1, -1, -1):
            carried = out[t, 0] = (
                rewards[t, 0] + (later[0] if terminated[t, 0] else gamma) * carried
            )
        return out
    for t in range(len(rewards) - 1, -1, -1):
        for n in range(rewards.shape[1]):
            later[n] = out[t, n] = (
                rewards[t, n] + gamma * rewards.dtype.type(not terminated[t, n]) * later[n]
            )
    return out


@numba.njit(fastmath=FAST, cache=True)
def gae(rewards, values, next_values, gamma, lam, terminated):
    out, later = np.empty_like(rewards), np.zeros(rewards.shape[1], rewards.dtype)
    if rewards.shape[1] == 1:
        carried = later[0]
        for t in range(len(rewards) - 1, -1, -1):
            discount = gamma * rewards.dtype.type(not terminated[t, 0])
            delta = rewards[t, 0] + discount * next_values[t, 0] - values[t, 0]
            carried = out[t, 0] = delta + discount * lam * carried
        return out
    for t in range(len(rewards) - 1, -1, -1):
        for n in range(rewards.shape[1]):
            discount = gamma * rewards.dtype.type(not terminated[t, n])
            delta = rewards[t, n] + discount * next_values[t, n] - values[t, n]
            later[n] = out[t, n] = delta + discount * lam * later[n]
    return out
