"""Log-probabilities, entropy, sampling and losses, for ``logits`` [..., actions]."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from softpg._support import checks, estimator_rule
from softpg.interop.torch import direct, formulas, operators, several
from softpg.interop.torch.arguments import (
    checked,
    checked_temperature,
    flags,
    is_transformed,
    keeping_tangents,
)
from softpg.interop.torch.tensors import HALVES


def _masks(
    logits: Tensor, mask: Tensor | None, padding_mask: Tensor | None, temperature: float
) -> tuple[Tensor | None, Tensor | None]:
    """The legal actions, which at padding are all of them, and the rows that count."""
    if not (checked("logits", logits).is_floating_point() and logits.ndim and logits.shape[-1]):
        raise ValueError(
            f"logits must be floats with at least one action, got {logits.dtype} {logits.shape}"
        )
    checked_temperature(temperature)
    legal = flags("mask", mask, logits.shape)
    counted = flags("padding_mask", padding_mask, logits.shape[:-1])
    if counted is None:
        return legal, None
    counted = counted.expand(logits.shape[:-1])
    return legal if legal is None or legal.ndim == 1 else legal | ~counted[..., None], counted


def _zero_at_padding(values: Tensor, counted: Tensor | None) -> Tensor:
    return values if counted is None else torch.where(counted, values, 0)


def _blanked(logits: Tensor, counted: Tensor | None) -> Tensor:
    logits = keeping_tangents(logits)
    return _zero_at_padding(logits, None if counted is None else counted[..., None])


def check_estimator(estimator: str) -> None:
    if estimator == "reg":
        return
    if estimator not in estimator_rule.NAMES:
        checks.one_of("estimator", estimator, estimator_rule.NAMES)
    if is_transformed():
        raise NotImplementedError(
            f"estimator {estimator!r} needs backward() or torch.autograd.grad, "
            "not torch.func or forward-mode differentiation"
        )


def _indices(name: str, actions: Tensor, legal: Tensor | None, counted: Tensor | None) -> Tensor:
    if actions.is_floating_point():
        raise TypeError(f"{name} must be integers, got {actions.dtype}")
    if counted is None:
        return actions.long()
    # Padding may name any action, such as -100.
    spare = legal.byte().argmax() if legal is not None and legal.ndim == 1 else 0
    return torch.where(counted, actions.long(), spare)


def _log_probs(
    logits: Tensor,
    name: str,
    actions: Tensor,
    advantages: Tensor | None,
    estimator: str,
    mask: Tensor | None,
    padding_mask: Tensor | None,
    temperature: float,
) -> tuple[Tensor, Tensor | None]:
    check_estimator(estimator)
    legal, counted = _masks(logits, mask, padding_mask, temperature)
    actions = _indices(name, checked(name, actions, logits.shape[:-1]), legal, counted)
    if not is_transformed():
        logs, _ = operators.log_prob(
            logits, actions, advantages, estimator, legal, counted, temperature, name
        )
    else:
        actions = formulas.in_range(name, actions, logits.shape[-1])
        logs = formulas.log_prob(_blanked(logits, counted), actions, legal, temperature)
    return _zero_at_padding(logs, counted), counted


def _several_log_probs(
    logits: Tensor,
    index: Tensor,
    scored: Tensor | None,
    estimator: str,
    mask: Tensor | None,
    padding_mask: Tensor | None,
    temperature: float,
) -> Tensor:
    check_estimator(estimator)
    checked("index", index, (*logits.shape[:-1], index.shape[-1]))
    if (counted := flags("padding_mask", padding_mask, logits.shape[:-1])) is not None:
        scored = counted[..., None] if scored is None else scored & counted[..., None]
    rows = None if scored is None else scored.expand(index.shape).any(-1)
    legal, counted = _masks(logits, mask, rows, temperature)
    index = _indices("index", index, legal, scored)
    if not is_transformed():
        logs = several.log_probs(logits, index, estimator, legal, counted, temperature)[0]
    else:
        index = formulas.in_range("index", index, logits.shape[-1])
        logs = formulas.log_probs(_blanked(logits, counted), legal, temperature).gather(-1, index)
    return _zero_at_padding(logs, scored)


def selective_log_softmax(
    logits: Tensor,
    index: Tensor,
    temperature: float = 1.0,
    row_mask: Tensor | None = None,
    *,
    estimator: str = "reg",
    mask: Tensor | None = None,
    padding_mask: Tensor | None = None,
) -> Tensor:
    """log π(index), with no temporary the size of ``logits``.

    ``index`` has one action for each row, or a last axis of several. Where ``row_mask``, of its
    shape, is 0, so is the result. ``estimator`` changes only the backward pass, so it brings ALT
    to any loss on the result. "guarded" needs raw logits, and a loss to minimise.
    """

    def general(logits: Tensor) -> Tensor:
        return _selected(logits, index, temperature, row_mask, estimator, mask, padding_mask)

    if estimator != "reg" or row_mask is not None or padding_mask is not None:
        return general(logits)
    return direct.scored(general, logits, (index,), mask, temperature)


def _selected(
    logits: Tensor,
    index: Tensor,
    temperature: float,
    row_mask: Tensor | None,
    estimator: str,
    mask: Tensor | None,
    padding_mask: Tensor | None,
) -> Tensor:
    shape = checked("index", index).shape
    scored = (
        None if row_mask is None else flags("row_mask", checked("row_mask", row_mask) != 0, shape)
    )
    if index.ndim == checked("logits", logits).ndim > 0:
        options = estimator, mask, padding_mask, temperature
        return _several_log_probs(logits, index, scored, *options).to(logits.dtype)
    if scored is not None:
        counted = flags("padding_mask", padding_mask, shape)
        padding_mask = scored if counted is None else scored & counted
    logs, _ = _log_probs(logits, "index", index, None, estimator, mask, padding_mask, temperature)
    return logs.to(logits.dtype)


def entropy(
    logits: Tensor,
    *,
    mask: Tensor | None = None,
    padding_mask: Tensor | None = None,
    temperature: float = 1.0,
) -> Tensor:
    """-Σ π·log π for each row."""

    def general(logits: Tensor) -> Tensor:
        return _entropy(logits, mask, padding_mask, temperature)

    return (
        general(logits)
        if padding_mask is not None
        else direct.scored(general, logits, (), mask, temperature)
    )


def _entropy(
    logits: Tensor, mask: Tensor | None, padding_mask: Tensor | None, temperature: float
) -> Tensor:
    legal, counted = _masks(logits, mask, padding_mask, temperature)
    if is_transformed():
        entropies = formulas.entropy(_blanked(logits, counted), legal, temperature)
    else:
        entropies, _ = operators.entropy(logits, legal, counted, temperature)
    return _zero_at_padding(entropies, counted).to(logits.dtype)


def entropy_from_logits(logits: Tensor, chunk_size: int = 128) -> Tensor:
    """``entropy``, with TRL's arguments. On the CPU, there is no temporary for chunks to bound."""
    if chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1, got {chunk_size}")
    if checked("logits", logits).is_cpu or logits.ndim < 2:
        return entropy(logits)
    chunks = logits.flatten(0, -2).split(chunk_size)
    return torch.cat([*map(entropy, chunks)]).reshape(logits.shape[:-1])


