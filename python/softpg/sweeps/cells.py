"""The cells of a plan's grid, in plain values."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from softpg._engine.buffers import Array
from softpg.sweeps import values

SETTING = "setting"
"""The axis of a list of grids. Each of its values maps several keys to theirs."""

Cell = dict[str, Any]


def flat(cell: Mapping[str, Any]) -> Cell:
    """From a value for each axis to one for each key."""
    return {key: x for key, x in cell.items() if key != SETTING} | dict(cell.get(SETTING, {}))


def every(plan: dict[str, Any]) -> Iterator[Cell]:
    axes = dict(plan["grid"])
    return (flat(dict(zip(axes, x, strict=True))) for x in itertools.product(*axes.values()))


def at(plan: dict[str, Any], numbers: Array) -> list[Cell]:
    digits = np.unravel_index(numbers, (*(len(items) for _, items in plan["grid"]), 1))
    axes = list(zip(plan["grid"], digits, strict=False))
    return [flat({key: x[picks[i]] for (key, x), picks in axes}) for i in range(len(numbers))]


def fit(plan: dict[str, Any], grid_keys: list[str]) -> bool:
    """Whether its cells suit a folder with these keys. One for a list of grids takes any."""
    axes = dict(plan["grid"])
    found = [sorted([*axes.keys() - {SETTING}, *x.keys()]) for x in axes.get(SETTING, [{}])]
    return grid_keys == [SETTING] or all(keys == grid_keys for keys in found)


def columns(cells: list[Cell]) -> dict[str, Array]:
    """A coordinate for each key. Where a cell lacks the key, it holds NaN or an empty text."""
    found = {}
    for key in dict.fromkeys(key for cell in cells for key in cell):
        texts = [values.text(cell[key]) if key in cell else "" for cell in cells]
        distinct = {text: cell[key] for text, cell in zip(texts, cells, strict=True) if text}
        axis = values.coordinate([*distinct.values()])
        if "" in texts:
            is_number = axis.dtype.kind in "if"
            axis = np.append(axis, np.nan) if is_number else np.append(axis.astype(str), "")
        places = {text: place for place, text in enumerate([*distinct, ""])}
        found[key] = axis[[places[text] for text in texts]]
    return found
