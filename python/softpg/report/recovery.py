"""When a task changes, and how long each contender takes to recover."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas

from softpg._engine.buffers import Array
from softpg.report import curves
from softpg.report.layout import Place
from softpg.report.study import Study
from softpg.sweeps.change_points import is_task_key

SHARE = 0.8
"""Of the drop, which must be made up."""


def changes(study: Study, condition: Place) -> list[int]:
    """The steps after which this condition's task changes."""
    if study.time != "step":
        return []
    found = json.loads(study.results.attrs.get("changes", "[]"))
    cell = study.layout.place(study.entries(condition)[0].cell, study.keys)
    selected = {str(key): x.item() for key, x in study.results.coords.items() if not x.ndim}
    task = {key: x for key, x in (selected | study.values(cell)).items() if is_task_key(key)}
    return next((entry["steps"] for entry in found if entry["where"] == task), [])


def recovery(study: Study) -> pandas.DataFrame:
    """For each contender and change of its task, the steps until its mean curve has recovered.

    The curve is the regret if that was recorded, or else the reward. It has recovered once it is
    80% of the way from the worst that any contender fell to, back to the best that any had just
    before. The steps are infinite if that does not happen before the next change or the end.
    A change after which no curve fell has nothing to recover from, and no rows.
    """
    return study.frame(row for x in study.places(study.conditions) for row in _rows(study, x))


def _rows(study: Study, condition: Place) -> Iterator[dict[str, Any]]:
    if not (steps := changes(study, condition)):
        return
    entries, ends = study.entries(condition), study.results["step"].values
    is_exact = "regret" in study.results and curves.has_values(study, entries, "regret")
    name = "regret" if is_exact else "reward"
    means = np.array([x.mean(axis=0) for x in curves.of_entries(study, entries, name)])
    # Regret is that at a bin's end, but a bin's reward may be partly from before the change.
    starts = ends - 1 if is_exact else np.append(0, ends[:-1])
    for change, following in zip(steps, [*steps[1:], ends[-1]], strict=True):
        before, after = np.flatnonzero(ends <= change), (starts >= change) & (ends <= following)
        if len(before) and after.any():
            gains = -means if is_exact else means
            times = _times(gains[:, before[-1]], gains[:, after], ends[after] - change)
            for entry, time in zip(entries, times, strict=False):
                yield study.values(entry.place) | {"curve": name, "change": change, "steps": time}


def _times(before: Array, after: Array, elapsed: Array) -> Array:
    high, low = np.fmax.reduce(before), np.fmin.reduce(after, axis=None)
    if not low < high:
        return np.empty(0)
    is_back = after >= low + SHARE * (high - low)
    return np.where(is_back.any(axis=1), elapsed[is_back.argmax(axis=1)], np.inf)
