"""Means of the entries of Gymnasium environments' ``info``."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from softpg._engine.buffers import Array

PREFIX = "info."


def _found(info: Any, path: str) -> tuple[Any, Any]:
    """An entry, or None, and which of a vector environment's copies gave it. Dots lead inward."""
    if not isinstance(info, Mapping):
        return None, False
    if path in info:
        return info[path], info.get(f"_{path}", True)
    outer, _, inner = path.partition(".")
    if not inner or outer not in info:
        return None, False
    entry, given = _found(info[outer], inner)
    return entry, given & info.get(f"_{outer}", True)


def _numbers(path: str, entry: Any, count: int) -> Array:
    try:
        array = np.asarray(entry)
        if array.dtype.kind in "biufO" and (array.size == count or not array.ndim):
            return array.astype(float).ravel()
    except (TypeError, ValueError):
        pass
    raise TypeError(
        f'to record "{PREFIX}{path}", that entry must be one number for each copy of env, '
        f"got {reprlib.repr(entry)}"
    )


class InfoMeans:
    """For each copy, over the steps whose ``info`` has the entry."""

    def __init__(self, names: list[str], copies: int) -> None:
        self._names = names
        self._paths = [name.removeprefix(PREFIX) for name in names]
        self._sums, self._counts = np.zeros((2, len(names), copies))

    def add(self, copy: int, info: Any) -> None:
        for row, path in enumerate(self._paths):
            if (entry := _found(info, path)[0]) is not None:
                is_plain = type(entry) in (float, int, bool)
                self._sums[row, copy] += entry if is_plain else _numbers(path, entry, 1)[0]
                self._counts[row, copy] += 1

    def add_all(self, info: Any, stepped: Array, restarted: Array | None) -> None:
        """Where a step also ``restarted`` a copy, its own info is under "final_info", if that is given."""
        if restarted is not None and (final := info.get("final_info")) is not None:
            if isinstance(final, Mapping):
                self.add_all(final, stepped & restarted, None)
            else:
                for copy in np.flatnonzero(stepped & restarted).tolist():
                    self.add(copy, final[copy])
            stepped = stepped & ~restarted
        for row, path in enumerate(self._paths):
            entry, given = _found(info, path)
            if entry is not None:
                self._sums[row] += np.where(stepped & given, _numbers(path, entry, len(stepped)), 0)
                self._counts[row] += stepped & given

    def take(self, copies: Array) -> dict[str, Array]:
        """These copies' means, or NaN, since they were last taken."""
        with np.errstate(invalid="ignore"):
            means = self._sums[:, copies] / self._counts[:, copies]
        self._sums[:, copies] = self._counts[:, copies] = 0
        return dict(zip(self._names, means, strict=True))
