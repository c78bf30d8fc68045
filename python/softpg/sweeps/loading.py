"""A folder's blocks as one Dataset, read when its values are needed."""

from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from softpg._engine.buffers import Array
from softpg._support import memory
from softpg.sweeps import block_files, results
from softpg.sweeps.folder import Index
from softpg.sweeps.plans import Plan

# A variable up to this size is read at once, and so no longer depends on the folder.
_EAGER_BYTES = 2**28


class _Stored(BackendArray):
    def __init__(self, index: Index, name: str, tail: tuple[int, ...], dtype: type) -> None:
        self._index = index
        self._name = name
        self.shape = index.file.shape + tail
        self.dtype = np.dtype(dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self.read
        )

    def read(self, key: tuple[Any, ...]) -> Array:
        picks = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        shape = [pick.size for pick in picks if pick.ndim]
        memory.require(
            8 * int(np.prod(shape)),
            f"reading this much of {self._name}",
            "Select a part with sel or isel, or call chunk() to work on it with Dask.",
        )
        rank = self._index.file.ndim
        learners = np.ix_(*map(np.atleast_1d, picks[:rank]))
        files, rows = self._index.file[learners].ravel(), self._index.row[learners].ravel()
        tail = [np.size(pick) for pick in picks[rank:] if pick.ndim]
        out = np.empty((len(files), *tail), self.dtype)
        order = np.argsort(files, kind="stable")
        for part in (
            np.split(order, np.flatnonzero(np.diff(files[order])) + 1) if len(order) else []
        ):
            if files[part[0]] < 0:
                out[part] = False if self.dtype == bool else np.nan
                continue
            stored = block_files.read_rows(
                self._index.paths[files[part[0]]], self._name, rows[part]
            )
            out[part] = (
                stored[:, key[rank]] if isinstance(stored, np.ndarray) and key[rank:] else stored
            )
        return out.reshape(shape)


def load(plan: Plan, index: Index) -> xarray.Dataset:
    arrays: dict[str, Any] = {}
    identity = plan["identity"]
    kinds = results.variables(identity["bins"], plan["has_final_value"], identity.get("record", ()))
    for name, (tail, dtype) in kinds.items():
        stored = _Stored(index, name, tail, dtype)
        if 8 * np.prod(stored.shape) <= min(_EAGER_BYTES, memory.limit() // 32):
            arrays[name] = stored.read((slice(None),) * len(stored.shape))
        else:
            arrays[name] = indexing.LazilyIndexedArray(stored)
    if (index.file < 0).any():
        arrays["finished"] = index.file >= 0
    return results.dataset(plan, arrays, index.made_by)


def count_diverged(index: Index) -> int:
    return int(
        _Stored(index, "diverged", (), np.bool_).read((slice(None),) * index.file.ndim).sum()
    )
