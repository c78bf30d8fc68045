"""The log-probabilities of several actions in each row, such as a teacher's top k."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from softpg.interop.torch import formulas, normalisation, operators, sums
from softpg.interop.torch.arguments import unless
from softpg.interop.torch.dispatch import needs_formulas, operator
from softpg.interop.torch.sums import Sums
from softpg.interop.torch.tensors import empty_result, put, save, taken, widened


def _formula(name: str, *arguments: Any) -> Tensor:
    result: Tensor = getattr(formulas, name)(*arguments)
    return result


def _score(
    run: Callable[..., Tensor],
    logits: Tensor,
    index: Tensor,
    estimator: str,
    mask: Tensor | None,
    temperature: float,
) -> tuple[Tensor, Tensor]:
    index = formulas.in_range("index", index, logits.shape[-1])
    stacked = run("row_sums", logits, mask, temperature, estimator == "guarded")
    chosen = widened(taken(logits, index))
    if mask is not None:
        chosen = chosen.masked_fill(~mask.expand(logits.shape).gather(-1, index), -torch.inf)
    return Sums.of(stacked).log_probs(chosen, temperature).contiguous(), stacked


def _fake(logits: Tensor, index: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    first, second = (
        widened(empty_result(logits, (index, *others), x))
        for x in (index.shape, (4, *logits.shape[:-1]))
    )
    return first, second


@operator("several_log_probs", _fake)
def log_probs(
    logits: Tensor,
    index: Tensor,
    estimator: str,
    mask: Tensor | None,
    counted: Tensor | None,
    temperature: float,
) -> tuple[Tensor, Tensor]:
    """Those at ``index`` [..., k], and the rows' sums for the backward pass."""
    return _score(operators.run, logits, index, estimator, mask, temperature)


def _gradient(
    run: Callable[..., Tensor],
    logits: Tensor,
    index: Tensor,
    logs: Tensor,
    stacked: Tensor,
    weights: Tensor,
    estimator: str,
    mask: Tensor | None,
    temperature: float,
) -> Tensor:
    if mask is not None:
        forbidden = ~mask.expand(logits.shape).gather(-1, index) & (weights != 0)
        weights = unless(forbidden, "mask forbids entry {} of index", weights)
    own = Sums.of(stacked)
    parts = sums.gradient(
        own, index, logs, (weights, torch.zeros_like(own.top)), estimator, temperature
    )
    per_row = (x[..., 0] for x in (own.top, parts.constant, parts.slope))
    gradient = run("weigh_exponentials", logits, *per_row, mask, temperature, None)
    if run is _formula:  # Autograd would count an action that is named twice twice.
        return gradient.scatter_reduce(
            -1, index, parts.chosen.to(gradient), "mean", include_self=False
        )
    return put(gradient, index, parts.chosen)


@operator("several_log_probs_backward", operators.like_logits)
def _backward(
    logits: Tensor,
    index: Tensor,
    logs: Tensor,
    stacked: Tensor,
    weights: Tensor,
    estimator: str,
    mask: Tensor | None,
    temperature: float,
    counted: Tensor | None,
    origin: str,
) -> Tensor:
    given = logits, index, logs, stacked, weights, estimator, mask, temperature
    return operators.finished(
        _gradient(operators.run, *given), logits, estimator, mask, counted, origin
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    logits, index, ctx.estimator, mask, counted, ctx.temperature = inputs
    ctx.origin = normalisation.RAW if ctx.estimator == "reg" else normalisation.origin_of(logits)
    ctx.mark_non_differentiable(output[1])
    save(ctx, logits, index, output[0].detach().clone(), output[1], mask, counted)


def _differentiate(ctx: Any, weights: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    logits, index, logs, stacked, mask, counted = ctx.saved_tensors
    options = ctx.estimator, mask, ctx.temperature
    if not needs_formulas(weights):
        return _backward(logits, index, logs, stacked, weights, *options, counted, ctx.origin), *[
            None
        ] * 5
    gradient = _gradient(
        _formula, logits, index, *_score(_formula, logits, index, *options), weights, *options
    )
    return operators.finished(gradient, logits, ctx.estimator, mask, counted, ctx.origin), *[
        None
    ] * 5


log_probs.differentiate(_remember, _differentiate)