def sample(
    logits: Tensor,
    generator: torch.Generator | None = None,
    *,
    mask: Tensor | None = None,
    temperature: float = 1.0,
) -> Tensor:
    """One action for each row, from one random number each."""
    legal, _ = _masks(logits, mask, None, temperature)
    device = logits.device if generator is None else generator.device
    dtype = torch.float32 if logits.is_mps else torch.float64
    uniforms = torch.rand(logits.shape[:-1], generator=generator, dtype=dtype, device=device)
    return operators.sample(logits.detach(), uniforms.to(logits.device), legal, temperature)


def _constant(name: str, values: Tensor, logits: Tensor) -> Tensor:
    dtype = torch.promote_types(checked("logits", logits).dtype, torch.float32)
    return checked(name, values, logits.shape[:-1]).detach().to(dtype)


def _policy_terms(xp: Any, logs: Any, advantages: Any) -> tuple[Any, Any]:
    """Each row's loss, and its derivative in log π. ``xp`` is torch or numpy."""
    slopes = -advantages
    return slopes * logs, slopes


def _ppo_terms(
    clip: float, rounding: float, xp: Any, logs: Any, advantages: Any, old: Any
) -> tuple[Any, Any]:
    """``rounding`` is the relative error of ``old``, within which the policy counts as unchanged."""
    if rounding:
        now = logs.detach() if xp is torch else logs
        old = xp.where(abs(now - old) < rounding * abs(old), now, old)
    change, lowest = logs - old, math.log1p(-clip) if clip < 1 else -math.inf
    # Clipping before exp keeps a ratio that overflows from turning its zero gradient into NaN.
    kept = xp.where(advantages >= 0, change.clip(max=math.log1p(clip)), change.clip(min=lowest))
    losses = -advantages * xp.exp(kept)
    return losses, losses * (kept == change)


