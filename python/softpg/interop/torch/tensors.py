"""Passing tensors to and from the kernels without a copy."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from softpg import _core

HALVES = (torch.bfloat16, torch.float16)


def is_native(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64)


def has_kernels(logits: Tensor) -> bool:
    return logits.is_cpu and (logits.dtype in HALVES or is_native(logits))


def as_operand(logits: Tensor) -> Any:
    if logits.dtype not in HALVES:
        return logits.numpy(force=True)
    return _core.HalfLogits(logits.view(torch.int16).numpy(), logits.dtype == torch.bfloat16)


def like(logits: Tensor, found: Any) -> Tensor:
    """A kernel's result. One of half precision comes back as integers."""
    result = torch.from_numpy(np.asarray(found))
    return result.view(logits.dtype) if result.dtype == torch.int16 else result


def natively(kernel: Any, first: Tensor, *others: Any) -> Any:
    """Only the first tensor may be of half precision. It may come again, as the place for the result."""
    given = [
        (_bits(x.detach()) if x is first else x).numpy(force=True) if isinstance(x, Tensor) else x
        for x in others
    ]
    found = kernel(as_operand(first), *given)
    return (
        tuple([like(first, x) for x in found]) if isinstance(found, tuple) else like(first, found)
    )


def _bits(tensor: Tensor) -> Tensor:
    """To gather or scatter halves, PyTorch first makes a float32 copy of the whole tensor."""
    is_recorded = tensor.requires_grad and torch.is_grad_enabled()
    return (
        tensor.detach().view(torch.int16) if tensor.dtype in HALVES and not is_recorded else tensor
    )


def taken(rows: Tensor, index: Tensor) -> Tensor:
    """Entries along the last axis."""
    found = _bits(rows).gather(-1, index)
    return found if found.dtype == rows.dtype else found.view(rows.dtype)


def put(rows: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """The reverse, in place."""
    _bits(rows).scatter_(-1, index, _bits(values.to(rows)))
    return rows


def empty_result(first: Tensor, others: tuple[Any, ...], shape: tuple[int, ...]) -> Tensor:
    """An operator's result in a trace. One meta tensor among real ones would also bring us here."""
    if not first.is_meta and any(isinstance(x, Tensor) and x.is_meta for x in others):
        raise ValueError(f"tensors must all be on {first.device}, but one is on the meta device")
    return first.new_empty(shape)


def save(ctx: Any, *tensors: Tensor | None) -> None:
    """Autograd refuses to keep what was made in inference mode, as a rollout's actions often are."""
    ctx.save_for_backward(
        *(x.clone() if x is not None and x.is_inference() else x for x in tensors)
    )


def widened(tensor: Tensor) -> Tensor:
    """Sums in half precision would lose most of their digits."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()
