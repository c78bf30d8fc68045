"""The past steps of a track, for algorithms that learn from more than the latest."""

import numpy as np

from softpg import _core, memory
from softpg.lanes import Array, Batch
from softpg.models import Samples


class Trajectories:
    """Each step is a sample with a term and a decay. It is recalled with the sum
    y[t] = term[t] + decay[t]·y[t+1], which is a return or an advantage as the terms are chosen.
    """

    def __init__(self, now: Samples, terms: Array, decays: Array) -> None:
        self._now = now
        self._terms = terms
        self._decays = decays
        samples = now.batch.samples
        self.lengths = np.zeros(samples, np.int32)
        self.reals = np.empty((samples, 0, len(now.reals) + 2))
        self.integers = np.empty((samples, 0, len(now.integers)), np.int32)
        self.step_bytes = 8 * self.reals.shape[2] + 4 * self.integers.shape[2]
        self.reserve(15)

    def reserve(self, capacity: int) -> None:
        samples, old, _ = self.reals.shape
        memory.require(
            samples * (capacity + old) * self.step_bytes,
            f"{samples:,} episode(s) of {capacity:,} steps",
            "Set a time limit, use fewer learners, or use ActorCritic, which stores no episodes.",
        )
        for name in ("reals", "integers"):
            kept = getattr(self, name)
            grown = np.empty((samples, capacity, kept.shape[2]), kept.dtype)
            grown[:, :old] = kept
            setattr(self, name, grown)
        self._capacity = capacity
        self._append = _core.remember(
            terms=self._terms, decays=self._decays, **self._buffers(self._now)
        )

    def _buffers(self, samples: Samples) -> dict[str, object]:
        return {
            "batch": samples.batch,
            "reals": samples.reals,
            "integers": samples.integers,
            "kept_reals": self.reals,
            "kept_integers": self.integers,
            "lengths": self.lengths,
        }

    def append(self) -> None:
        """Adds the current step to each active sample's trajectory."""
        if self._append() == self._capacity:
            self.reserve(2 * self._capacity + 1)

    def recall(self, chosen: Array) -> tuple[Samples, Array]:
        """The chosen trajectories end to end, and their sums."""
        now = self._now
        owners = chosen if now.batch.owners is None else now.batch.owners[chosen]
        batch = Batch.of(owners.astype(np.int32).repeat(self.lengths[chosen]), now.batch.learners)
        samples = Samples(
            batch,
            np.empty((len(now.reals), batch.samples)),
            np.empty((len(now.integers), batch.samples), np.int32),
            len(now.logits),
        )
        sums = np.empty(batch.samples)
        _core.recall(chosen=chosen, sums=sums, **self._buffers(samples))()
        return samples, sums
