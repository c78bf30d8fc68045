"""Models turn observations into logits and values, and logit gradients into weight updates."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from softpg._support import checks
from softpg.models.base import FeatureMap, Features, Model, Parameters, Samples
from softpg.models.grids import Tabular, Tiles, is_bounded
from softpg.models.linear import Linear
from softpg.models.mlp import MLP
from softpg.spaces import Layout

MODELS: dict[str, type[Model]] = {model.__name__: model for model in (Tabular, Tiles, Linear, MLP)}

_TABLE_BITS = {True: 22, False: 28}  # Under the textbook update, whatever table could be had.
_TILE_BITS = 14  # Six real numbers.
_MOST_DIMENSIONS = 64

__all__ = [
    "MLP",
    "MODELS",
    "FeatureMap",
    "Features",
    "Linear",
    "Model",
    "Parameters",
    "Samples",
    "Tabular",
    "Tiles",
    "default_model",
    "model_from",
]


def model_from(given: Any, changes: Mapping[str, Any] | None = None) -> Model:
    """A model from itself, its name, or a mapping such as {"name": "Tiles", "tiles": 8}."""
    if isinstance(given, Model) and not changes:
        return given
    if isinstance(given, Model):
        given = {"name": type(given).__name__, **vars(given)}
    if not isinstance(given, str | Mapping):
        raise TypeError(
            f"model must be a name or an instance such as softpg.Tabular(), got {given!r}"
        )
    options = {**({"name": given} if isinstance(given, str) else given), **(changes or {})}
    kind: Any = MODELS[checks.one_of("the model's name", options.pop("name", None), MODELS)]
    for name in options:
        known = [field.name for field in dataclasses.fields(kind)]
        checks.one_of(f"an option of {kind.__name__}", name, ["name", *known])
    model: Model = kind(**options)
    return model


def default_model(layout: Layout, normalizes: bool) -> Model:
    """A table if one fits, tiles for a few numbers whose range is or will be known, else linear."""
    real = ~layout.discrete
    bits = np.log2(np.where(real, Tiles.tiles + 1, layout.high - layout.low + 1))  # type: ignore[operator]
    if not real.any():
        if layout.mask_part is not None:
            bits[layout.mask_part] = 0
        fits = bits.sum() <= _TABLE_BITS[normalizes] or np.count_nonzero(bits) == 1
        return Tabular() if fits and layout.size <= _MOST_DIMENSIONS else Linear()
    is_known = normalizes or (real.all() and is_bounded(layout.low, layout.high).all())
    if not (is_known and bits.sum() <= _TILE_BITS and layout.size <= _MOST_DIMENSIONS):
        return Linear()
    # With more dimensions, broader tiles must carry over to the many states that are seldom seen.
    return Tiles(3, 16) if normalizes and real.sum() > 2 else Tiles()
