"""Sweeps as TOML files."""

import importlib
import json
import os
import sys
import tomllib
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from softpg._support import checks
from softpg.sweeps.experiment import Experiment

_KEYS = ("agent", "env", "grid", "params", "env_params", "seeds", "steps", "episodes", "bins")
_MOST_VALUES = 100_000


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The arguments of ``sweep`` that a file stands for."""
    data = Path(path).read_bytes()
    try:
        arguments = tomllib.loads(data.decode(json.detect_encoding(data), "replace"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    for key in arguments:
        checks.one_of(f"a key of {path}", key, _KEYS)
    for key in ("agent", "env"):
        if not isinstance(arguments.get(key), str):
            raise ValueError(f"{path} must name the {key} in quotes, above any [table]")
    home = Path(path).absolute().parent
    for key in ("agent", "env"):
        if ":" in arguments[key]:
            arguments[key] = imported(arguments[key], home)
    for name in ("params", "env_params"):
        if isinstance(table := arguments.get(name), dict):
            prefix = "env." * (name == "env_params")
            arguments[name] = {key: _value(prefix + key, x, home) for key, x in table.items()}
    if isinstance(grid := arguments.get("grid"), dict):
        arguments["grid"] = {key: _axis(key, items, home) for key, items in _flat(grid).items()}
    return arguments


def experiment(path: str | os.PathLike[str]) -> Experiment:
    return Experiment(**read(path))


def _flat(grid: dict[str, Any]) -> dict[str, Any]:
    """TOML reads an unquoted env.noise as a table within a table."""
    flat = {}
    for key, items in grid.items():
        nested = key in ("env", "model", "estimator") and isinstance(items, dict)
        for name, axis in items.items() if nested else [("", items)]:
            if (full := f"{key}.{name}" if nested else key) in flat:
                raise ValueError(f"the grid has {full} twice")
            flat[full] = axis
    return flat


def _axis(key: str, items: Any, home: Path) -> Any:
    if isinstance(items, dict):
        return _log_range(f"grid.{key}", items)
    return [_value(key, item, home) for item in items] if isinstance(items, list) else items


def _log_range(name: str, given: dict[str, Any]) -> list[float]:
    powers = "powers_of" in given
    keys = ("powers_of", "from", "to", "step") if powers else ("from", "to", "count")
    given = {"step": 1, **given} if powers else given
    for key in given:
        checks.one_of(f"a key of the range {name}", key, dict.fromkeys((*keys, "powers_of")))
    if missing := [key for key in keys if key not in given]:
        raise ValueError(f"the range {name} needs {' and '.join(missing)}")
    first, last = (checks.real(f"{name}.{key}", given[key]) for key in ("from", "to"))
    if powers:
        base, step = (
            checks.real(f"{name}.{key}", given[key], 1e-9) for key in ("powers_of", "step")
        )
        strides = round(abs(last - first) / step, 9)
        if strides % 1:
            raise ValueError(
                f"in {name}, from and to are exponents, and must be a whole number of steps "
                f"apart; got {first:g} and {last:g} with step {step:g}"
            )
        count = checks.whole(f"the length of {name}", strides + 1, 1, _MOST_VALUES)
        with np.errstate(over="ignore"):
            numbers = base ** (first + np.sign(last - first) * step * np.arange(count))
    elif min(first, last) <= 0:
        raise ValueError(
            f"{name} is log-spaced, so from and to must be above 0, got {first} and {last}"
        )
    else:
        numbers = np.geomspace(
            first, last, checks.whole(f"{name}.count", given["count"], 2, _MOST_VALUES)
        )
    # Rounded, so that a wider range meets the values that a folder holds already.
    return [float(f"{number:.13g}") for number in numbers]


def _value(key: str, item: Any, home: Path) -> Any:
    if isinstance(item, str) and item.lower() == "none":  # TOML has no null.
        return None
    if isinstance(item, list):
        return [_value(key, inner, home) for inner in item]
    if isinstance(item, dict):
        return {name: _value(f"{key}.{name}", inner, home) for name, inner in item.items()}
    if key == "estimator" and isinstance(item, str) and ":" in item:
        return imported(item, home)
    return item


def imported(reference: str, home: Path) -> Any:
    """ "module:name" is an attribute of a module, or an id that the module registers."""
    module_name, _, name = reference.partition(":")
    if str(home) not in sys.path:  # It stays, as a script's folder does, for later imports.
        sys.path.insert(0, str(home))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ValueError(f"cannot import {reference!r}: {error}") from None
    if name in gymnasium.registry:
        return name
    if not hasattr(module, name):
        raise ValueError(f"{module_name} has no {name!r}.{checks.suggestion(name, dir(module))}")
    return getattr(module, name)
