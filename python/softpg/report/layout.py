"""The cells of a sweep's results as one table, whether they form a grid or a list of settings."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas
import xarray

from softpg._engine.buffers import Array

Place = dict[str, int]
"""For some keys, an index into their levels, or -1 for the cells that lack the key."""


class Layout:
    def __init__(self, ran: xarray.DataArray) -> None:
        """``ran`` marks the cells that have results."""
        self.dims, self._shape = [str(dim) for dim in ran.dims], ran.shape
        self.cells = np.flatnonzero(ran.values)
        self.levels: dict[str, Array] = {}
        """Each key's distinct values."""
        self.codes: dict[str, Array] = {}
        """By key, each cell's index into its levels."""
        places = np.unravel_index(np.arange(ran.size), (*ran.shape, 1))
        for dim, picks in zip(self.dims, places, strict=False):
            if dim != "setting":
                self.levels[dim], self.codes[dim] = ran[dim].values, picks
                continue
            for key in (str(key) for key, x in ran.coords.items() if x.dims == (dim,) != (key,)):
                column = ran[key].values
                present = ~pandas.isna(column) & (column.astype(str) != "")
                codes = np.full(len(column), -1)
                codes[present], levels = pandas.factorize(column[present])
                self.levels[key], self.codes[key] = np.asarray(levels), codes[picks]

    def table(self, runs: xarray.DataArray) -> Array:
        """[cells, seeds]."""
        return runs.transpose(*self.dims, "seed").values.reshape(-1, runs.sizes["seed"])

    def index(self, cell: int) -> dict[str, Any]:
        return dict(zip(self.dims, np.unravel_index(cell, (*self._shape, 1)), strict=False))

    def place(self, cell: int, keys: Sequence[str]) -> Place:
        return {key: int(self.codes[key][cell]) for key in keys}

    def split(self, cells: Array, keys: Sequence[str]) -> Iterator[tuple[Place, Array]]:
        """These cells, by their values of the keys."""
        if not len(cells):
            return
        codes = np.array([*(self.codes[key][cells] for key in keys), np.zeros(len(cells), int)])
        order = np.lexsort(codes[::-1])
        starts = np.flatnonzero(np.diff(codes[:, order]).any(axis=0)) + 1
        for part in np.split(cells[order], starts):
            yield self.place(part[0], keys), part

    def where(self, cells: Array, place: Place) -> Array:
        for key, code in place.items():
            cells = cells[self.codes[key][cells] == code]
        return cells

    def taken(self, cells: Array, key: str) -> Array:
        """The indices of the values that these cells give the key, by ascending value."""
        codes = np.unique(self.codes[key][cells])
        codes = codes[codes >= 0]
        return codes[self.levels[key][codes].argsort(kind="stable")]

    def values(self, place: Place) -> dict[str, Any]:
        return {key: self.levels[key].item(code) for key, code in place.items() if code >= 0}
