"""What the page and the command both say."""

from typing import Any

import numpy as np
import pandas

from softpg.report import across, intervals
from softpg.report.labels import short
from softpg.report.metrics import METRICS
from softpg.report.recovery import SHARE, changes, recovery
from softpg.report.study import MOST_IN_PAIRS, Study

TITLES = {
    "overall": "Across environments",
    "summary": "Best settings",
    "differences": "Paired differences",
    "recovery": "Time to recover",
}
NOTES = {
    "overall": "The interquartile mean (iqm) of normalised scores, with a 95% stratified percentile "
    "bootstrap interval. On each environment, 0 is the worst run of any setting and 1 the best. "
    "Only contenders that ran on every environment are here.",
    "recovery": f"The steps after a change until the mean curve is {SHARE:.0%} of the way from the "
    "worst that any contender fell to, back to the best that any had just before. They are counted "
    "to a bin's end, and are inf if the next change or the end comes first.",
}
_WARNINGS = ("diverged", "diverged_in_grid", "stuck", "on_edge", "carried_by")


def opening(study: Study) -> str:
    return (
        f"{study.size:,} runs of {int(study.results[study.time][-1]):,} {study.time}s. The score is "
        f"the {METRICS[study.metric].meaning}; low and high give "
        f"{intervals.kind(len(study.scoring_seeds))}."
    )


def tables(study: Study) -> dict[str, pandas.DataFrame]:
    """Those that have any rows."""
    found = {
        "overall": across.overall(study),
        "summary": study.summary(),
        "differences": study.differences(),
        "recovery": _per_contender(recovery(study)),
    }
    return {name: table for name, table in found.items() if len(table)}


def _per_contender(times: pandas.DataFrame) -> pandas.DataFrame:
    if not len(times):
        return times
    keys = [key for key in times if key not in ("change", "steps")]
    groups = times.groupby(keys, sort=False, dropna=False)["steps"]
    return groups.agg(
        changes="size",
        recovered=lambda steps: int(np.isfinite(steps).sum()),
        median_steps="median",
        most_steps="max",
    ).reset_index()


def remarks(study: Study, found: dict[str, pandas.DataFrame]) -> list[str]:
    said, conditions = study.remarks(found["summary"]), [*study.places(study.conditions)]
    if "differences" in found and (carried := (found["differences"]["carried_by"] != "").sum()):
        said.append(f"One seed carries {carried} of the differences (carried_by): add seeds.")
    if any(len(study.entries(condition)) > MOST_IN_PAIRS for condition in conditions):
        said.append("Each contender is compared with the one that led on the choosing seeds.")
    if "recovery" not in found and any(changes(study, condition) for condition in conditions):
        said.append(
            "No recovery is shown: no curve fell at a change, or there are too few bins to tell."
        )
    return said


def shown(study: Study, table: pandas.DataFrame) -> pandas.DataFrame:
    """As text. A key that a row does not have is blank, and a column with no news is left out."""

    def text(key: str, cell: Any) -> str:
        if key in study.labels:
            return study.labels[key].get(cell, "")
        return f"{cell:,.0f}" if key.endswith("_steps") else short(cell)

    keys = [str(key) for key in table if key not in _WARNINGS or table[key].astype(bool).any()]
    return pandas.DataFrame({key: [text(key, x) for x in table[key].tolist()] for key in keys})
