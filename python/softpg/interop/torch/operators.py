"""The custom operators on logits. Results per row are float32 or float64, never half."""

from typing import Any

from torch import Tensor

from softpg import _core
from softpg.interop.torch import formulas, normalisation
from softpg.interop.torch.dispatch import needs_formulas, operator
from softpg.interop.torch.tensors import empty_result, has_kernels, natively, save, widened


def run(name: str, logits: Tensor, *arguments: Any) -> Tensor:
    """Each kernel has a formula of the same name and arguments, but for a gradient's sums."""
    if has_kernels(logits):
        found: Tensor = natively(getattr(_core, name), logits, *arguments)
        return found
    return getattr(formulas, name)(logits, *arguments).contiguous()


def _gradient(name: str, logits: Tensor, sums: Tensor, *arguments: Any) -> Tensor:
    """A kernel takes the sums of its forward pass. A formula starts again from the logits."""
    return run(name, logits, *[sums] * has_kernels(logits), *arguments)


def _without_sums(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    return values.contiguous(), values.new_zeros((count, *values.shape))


def _per_row(logits: Tensor, *others: Any) -> Tensor:
    return widened(empty_result(logits, others, logits.shape[:-1]))


def like_logits(logits: Tensor, *others: Any) -> Tensor:
    return empty_result(logits, others, logits.shape)


def _cleared(gradient: Tensor, counted: Tensor | None) -> Tensor:
    """Padding may hold NaN, which a weight of 0 does not remove."""
    if counted is not None:
        gradient[~counted] = 0
    return gradient


@operator("selective_log_softmax", lambda *arguments: _without_sums(_per_row(*arguments), 2))
def log_prob(
    logits: Tensor,
    actions: Tensor,
    advantages: Tensor | None,
    estimator: str,
    mask: Tensor | None,
    counted: Tensor | None,
    temperature: float,
    name: str,
) -> tuple[Tensor, Tensor]:
    """log π(A), and the sums for a backward pass that is the estimator's e_A - c·π.

    The guard reads the advantages. Without them, it takes a descent on the result for granted.
    ``name`` is the caller's for the actions.
    """
    if not has_kernels(logits):
        actions = formulas.in_range(name, actions, logits.shape[-1])
        return _without_sums(formulas.log_prob(logits, actions, mask, temperature), 2)
    try:
        return natively(_core.log_prob_and_sums, logits, actions, mask, temperature)
    except ValueError as error:
        raise ValueError(str(error).replace("actions must", f"{name} must")) from None


@operator("log_prob_backward", like_logits)
def _log_prob_backward(
    logits: Tensor,
    sums: Tensor,
    actions: Tensor,
    weights: Tensor,
    signs: Tensor,
    estimator: str,
    mask: Tensor | None,
    temperature: float,
    counted: Tensor | None,
    origin: str,
) -> Tensor:
    arguments = actions, weights, signs, estimator, mask, temperature
    gradient = _gradient("log_prob_gradient", logits, sums, *arguments)
    return finished(gradient, logits, estimator, mask, counted, origin)


def finished(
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


@operator("entropy", lambda *arguments: _without_sums(_per_row(*arguments), 3))
def entropy(
    logits: Tensor, mask: Tensor | None, counted: Tensor | None, temperature: float
) -> tuple[Tensor, Tensor]:
    """With the sums for the backward pass."""
    if has_kernels(logits):
        return natively(_core.entropy_and_sums, logits, mask, temperature)
    return _without_sums(formulas.entropy(logits, mask, temperature), 3)


@operator("entropy_backward", like_logits)
def _entropy_backward(
    logits: Tensor,
    sums: Tensor,
    weights: Tensor,
    mask: Tensor | None,
    temperature: float,
    counted: Tensor | None,
) -> Tensor:
    return _cleared(
        _gradient("entropy_gradient", logits, sums, weights, mask, temperature), counted
    )


@operator("sample", lambda *arguments: _per_row(*arguments).long())
def sample(logits: Tensor, uniforms: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    if has_kernels(logits):
        return natively(_core.sample, logits, uniforms.reshape(-1), mask, temperature)
    return formulas.sample(logits, uniforms, mask, temperature)


def _remember_log_prob(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    logits, actions, advantages, ctx.estimator, mask, counted, ctx.temperature, _ = inputs
    ctx.origin = normalisation.RAW if ctx.estimator == "reg" else normalisation.origin_of(logits)
    ctx.mark_non_differentiable(output[1])
    save(ctx, logits, output[1], actions, advantages, mask, counted)


def _differentiate_log_prob(ctx: Any, weights: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    logits, sums, actions, advantages, mask, counted = ctx.saved_tensors
    signs = -weights if advantages is None else advantages
    arguments = actions, weights, signs, ctx.estimator, mask, ctx.temperature
    if not needs_formulas(weights):
        return _log_prob_backward(logits, sums, *arguments, counted, ctx.origin), *[None] * 7
    gradient = formulas.log_prob_gradient(logits, *arguments)
    return finished(gradient, logits, ctx.estimator, mask, counted, ctx.origin), *[None] * 7


def _remember_entropy(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.temperature = inputs
    ctx.mark_non_differentiable(output[1])
    save(ctx, *tensors, output[1])


def _differentiate_entropy(ctx: Any, weights: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    logits, mask, counted, sums = ctx.saved_tensors
    arguments = weights, mask, ctx.temperature
    if needs_formulas(weights):
        return _cleared(formulas.entropy_gradient(logits, *arguments), counted), None, None, None
    return _entropy_backward(logits, sums, *arguments, counted), None, None, None


log_prob.differentiate(_remember_log_prob, _differentiate_log_prob)
entropy.differentiate(_remember_entropy, _differentiate_entropy)
