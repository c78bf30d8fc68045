"""y[t] = terms[t] + decays[t]·y[t+1]. Its derivatives are more of the same, or run forward."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad
from jax.typing import ArrayLike

from softpg.interop.jax.primitives import with_kernel


def recur(terms: Array, decays: Array, end: ArrayLike) -> Array:
    """For terms and decays [T]. y[T] is ``end``, or its last entry if it is [T] too."""
    dtype = jnp.result_type(terms, decays, end)
    arrays = terms, decays, jnp.broadcast_to(end, terms.shape)[-1:]
    return _RECURRENCES[False].bind(*(x.astype(dtype) for x in arrays), axis=0)[0]


def _from_zero(is_forward: bool, terms: Array, decays: Array, axis: int) -> Array:
    shape = [1 if i == axis else length for i, length in enumerate(decays.shape)]
    return _RECURRENCES[is_forward].bind(terms, decays, jnp.zeros(shape, decays.dtype), axis=axis)[
        0
    ]


def _formula(
    is_forward: bool, terms: Array, decays: Array, end: Array, *, axis: int
) -> Sequence[Array]:
    def step(last: Array, link: tuple[Array, Array]) -> tuple[Array, Array]:
        y = link[0] + link[1] * last
        return y, y

    links = jnp.moveaxis(terms, axis, 0), jnp.moveaxis(decays, axis, 0)
    # The empty sum gives the carry the sharding of a step.
    carry = end.sum(axis) + (links[0][:0] + links[1][:0]).sum(0)
    is_short = isinstance(steps := terms.shape[axis], int) and 0 < steps <= 8
    _, ys = jax.lax.scan(step, carry, links, reverse=not is_forward, unroll=is_short)
    return [jnp.moveaxis(ys, 0, axis)]


def _padded(is_forward: bool, axis: int, x: Array, far: int, near: int) -> Array:
    """With zeros, far from where the recurrence starts and near it. A negative number drops steps."""
    edge = (near, far, 0) if is_forward else (far, near, 0)
    return jax.lax.pad(
        x, x.dtype.type(0), [edge if i == axis else (0, 0, 0) for i in range(x.ndim)]
    )


def _jvp(is_forward: bool, primals: Sequence[Array], tangents: Sequence[Any], *, axis: int) -> Any:
    (_, decays, end), (term_changes, decay_changes, end_change) = primals, tangents
    (y,) = _RECURRENCES[is_forward].bind(*primals, axis=axis)
    padded, others = functools.partial(_padded, is_forward, axis), y.shape[axis] - end.shape[axis]
    changes = ad.instantiate_zeros(term_changes)
    if not isinstance(decay_changes, ad.Zero):
        changes += decay_changes * (padded(y, -1, 1) + padded(end, others, 0))
    if not isinstance(end_change, ad.Zero):
        changes += padded(padded(decays, -others, 0) * end_change, others, 0)
    # Under shard_map, this makes the changes vary over every axis that y does.
    return [y], [_from_zero(is_forward, jnp.where(True, changes, y), decays, axis)]


def _transpose(
    is_forward: bool, cotangents: Sequence[Any], terms: Any, decays: Array, end: Array, *, axis: int
) -> Any:
    """x[t] = c[t] + decays[t-1]·x[t-1], which is the recurrence in the other direction."""
    shifted = _padded(not is_forward, axis, decays, -1, 1)
    return (
        _from_zero(not is_forward, ad.instantiate_zeros(cotangents[0]), shifted, axis),
        None,
        None,
    )


def _primitive(name: str, is_forward: bool) -> Primitive:
    formula = functools.partial(_formula, is_forward)
    primitive = with_kernel(name, formula, lambda shape: math.prod(shape) >= 48)
    ad.primitive_jvps[primitive] = functools.partial(_jvp, is_forward)
    ad.primitive_transposes[primitive] = functools.partial(_transpose, is_forward)
    return primitive


_RECURRENCES = {
    False: _primitive("recurrence", False),
    True: _primitive("forward_recurrence", True),
}
