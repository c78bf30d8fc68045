"""Options as plain JSON values, by which a folder knows its experiment, and as axis labels."""

import dataclasses
import functools
import hashlib
import inspect
import json
import math
import numbers
import types
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from softpg.lanes import Array
from softpg.mdp import FiniteMDP
from softpg.models import Model

# Their code is known by name. It is not the user's to change, and an upgrade may reword it.
_LIBRARIES = ("gymnasium.", "softpg.", "builtins.", "typing.", "abc.")
_CONSTANT = (str, numbers.Real, tuple, np.ndarray)


def text(plain: object) -> str:
    return json.dumps(plain, sort_keys=True)


def digest(plain: object) -> str:
    return hashlib.sha256(text(plain).encode()).hexdigest()[:16]


def to_plain(value: Any, seen: tuple[int, ...] = ()) -> Any:
    """Equal options give equal results: 1 and 1.0, say, or a tuple and an array."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real):
        number: Any = value
        if 1e308 < abs(number) < math.inf:  # A float may not hold it.
            return int(number)
        return int(number) if abs(number) < 2**64 and number % 1 == 0 else float(number)
    if id(value) in seen:
        return "..."
    inner = functools.partial(to_plain, seen=(*seen, id(value)))
    if isinstance(value, np.ndarray):
        if value.size > 1000 and value.dtype != object:
            return f"array {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
        return inner(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=text)
    if isinstance(value, Model) and dataclasses.is_dataclass(value):
        return {"name": type(value).__name__, **inner(vars(value))}
    name = (
        value.id if isinstance(value, EnvSpec) else getattr(value, "__name__", type(value).__name__)
    )
    return {"name": name, "fingerprint": digest(inner(_contents(value)))}


def _contents(value: Any) -> Any:
    """What makes an object behave as it does, as far as can be seen."""
    if isinstance(value, FiniteMDP):
        return [value.table, value.noise, value.max_episode_steps]
    if isinstance(value, EnvSpec):
        maker: Any = value.entry_point
        if isinstance(maker, str) and not maker.startswith(_LIBRARIES):
            maker = load_env_creator(maker)
        return [maker, value.kwargs, value.max_episode_steps, value.additional_wrappers]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return [value.co_code.hex(), value.co_consts, value.co_names]
    if isinstance(value, types.FunctionType):
        used = inspect.getclosurevars(value)
        neighbours = {
            name: item
            for name, item in used.globals.items()
            if isinstance(item, _CONSTANT) or getattr(item, "__module__", None) == value.__module__
        }
        return [_code(value), value.__defaults__, value.__kwdefaults__, used.nonlocals, neighbours]
    if isinstance(value, type):
        own = [base for base in value.__mro__ if not f"{base.__module__}.".startswith(_LIBRARIES)]
        members = [(key, item) for base in own for key, item in vars(base).items()]
        return [value.__qualname__] + [
            (key, item)
            for key, item in members
            if inspect.isfunction(item)
            or (isinstance(item, _CONSTANT) and not key.startswith("__"))
        ]
    if isinstance(value, types.ModuleType) or not hasattr(value, "__dict__"):
        return repr(value).split(" at 0x")[0].split(" from '")[0]
    return [type(value), vars(value)]


def _code(function: types.FunctionType) -> Any:
    """Source outlasts a Python version, but a lambda's is its whole line, and may be missing."""
    if function.__name__ != "<lambda>":
        try:
            return inspect.getsource(function)
        except OSError:
            pass
    return function.__code__


def label(plain: Any) -> str:
    if isinstance(plain, dict) and "name" in plain:
        shown = {
            k: v for k, v in plain.items() if k not in ("name", "fingerprint") and v is not None
        }
        inside = ", ".join(f"{key}={label(item)}" for key, item in sorted(shown.items()))
        return f"{plain['name']}({inside})" if inside else str(plain["name"])
    return str(plain)


def coordinate(plains: list[Any]) -> Array:
    """An axis's values: numbers or flags if they all are, and otherwise distinct labels."""
    kinds = set(map(type, plains))
    if kinds <= {int, float} or kinds == {bool}:
        return np.array(plains)
    labels = [label(plain) for plain in plains]
    return np.array(
        [
            name if labels.count(name) == 1 else f"{name} {digest(plain)[:6]}"
            for name, plain in zip(labels, plains, strict=True)
        ]
    )
