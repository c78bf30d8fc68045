"""Softmax, sampling, policy gradients and returns on plain arrays.

Throughout, π = softmax(logits / temperature) over the actions where ``mask`` is true, and the
gradient for an action A with advantage δ is g = δ·(e_A - c·π) / temperature. It points uphill.
``estimator`` sets c: 1 for "reg", 0 for "alt", and for "guarded" 1 only if δ > 0 and the finite
logits, before any mask, sum to at least 0. Under "guarded", g is 0 if δ < 0 and π(A) < 1e-5.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator, default_rng
from numpy.typing import ArrayLike, NDArray

from softpg import _core
from softpg._support import checks

Array: TypeAlias = NDArray[Any]


def softmax(
    logits: ArrayLike,
    axis: int = -1,
    *,
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
    out: Array | None = None,
) -> Array:
    """π = exp(z) / Σ exp(z) along ``axis``. ``out`` may be ``logits`` itself."""
    return _core.softmax(logits, axis, mask, temperature, out)


def log_softmax(
    logits: ArrayLike,
    axis: int = -1,
    *,
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
    out: Array | None = None,
) -> Array:
    """log π = z - logsumexp(z) along ``axis``, which is -inf at a masked action."""
    return _core.log_softmax(logits, axis, mask, temperature, out)


def logsumexp(
    logits: ArrayLike,
    axis: int = -1,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
) -> Array:
    """log Σ exp(z) along ``axis``, with z = logits / temperature."""
    return _core.logsumexp(logits, axis, mask, temperature, bool(keepdims))


def entropy(logits: ArrayLike, *, mask: ArrayLike | None = None, temperature: float = 1.0) -> Array:
    """-Σ π·log π in nats: [..., actions] to [...]."""
    return _core.entropy(logits, mask, temperature)


def log_prob(
    logits: ArrayLike,
    actions: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
) -> Array:
    """log π(A), for ``logits`` [..., actions] and ``actions`` [...]."""
    return _core.log_prob(logits, actions, mask, temperature)


def sample(
    logits: ArrayLike,
    rng: Generator | int,
    *,
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
) -> Array:
    """One action from π per row: [..., actions] to [...].

    ``rng`` is a Generator, which gives one number per row, or a seed for one repeatable draw.
    """
    if not isinstance(rng, Generator):
        rng = default_rng(checks.whole("rng, if not a Generator,", rng, 0, 2**128))
    return _core.sample(logits, rng, mask, temperature)


def logit_gradient(
    logits: ArrayLike,
    actions: ArrayLike,
    advantages: ArrayLike,
    *,
    estimator: str = "reg",
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
    out: Array | None = None,
) -> Array:
    """g for each row of ``logits`` [..., actions], given ``actions`` and ``advantages`` [...]."""
    return _core.logit_gradient(logits, actions, advantages, estimator, mask, temperature, out)


def tabular_gradient(
    table: ArrayLike,
    states: ArrayLike,
    actions: ArrayLike,
    advantages: ArrayLike,
    *,
    estimator: str = "reg",
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
) -> Array:
    """The sum of g over a batch, in the shape of ``table`` [states, actions].

    ``states``, ``actions`` and ``advantages`` are [batch], and ``mask`` is [batch, actions].
    """
    return _core.weight_gradient(
        table, states, None, None, actions, advantages, None, estimator, mask, temperature
    )


def tabular_update(
    table: Array,
    states: ArrayLike,
    actions: ArrayLike,
    advantages: ArrayLike,
    lr: float,
    *,
    estimator: str = "reg",
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
) -> None:
    """table += lr·tabular_gradient(...), in place and in the visited rows only."""
    _core.weight_gradient(
        table, states, None, None, actions, advantages, _rate(lr), estimator, mask, temperature
    )


def linear_gradient(
    weights: ArrayLike,
    features: Any,
    actions: ArrayLike,
    advantages: ArrayLike,
    *,
    estimator: str = "reg",
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
) -> Array:
    """Xᵀg at the logits XW, for ``weights`` W [features, actions].

    ``features`` X is [batch, features], dense or SciPy sparse.
    """
    return _linear(weights, features, actions, advantages, None, estimator, mask, temperature)


def linear_update(
    weights: Array,
    features: Any,
    actions: ArrayLike,
    advantages: ArrayLike,
    lr: float,
    *,
    estimator: str = "reg",
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
) -> None:
    """weights += lr·linear_gradient(...), in place and in the rows of features in use only."""
    _linear(weights, features, actions, advantages, _rate(lr), estimator, mask, temperature)


def _rate(lr: float | None) -> float:
    if lr is None:
        raise TypeError("lr must be a number, got None")
    return lr


def _linear(
    weights: Any, features: Any, actions: Any, advantages: Any, lr: float | None, *policy: Any
) -> Array:
    if hasattr(features, "tocsr"):
        rows = features.tocsr()
        if rows.ndim != 2 or rows.shape[1:] != np.shape(weights)[:1]:
            raise ValueError(
                f"features must have one column per row of weights {np.shape(weights)}, "
                f"got shape {rows.shape}"
            )
        parts = rows.indices, rows.data, rows.indptr
        return _core.weight_gradient(weights, *parts, actions, advantages, lr, *policy)
    dense = (
        checks.real_array("features", features) if type(features) is not np.ndarray else features
    )
    if _suits_blas(weights, dense, lr):
        with np.errstate(all="ignore"):
            step = _by_blas(
                weights, dense.astype(weights.dtype, copy=False), (actions, advantages, *policy)
            )
            if lr is None:
                return step
            step *= checks.real("lr", lr)
        if np.isfinite(step).all():
            return np.add(weights, step, out=weights)
    # Whatever is wrong with the arguments, the native kernel names it.
    return _core.weight_gradient(weights, None, dense, None, actions, advantages, lr, *policy)


def _by_blas(weights: Array, features: Array, arguments: tuple[Any, ...]) -> Array:
    """BLAS's threads spin after a product. Ours would wait milliseconds for a turn beside them."""
    actions, advantages, estimator, mask, temperature = arguments
    logits = features @ weights

    def score() -> Array:
        return _core.logit_gradient(
            logits, actions, advantages, estimator, mask, temperature, logits
        )

    gradient = _core.alone(score) if logits.size < 2**23 else score()
    return features.reshape(-1, len(weights)).T @ gradient.reshape(-1, logits.shape[-1])


