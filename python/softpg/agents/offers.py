"""The candidates that a decision is offered: checked, and padded to one length."""

import math
from typing import Any, NamedTuple

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import checks, memory
from softpg.actions import MOST_CANDIDATES, Candidates
from softpg.agents.decisions import taking_part
from softpg.spaces import Layout, narrowed

_LARGEST = 1e150  # The square of more would overflow in the running moments.


class Offers(NamedTuple):
    """Checked lists, for a batch of decisions."""

    rows: Array
    """[decisions, longest list, features], which is 0 past a list's end."""
    counts: Array

    @property
    def longest(self) -> int:
        return int(self.rows.shape[1])

    def present(self) -> Array:
        return np.arange(self.longest) < self.counts[:, None]

    def legal(self, layout: Layout, vectors: Array, mask: Any, used: Array | None = None) -> Array:
        """[decisions, longest]: the candidates that exist, and that no mask rules out."""
        present = self.present()
        if (
            isinstance(mask, list | tuple)
            and [*map(np.size, mask)] == self.counts.tolist()
            and all(map(np.ndim, mask))
        ):
            mask, lists = np.zeros(present.shape, bool), mask
            mask[present] = checks.flags("mask", np.concatenate(lists))
        allowed = layout.legal(vectors, mask, present.shape, used)
        return present if allowed is None else narrowed(present, allowed, present.shape, used)


def features_of(space: Any, candidates: Any) -> int:
    """Raises unless candidates are given just when the space has them."""
    if not isinstance(space, Candidates):
        if candidates is not None:
            raise TypeError(f"candidates is for the action space pg.Candidates, not for {space}")
        return 0
    if candidates is None:
        raise TypeError(f"candidates is needed, as an array [n, {space.features}]")
    return space.features


def checked(space: Any, candidates: Any, count: int | None, active: Any) -> tuple[Any, int]:
    """What ``act`` was given, for one decision or for ``count``, and the longest list's length."""
    features = features_of(space, candidates)
    if count is None:
        return (rows := one(candidates, features)), len(rows)
    return (
        offers := batch(candidates, features, count, taking_part(active, count))
    ), offers.longest


def one(candidates: Any, features: int, name: str = "candidates") -> Array:
    """[n, features]."""
    if (
        type(candidates) is np.ndarray
        and candidates.ndim == 2
        and candidates.shape[1] == features
        and 0 < len(candidates) <= MOST_CANDIDATES
        and candidates.dtype.kind == "f"
        and float(np.vdot(candidates, candidates)) < 1e300
    ):
        return candidates
    rows = checks.real_array(name, candidates)
    if rows.shape[:1] == (0,):
        raise ValueError(f"{name} must hold at least one candidate to choose from")
    rows = rows[:, None] if rows.ndim == features == 1 else rows
    if rows.shape[1:] != (features,):
        raise ValueError(f"{name} must have shape [n, {features}], got shape {rows.shape}")
    checks.whole(f"the number of {name}", len(rows), high=MOST_CANDIDATES)
    return checks.reals(name, rows, -_LARGEST, _LARGEST)


def each(candidates: Any, features: int, count: int, used: Array | None = None) -> list[Array]:
    """The lists of ``count`` decisions. Those that are not ``used`` may be anything."""
    if not isinstance(candidates, list | tuple):
        candidates = np.asarray(candidates)
    if getattr(candidates, "ndim", 1) == 0 or len(candidates) != count:
        raise ValueError(f"candidates must have a list for each of the {count} decisions")
    return [
        one(rows, features, f"candidates[{i}]")
        if used is None or used[i]
        else np.zeros((1, features))
        for i, rows in enumerate(candidates)
    ]


def padded(lists: list[Array]) -> Offers:
    counts = np.array([*map(len, lists)], np.int32)
    shape = len(lists), int(counts.max()), lists[0].shape[1]
    memory.require(8 * math.prod(shape), "the candidates", "Offer fewer at once.")
    offers = Offers(np.zeros(shape), counts)
    offers.rows[offers.present()] = np.concatenate(lists)
    return offers


def batch(candidates: Any, features: int, count: int, used: Array | None = None) -> Offers:
    """From an array [decisions, n, features], or from lists of any lengths."""
    if isinstance(candidates, np.ndarray) and candidates.shape[::2] == (count, features):
        rows = candidates if used is None else np.where(used[:, None, None], candidates, 0)
        one(rows[0], features)
        rows = checks.reals("candidates", rows, -_LARGEST, _LARGEST)
        return Offers(rows, np.full(count, rows.shape[1], np.int32))
    return padded(each(candidates, features, count, used))
