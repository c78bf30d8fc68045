"""Operators that cost little in eager mode, and that a trace sees as one custom operator each."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from softpg.interop.torch.arguments import is_transformed

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor


def is_plain(tensor: Tensor) -> bool:
    """Whether it has values, and nothing records or intercepts what is done with it."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in _PLAIN_TYPES
        and not (tensor.is_meta or torch._C._len_torch_dispatch_stack() or is_transformed())
        and not torch._C._get_tracing_state()
        and not _is_legacy_batched(tensor)
    )


def is_batched(tensor: Tensor) -> bool:
    """Whether it is one of the many slopes of ``is_grads_batched`` or a vectorised Jacobian."""
    return not torch.compiler.is_compiling() and _is_legacy_batched(tensor)


def needs_formulas(*slopes: Tensor) -> bool:
    """Whether a backward pass is itself differentiated or batched, which the kernels cannot be."""
    return torch.is_grad_enabled() or is_transformed() or any(map(is_batched, slopes))


class Operator:
    """PyTorch's dispatcher takes about 50 µs over a custom operator, which eager calls are spared."""

    def __init__(self, name: str, function: Callable[..., Any], fake: Callable[..., Any]) -> None:
        self._eager = self._function = function
        self._custom = torch.library.custom_op(f"softpg::{name}", function, mutates_args=())
        self._custom.register_fake(fake)
        self._name = name

    def differentiate(self, remember: Callable[..., None], backward: Callable[..., Any]) -> None:
        def forward(ctx: Any, *inputs: Any) -> Any:
            remember(ctx, inputs, output := function(*inputs))
            return output

        function = self._function
        self._custom.register_autograd(backward, setup_context=remember)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        kind: Any = type(self._name, (torch.autograd.Function,), methods)
        self._eager = kind.apply

    def __call__(self, *inputs: Any) -> Any:
        wants_gradient = False
        for x in inputs:
            if isinstance(x, Tensor):
                if type(x) not in _PLAIN_TYPES or x.is_meta:
                    return self._custom(*inputs)
                wants_gradient |= x.requires_grad
        if not is_plain(inputs[0]):
            return self._custom(*inputs)
        return (self._eager if wants_gradient and torch.is_grad_enabled() else self._function)(
            *inputs
        )


def operator(name: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Operator]:
    """``fake`` makes the results of a trace, which have no values."""
    return lambda function: Operator(name, function, fake)
