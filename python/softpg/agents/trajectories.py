"""The past steps of a track, for algorithms that learn from more than the latest."""

import numpy as np

from softpg import _core, memory
from softpg.lanes import Array, Batch
from softpg.models import Samples

TERM, DECAY = 0, 1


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
            "Set a time limit, use fewer learners, or learn from shorter stretches.",
        )
        for name in ("reals", "integers"):
            kept = getattr(self, name)
            # Time comes first in memory, so that short episodes stay close together.
            grown = np.empty((capacity, samples, kept.shape[2]), kept.dtype).swapaxes(0, 1)
            grown[:, :old] = kept
            setattr(self, name, grown)
        self._bind()

    def share(self, other: "Trajectories") -> None:
        """Appends to another's storage from now on, which must never need to grow."""
        self.lengths, self.reals, self.integers = other.lengths, other.reals, other.integers
        self._bind()

    def _bind(self) -> None:
        self._capacity = self.reals.shape[1]
        self._append = _core.remember(
            terms=self._terms, decays=self._decays, **self._buffers(self._now)
        )

    def _buffers(self, samples: Samples) -> dict[str, object]:
        return {
            "batch": samples.batch,
            "reals": samples.reals,
            "integers": samples.integers,
            "kept_reals": self.reals.swapaxes(0, 1),
            "kept_integers": self.integers.swapaxes(0, 1),
            "lengths": self.lengths,
        }

    def append(self) -> int:
        """Adds the current step to each active sample's trajectory, and returns the longest."""
        longest = self._append()
        if longest == self._capacity:
            self.reserve(2 * self._capacity + 1)
        return longest

    def set_last(self, chosen: Array, field: int, value: float) -> None:
        """Changes the TERM or the DECAY of the latest step of these trajectories."""
        chosen = chosen[self.lengths[chosen] > 0]
        self.reals[chosen, self.lengths[chosen] - 1, field] = value

    def drop_first(self, sample: int, count: int) -> None:
        self.lengths[sample] = kept = self.lengths[sample] - count
        for array in (self.reals, self.integers):
            array[sample, :kept] = array[sample, count : count + kept]

    def move(self, sources: Array, targets: Array) -> None:
        self.lengths[targets], self.lengths[sources] = self.lengths[sources], 0
        which, steps = np.nonzero(np.arange(self._capacity) < self.lengths[targets, None])
        for array in (self.reals, self.integers):
            array[targets[which], steps] = array[sources[which], steps]

    def _in_use(self) -> Array:
        return np.arange(self._capacity) < self.lengths[:, None]

    def contents(self) -> dict[str, Array]:
        used = self._in_use()
        return {"lengths": self.lengths, "reals": self.reals[used], "integers": self.integers[used]}

    def fill(self, contents: dict[str, Array]) -> None:
        """The reverse of ``contents``."""
        if contents["lengths"].min() < 0 or contents["lengths"].sum() != len(contents["reals"]):
            raise ValueError("the stored steps do not match their lengths")
        self.lengths[:] = contents["lengths"]
        if self.lengths.max() >= self._capacity:
            self.reserve(2 * int(self.lengths.max()) + 1)
        used = self._in_use()
        self.reals[used], self.integers[used] = contents["reals"], contents["integers"]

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
