"""A learner as C and C++ see it: the structs of softpg.h and extras.hpp, and the file of those."""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import files

FORMAT = 2
EXTENDED = int.from_bytes(b"softpgPX", "little")


def _struct(names: str, reals: str = "") -> np.dtype[np.void]:
    """Pointers are held as whole numbers."""
    return np.dtype([(x, "<f8" if x in reals.split() else "<i8") for x in names.split()])


POLICY = _struct(
    "weights features actions active feature_scale estimator lr critic_lr gamma dimensions grids "
    "coder extended extras",
    reals="feature_scale lr critic_lr gamma",
)
_PARTS = "scale_rows has_moments is_differential is_network hidden_layers activation has_adam"
EXTRAS = _struct(
    f"{_PARTS} learners scales scale_stride moment_constants moments moment_stride "
    "owed_observations hidden parameters means squares shares versions room room_bytes"
)
_STORED = "coder moment_constants moments scales weights hidden parameters means squares shares"


class NativePolicy(NamedTuple):
    """Fields of the two structs, by name. Those that are absent are 0."""

    numbers: dict[str, Any]
    arrays: dict[str, Array]
    """What the pointers are to point at: the learner's own memory, and not copies."""


def packed(struct: np.dtype[np.void], fields: Mapping[str, Any]) -> bytes:
    return np.array([tuple(fields.get(name, 0) for name in struct.names or ())], struct).tobytes()


def write_policy(path: str | os.PathLike[str], policy: NativePolicy) -> None:
    numbers, arrays = policy
    parts: list[bytes | memoryview] = [
        b"softpgEX",
        FORMAT.to_bytes(8, "little"),
        packed(POLICY, numbers)[:-16],  # All before `extended`.
        packed(_struct(_PARTS), numbers),
        *(np.ascontiguousarray(arrays[name]).data for name in _STORED.split() if name in arrays),
    ]
    checksum = 0
    with files.atomically(Path(path)) as temporary, temporary.open("wb") as stream:
        for part in parts:
            stream.write(part)
            checksum = zlib.crc32(part, checksum)
        stream.write(checksum.to_bytes(8, "little"))
