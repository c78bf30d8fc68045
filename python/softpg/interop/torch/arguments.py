"""Checking arguments, in eager mode and under a trace or a transform."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work.

    A custom operator would give those a derivative of zero, without a word.
    """
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _raise_at(wrong: Tensor, message: str) -> None:
    if wrong.any():
        raise ValueError(message.format(int(wrong.flatten().nonzero()[0])))


@torch.library.custom_op("softpg::refuse", mutates_args=())
def _refuse(wrong: Tensor, message: str) -> Tensor:
    _raise_at(wrong, message)
    return wrong.new_zeros(())


_refuse.register_fake(lambda wrong, _: wrong.new_empty(()))
_refuse.register_vmap(lambda _, __, wrong, message: (_refuse(wrong, message), None))


def unless(wrong: Tensor, message: str, tensor: Tensor) -> Tensor:
    """``tensor``, or a ValueError whose message has the first place that is ``wrong`` in its {}.

    A trace cannot branch on values, and drops an operator unless its result is used.
    """
    if torch.compiler.is_compiling() or is_transformed():
        return tensor.masked_fill(_refuse(wrong, message), 0)
    _raise_at(wrong, message)
    return tensor


@torch.library.custom_op("softpg::refuse_outer_duals", mutates_args=())
def _refuse_outer_duals(like: Tensor) -> Tensor:
    if forward_ad._current_level >= 0:
        raise NotImplementedError(
            "torch.compile drops the tangents of dual tensors that are made outside it: "
            "compile the whole derivative, such as a function that calls torch.func.jvp"
        )
    return like.new_zeros((), dtype=torch.bool)


_refuse_outer_duals.register_fake(lambda like: like.new_empty((), dtype=torch.bool))


def keeping_tangents(tensor: Tensor) -> Tensor:
    """``tensor``, or an error when compiled code is run inside a dual level that it did not open."""
    if (
        torch.compiler.is_compiling()
        and forward_ad._current_level >= 0
        and not torch._C._are_functorch_transforms_active()
        and forward_ad.unpack_dual(tensor).tangent is None
    ):
        return tensor.masked_fill(_refuse_outer_duals(tensor.detach()), 0)
    return tensor


def checked(name: str, tensor: Any, shape: tuple[int, ...] | None = None) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    if shape is not None and tensor.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(tensor.shape)}")
    return tensor


def checked_temperature(temperature: float) -> float:
    if isinstance(temperature, Tensor):
        raise TypeError(
            "temperature must be a number, got a tensor. Pass a mask by its name. "
            "To learn a temperature, divide the logits or the hidden state by it"
        )
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be positive and finite, got {temperature}")
    return temperature


def flags(name: str, given: Tensor | None, shape: tuple[int, ...]) -> Tensor | None:
    """Booleans that broadcast to a shape, from those or from 0 and 1."""
    if given is None:
        return None
    sizes = zip(reversed(checked(name, given).shape), reversed(shape), strict=False)
    if given.ndim > len(shape) or not all(have == 1 or have == want for have, want in sizes):
        raise ValueError(f"{name} must broadcast to shape {tuple(shape)}, got {tuple(given.shape)}")
    if given.dtype == torch.bool:
        return given
    converted = given.bool()
    message = name + " must be true or false, or 0 or 1, but is not in entry {}"
    return unless(given != converted, message, converted)
