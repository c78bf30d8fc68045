"""Spaces and keys as plain JSON values, and back."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from gymnasium import spaces

from softpg.actions import Candidates
from softpg.spaces import Space


def describe_space(space: Any) -> dict[str, Any]:
    if isinstance(space, Candidates):
        return {"kind": "Candidates", "features": space.features}
    kinds = (
        spaces.Discrete,
        spaces.MultiDiscrete,
        spaces.MultiBinary,
        spaces.Box,
        spaces.Tuple,
        spaces.Dict,
    )
    kind = next(kind.__name__ for kind in kinds if isinstance(space, kind))
    if kind == "Tuple":
        return {"kind": kind, "parts": [*map(describe_space, space.spaces)]}
    if kind == "Dict":
        return {
            "kind": kind,
            "parts": [[describe_key(k), describe_space(v)] for k, v in space.spaces.items()],
        }
    names = {"Discrete": ("n", "start"), "MultiDiscrete": ("nvec", "start"), "Box": ("low", "high")}
    fields = {name: np.asarray(getattr(space, name)).tolist() for name in names.get(kind, ("n",))}
    return {"kind": kind, "dtype": space.dtype.name, **fields}


def build_space(plain: dict[str, Any]) -> Space:
    match plain["kind"]:
        case "Candidates":
            return Candidates(plain["features"])
        case "Tuple":
            return spaces.Tuple(map(build_space, plain["parts"]))
        case "Dict":  # From pairs, which Gymnasium does not reorder.
            return spaces.Dict(
                [(build_key(key), build_space(part)) for key, part in plain["parts"]]
            )
        case "Discrete":  # Older releases of Gymnasium take no dtype.
            dtype = {} if plain["dtype"] == "int64" else {"dtype": plain["dtype"]}
            return spaces.Discrete(plain["n"], start=plain["start"], **dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(plain["nvec"], plain["dtype"], start=plain["start"])
        case "MultiBinary":
            return spaces.MultiBinary(plain["n"])
    low, high = (np.array(plain[bound], plain["dtype"]) for bound in ("low", "high"))
    return spaces.Box(low, high, dtype=plain["dtype"])


def describe_key(key: Hashable) -> Any:
    if isinstance(key, tuple):
        return [*map(describe_key, key)]
    if isinstance(key, np.generic):
        key = key.item()
    if key is not None and not isinstance(key, str | int | float):
        raise TypeError(
            f"a key can be saved only if it is made of numbers, strings and tuples, got {key!r}"
        )
    return key


def build_key(plain: Any) -> Any:
    return tuple(map(build_key, plain)) if isinstance(plain, list) else plain
