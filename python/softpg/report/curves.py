"""The curves of best settings, with the gaps that failed runs leave filled in."""

import numpy as np

from softpg._engine.buffers import Array
from softpg.report import drawing
from softpg.report.metrics import LOSSES
from softpg.report.stuck import earned
from softpg.report.study import Entry, Study

USUAL = ("episode_return", "reward", "entropy")
_GAINS = (*USUAL, "value", "best_action")


def recorded(study: Study) -> list[str]:
    found = study.results.data_vars.items()
    return [str(name) for name, x in found if study.time in x.dims and name not in USUAL]


def has_values(study: Study, entries: list[Entry], name: str) -> bool:
    return any(np.isfinite(study.held_out(study.results[name], x)).any() for x in entries)


def of_entries(study: Study, entries: list[Entry], name: str) -> list[Array]:
    """[scoring seeds, bins] for each."""
    runs = [study.held_out(study.results[name], entry) for entry in entries]
    if name in LOSSES:
        worst = drawing.with_worst([-each for each in runs])
        lost = (study.held_out(study.diverged, entry)[:, None] for entry in entries)
        return [np.where(z, -y, x) for x, y, z in zip(runs, worst, lost, strict=True)]
    if name not in _GAINS:
        masked = (np.ma.masked_invalid(each) for each in runs)
        return [np.where(x.mask, x.mean(axis=0).filled(np.nan), x.data) for x in masked]
    drawn = drawing.with_worst(runs)
    if name != "episode_return":
        return drawn
    for entry, returns, curves in zip(entries, runs, drawn, strict=True):
        rewards = study.held_out(study.results["reward"], entry)
        total, thrived = (
            x[:, None] for x in earned(returns, rewards, study.results[study.time].values)
        )
        np.copyto(curves, total, where=np.isnan(returns) & (thrived | (total < curves)))
    return drawn
