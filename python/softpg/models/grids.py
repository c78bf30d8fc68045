"""Tables and tile coding. Both find an observation's cell in one or more grids."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._support import checks
from softpg.models.base import FeatureMap, Features
from softpg.models.linear_map import LinearModel
from softpg.models.moments import Moments
from softpg.spaces import Layout

_MOST_MASKED_BYTES = 2**32
_REACH = 7.5  # Deviations. Coarse tiles generalise well, and many tilings keep the detail.


def _bits(cells: Array) -> float:
    return float(np.log2(cells).sum())


def _check_countable(cells: Array) -> None:
    """Even to count the cells of a grid of very many dimensions would take minutes."""
    if _bits(cells) > 256:
        raise MemoryError(
            f"a grid over observation_space would have about 2^{_bits(cells):.0f} cells, which "
            "would take more memory than there is. Use the model Linear or MLP."
        )


def is_bounded(low: Array, high: Array) -> Array:
    """Many environments write "no bound" as the largest float32."""
    return (np.abs(low) < 1e30) & (np.abs(high) < 1e30)


@dataclasses.dataclass(frozen=True)
class Grids:
    """In grid k, x[d] is in cell floor(clip((x[d] - low[d])·scale[d], 0, top[d]) + offsets[k, d])."""

    low: Array
    scale: Array
    top: Array
    cells: Array
    offsets: Array

    @property
    def size(self) -> int:
        """The cells of one grid."""
        return math.prod(int(count) for count in self.cells)

    @property
    def table(self) -> Array:
        return np.vstack([self.low, self.scale, self.top, self.cells, self.offsets])

    def __call__(self, found: Features, observations: Array) -> Kernel:
        count = len(self.offsets)
        found.rows[count:] = count * self.size  # The bias, if there is one.
        if count * self.size == 1:
            found.rows[0] = 0
            return buffers.nothing
        return _core.locate(
            batch=found.batch,
            observations=observations,
            rows=found.rows[:count],
            **vars(self),
        )


@dataclasses.dataclass(frozen=True)
class Tabular(LinearModel):
    """A row of logits and a value for each discrete observation.

    A table that would pass 4 GiB leaves out a Dict's entry "action_mask", unless ``keeps_mask``.
    """

    keeps_mask: bool = False

    def __post_init__(self) -> None:
        if not checks.flag("keeps_mask", self.keeps_mask):
            del vars(self)[
                "keeps_mask"
            ]  # Folders know a model by its vars, and a plain table by none.

    def __repr__(self) -> str:
        return f"Tabular({'keeps_mask=True' * self.keeps_mask})"

    def feature_map(self, layout: Layout, learners: int | None = None) -> FeatureMap:
        if not layout.discrete.all():
            raise ValueError(
                f"model Tabular needs discrete observations, got {layout.space}: use Tiles or Linear"
            )
        cells = layout.high - layout.low + 1
        if (part := layout.mask_part) is not None and not self.keeps_mask:
            # Each action doubles the table, for a mask that nearly always follows from the rest.
            row_bytes = 8 * (len(cells[part]) + 1)
            if _bits(cells) > math.log2(_MOST_MASKED_BYTES / row_bytes):
                cells[part] = 1
        _check_countable(cells)
        grids = Grids(
            layout.low, np.ones(layout.size), cells - 1, cells, np.zeros((1, layout.size))
        )
        return FeatureMap(grids.size, 1, grids, grids.table, constant=slice(None))


@dataclasses.dataclass(frozen=True)
class Tiles(LinearModel):
    """Tile coding: ``tilings`` shifted grids with ``tiles`` cells from ``low`` to ``high``.

    ``tiles``, ``low`` and ``high`` are one number, or one for each real number of an observation.
    The bounds default to the space's, and what lies past them is in the edge tile. Discrete parts
    of an observation are never blurred. With the bias, tilings + 1 features are active, each at
    1 / (tilings + 1).
    """

    tiles: int | Sequence[int] = 4
    tilings: int = 8
    low: float | Sequence[float] | None = None
    high: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        tiles = checks.real_array("tiles", self.tiles)
        counts = tuple(checks.whole("tiles", count) for count in tiles.ravel().tolist())
        plain: dict[str, object] = {
            "tiles": counts if tiles.ndim else counts[0],
            "tilings": checks.whole("tilings", self.tilings, high=4096),
        }
        for name in ("low", "high"):
            if getattr(self, name) is not None:
                bound = checks.reals(name, getattr(self, name))
                plain[name] = tuple(bound.ravel().tolist()) if bound.ndim else float(bound)
        vars(self).update(plain)

    def feature_map(self, layout: Layout, learners: int | None = None) -> FeatureMap:
        real = ~layout.discrete
        low, high, moments = self._ranges(layout, learners)
        tiles = checks.stretched("tiles", np.array(self.tiles), low[real].shape)
        scale, cells = np.ones(layout.size), high - low + 1
        scale[real], cells[real] = tiles / np.where(low < high, high - low, 1)[real], tiles + 1
        _check_countable(cells)
        # Shifts in the ratio 1, 3, 5, ... keep the tilings off the diagonal.
        offsets = np.zeros((self.tilings, layout.size))
        shifts = np.outer(np.arange(self.tilings), 2 * np.arange(real.sum()) + 1)
        offsets[:, real] = shifts % self.tilings / self.tilings
        # The upper bound belongs to the last tile, rather than starting one that nothing else is in.
        grids = Grids(low, scale, cells - 1 - 1e-6 * real, cells, offsets)
        active = self.tilings + 1
        encoder = grids if moments is None else functools.partial(_standardising, moments, grids)
        return FeatureMap(
            self.tilings * grids.size + 1,
            active,
            encoder,
            grids.table,
            scale=1 / active,
            moments=moments,
        )

    def _ranges(self, layout: Layout, learners: int | None) -> tuple[Array, Array, Moments | None]:
        """The bounds of what the grids read. With moments, those of a real number are ± 1."""
        real = ~layout.discrete
        low, high = layout.low.copy(), layout.high.copy()
        for name, bound, given in (("low", low, self.low), ("high", high, self.high)):
            if given is not None:
                bound[real] = checks.stretched(name, np.array(given), bound[real].shape)
        is_given = self.low is not None or self.high is not None
        if is_given and not (low < high)[real].all():
            raise ValueError(f"Tiles needs low < high in every dimension, got {low} and {high}")
        if learners is not None and real.any() and (self.low is None or self.high is None):
            moments = Moments(learners, _REACH * real, 1.0, low=low, high=high)
            return np.where(real, -1, low), np.where(real, 1, high), moments
        if not is_bounded(low, high).all():
            raise ValueError(
                f"without normalize, Tiles needs finite bounds, but the space runs from {low} to "
                f"{high}: pass the range that matters as Tiles(low=..., high=...)"
            )
        return low, high, None


def _standardising(moments: Moments, grids: Grids, found: Features, observations: Array) -> Kernel:
    standard, batch = buffers.rows(*observations.shape), found.batch
    keep = (
        buffers.nothing
        if found.numbers is None
        else buffers.elementwise("positive", batch, found.numbers, observations)
    )
    standardise = moments.standardiser(batch, observations, standard)
    return buffers.in_turn(keep, standardise, grids(found, standard))
