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


def default_model(layout: Layout) -> Model:
    """A table for discrete observations, tiles for up to six bounded numbers, and else linear."""
    if layout.discrete.all():
        return Tabular()
    if (
        layout.size <= 6
        and not layout.discrete.any()
        and np.all(is_bounded(layout.low, layout.high))
    ):
        return Tiles()
    return Linear()
