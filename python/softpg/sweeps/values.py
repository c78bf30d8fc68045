"""Options as plain JSON values, by which a folder knows its experiment, and as axis labels."""

import collections
import dataclasses
import functools
import hashlib
import json
import math
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from softpg._engine.buffers import Array
from softpg.estimators import Estimator
from softpg.mdp import FiniteMDP, Phases
from softpg.models import Model

# A deeper or larger structure is an object like any other, which a folder knows by its hash.
_DEEPEST = 32
_MOST_CONTAINERS = 100_000


def text(plain: object) -> str:
    return json.dumps(plain, sort_keys=True)


def digest(plain: object) -> str:
    return hashlib.sha256(text(plain).encode()).hexdigest()[:16]


class _TooLargeError(Exception):
    pass


def to_plain(
    value: Any, identify: Callable[[Any], str | None] = lambda _: None, swept: Collection[str] = ()
) -> Any:
    """Equal options give equal results: 1 and 1.0, say, or a tuple and an array.

    Any other object becomes its name, with the fingerprint that ``identify`` gives it, if any.
    """
    containers = 0

    def named(item: Any) -> dict[str, str]:
        name = item.id if isinstance(item, EnvSpec) else getattr(item, "__name__", None)
        plain = {"name": name if isinstance(name, str) else type(item).__name__}
        if (found := identify(item)) is None:
            return plain
        return plain | {"fingerprint": found} | ({"shown": x} if (x := _shown(item, swept)) else {})

    def convert(item: Any, depth: int) -> Any:
        nonlocal containers
        if item is None or isinstance(item, str | numbers.Real | np.bool_):
            return _scalar(item)
        if (containers := containers + 1) > _MOST_CONTAINERS or depth > _DEEPEST:
            raise _TooLargeError
        inner = _container(item, lambda member: convert(member, depth + 1))
        return named(item) if inner is NotImplemented else inner

    try:
        return convert(value, 0)
    except _TooLargeError:
        return named(value)


def _shown(item: Any, swept: Collection[str]) -> str | None:
    """The label of something that is known by its options, if those are short and not swept."""
    if isinstance(item, Estimator):
        name, options = type(item).__name__, item.options
    elif isinstance(item, functools.partial) and hasattr(item.func, "__name__"):
        name, options = item.func.__name__, item.keywords  # type: ignore[assignment]
    else:
        return None
    short = {
        k: _scalar(x)
        for k, x in options.items()
        if isinstance(x, str | numbers.Real) and k not in swept
    }
    return f"{name}({describe(short)})" if short else name


def _scalar(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    value = value.item() if isinstance(value, np.generic) else value
    if 1e308 < abs(value) < math.inf:  # A float may not hold it.
        return int(value)
    return int(value) if abs(value) < 2**64 and value % 1 == 0 else float(value)


def _container(value: Any, inner: Callable[[Any], Any]) -> Any:
    if isinstance(value, np.ndarray):
        if value.size > 1000 and value.dtype != object:
            return f"array {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
        return inner(value.tolist())
    if isinstance(value, Mapping):
        keys = [str(key) for key in value]
        if any(" at 0x" in key for key in keys):  # Another process would give other addresses.
            return NotImplemented
        return dict(zip(keys, map(inner, value.values()), strict=True))
    if isinstance(value, list | tuple) or (isinstance(value, range) and not value[10**6 :]):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=text)
    if isinstance(value, Model) and dataclasses.is_dataclass(value):
        return {"name": type(value).__name__, **inner(vars(value))}
    if isinstance(value, FiniteMDP):
        table = inner([value.table, value.noise, value.max_episode_steps])
        return {"name": type(value).__name__, "fingerprint": digest(table)}
    if isinstance(value, Phases):
        parts = inner([value.mdps, value.steps, value.max_episode_steps])
        return {"name": type(value).__name__, "fingerprint": digest(parts)}
    return NotImplemented


def has_objects(value: Any) -> bool:
    """Whether it holds anything that plain values cannot describe, such as a function."""
    found: list[Any] = []
    to_plain(value, found.append)
    return bool(found)


def by_name(plain: Any) -> Any:
    """Without the fingerprints of functions and other objects."""
    if isinstance(plain, list):
        return [by_name(item) for item in plain]
    if not isinstance(plain, dict) or plain.get("name") in (FiniteMDP.__name__, Phases.__name__):
        return plain
    if plain.keys() - {"shown"} == {"name", "fingerprint"}:
        return {"name": plain["name"]}
    return {key: by_name(item) for key, item in plain.items()}


def describe(setting: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={label(plain)}" for key, plain in setting.items())


def is_choice(plain: Any) -> bool:
    """Whether it is one of several agents or environments."""
    return isinstance(plain, dict) and plain.keys() == {"label", "choice", "options"}


def label(plain: Any) -> str:
    if is_choice(plain):
        return str(plain["label"])
    if isinstance(plain, dict) and plain.keys() == {"name", "fingerprint", "shown"}:
        return str(plain["shown"])
    if isinstance(plain, dict) and "name" in plain:
        shown = {
            k: v for k, v in plain.items() if k not in ("name", "fingerprint") and v is not None
        }
        inside = describe(dict(sorted(shown.items())))
        return f"{plain['name']}({inside})" if inside else str(plain["name"])
    return str(plain)


def coordinate(plains: list[Any]) -> Array:
    """An axis's values: numbers or flags if they all are, and otherwise distinct labels."""
    kinds = set(map(type, plains))
    if (kinds <= {int, float} and not any(1e308 < abs(x) < math.inf for x in plains)) or kinds == {
        bool
    }:
        axis = np.array(plains)
        return axis.astype(float) if axis.dtype == object else axis
    labels = [label(plain) for plain in plains]
    counts = collections.Counter(labels)
    return np.array(
        [
            name if counts[name] == 1 else f"{name} {digest(plain)[:6]}"
            for name, plain in zip(labels, plains, strict=True)
        ]
    )
