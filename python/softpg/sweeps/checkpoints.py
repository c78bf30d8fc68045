"""The states of blocks that are under way. One that cannot be used only costs its work."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from softpg._engine.buffers import Array
from softpg._support.version import made_by
from softpg.storage import archives
from softpg.sweeps import block_files
from softpg.sweeps.block_files import Header


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "checkpoints"

    def paths(self) -> list[Path]:
        return sorted(self.path.glob("[!.]*.npz"))

    def _path(self, header: Header) -> Path:
        return self.path / f"{block_files.name_of(header)}.npz"

    def write(self, header: Header, state: dict[str, Array]) -> None:
        self.path.mkdir(exist_ok=True)
        runs = [header.identity, header.settings, header.setting.tolist(), header.seeds.tolist()]
        archives.write(self._path(header), {"runs": runs}, state)

    def remove(self, header: Header) -> None:
        self._path(header).unlink(missing_ok=True)

    def clear(self) -> None:
        for path in self.paths():
            path.unlink(missing_ok=True)

    def headers(self) -> Iterator[Header]:
        """Of those that this build can continue bit for bit."""
        for path in self.paths():
            with contextlib.suppress(Exception), np.load(path) as archive:
                description: dict[str, Any] = json.loads(archive["description"].tobytes())
                identity, settings, setting, seeds = description["runs"]
                if made_by().items() <= description.items():
                    yield Header(identity, settings, np.array(setting), np.array(seeds), made_by())

    def read(self, header: Header) -> dict[str, Array] | None:
        with contextlib.suppress(OSError, ValueError):
            return archives.read(self._path(header))[1]
        return None
