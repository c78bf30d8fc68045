"""The maths, written plainly with NumPy and SciPy, to test the native code against."""

import numpy as np
from scipy import special

ESTIMATORS = ["reg", "alt", "guarded"]


def probs(logits, mask=None, temperature=1.0):
    scaled = np.asarray(logits, np.float64) / temperature
    return special.softmax(scaled if mask is None else np.where(mask, scaled, -np.inf), axis=-1)


def logit_gradient(logits, actions, advantages, estimator="reg", mask=None, temperature=1.0):
    logits, advantages = np.asarray(logits, np.float64), np.asarray(advantages, np.float64)
    total = np.where(np.isfinite(logits), logits, 0).sum(axis=-1)
    centred = {"reg": 1, "alt": 0, "guarded": (advantages > 0) & (total >= -1e-4)}[estimator]
    taken = np.arange(logits.shape[-1]) == np.asarray(actions)[..., None]
    score = taken - np.asarray(centred)[..., None] * probs(logits, mask, temperature)
    negligible = (taken * probs(logits, mask, temperature)).sum(axis=-1) < 1e-5
    spared = (estimator == "guarded") & (advantages < 0) & negligible
    return np.where(spared, 0, advantages)[..., None] * score / temperature


def series(rewards, gammas, terminated, truncated, kept, next_values, values=None, lam=1.0):
    """Reward-to-go of one series, or GAE if there are values."""
    out, later, last = np.zeros(len(rewards)), 0.0, True
    for t in np.flatnonzero(kept)[::-1]:
        future = 0.0 if terminated[t] else gammas[t] * next_values[t]
        ends = terminated[t] or truncated[t] or last
        if values is None:
            later = rewards[t] + (future if ends else gammas[t] * later)
        else:
            later = rewards[t] + future - values[t] + (0.0 if ends else gammas[t] * lam * later)
        out[t], last = later, False
    return out


def finite_differences(function, point, step=1e-6):
    gradient = np.zeros(point.shape)
    for index in np.ndindex(point.shape):
        nudge = np.zeros(point.shape)
        nudge[index] = step
        gradient[index] = (function(point + nudge) - function(point - nudge)) / (2 * step)
    return gradient


def assert_mean_is(samples, expected, errors=4.5):
    """The mean along the first axis is within some standard errors of what is expected."""
    samples = np.asarray(samples)
    error = samples.std(axis=0) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(axis=0) - expected), errors * error + 1e-12)
