"""Log-probabilities, entropy, sampling and losses, for ``logits`` [..., actions]."""

import math

import torch
from torch import Tensor

from softpg._support import checks, estimator_rule
from softpg.interop.torch import formulas, operators
from softpg.interop.torch.tensors import checked, flags, is_transformed, keeping_tangents


def _masks(
    logits: Tensor, mask: Tensor | None, padding_mask: Tensor | None, temperature: float
) -> tuple[Tensor | None, Tensor | None]:
    """The legal actions, which at padding are all of them, and the rows that count."""
    if not (checked("logits", logits).is_floating_point() and logits.ndim and logits.shape[-1]):
        raise ValueError(
            f"logits must be floats with at least one action, got {logits.dtype} {logits.shape}"
        )
    if isinstance(temperature, Tensor):
        raise TypeError("temperature must be a number; to learn one, divide the logits by it")
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be positive and finite, got {temperature}")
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


def _log_probs(
    logits: Tensor,
    actions: Tensor,
    advantages: Tensor | None,
    estimator: str,
    mask: Tensor | None,
    padding_mask: Tensor | None,
    temperature: float,
) -> tuple[Tensor, Tensor | None]:
    if estimator not in estimator_rule.NAMES:
        checks.one_of("estimator", estimator, estimator_rule.NAMES)
    legal, counted = _masks(logits, mask, padding_mask, temperature)
    if checked("actions", actions, logits.shape[:-1]).is_floating_point():
        raise TypeError(f"actions must be integers, got {actions.dtype}")
    actions = actions.long()
    if counted is not None:  # Padding may name any action, such as -100.
        spare = legal.byte().argmax() if legal is not None and legal.ndim == 1 else 0
        actions = torch.where(counted, actions, spare)
    if not is_transformed():
        logs = operators.log_prob(
            logits, actions, advantages, estimator, legal, counted, temperature
        )
    elif estimator == "reg":
        logs = formulas.log_prob(_blanked(logits, counted), actions, legal, temperature)
    else:
        raise NotImplementedError(
            f"estimator {estimator!r} needs backward() or torch.autograd.grad, "
            "not torch.func or forward-mode differentiation"
        )
    return _zero_at_padding(logs, counted), counted


def selective_log_softmax(
    logits: Tensor,
    index: Tensor,
    *,
    estimator: str = "reg",
    mask: Tensor | None = None,
    padding_mask: Tensor | None = None,
    temperature: float = 1.0,
) -> Tensor:
    """log π(index), with no temporary the size of ``logits``.

    ``estimator`` changes only the backward pass, so it brings ALT to any loss on the result.
    "guarded" needs raw logits, and a loss to minimise.
    """
    checked("index", index, checked("logits", logits).shape[:-1])
    logs, _ = _log_probs(logits, index, None, estimator, mask, padding_mask, temperature)
    return logs.to(logits.dtype)


def entropy(
    logits: Tensor,
    *,
    mask: Tensor | None = None,
    padding_mask: Tensor | None = None,
    temperature: float = 1.0,
) -> Tensor:
    """-Σ π·log π for each row."""
    legal, counted = _masks(logits, mask, padding_mask, temperature)
    if is_transformed():
        entropies = formulas.entropy(_blanked(logits, counted), legal, temperature)
    else:
        entropies = operators.entropy(logits, legal, counted, temperature)
    return _zero_at_padding(entropies, counted).to(logits.dtype)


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


def _mean(losses: Tensor, counted: Tensor | None) -> Tensor:
    return losses.sum() / (
        max(1, losses.numel()) if counted is None else counted.sum().clamp(min=1)
    )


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
    advantages = _constant("advantages", advantages, logits)
    logs, counted = _log_probs(
        logits, actions, advantages, estimator, mask, padding_mask, temperature
    )
    return _mean(-_zero_at_padding(advantages, counted) * logs, counted)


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
    advantages = _constant("advantages", advantages, logits)
    logs, counted = _log_probs(
        logits, actions, advantages, estimator, mask, padding_mask, temperature
    )
    change = logs - _zero_at_padding(_constant("old_log_probs", old_log_probs, logits), counted)
    # Clipping before exp keeps a ratio that overflows from turning its zero gradient into NaN.
    lowest = math.log1p(-clip) if clip < 1 else -math.inf
    change = torch.where(
        advantages >= 0, change.clamp(max=math.log1p(clip)), change.clamp(min=lowest)
    )
    return _mean(-_zero_at_padding(advantages, counted) * change.exp(), counted)
