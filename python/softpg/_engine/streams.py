"""Random streams: two lines of xoroshiro128++ state, with one column per stream."""

import secrets

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch
from softpg._support import checks

_GOLDEN = 0x9E3779B97F4A7C15


def mix(words: Array, salt: int = 1) -> Array:
    """SplitMix64's output function, which is one-to-one and spreads each bit over all the others."""
    words = words + np.uint64(salt * _GOLDEN % 2**64)
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)


def _keyed(first: Array, second: Array) -> Array:
    """Streams from pairs of words. Different pairs give different, unrelated streams."""
    second = mix(second ^ mix(first), 2)
    first = mix(first ^ second, 3)
    streams = buffers.rows(2, len(first), np.uint64)
    streams[0], streams[1] = first, mix(second ^ first, 4)
    return streams


def from_seed(seed: object, count: int) -> Array:
    """``count`` streams, from one seed or from one each.

    A stream with a seed of its own is the first that the same seed would give to many.
    """
    if seed is None:
        seed = secrets.randbits(64)
    if isinstance(seed, np.ndarray) and seed.dtype == np.uint64 and seed.ndim == 1:
        seeds = seed
    elif np.ndim(seed) == 0:  # type: ignore[arg-type]
        return _keyed(np.full(count, _word(seed), np.uint64), np.arange(count, dtype=np.uint64))
    else:
        seeds = np.array([_word(each) for each in seed], np.uint64)  # type: ignore[attr-defined]
    return _keyed(checks.shaped("seed, if not one number,", seeds, (count,)), np.zeros_like(seeds))


def _word(seed: object) -> int:
    return checks.whole("seed", seed, 0, 2**64 - 1)


def spawn(parents: Array, each: int = 1) -> Array:
    """``each`` new streams for every parent. The parents move on, so a second call gives others."""
    first, second = np.repeat(parents, each, axis=1)
    parents[:] = _keyed(parents[0], parents[1])
    siblings = np.tile(np.arange(each, dtype=np.uint64), parents.shape[1])
    return _keyed(mix(first, 5), second ^ mix(siblings, 6))


class Generator:
    """A SplitMix64 stream per learner, for draws whose number differs from learner to learner."""

    def __init__(self, parents: Array) -> None:
        self.words = spawn(parents)[0].copy()

    def uniform(self, learner_index: Array, count: int = 1) -> Array:
        """[count, samples] numbers in (0, 1), each sample's from its learner's stream."""
        out = np.empty((count, len(learner_index)))
        _core.draw(batch=Batch.of(learner_index, len(self.words)), words=self.words, out=out)()
        return out
