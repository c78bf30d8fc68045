"""A learner as C and C++ see it: the struct softpg_policy of softpg.h."""

import os
import zlib
from pathlib import Path

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import files

FORMAT = 1

POLICY = np.dtype(
    [
        ("weights", "<u8"),
        ("features", "<i8"),
        ("actions", "<i8"),
        ("active", "<i8"),
        ("feature_scale", "<f8"),
        ("estimator", "<i8"),
        ("lr", "<f8"),
        ("critic_lr", "<f8"),
        ("gamma", "<f8"),
        ("dimensions", "<i8"),
        ("grids", "<i8"),
        ("coder", "<u8"),
    ]
)


def write(path: str | os.PathLike[str], policy: Array, coder: Array, weights: Array) -> None:
    checksum = 0
    with files.atomically(Path(path)) as temporary, temporary.open("wb") as stream:
        for part in (
            b"softpgEX",
            FORMAT.to_bytes(8, "little"),
            policy.tobytes(),
            coder.data,
            weights.data,
        ):
            stream.write(part)
            checksum = zlib.crc32(part, checksum)
        stream.write(checksum.to_bytes(8, "little"))
