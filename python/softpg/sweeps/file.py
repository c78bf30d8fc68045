"""Sweeps as TOML files."""

import importlib
import json
import os
import sys
import tomllib
import zlib
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from softpg._support import checks
from softpg.sweeps import contenders
from softpg.sweeps.experiment import Experiment

_KEYS = (
    "agent",
    "env",
    "grid",
    "params",
    "env_params",
    "seeds",
    "steps",
    "episodes",
    "bins",
    "record",
)
_MOST_VALUES = 100_000
_RANDOM = "random"


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The arguments of ``sweep`` that a file stands for."""
    data = Path(path).read_bytes()
    try:
        arguments = tomllib.loads(data.decode(json.detect_encoding(data), "replace"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    for key in arguments:
        checks.one_of(f"a key of {path}", key, _KEYS)
    home = Path(path).absolute().parent
    grid = arguments.get("grid", {})
    grids = grid if isinstance(grid, list) else [grid]
    for key in contenders.KEYS:
        if isinstance(arguments.get(key), str | list | dict):
            arguments[key] = _contenders(key, arguments[key], home)
        elif key in arguments or not all(isinstance(x, dict) and key in _flat(x) for x in grids):
            raise ValueError(f"{path} must name the {key} in quotes, above any [table]")
        else:
            arguments[key] = None
    for name in ("params", "env_params"):
        if isinstance(table := arguments.get(name), dict):
            prefix = "env." * (name == "env_params")
            arguments[name] = {key: _value(prefix + key, x, home) for key, x in table.items()}
    if isinstance(arguments.get("record"), list):
        arguments["record"] = [_recorded(item, home) for item in arguments["record"]]
    if "grid" in arguments and all(isinstance(x, dict) for x in grids):
        made = [each for x in grids for each in _grids(_flat(x), home)]
        is_one = isinstance(grid, dict) and _RANDOM not in grid
        arguments["grid"] = made[0] if is_one else made
    return arguments


def experiment(path: str | os.PathLike[str]) -> Experiment:
    return Experiment(**read(path))


def _recorded(item: Any, home: Path) -> Any:
    if isinstance(item, dict):
        return {name: _recorded(function, home) for name, function in item.items()}
    if isinstance(item, str) and ":" in item and not item.startswith("info."):
        return imported(item, home)
    return item


def _contenders(key: str, given: Any, home: Path) -> Any:
    """One, a list, or a table of labels. Within those, a table is a name with its own options."""

    def one(item: Any) -> Any:
        if isinstance(item, dict):
            if not isinstance(item.get("name"), str):
                raise ValueError(f"an {key} with options needs a name in quotes, got {item}")
            prefix = "env." * (key == "env")
            options = {x: _value(prefix + x, y, home) for x, y in item.items() if x != "name"}
            return one(item["name"]), options
        return imported(item, home) if isinstance(item, str) and ":" in item else item

    if isinstance(given, dict):
        return {label: one(item) for label, item in given.items()}
    return [*map(one, given)] if isinstance(given, list) else one(given)


def _grids(table: dict[str, Any], home: Path) -> list[dict[str, Any]]:
    """The grid or, if it has a table of random keys, one for each draw."""
    grid = {key: _axis(key, items, home) for key, items in table.items() if key != _RANDOM}
    if _RANDOM not in table:
        return [grid]
    if not isinstance(table[_RANDOM], dict):
        raise ValueError(
            "grid.random must be a table such as { draws = 30, lr = { from = 0.01, to = 1 } }"
        )
    ranges = _flat(table[_RANDOM])
    count = checks.whole("grid.random.draws", ranges.pop("draws", None), 1, _MOST_VALUES)
    seed = checks.whole("grid.random.seed", ranges.pop("seed", 0), 0)
    if not ranges:
        raise ValueError("grid.random needs a key to draw, such as lr = { from = 0.01, to = 1 }")
    if twice := ranges.keys() & grid.keys():
        raise ValueError(f"the grid has {min(twice)} twice")
    draws = {key: _log_uniform(key, ends, count, seed) for key, ends in ranges.items()}
    return [grid | {key: [x[draw]] for key, x in draws.items()} for draw in range(count)]


def _log_uniform(key: str, ends: Any, count: int, seed: int) -> list[float]:
    """Each key has its own stream, so more draws or more keys leave the earlier ones as they were."""
    name = f"grid.random.{key}"
    if not isinstance(ends, dict) or ends.keys() != {"from", "to"}:
        raise ValueError(f"{name} must be a range such as {{ from = 0.01, to = 1 }}, got {ends}")
    first, last = np.log(_positive_ends(name, ends))
    # NumPy keeps a bit generator's stream the same in every release, but not a distribution's.
    shares = np.random.PCG64([seed, zlib.crc32(key.encode())]).random_raw(count) / 2.0**64
    return [float(f"{x:.6g}") for x in np.exp(first + shares * (last - first))]


def _positive_ends(name: str, given: dict[str, Any]) -> tuple[float, float]:
    first, last = (checks.real(f"{name}.{key}", given[key]) for key in ("from", "to"))
    if min(first, last) <= 0:
        raise ValueError(
            f"{name} is log-spaced, so from and to must be above 0, got {first} and {last}"
        )
    return first, last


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
    if key in contenders.KEYS:
        return _contenders(key, items, home)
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
    else:
        count = checks.whole(f"{name}.count", given["count"], 2, _MOST_VALUES)
        numbers = np.geomspace(*_positive_ends(name, given), count)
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
