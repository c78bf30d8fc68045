"""The buffers that population kernels work on: [lines, samples], with samples along SIMD lanes."""

import math
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Kernel: TypeAlias = Callable[[], Any]
"""A step bound to its buffers."""

CACHE_LINE = 64
_HUGE_PAGE = 2**21
_SPARSELY_USED = 2**30  # Most of such a table is never visited, so it gets small pages.


class Batch(NamedTuple):
    """Who takes part in a kernel. Without ``owners``, sample i belongs to learner i."""

    samples: int
    active: Array | None
    owners: Array | None
    learners: int

    @classmethod
    def of(cls, owners: Array, learners: int) -> "Batch":
        return cls(len(owners), None, owners.astype(np.int32, copy=False), learners)

    def per_sample(self, per_learner: Array) -> Array:
        return per_learner if self.owners is None else per_learner[self.owners]


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Zeros that start on a cache line or, if they are many, on a huge page."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > _SPARSELY_USED:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        return np.frombuffer(pages, dtype).reshape(shape)
    # NumPy asks for huge pages from 4 MiB up. Spare pages that are never touched cost nothing.
    boundary, spare = (_HUGE_PAGE, 2 * _HUGE_PAGE) if size > 2**18 else (CACHE_LINE, CACHE_LINE)
    memory = np.zeros(size + spare, np.uint8)
    start = -memory.ctypes.data % boundary
    return memory[start : start + size].view(dtype).reshape(shape)


def lines(count: int, samples: int, dtype: DTypeLike = np.float64) -> Array:
    """[count, samples] zeros, each line an odd number of cache lines from the next.

    Lines a power of two apart would compete for the same few places in the cache.
    """
    per_cache_line = CACHE_LINE // np.dtype(dtype).itemsize
    stride = (-(-samples // per_cache_line) | 1) * per_cache_line
    return aligned((count, stride), dtype)[:, :samples]


def line(samples: int, dtype: DTypeLike = np.float64, fill: Any = None) -> Array:
    array: Array = lines(1, samples, dtype)[0]
    if fill is not None:
        array[:] = fill
    return array


def nothing() -> None:
    """The step for work that is not needed."""


def in_turn(*steps: Kernel) -> Kernel:
    """One step that runs several."""
    needed = [step for step in steps if step is not nothing]
    if len(needed) < 2:
        return needed[0] if needed else nothing

    first, rest = needed[0], in_turn(*needed[1:])

    def run() -> None:
        first()
        rest()

    return run


class Exchange:
    """What passes between a batch of environments and an agent in one step."""

    def __init__(self, batch: Batch, observation_size: int, actions: Array, choices: int) -> None:
        self.batch = batch
        self.observations = lines(observation_size, batch.samples)
        self.mask = lines(choices, batch.samples, bool)
        self.masked = False
        """Whether ``mask`` applies."""
        self.actions = actions
        self.rewards = line(batch.samples)
        self.terminated = line(batch.samples, bool)
        self.truncated = line(batch.samples, bool)
        self.reached = lines(observation_size, batch.samples)
        """The observations that the step led to, before any reset."""

    @property
    def active(self) -> Array:
        assert self.batch.active is not None
        return self.batch.active
