"""Eager calls under "reg" without padding, as a single node of autograd's graph.

On small batches, each node or tensor costs more than all the arithmetic, so NumPy does the rest.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from softpg import _core
from softpg._engine.buffers import Array
from softpg.interop.torch.dispatch import is_plain
from softpg.interop.torch.tensors import HALVES, as_operand, has_kernels, like

Terms: TypeAlias = Callable[..., tuple[Array, Array]]
"""From numpy, log-probabilities and further arrays: each row's loss, and its derivative in the first."""


def _array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype in HALVES else tensor).numpy(force=True)


def _versions(tensors: tuple[Tensor, ...]) -> list[int]:
    return [x._version for x in tensors if not x.is_inference()]


class _Scored(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, parts: tuple[Any, ...]) -> Tensor:
        value, mask, ctx.kept, ctx.general, ctx.per_row = parts
        ctx.versions = _versions(ctx.per_row)
        ctx.save_for_backward(logits, mask)
        return value

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor, None]:
        logits, mask = ctx.saved_tensors
        if torch.is_grad_enabled() or not is_plain(given):
            if _versions(ctx.per_row) != ctx.versions:
                raise RuntimeError(
                    "the actions, advantages or old log-probabilities have been modified by an "
                    "inplace operation since the forward pass"
                )
            with torch.enable_grad():
                logits = logits.view_as(logits)  # Hooks on the logits themselves would run twice.
                again = ctx.general(logits)
            is_kept = torch.is_grad_enabled()
            return torch.autograd.grad(again, logits, given, create_graph=is_kept)[0], None
        sums, actions, slopes, temperature = ctx.kept
        z, legal = as_operand(logits), None if mask is None else mask.numpy()
        weights = _array(given) if slopes is None else slopes * given.item()
        if actions is None:
            found = _core.entropy_gradient(z, sums, weights, legal, temperature)
        else:
            options = weights, weights, "reg", legal, temperature
            found = _core.log_prob_gradient(z, sums, actions, *options)
        return like(logits, found), None


# What Function.apply adds to this is for torch.func, which never comes here.
_attached: Any = super(torch.autograd.Function, _Scored).apply


def _found(
    logits: Tensor,
    per_row: tuple[Tensor, ...],
    mask: Tensor | None,
    temperature: float,
    terms: Terms | None,
) -> tuple[Tensor, tuple[Any, ...]] | None:
    """The value, and what its gradient needs. None unless the tensors are plain and fit together."""
    if not (is_plain(logits) and has_kernels(logits) and logits.numel()):
        return None
    if not (mask is None or (type(mask) is Tensor and not mask.is_inference())):
        return None
    z, legal = as_operand(logits), None if mask is None else mask.numpy()
    actions = slopes = None
    if not per_row:
        value, sums = _core.entropy_and_sums(z, legal, temperature)
    else:
        shape = logits.shape[:-1]
        for tensor in per_row:
            if type(tensor) is not Tensor or not tensor.is_cpu or tensor.shape != shape:
                return None
        actions = per_row[0].numpy(force=True).copy()
        value, sums = _core.log_prob_and_sums(z, actions, legal, temperature)
    if terms is not None:
        with np.errstate(all="ignore"):
            constants = [_array(x).astype(sums.dtype, copy=False) for x in per_row[1:]]
            losses, slopes = terms(np, value, *constants)
            value, slopes = np.add.reduce(losses, None) / losses.size, slopes / losses.size
    result = torch.from_numpy(np.asarray(value))
    if terms is None and logits.dtype in HALVES:
        result = result.type_as(logits)
    return result, (sums, actions, slopes, temperature)


def scored(
    general: Callable[[Tensor], Tensor],
    logits: Tensor,
    per_row: tuple[Tensor, ...],
    mask: Tensor | None,
    temperature: float,
    terms: Terms | None = None,
) -> Tensor:
    """``general(logits)``, by the direct way if there is one.

    That is the entropy if ``per_row`` is empty. Otherwise that starts with the actions, and it is
    their log-probabilities, or the mean of their ``terms``.
    """
    if torch.compiler.is_compiling() or type(temperature) not in (float, int):
        return general(logits)
    try:
        found = _found(logits, per_row, mask, temperature, terms)
    except (TypeError, ValueError, RuntimeError):
        found = None  # The general way says what is wrong, if anything is.
    if found is None:
        return general(logits)
    value, kept = found
    if not (logits.requires_grad and torch.is_grad_enabled()):
        return value
    result: Tensor = _attached(logits, (value, mask, kept, general, per_row))
    return result
