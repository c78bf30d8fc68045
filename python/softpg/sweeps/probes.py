"""Short runs whose results a folder keeps. If a replay gives others, something has changed."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softpg._engine.buffers import Array
from softpg.rollout.loop import Budget
from softpg.sweeps import blocks, fingerprints, user_code
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.runs import Monitor, Task, run_block

_STEPS = (8, 64, 512)  # A probe is the first of these that takes a while.
_SECONDS = 0.05
_BINS = 8
_REPLAYS = 8


class Probe(NamedTuple):
    setting: dict[str, Any]
    """A cell of the grid, in plain values."""
    seed: int
    budget: Budget
    curves: list[list[float]]
    """Reward and entropy."""


class Findings(NamedTuple):
    probes: list[Probe]
    """New ones."""
    changed: list[Probe]
    """The stored ones that now give other results."""
    files: dict[str, str]
    """The hashes of the data files and modules that were read on the way."""
    volatile: list[str]
    """The globals that change as the code runs, and so are no settings."""


def examine(experiment: Experiment, stored: list[Probe], settings: list[Any]) -> Findings:
    """Replays the stored probes, and makes one for each of the new settings."""
    before = fingerprints.of_data(experiment.user_code)
    with _reads() as files:
        changed = [probe for probe in stored if _has_changed(experiment, probe)]
        probes = [probe for setting in settings if (probe := _make(experiment, setting))]
    after = fingerprints.of_data(user_code.UserCode(experiment.roots))
    return Findings(probes, changed, files, [x for x in before if after.get(x) != before[x]])


def _curves(experiment: Experiment, probe: Probe, bins: int) -> Array | None:
    """None if the run raises. The sweep itself will then tell of that."""
    try:
        trial = experiment.narrowed(probe.setting, probe.seed, probe.budget, bins)
        out = blocks.buffers(trial, 1)
        run_block(trial, Task(blocks.Block(0, np.zeros(1, int)), seeded=True), out, Monitor())
    except (Exception, SystemExit):
        return None
    return np.array([out["reward"][0], out["entropy"][0]])


def _same(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return first is second
    return np.allclose(first, second, rtol=1e-7, atol=0, equal_nan=True)


def _make(experiment: Experiment, setting: dict[str, Any]) -> Probe | None:
    """None if the run does not repeat, as with an environment that ignores its seed."""
    most = experiment.budget.amount if experiment.budget.unit == "step" else _STEPS[-1]
    for steps in sorted({min(steps, most) for steps in _STEPS}):
        probe = Probe(setting, int(experiment.seeds[0]), Budget(steps, "step"), [])
        first = _curves(experiment, probe, _BINS)  # It may also compile, so it is not timed.
        started = time.perf_counter()
        if first is None or not _same(first, _curves(experiment, probe, _BINS)):
            return None
        probe = probe._replace(curves=first.tolist())
        if time.perf_counter() - started > _SECONDS:
            break
    return probe


def _has_changed(experiment: Experiment, probe: Probe) -> bool:
    """Replays that differ among themselves show chance, and not a change."""
    bins = len(probe.curves[0])
    first = _curves(experiment, probe, bins)
    if _same(first, probe.curves):
        return False
    return all(_same(first, _curves(experiment, probe, bins)) for _ in range(_REPLAYS))


_events: list[tuple[str, Any]] | None = None
_is_hooked = False


def _hook(event: str, arguments: Any) -> None:
    if _events is not None and event in ("open", "import"):
        _events.append((event, arguments))


@contextlib.contextmanager
def _reads() -> Iterator[dict[str, str]]:
    """Yields a table that ends up with the user's files that were read, but not written."""
    global _events, _is_hooked
    if not _is_hooked:
        sys.addaudithook(_hook)  # It cannot be removed.
    found: dict[str, str] = {}
    events: list[tuple[str, Any]] = []
    _events, _is_hooked = events, True
    try:
        yield found
    finally:
        _events = None
    imported = {arguments[0] for event, arguments in events if event == "import"}
    modules = filter(user_code.is_users_module, imported & sys.modules.keys())
    found |= fingerprints.of_modules(modules) | _of_data_files(events)


def _of_data_files(events: list[tuple[str, Any]]) -> dict[str, str]:
    """By name alone, as shards may see one file under different paths."""
    opened = [
        (Path(os.fsdecode(arguments[0])).absolute(), arguments[2] & os.O_ACCMODE)
        for event, arguments in events
        if event == "open" and not isinstance(arguments[0], int)
    ]
    written = {path for path, mode in opened if mode != os.O_RDONLY}
    hashes: dict[str, str] = {}
    for path in sorted({path for path, _ in opened} - written):
        is_data = path.suffix not in (".py", ".pyc") and user_code.is_users_file(str(path))
        if is_data and path.parts[1:2] not in [("proc",), ("sys",), ("etc",)] and path.is_file():
            name = f"the file {path.name}"
            hashes[name] = hashes.get(name, "") + fingerprints.of_file(path)
    return hashes
