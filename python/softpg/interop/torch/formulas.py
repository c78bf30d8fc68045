"""The kernels in PyTorch's own operations, for the types and devices that they do not serve."""

import torch
from torch import Tensor

from softpg._support.estimator_rule import estimator_rule
from softpg.interop.torch.arguments import unless
from softpg.interop.torch.tensors import widened

NEGLIGIBLE = -1e4  # Its exponential is 0, but its product with that is not NaN.


def _masked(logits: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return widened(logits)
    mask = unless(~mask.expand(logits.shape).any(-1), "mask leaves no legal action in row {}", mask)
    return widened(logits).masked_fill(~mask, -torch.inf)


def log_probs(logits: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    masked = _masked(logits, mask)
    return (masked if temperature == 1 else masked / temperature).log_softmax(-1)


def in_range(name: str, actions: Tensor, count: int) -> Tensor:
    message = name + " must be from 0 to " + str(int(count) - 1) + ", but entry {} is not"
    message += ". To skip padding, pass a padding_mask that is false there"
    return unless((actions < 0) | (actions >= count), message, actions)


def log_prob(logits: Tensor, actions: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    """The actions must be ``in_range``."""
    return log_probs(logits, mask, temperature).gather(-1, actions[..., None])[..., 0]


def log_prob_gradient(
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


def _gaps(logits: Tensor, tops: Tensor, temperature: float) -> Tensor:
    """Finite, so that an exponential of 0 cancels one."""
    return ((logits - tops) / temperature).clamp(min=NEGLIGIBLE)


def row_sums(logits: Tensor, mask: Tensor | None, temperature: float, sums_logits: bool) -> Tensor:
    masked = _masked(logits, mask)
    top, place = masked.max(-1, keepdim=True)
    gaps = _gaps(masked, top, temperature)
    others = gaps.exp().scatter(-1, place, 0)
    total = (
        widened(logits).nan_to_num(0, 0, 0).sum(-1)
        if sums_logits
        else torch.zeros_like(top[..., 0])
    )
    return torch.stack([top[..., 0], others.sum(-1), (others * gaps).sum(-1), total])


def weigh_exponentials(
    logits: Tensor,
    tops: Tensor,
    constants: Tensor,
    slopes: Tensor,
    mask: Tensor | None,
    temperature: float,
    out: Tensor | None,
) -> Tensor:
    gaps = _gaps(_masked(logits, mask), tops[..., None], temperature)
    return (gaps.exp() * (constants[..., None] + slopes[..., None] * gaps)).to(logits.dtype)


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
