"""The past steps of a track, for algorithms that learn from more than the latest."""

from typing import NamedTuple

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel
from softpg._support import memory
from softpg.models import Samples

TERM, DECAY = 0, 1
_SMALL_BYTES = 2**21  # Storage below this grows in large strides, which spares copying it.


class Recalled(NamedTuple):
    """Room for trajectories laid end to end."""

    steps: Samples
    sums: Array
    totals: Array
    """The first sum of each step's trajectory if that was asked for, and otherwise ``sums``."""

    @property
    def used(self) -> Array:
        """One number: the steps that were last recalled, or minus those that did not fit."""
        assert self.steps.batch.used is not None
        return self.steps.batch.used

    def filled(self) -> "Recalled":
        steps, batch, count = self.steps, self.steps.batch, self.used[0]
        assert batch.learner_index is not None
        batch = Batch.of(batch.learner_index[:count], batch.learners)
        steps = Samples(batch, steps.reals[:, :count], steps.integers[:, :count], len(steps.logits))
        return Recalled(steps, self.sums[:count], self.totals[:count])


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
            grown = buffers.unfilled((samples, capacity, kept.shape[2]), kept.dtype)
            grown[:, :old] = kept
            setattr(self, name, grown)
        self._bind()

    def share(self, other: "Trajectories") -> None:
        """Appends to another's storage from now on, which must never need to grow."""
        self.lengths, self.reals, self.integers = other.lengths, other.reals, other.integers
        self._bind()

    def _bind(self) -> None:
        self.capacity = self.reals.shape[1]
        self.store = _core.remember(
            batch=self._now.batch,
            terms=self._terms,
            decays=self._decays,
            **self._buffers(self._now),
        )
        """As ``append``, but the caller must ``grow`` the storage when that is full."""

    def _buffers(self, samples: Samples) -> dict[str, object]:
        return {
            "reals": samples.reals,
            "integers": samples.integers,
            "kept_reals": self.reals,
            "kept_integers": self.integers,
            "lengths": self.lengths,
        }

    def append(self) -> int:
        """Adds the current step to each active sample's trajectory, and returns the longest."""
        longest: int = self.store()
        if longest == self.capacity:
            self.grow()
        return longest

    def grow(self) -> None:
        factor = 8 if self.reals.nbytes < _SMALL_BYTES else 2
        self.reserve(factor * (self.capacity + 1) - 1)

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
        which, steps = np.nonzero(np.arange(self.lengths.max()) < self.lengths[targets, None])
        for array in (self.reals, self.integers):
            array[targets[which], steps] = array[sources[which], steps]

    def _in_use(self) -> Array:
        return np.arange(self.capacity) < self.lengths[:, None]

    def contents(self) -> dict[str, Array]:
        used = self._in_use()
        return {"lengths": self.lengths, "reals": self.reals[used], "integers": self.integers[used]}

    def fill(self, contents: dict[str, Array]) -> None:
        """The reverse of ``contents``."""
        if contents["lengths"].min() < 0 or contents["lengths"].sum() != len(contents["reals"]):
            raise ValueError("the stored steps do not match their lengths")
        self.lengths[:] = contents["lengths"]
        if self.lengths.max() >= self.capacity:
            self.reserve(2 * int(self.lengths.max()) + 1)
        used = self._in_use()
        self.reals[used], self.integers[used] = contents["reals"], contents["integers"]

    def room_for(self, steps: int, totals: bool = False) -> Recalled:
        now = self._now
        learner_index, used = np.zeros(steps, np.int32), np.zeros(1, np.int64)
        samples = Samples(
            Batch(steps, None, learner_index, now.batch.learners, used),
            buffers.unfilled_rows(len(now.reals), steps),
            buffers.unfilled_rows(len(now.integers), steps, np.int32),
            len(now.logits),
        )
        sums = np.empty(steps)
        return Recalled(samples, sums, np.empty(steps) if totals else sums)

    def recaller(self, batch: Batch, room: Recalled, **ends: Array) -> Kernel:
        """Binds the step that fills ``room`` from the batch's active trajectories, until these grow."""
        return _core.recall(
            batch=batch,
            steps=room.used,
            learner_index=room.steps.batch.learner_index,
            sums=room.sums,
            totals=None if room.totals is room.sums else room.totals,
            **self._buffers(room.steps),
            **ends,
        )

    def recall(self, chosen: Array, **ends: Array) -> tuple[Samples, Array]:
        """The trajectories that a mask chooses, end to end, and their sums."""
        room = self.room_for(int(self.lengths[chosen].sum()))
        self.recaller(self._now.batch._replace(active=chosen, used=None), room, **ends)()
        return room.steps, room.sums
