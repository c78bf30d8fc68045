"""``softmax``, ``log_softmax`` and ``logsumexp`` with SciPy's signatures and results.

What the kernels do not serve goes to SciPy itself: other types, empty input, and mistakes.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from softpg import _core
from softpg._engine.buffers import Array

__all__ = ["log_softmax", "logsumexp", "softmax"]

_SERVED = {np.dtype(kind) for kind in (np.float32, np.float64, np.int32, np.int64)}


def _served(x: Any, axis: Any) -> tuple[Array, list[int]] | None:
    """The array, and its axes to reduce in rising order."""
    if type(x) is not np.ndarray:
        if not isinstance(x, list | tuple):
            return None
        x = np.asarray(x)
    if x.dtype not in _SERVED or not x.size or not x.ndim:
        return None
    if axis is None:
        return x, list(range(x.ndim))
    given = axis if type(axis) is tuple else (axis,)
    if not all(isinstance(each, int | np.integer) and -x.ndim <= each < x.ndim for each in given):
        return None
    axes = sorted({int(each) % x.ndim for each in given})
    return (x, axes) if 0 < len(axes) == len(given) else None


def _merged(x: Array, axes: list[int]) -> tuple[Array, list[int]]:
    """The array with these axes made one, where the first of them was; and the order that took."""
    first = axes[0]
    rest = [axis for axis in range(first, x.ndim) if axis not in axes]
    order = [*range(first), *axes, *rest]
    return x.transpose(order).reshape(
        *x.shape[:first], -1, *(x.shape[axis] for axis in rest)
    ), order


def _elementwise(kernel: Any, x: Array, axes: list[int]) -> Array:
    if len(axes) == 1:
        return kernel(x, axes[0], None, 1.0, None)
    merged, order = _merged(x, axes)
    result = kernel(merged, axes[0], None, 1.0, None).reshape([x.shape[axis] for axis in order])
    return result if order == sorted(order) else result.transpose(np.argsort(order))


def softmax(x: Any, axis: Any = None) -> Any:
    """exp(x) / sum(exp(x)) over ``axis``, which by default is all of them."""
    served = _served(x, axis)
    return special.softmax(x, axis) if served is None else _elementwise(_core.softmax, *served)


def log_softmax(x: Any, axis: Any = None) -> Any:
    """x - logsumexp(x) over ``axis``, which by default is all of them."""
    served = _served(x, axis)
    return (
        special.log_softmax(x, axis) if served is None else _elementwise(_core.log_softmax, *served)
    )


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a))) over ``axis``, which by default is all of them."""
    pair = (a, None) if b is None else _broadcast(a, b)
    if pair is not None and (served := _served(pair[0], axis)) is not None:
        x, axes = served
        found = (_plain_sum(x, axes), None) if b is None else _weighted_sum(x, pair[1], axes)
        return _shaped(found[0], found[1], axes if keepdims else None, return_sign)
    return special.logsumexp(a, axis, b, keepdims, return_sign)


def _plain_sum(x: Array, axes: list[int]) -> Any:
    return _core.logsumexp(x if len(axes) == 1 else _merged(x, axes)[0], axes[0], None, 1.0, False)


def _broadcast(a: Any, b: Any) -> tuple[Array, Array] | None:
    """In their common type, in which a Python number has no say."""
    number = type(b) in (int, float)
    if (x := _served(a, None)) is None or (weights := _served([b] if number else b, None)) is None:
        return None
    kinds = [x[0].dtype] if number else [x[0].dtype, weights[0].dtype]
    if len(set(kinds)) > 1 and np.float32 in kinds:  # SciPy's releases differ on these.
        return None
    dtype = np.float32 if np.float32 in kinds else np.float64
    first, second = np.broadcast_arrays(
        x[0].astype(dtype, copy=False), weights[0].astype(dtype, copy=False)
    )
    return first, second


def _weighted_sum(x: Array, weights: Any, axes: list[int]) -> tuple[Any, Any]:
    """logsumexp(x) + log |Σ weights·softmax(x)| and its sign. SciPy takes the delicate sums."""
    with np.errstate(all="ignore"):
        if not weights.all():
            x = np.where(weights == 0, -math.inf, x)
        terms = _elementwise(_core.softmax, x, axes)
        terms *= weights
        total = terms.sum(axis=tuple(axes))
        size = np.abs(terms).sum(axis=tuple(axes)) if weights.min() < 0 else total
        result = np.asarray(_plain_sum(x, axes) + np.log(np.abs(total)))
        tiny = np.finfo(x.dtype).tiny ** 0.5 * np.abs(weights).max()
        sound = np.isfinite(result) & (np.abs(total) > 1e-3 * size) & (size > tiny)
        sound &= np.abs(result) > 1 / 16  # The error is absolute, so a small result loses digits.
    sign = np.asarray(np.sign(total))
    if not sound.all():
        last = tuple(range(-len(axes), 0))
        a, b = (np.moveaxis(each, axes, last)[~sound] for each in (x, weights))
        result[~sound], sign[~sound] = special.logsumexp(a, last, b, return_sign=True)
    return result[()], sign[()]


def _shaped(result: Any, sign: Any, kept_axes: list[int] | None, return_sign: bool) -> Any:
    if sign is not None and not return_sign:
        result = np.where(sign < 0, result.dtype.type(math.nan), result)[()]
    if sign is None and return_sign:
        sign = np.where(np.isnan(result), result, result != -math.inf)[()]
    parts: tuple[Any, ...] = (result, sign) if return_sign else (result,)
    if kept_axes is not None:
        parts = tuple(np.expand_dims(part, kept_axes) for part in parts)
    return parts if return_sign else parts[0]
