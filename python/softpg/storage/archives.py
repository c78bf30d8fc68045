"""A description and some arrays in one .npz file. docs/formats.md describes the format."""

import contextlib
import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import files, memory
from softpg._support.version import made_by

FORMAT = 2

_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, AssertionError, ArithmeticError)
_DAMAGED_ZIP = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    OSError,
    SyntaxError,
    tokenize.TokenError,
)


def write(
    path: str | os.PathLike[str], description: dict[str, Any], arrays: dict[str, Array]
) -> None:
    text = json.dumps({"format": FORMAT, **made_by(), **description})
    members: dict[str, Any] = {"description": np.frombuffer(text.encode(), np.uint8), **arrays}
    with files.atomically(Path(path)) as temporary, temporary.open("wb") as stream:
        np.savez(stream, **members)


@contextlib.contextmanager
def blaming(path: str | os.PathLike[str], other_cause: str = "") -> Iterator[None]:
    """Whatever goes wrong inside is the file's fault."""
    try:
        yield
    except (*_DAMAGE, *_DAMAGED_ZIP) as error:
        raise ValueError(
            f"{path} {other_cause}is damaged, or is not a saved agent: {error!r}"
        ) from None


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Array]]:
    with Path(path).open("rb") as stream, blaming(path), zipfile.ZipFile(stream) as archive:
        memory.require(
            sum(member.file_size for member in archive.infolist()), f"reading {path}", ""
        )
        if (damaged := archive.testzip()) is not None:
            raise ValueError(f"the checksum of {damaged} is wrong")
        arrays = {
            name.removesuffix(".npy"): np.lib.format.read_array(
                archive.open(name), allow_pickle=False
            )
            for name in archive.namelist()
        }
        description = json.loads(arrays.pop("description").tobytes())
        found = description["format"]
    if found not in range(1, FORMAT + 1):
        raise ValueError(
            f"{path} is in format {found}, but this softpg reads formats up to {FORMAT}: upgrade softpg"
        )
    return description, arrays
