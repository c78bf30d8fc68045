"""Making sure that a folder's results belong to the code that is about to add to them."""

import concurrent.futures
import json
import os
import platform
from pathlib import Path
from typing import Any

import numpy as np

from softpg._support.version import made_by
from softpg.rollout.loop import Budget
from softpg.sweeps import block_files, cohorts, fingerprints, probes, values
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.folder import Folder
from softpg.sweeps.pools import Pool
from softpg.sweeps.probes import Findings, Probe

Record = dict[str, Any]

_MOST_PROBES = 4
_CHANGES_NAMED = 6
_LONGEST_REPLAY = {"step": 200_000, "episode": 2_000}


def verify(
    folder: Folder, experiment: Experiment, pool: Pool, accept_changes: bool
) -> Record | None:
    """Refuses a change. Returns what the folder should keep besides, if anything."""
    code, stored = experiment.user_code, _current_records(folder)
    plain = experiment.roots.keys() - experiment.objects
    record: Record = {
        "format": block_files.FORMAT,
        "python": ".".join(platform.python_version_tuple()[:2]),
        "instruction_set": made_by()["instruction_set"],
        "code": fingerprints.of_code(code),
        "data": fingerprints.of_data(code, plain) | fingerprints.of_modules(code.modules),
    }
    known = _usable_probes(folder, experiment, stored, record)
    findings = _examine(experiment, pool, known, [] if accept_changes else known)
    record["data"] |= findings.files
    record |= {"volatile": findings.volatile, "probes": findings.probes, "replaces": []}
    changes = _changes(folder, stored, record, findings)
    if changes and not accept_changes:
        raise ValueError(
            f"{folder.path} holds a different experiment: {changes}. Choose another folder or, to "
            "keep its runs and add to them all the same, pass accept_changes=True (--accept-changes)"
        )
    if changes:
        return record | {"replaces": sorted(stored), "accepted": True}
    is_new = any(record[x].keys() - _names(stored, x) for x in ("code", "data"))
    return record if is_new or {str(x.setting) for x in findings.probes} - _probed(known) else None


def _names(stored: dict[str, Record], kind: str) -> set[str]:
    return {name for record in stored.values() for name in record[kind]}


def _probed(known: list[Probe]) -> set[str]:
    return {str(probe.setting) for probe in known}


def keep(folder: Folder, record: Record) -> Path:
    if record.get("accepted"):
        folder.checkpoints.clear()  # No run is made of two versions of the code.
        _accept_files(folder)
    return folder.write_record("code", record)


def _changed_files(folder: Folder) -> dict[Path, list[str]]:
    """By record, the files that stored runs read, and that are now different."""
    changed: dict[Path, list[str]] = {}
    for path in folder.path.glob("files-*.json") if folder.block_paths() else ():
        for name, digest in _read(path)["files"].items():
            file = Path(os.path.normpath(folder.path / name))
            if file.is_file() and fingerprints.of_file(file) != digest:
                changed.setdefault(path, []).append(str(file))
    return changed


def _accept_files(folder: Folder) -> None:
    for path in _changed_files(folder):
        files = [Path(os.path.normpath(folder.path / name)) for name in _read(path)["files"]]
        folder.note_files({str(x): fingerprints.of_file(x) for x in files if x.is_file()})
        path.unlink(missing_ok=True)


def _current_records(folder: Folder) -> dict[str, Record]:
    records = {path.name: _read(path) for path in sorted(folder.path.glob("code-*.json"))}
    replaced = {name for record in records.values() for name in record["replaces"]}
    return {name: record for name, record in records.items() if name not in replaced}


def _read(path: Path) -> Record:
    try:
        record: Record = json.loads(path.read_bytes())
        if path.stem != f"{path.stem.partition('-')[0]}-{values.digest(record)}":
            raise ValueError("its name is not its checksum")
    except ValueError as error:
        raise ValueError(
            f"{path} is damaged ({error}). Delete it, and the sweep's command will write it again"
        ) from None
    block_files.check_format(record["format"], path)
    return record


def _usable_probes(
    folder: Folder, experiment: Experiment, stored: dict[str, Record], record: Record
) -> list[Probe]:
    if not stored:
        return _from_a_stored_run(folder, experiment)
    found = [
        Probe(setting, seed, Budget(*budget), curves)
        for other in stored.values()
        if other["instruction_set"] == record["instruction_set"]
        for setting, seed, budget, curves in other["probes"]
    ]
    return [probe for probe in found if experiment.can_narrow(probe.setting)]


def _from_a_stored_run(folder: Folder, experiment: Experiment) -> list[Probe]:
    """For a folder with no record of its code: a run that it holds, or the first bin of one."""
    if experiment.plan.get(cohorts.PLAN_KEY):  # Such a run does not repeat without its cohort.
        return []
    budget, bins = experiment.budget, len(experiment.edges)
    if budget.amount > _LONGEST_REPLAY[budget.unit]:
        budget, bins = budget._replace(amount=int(experiment.edges[0])), 1
    for path in folder.block_paths():
        header = block_files.read_header(path)
        if experiment.can_narrow(setting := header.settings[header.setting[0]]):
            rows = [block_files.read_rows(path, x, np.zeros(1, int)) for x in ("reward", "entropy")]
            curves = np.array(rows)[:, 0, :bins].tolist()
            return [Probe(setting, int(header.seeds[0]), budget, curves)]
    return []


def _examine(
    experiment: Experiment, pool: Pool, known: list[Probe], covered: list[Probe]
) -> Findings:
    nothing = Findings([], [], {}, [])
    if not experiment.runs_user_code:
        return nothing
    done = _probed([probe for probe in covered if probe.budget != experiment.budget])
    wanted = [x for x in experiment.some_settings(_MOST_PROBES) if str(x) not in done]
    try:
        return pool.call(probes.examine, experiment, known[: 2 * _MOST_PROBES], wanted)
    except concurrent.futures.BrokenExecutor:  # The sweep itself will name the run that crashes.
        return nothing


def _changes(folder: Folder, stored: dict[str, Record], record: Record, findings: Findings) -> str:
    volatile = {name for other in (record, *stored.values()) for name in other["volatile"]}
    names = dict.fromkeys(
        name
        for other in stored.values()
        for kind in ("code", "data")
        if kind == "data" or other["python"] == record["python"]
        for name, digest in record[kind].items()
        if other[kind].get(name, digest) != digest and name not in volatile
    )
    files = (file for group in _changed_files(folder).values() for file in group)
    names |= dict.fromkeys(f"the file {Path(file).name}" for file in files)
    changes = [f"{name} is not as it was" for name in list(names)[:_CHANGES_NAMED]]
    if findings.changed:
        setting = values.describe(findings.changed[0].setting | {"seed": findings.changed[0].seed})
        changes.append(f"a replay of the run with {setting} gives other results than it did")
    return "; ".join(changes)
