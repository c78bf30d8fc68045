"""Linear models, on the observation itself or on a user's features of it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softpg._engine.buffers import Array, Kernel
from softpg._support import checks
from softpg.models.base import FeatureMap, Features
from softpg.models.linear_map import LinearModel
from softpg.spaces import Layout


@dataclasses.dataclass(frozen=True)
class Linear(LinearModel):
    """Logits and a value that are linear in the observation, with a bias.

    Discrete parts are one-hot encoded. ``features``, if given, maps one observation to the vector
    to use in its place. It is called once on the middle of the space, to find that vector's size.
    """

    features: Callable[[Any], ArrayLike] | None = None

    def __post_init__(self) -> None:
        if self.features is not None and not callable(self.features):
            raise TypeError(
                f"features must be a function of one observation, got {self.features!r}"
            )

    def feature_map(self, layout: Layout) -> FeatureMap:
        if self.features is None:
            return plain_feature_map(layout)
        return _custom_feature_map(layout, self.features)


def plain_feature_map(layout: Layout) -> FeatureMap:
    """One active feature for each number of an observation, then the bias."""
    real, discrete = np.flatnonzero(~layout.discrete), np.flatnonzero(layout.discrete)
    values_each = layout.high[discrete] - layout.low[discrete] + 1
    if (count := values_each.sum()) > 2**62:
        raise MemoryError(f"observation_space would take {count:.3g} one-hot features")
    sizes = np.ones(layout.size, np.int64)
    sizes[discrete] = values_each
    first_rows = np.append(0, np.cumsum(sizes))
    shifts = (first_rows[discrete] - layout.low[discrete])[:, None]

    def encoder(found: Features, observations: Array) -> Kernel:
        found.rows[:] = first_rows[:, None]
        found.values[:] = 1
        values = found.values[:-1]

        def encode_mixed() -> None:
            values[real] = observations[real]
            cells = observations[discrete].clip(
                layout.low[discrete, None], layout.high[discrete, None]
            )
            found.rows[discrete] = cells + shifts

        return encode_mixed if len(discrete) else lambda: values.__setitem__(..., observations)

    table = np.zeros((4, layout.size))  # All zero for a real number.
    table[:, discrete] = np.array([layout.low, np.ones(layout.size), sizes - 1, sizes])[:, discrete]
    return FeatureMap(int(first_rows[-1]) + 1, layout.size + 1, encoder, table, valued=True)


def _custom_feature_map(layout: Layout, features: Callable[[Any], ArrayLike]) -> FeatureMap:
    name = "the result of features"
    middle = (layout.low.clip(-1e30) + layout.high.clip(max=1e30)) / 2
    middle = np.where(np.abs(middle) < 1e29, middle, np.clip(0, layout.low, layout.high))
    probe = layout.observation(np.where(layout.discrete, np.floor(middle), middle))
    size = checks.real_array(name, features(probe)).size

    def encoder(found: Features, observations: Array) -> Kernel:
        found.rows[:] = np.arange(size + 1)[:, None]
        found.values[:] = 1
        count, active = found.batch.samples, found.batch.active

        def encode() -> None:
            for sample in range(count) if active is None else np.flatnonzero(active):
                vector = checks.reals(name, features(layout.observation(observations[:, sample])))
                found.values[:-1, sample] = checks.shaped(name, vector.ravel(), (size,))

        return encode

    return FeatureMap(size + 1, size + 1, encoder, np.zeros((4, size)), valued=True)
