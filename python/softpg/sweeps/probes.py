"""Short runs whose results a folder keeps. If a replay gives others, something has changed."""

import collections
import time
from typing import Any, NamedTuple

import numpy as np

from softpg._engine.buffers import Array
from softpg.rollout.loop import Budget
from softpg.sweeps import blocks, fingerprints, reads, user_code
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
    """The hashes of the files that were read on the way, by name: shards may differ in paths."""
    volatile: list[str]
    """The globals that change as the code runs, and so are no settings."""


def examine(experiment: Experiment, stored: list[Probe], settings: list[Any]) -> Findings:
    """Replays the stored probes, and makes one for each of the new settings."""
    before = fingerprints.of_data(experiment.user_code)
    with reads.noted() as files:
        changed = [probe for probe in stored if _has_changed(experiment, probe)]
        probes = [probe for setting in settings if (probe := _make(experiment, setting))]
    after = fingerprints.of_data(user_code.UserCode(experiment.roots))
    hashes: dict[str, str] = collections.defaultdict(str)
    for file in files:
        hashes[f"the file {file.name}"] += fingerprints.of_file(file)
    return Findings(probes, changed, dict(hashes), [x for x in before if after.get(x) != before[x]])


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