def _mean_loss(
    terms: Any,
    logits: Tensor,
    actions: Tensor,
    constants: dict[str, Tensor],
    estimator: str,
    mask: Tensor | None,
    padding_mask: Tensor | None,
    temperature: float,
) -> Tensor:
    """``constants`` are the further arguments of ``terms``, from the advantages on."""

    def general(logits: Tensor) -> Tensor:
        given = [_constant(name, values, logits) for name, values in constants.items()]
        logs, counted = _log_probs(
            logits, "actions", actions, given[0], estimator, mask, padding_mask, temperature
        )
        losses, _ = terms(torch, logs, *(_zero_at_padding(x, counted) for x in given))
        return losses.sum() / (
            max(1, losses.numel()) if counted is None else counted.sum().clamp(min=1)
        )

    if estimator != "reg" or padding_mask is not None:
        return general(logits)
    per_row = actions, *constants.values()
    return direct.scored(general, logits, per_row, mask, temperature, terms)


def policy_loss(
    logits: Tensor,
    actions: Tensor,
    advantages: Tensor,
    *,
    estimator: str = "reg",
    mask: Tensor | None = None,
    padding_mask: Tensor | None = None,
    temperature: float = 1.0,
) -> Tensor:
    """The mean of -δ·log π(A), to be minimised. Its gradient is the mean of -δ·(e_A - c·π).

    Advantages are constants. "guarded" needs raw logits.
    """
    options = estimator, mask, padding_mask, temperature
    return _mean_loss(_policy_terms, logits, actions, {"advantages": advantages}, *options)


def ppo_loss(
    logits: Tensor,
    actions: Tensor,
    advantages: Tensor,
    old_log_probs: Tensor,
    *,
    clip: float = 0.2,
    estimator: str = "reg",
    mask: Tensor | None = None,
    padding_mask: Tensor | None = None,
    temperature: float = 1.0,
) -> Tensor:
    """PPO's clipped loss. The gradient is scaled by π/π_old, and is 0 where the clip is active."""
    if not clip >= 0:
        raise ValueError(f"clip must be at least 0, got {clip}")
    constants = {"advantages": advantages, "old_log_probs": old_log_probs}
    options = estimator, mask, padding_mask, temperature
    dtype = checked("old_log_probs", old_log_probs).dtype
    rounding = torch.finfo(dtype).eps / 2 if dtype in HALVES else 0
    terms = functools.partial(_ppo_terms, clip, rounding)
    return _mean_loss(terms, logits, actions, constants, *options)