def _suits_blas(weights: object, features: Array, lr: float | None) -> bool:
    return (
        type(weights) is np.ndarray
        and weights.ndim == 2
        and weights.shape[1] > _core.MOST_DENSE_ACTIONS
        and features.size >= 8 * len(weights) > 0
        and features.shape[-1:] == weights.shape[:1]
        and weights.dtype in (np.float32, np.float64)
        and features.dtype.kind in "biuf"
        and (lr is None or weights.flags.writeable)
    )


def reward_to_go(
    rewards: ArrayLike,
    gamma: ArrayLike = 1.0,
    *,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    next_values: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int | None = None,
) -> Array:
    """G[t] = rewards[t] + gamma[t]·G[t+1] along the time ``axis``.

    G[t+1] counts as 0 where step t terminated. It counts as ``next_values[t]`` where step t was
    truncated or is the last; without ``next_values`` the end counts as 0, and a truncation is an
    error. Steps where ``mask`` is false give 0, and neither discount nor end a return.
    """
    return _core.returns(rewards, None, next_values, gamma, None, terminated, truncated, mask, axis)


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    gamma: ArrayLike,
    lam: float,
    *,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int | None = None,
) -> Array:
    """A[t] = δ[t] + gamma[t]·lam·A[t+1], restarting after each episode's end.

    δ[t] = rewards[t] + gamma[t]·next_values[t] - values[t], without the middle term where step t
    terminated. ``next_values[t]`` is the value of the next unmasked state, before any reset.
    """
    if lam is None:
        raise TypeError("lam must be a number, got None")
    return _core.returns(
        rewards, values, next_values, gamma, lam, terminated, truncated, mask, axis
    )


def group_advantages(
    returns: ArrayLike,
    baseline: str = "leave_one_out",
    *,
    mask: ArrayLike | None = None,
    axis: int | None = None,
) -> Array:
    """Each return less the mean of the others along ``axis``, or of all if ``baseline="mean"``.

    Entries where ``mask`` is false give 0 and are in no baseline. The others must be finite. One
    that the mask leaves alone in its group has nothing to be compared with, and gives 0 too.
    """
    checks.one_of("baseline", baseline, ("leave_one_out", "mean"))
    return _core.group_advantages(returns, baseline == "leave_one_out", mask, axis)


def set_num_threads(n: int) -> None:
    """Set the threads that a large call uses, which is also a sweep's number of workers."""
    _core.set_num_threads(checks.whole("n, the number of threads,", n, 1, 1024))


def get_num_threads() -> int:
    """The threads that a large call uses. Results do not depend on it."""
    return _core.get_num_threads()
