"""Checking tensors, and passing them to and from the kernels without a copy."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_native(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64)


def natively(kernel: Any, *arguments: Any) -> Tensor:
    arrays = (x.detach().numpy() if isinstance(x, Tensor) else x for x in arguments)
    return torch.from_numpy(np.asarray(kernel(*arrays)))


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work.

    A custom operator would give those a derivative of zero, without a word.
    """
    return not torch.compiler.is_compiling() and (
        forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    )


def widened(tensor: Tensor) -> Tensor:
    """Sums in half precision would lose most of their digits."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def checked(name: str, tensor: Any, shape: tuple[int, ...] | None = None) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    if shape is not None and tensor.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(tensor.shape)}")
    return tensor


def flags(name: str, given: Tensor | None, shape: tuple[int, ...]) -> Tensor | None:
    """Booleans that broadcast to a shape, from those or from 0 and 1."""
    if given is None:
        return None
    sizes = zip(reversed(checked(name, given).shape), reversed(shape), strict=False)
    if given.ndim > len(shape) or not all(have == 1 or have == want for have, want in sizes):
        raise ValueError(f"{name} must broadcast to shape {tuple(shape)}, got {tuple(given.shape)}")
    converted = given.bool()
    if (
        given.dtype != torch.bool
        and not torch.compiler.is_compiling()
        and (given != converted).any()
    ):
        raise ValueError(
            f"{name} must be true or false, or 0 or 1, got {given[given != converted][0]}"
        )
    return converted
