"""The kernels in PyTorch's own operations, for the types and devices that they do not serve."""

import torch
from torch import Tensor

from softpg._support.estimator_rule import estimator_rule
from softpg.interop.torch.tensors import unless, widened


def log_probs(logits: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    scaled = widened(logits) if temperature == 1 else widened(logits) / temperature
    if mask is not None:
        empty = ~mask.expand(logits.shape).any(-1)
        mask = unless(empty, "mask leaves no legal action in row {}", mask)
        scaled = scaled.masked_fill(~mask, -torch.inf)
    return scaled.log_softmax(-1)


def log_prob(logits: Tensor, actions: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    count = logits.shape[-1]
    message = "actions must be from 0 to " + str(int(count) - 1) + ", but are not in row {}"
    actions = unless((actions < 0) | (actions >= count), message, actions)
    return log_probs(logits, mask, temperature).gather(-1, actions[..., None])[..., 0]


def scaled_gradient(
    logits: Tensor,
    actions: Tensor,
    weights: Tensor,
    signs: Tensor,
    estimator: str,
    mask: Tensor | None,
    temperature: float,
) -> Tensor:
    taken, weights = actions[..., None], widened(weights)[..., None] / temperature
    if mask is not None:
        forbidden = ~mask.expand(logits.shape).gather(-1, taken)
        taken = unless(forbidden, "mask forbids the action in row {}", taken)
    probs = log_probs(logits, mask, temperature).exp()
    kept, centred = estimator_rule(
        torch, estimator, signs[..., None], widened(logits), probs.gather(-1, taken)
    )
    return (probs * -(weights * centred)).scatter_add(-1, taken, weights * kept).to(logits.dtype)


def _surprise(logits: Tensor, mask: Tensor | None, temperature: float) -> tuple[Tensor, Tensor]:
    """π, and -log π with 0 in place of infinity."""
    logs = log_probs(logits, mask, temperature)
    return logs.exp(), -logs.masked_fill(logs == -torch.inf, 0)


def entropy(logits: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    probs, surprise = _surprise(logits, mask, temperature)
    return (probs * surprise).sum(-1)


def entropy_gradient(
    logits: Tensor, weights: Tensor, mask: Tensor | None, temperature: float
) -> Tensor:
    probs, surprise = _surprise(logits, mask, temperature)
    excess = surprise - (probs * surprise).sum(-1, keepdim=True)
    return (probs * excess * (widened(weights)[..., None] / temperature)).to(logits.dtype)


def sample(logits: Tensor, uniforms: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    probs = log_probs(logits, mask, temperature).exp()
    message = "logits must have a finite maximum and no NaN, but do not in row {}"
    probs = unless(probs.isnan().any(-1), message, probs)
    # A parallel running sum need not rise, nor stay level over zeros, so those are ruled out.
    reached = probs.cumsum(-1, dtype=uniforms.dtype).masked_fill(probs == 0, 0)
    return (reached > uniforms[..., None] * reached.amax(-1, keepdim=True)).byte().argmax(-1)


def scan(terms: Tensor, decays: Tensor) -> Tensor:
    """y[t] = terms[t] + decays[t]·y[t+1] along the first axis, in log₂ T rounds."""
    reach = 1
    while reach < len(terms):
        near = decays[:-reach]
        added = near * torch.where(near == 0, 0, terms[reach:])  # A cut stops NaN too.
        terms = torch.cat([terms[:-reach] + added, terms[-reach:]])
        decays = torch.cat([near * decays[reach:], decays[-reach:]])
        reach *= 2
    return terms
