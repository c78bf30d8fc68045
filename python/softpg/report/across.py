"""Comparing contenders across environments, as Agarwal et al. (2021) advise."""

import numpy as np
import pandas

from softpg._engine.buffers import Array
from softpg.report.intervals import interquartile_mean
from softpg.report.layout import Place
from softpg.report.study import Study
from softpg.sweeps.change_points import is_task_key


def _other_keys(study: Study) -> list[str]:
    return [key for key in study.conditions if not is_task_key(key)]


def _tasks(study: Study, group: Place) -> list[Place]:
    cells = study.layout.where(study.layout.cells, group)
    return [place for place, _ in study.layout.split(cells, study.conditions)]


def groups(study: Study) -> list[Place]:
    """The values of the other conditions under which some contender ran on several environments."""
    found = study.places(_other_keys(study))
    return [x for x in found if len(_tasks(study, x)) > 1 and normalized(study, x)]


def normalized(study: Study, group: Place | None = None) -> dict[str, Array]:
    """For each contender that ran on every environment, its held-out [seeds, environments] scores.

    On each environment, 0 is the worst run of any setting, and 1 the best. ``group`` gives a
    position along each condition that is not the environment's, by default the first.
    """
    tasks = _tasks(study, next(study.places(_other_keys(study))) | (group or {}))
    columns: dict[str, list[Array]] = {}
    for task in tasks:
        entries = study.entries(task)
        every = study.sign * study.table[np.concatenate([entry.cells for entry in entries])]
        low, span = every.min(), np.ptp(every)
        for entry in entries:
            scores = study.sign * study.table[entry.cell, study.scoring_seeds]
            # Where every run failed, or all did alike, nobody gains.
            scaled = (scores - low) / span if span > 0 else np.zeros(len(scores))
            columns.setdefault(entry.name, []).append(scaled)
    return {name: np.stack(x, axis=1) for name, x in columns.items() if len(x) == len(tasks)}


def overall(study: Study) -> pandas.DataFrame:
    """Each contender's interquartile mean of ``normalized`` scores, with its 95% interval."""
    return study.frame(
        study.values(group)
        | {"contender": name}
        | dict(zip(("iqm", "low", "high"), interquartile_mean(scores), strict=True))
        | {"environments": scores.shape[1]}
        for group in groups(study)
        for name, scores in normalized(study, group).items()
    )
