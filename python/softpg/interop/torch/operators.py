"""The custom operators on logits. Results per row are float32 or float64, never half."""

from typing import Any

import torch
from torch import Tensor

from softpg import _core
from softpg.interop.torch import formulas, normalisation
from softpg.interop.torch.tensors import (
    empty_result,
    is_native,
    is_transformed,
    natively,
    save,
    widened,
)


def _run(name: str, logits: Tensor, *arguments: Any) -> Tensor:
    """Each kernel has a formula of the same name and arguments."""
    if is_native(logits):
        return natively(getattr(_core, name), logits, *arguments)
    return getattr(formulas, name)(logits, *arguments).contiguous()


def _per_row(logits: Tensor, *others: Any) -> Tensor:
    return widened(empty_result(logits, others, logits.shape[:-1]))


def _like_logits(logits: Tensor, *others: Any) -> Tensor:
    return empty_result(logits, others, logits.shape)


def _cleared(gradient: Tensor, counted: Tensor | None) -> Tensor:
    """Padding may hold NaN, which a weight of 0 does not remove."""
    if counted is not None:
        gradient[~counted] = 0
    return gradient


@torch.library.custom_op("softpg::selective_log_softmax", mutates_args=())
def log_prob(
    logits: Tensor,
    actions: Tensor,
    advantages: Tensor | None,
    estimator: str,
    mask: Tensor | None,
    counted: Tensor | None,
    temperature: float,
) -> Tensor:
    """log π(A), whose backward pass is the estimator's e_A - c·π.

    The guard reads the advantages. Without them, it takes a descent on the result for granted.
    """
    return _run("log_prob", logits, actions, mask, temperature)


@torch.library.custom_op("softpg::log_prob_backward", mutates_args=())
def _log_prob_backward(
    logits: Tensor,
    actions: Tensor,
    weights: Tensor,
    signs: Tensor,
    estimator: str,
    mask: Tensor | None,
    temperature: float,
    counted: Tensor | None,
    origin: str,
) -> Tensor:
    gradient = _run(
        "scaled_gradient", logits, actions, weights, signs, estimator, mask, temperature
    )
    return _finished(gradient, logits, estimator, mask, counted, origin)


def _finished(
    gradient: Tensor,
    logits: Tensor,
    estimator: str,
    mask: Tensor | None,
    counted: Tensor | None,
    origin: str,
) -> Tensor:
    if normalisation.needs_centring(logits, counted, estimator, origin):
        gradient = normalisation.centred(gradient, logits, mask).contiguous()
    return _cleared(gradient, counted)


@torch.library.custom_op("softpg::entropy", mutates_args=())
def entropy(
    logits: Tensor, mask: Tensor | None, counted: Tensor | None, temperature: float
) -> Tensor:
    return _run("entropy", logits, mask, temperature)


@torch.library.custom_op("softpg::entropy_backward", mutates_args=())
def _entropy_backward(
    logits: Tensor, weights: Tensor, mask: Tensor | None, temperature: float, counted: Tensor | None
) -> Tensor:
    return _cleared(_run("entropy_gradient", logits, weights, mask, temperature), counted)


@torch.library.custom_op("softpg::sample", mutates_args=())
def sample(logits: Tensor, uniforms: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    if is_native(logits):
        return natively(_core.sample, logits, uniforms.reshape(-1), mask, temperature)
    return formulas.sample(logits, uniforms, mask, temperature)


def _is_differentiated() -> bool:
    """Whether a backward pass needs a derivative of its own, which only the formula has."""
    return torch.is_grad_enabled() or is_transformed()


def _remember_log_prob(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    logits, actions, advantages, ctx.estimator, mask, counted, ctx.temperature = inputs
    ctx.origin = normalisation.RAW if ctx.estimator == "reg" else normalisation.origin_of(logits)
    save(ctx, logits, actions, advantages, mask, counted)


def _differentiate_log_prob(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
    logits, actions, advantages, mask, counted = ctx.saved_tensors
    signs = -weights if advantages is None else advantages
    arguments = logits, actions, weights, signs, ctx.estimator, mask, ctx.temperature
    if not _is_differentiated():
        return _log_prob_backward(*arguments, counted, ctx.origin), *[None] * 6
    gradient = formulas.scaled_gradient(*arguments)
    return _finished(gradient, logits, ctx.estimator, mask, counted, ctx.origin), *[None] * 6


def _remember_entropy(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.temperature = inputs
    save(ctx, *tensors)


def _differentiate_entropy(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
    logits, mask, counted = ctx.saved_tensors
    arguments = logits, weights, mask, ctx.temperature
    if _is_differentiated():
        return _cleared(formulas.entropy_gradient(*arguments), counted), None, None, None
    return _entropy_backward(*arguments, counted), None, None, None


log_prob.register_fake(_per_row)
log_prob.register_autograd(_differentiate_log_prob, setup_context=_remember_log_prob)
_log_prob_backward.register_fake(_like_logits)
entropy.register_fake(_per_row)
entropy.register_autograd(_differentiate_entropy, setup_context=_remember_entropy)
_entropy_backward.register_fake(_like_logits)
sample.register_fake(lambda *arguments: _per_row(*arguments).long())
