"""A folder of results: the plans that were run into it, and their finished blocks.

Plans and blocks are written atomically under names that follow from their contents, and never
changed. So any number of processes can share a folder, with no locks.
"""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import files
from softpg.sweeps import block_files, cells, first_defaults, plans, results, values
from softpg.sweeps.blocks import Block, Results
from softpg.sweeps.checkpoints import Checkpoints
from softpg.sweeps.plans import Plan

_ABANDONED_AFTER_SECONDS = 3600


class Index(NamedTuple):
    """Where each learner of a plan is stored. Both arrays have the plan's shape."""

    paths: list[Path]
    file: Array
    """An index into ``paths``, or -1 for a learner that has not been run."""
    row: Array
    made_by: dict[str, str]


class Folder:
    is_on_disk = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._blocks = self.path / "blocks"
        self.checkpoints = Checkpoints(self.path)
        self._noted: dict[str, str] = {}

    def plans(self) -> list[Plan]:
        return [plans.read(path) for path in sorted(self.path.glob("plan-*.json"))]

    def has_first_defaults(self) -> bool:
        """Where the plans have been deleted, a block tells."""
        identities = [plan["identity"] for plan in self.plans()] or [
            json.loads(block_files.read_header(path).identity) for path in self.block_paths()[:1]
        ]
        return any(map(first_defaults.apply_to, identities))

    def check(self, plan: Plan) -> None:
        """Refuses a plan for another experiment than the folder's."""
        for other in self.plans():
            if difference := plans.difference(other, plan):
                raise ValueError(
                    f"{self.path} holds a different experiment: {difference}. Choose another "
                    "folder. Only seeds and the values in the grid may change within one"
                )

    def fitted(self, plan: Plan) -> Plan:
        """The plan in this folder's terms. It refuses one for another experiment."""
        self.check(plan)
        stored = self.plans()
        if not stored:
            return plan
        grid = plans.as_stored(plan["grid"], stored)
        kept = ("identity", "defaults") if self.has_first_defaults() else ("identity",)
        return plan | {key: stored[0][key] for key in kept} | {"grid": grid}

    @contextlib.contextmanager
    def adopting(self, plan: Plan) -> Iterator[list[Path]]:
        """Makes this the folder for the plan's results.

        A sweep that fails at once leaves it free: its plan goes, as do files added to the list.
        """
        self._plan = plan
        path = self._register(plan)
        self._sweep_up()
        try:
            yield (provisional := [path])
        except BaseException:
            for written in [] if self.block_paths() or self.checkpoints.paths() else provisional:
                written.unlink(missing_ok=True)
            raise
        if not path.exists():  # Another process with this plan has failed.
            self._register(plan)

    def _register(self, plan: Plan) -> Path:
        self.check(plan)
        self._blocks.mkdir(parents=True, exist_ok=True)
        path = self.path / f"plan-{values.digest(plan)}.json"
        if not path.exists():
            with files.atomically(path) as temporary:
                temporary.write_text(json.dumps({"format": block_files.format_of(plan), **plan}))
            try:
                self.check(plan)  # Another experiment may have arrived at the same moment.
            except ValueError:
                path.unlink(missing_ok=True)
                raise
        if self._latest_name() != path.name:
            with files.atomically(self.path / "latest") as temporary:
                temporary.write_text(path.name)
        return path

    def _sweep_up(self) -> None:
        for partial in self.path.glob(f"*/.*{files.PARTIAL}"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    partial.unlink()

    def block_paths(self) -> list[Path]:
        return sorted(self._blocks.glob("[!.]*.nc"))

    def _latest_name(self) -> str | None:
        pointer = self.path / "latest"
        return pointer.read_text(errors="replace") if pointer.exists() else None

    def latest_plan(self) -> Plan:
        name = self._latest_name()
        paths = [path for path in self.path.glob("plan-*.json") if path.name == name]
        return plans.read(paths[0]) if paths else self.whole_plan()

    def accept(self, block: Block, arrays: Results, /) -> None:
        self.checkpoints.remove(block_files.write(self._blocks, self._plan, block.learners, arrays))

    def checkpoint(self, block: Block, state: dict[str, Array], /) -> None:
        self.checkpoints.write(block_files.header_of(self._plan, block.learners), state)

    def note_files(self, hashes: dict[str, str], /) -> None:
        """Keeps the hashes of files that runs have read, by their paths from here."""
        found = {os.path.relpath(path, self.path): text for path, text in hashes.items()}
        if new := dict(found.items() - self._noted.items()):
            self._noted |= new
            self.write_record("files", {"format": block_files.FORMAT, "files": new})

    def write_record(self, kind: str, record: dict[str, Any]) -> Path:
        path = self.path / f"{kind}-{values.digest(record)}.json"
        with files.atomically(path) as temporary:
            temporary.write_text(json.dumps(record))
        return path

    def checkpointed(self, plan: Plan) -> Iterator[tuple[block_files.Header, Array]]:
        """Each checkpoint, with its learners' numbers in the plan. It removes the spent ones."""
        if not (headers := list(self.checkpoints.headers())):
            return
        places, stored = _Places(plan), self.index(plan).file.ravel() >= 0
        for header in headers:
            learners = places.of(header)
            if (learners >= 0).all() and stored[learners].all():
                self.checkpoints.remove(header)
            elif header.identity == values.text(plan["identity"]):
                yield header, learners

    def whole_plan(self) -> Plan:
        """One plan with every setting and seed that has been asked for here."""
        stored = sorted(self.plans(), key=lambda plan: -math.prod(results.shape(plan)))
        if not stored:
            raise FileNotFoundError(f"{self.path} holds no sweep: it has no plan-*.json")
        self.check(stored[0])
        return plans.merged(stored)

    def index(self, plan: Plan) -> Index:
        shape, identity = results.shape(plan), values.text(plan["identity"])
        file, row = np.full(shape, -1, np.int32), np.zeros(shape, np.int32)
        places = _Places(plan)
        paths, makers = self.block_paths(), []
        for number, path in enumerate(paths):
            header = block_files.read_header(path)
            if header.identity != identity:
                raise ValueError(f"{path} belongs to a different experiment: move it out")
            learners = places.of(header)
            rows = np.flatnonzero(learners >= 0)
            file.flat[learners[rows]], row.flat[learners[rows]] = number, rows
            makers += [header.made_by] if len(rows) else []
        made_by = {
            key: ", ".join(sorted({each[key] for each in makers})) for key in (makers or [{}])[0]
        }
        return Index(paths, file, row, made_by)


class _Places:
    """Finds a stored learner in a plan by its values, so that the plan may grow or be reordered."""

    def __init__(self, plan: Plan) -> None:
        self._axes = {
            key: {values.text(item): place for place, item in enumerate(items)}
            for key, items in plan["grid"]
        }
        self._seeds = np.array(plan["seeds"])
        self._order = self._seeds.argsort()

    def _cell(self, setting: dict[str, Any]) -> int:
        cell, rest = 0, {key: x for key, x in setting.items() if key not in self._axes}
        setting = setting | {cells.SETTING: rest}
        if not (self._axes.keys() <= setting.keys() and (cells.SETTING in self._axes or not rest)):
            return -1
        for key, places in self._axes.items():
            place = places.get(values.text(setting[key]))
            if place is None:
                return -1
            cell = cell * len(places) + place
        return cell

    def of(self, header: block_files.Header) -> Array:
        """Each learner's number, or -1 if the plan does not have it."""
        numbers = np.array([self._cell(setting) for setting in header.settings])[header.setting]
        seeds = self._order.take(
            self._seeds.searchsorted(header.seeds, sorter=self._order), mode="clip"
        )
        known = (numbers >= 0) & (self._seeds[seeds] == header.seeds)
        return np.where(known, numbers * len(self._seeds) + seeds, -1)
