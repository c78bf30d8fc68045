"""A softmax in two halves: the sums over each row, and the gradient that follows from those."""

from typing import NamedTuple

import torch
from torch import Tensor

from softpg._support.estimator_rule import estimator_rule
from softpg.interop.torch.formulas import NEGLIGIBLE


class Sums(NamedTuple):
    """With d = (z - top) / temperature and e = exp(d). Each keeps a last axis of 1."""

    top: Tensor
    rest: Tensor
    """Σe - 1, which keeps its digits when one action has nearly all the probability."""
    weighted: Tensor
    """Σe·d."""
    logit_sum: Tensor
    """What the guard reads."""

    @classmethod
    def of(cls, stacked: Tensor) -> "Sums":
        return cls(*stacked[..., None])

    def merged(self, other: "Sums", temperature: float) -> "Sums":
        """Those of two parts of each row together. A part may be all -inf."""
        top = torch.maximum(self.top, other.top)
        rest, weighted, lower = top.new_tensor([0, 0, 1])
        for part in (self, other):
            is_empty = part.top == -torch.inf
            gap = (
                ((part.top - top) / temperature)
                .masked_fill(is_empty, -torch.inf)
                .clamp(min=NEGLIGIBLE)
            )
            share, own = gap.exp(), part.rest.masked_fill(is_empty, 0)
            rest = rest + share * own
            weighted = weighted + share * (part.weighted.masked_fill(is_empty, 0) + gap * (1 + own))
            lower = lower * share  # The other's share is 1.
        return Sums(top, rest + lower, weighted, self.logit_sum + other.logit_sum)

    def log_probs(self, logits: Tensor, temperature: float) -> Tensor:
        return (logits - self.top) / temperature - self.rest.log1p()

    def entropy(self) -> Tensor:
        return self.rest.log1p() - self.weighted / (1 + self.rest)


class Gradient(NamedTuple):
    """e·(constant + slope·d) at most actions, and ``chosen`` at those that were scored."""

    constant: Tensor
    slope: Tensor
    chosen: Tensor


def gradient(
    sums: Sums,
    index: Tensor,
    log_probs: Tensor,
    slopes: tuple[Tensor, Tensor],
    estimator: str,
    temperature: float,
) -> Gradient:
    """Of the log-probabilities [..., k] at ``index``, and the entropy [..., 1], times their ``slopes``."""
    weights, bonus = (x / temperature for x in slopes)
    probs, total = log_probs.exp(), 1 + sums.rest
    kept, centred = estimator_rule(torch, estimator, -weights, sums.logit_sum, probs)
    pull = (weights * centred).sum(-1, keepdim=True)
    push = _summed_by_action(weights * kept, index)
    surprise = torch.where(probs > 0, log_probs + sums.entropy(), 0)
    # Near π = 1, push - pull·π would cancel.
    chosen = torch.where(probs > 0.5, push - pull - pull * log_probs.expm1(), push - pull * probs)
    constant = (bonus * sums.weighted / total - pull) / total
    return Gradient(constant, -bonus / total, chosen - bonus * probs * surprise)


def _summed_by_action(values: Tensor, index: Tensor) -> Tensor:
    """An action may be named more than once."""
    if index.shape[-1] == 1:
        return values
    first = torch.searchsorted(index.sort().values, index.contiguous())
    return torch.zeros_like(values).scatter_add(-1, first, values).gather(-1, first)
