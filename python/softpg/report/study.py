"""Scoring runs, choosing settings, and comparing agents and estimators."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas
import xarray

from softpg._engine.buffers import Array
from softpg._engine.options import options_of
from softpg._support import checks
from softpg.algorithms import AGENTS
from softpg.report import labels, metrics
from softpg.report.finished import finished_part
from softpg.report.intervals import carrier, interval
from softpg.report.layout import Layout, Place
from softpg.report.metrics import METRICS
from softpg.sweeps import load_results
from softpg.sweeps.change_points import is_task_key
from softpg.sweeps.results import dimension

# What is tuned by default. Other keys change the problem, so their values are reported apart.
_TUNED = (
    "lr",
    "critic_lr",
    "lam",
    "clip",
    "entropy_bonus",
    "log_barrier",
    "escort",
    "gradient_noise",
    "reward_lr",
)
MOST_IN_PAIRS = 6
"""Beyond this many contenders, each is compared only with the leader."""


def _is_users_number(key: str, values: Array) -> bool:
    """Whether a key is a numeric option of a user's own algorithm or estimator."""
    known = {
        "agent",
        "env",
        *_TUNED,
        *(name for kind in AGENTS.values() for name in options_of(kind)),
    }
    is_own = key.startswith("estimator.") or ("." not in key and key not in known)
    return is_own and values.dtype.kind in "if"


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """One contender under one condition, at its best setting."""

    name: str
    place: Place
    """The condition and the contender."""
    best: Place
    cells: Array
    """All of its settings."""
    cell: int
    """The best one."""


class Study:
    """The analysis of a sweep.

    Args:
        results: A sweep's Dataset, or its folder.
        metric: What scores a run: "final_value" (the default, if there is one), "final_return",
            "mean_return", "mean_reward" or, if they were recorded, "mean_value" or "mean_regret".
        compare: The key or keys whose values are the contenders. By default, "agent" and
            "estimator".
        tune: The keys whose best values are chosen for each contender. By default, the step
            sizes, bonuses, ``lam`` and ``clip``, the numeric options of your own algorithm or estimator,
            and whatever differs between the contenders' grids. Every other key is a condition.

    Alternate seeds choose the best setting, and the rest score it. A run that diverged, or was
    stuck in an episode, counts as the worst that any run scored under its condition, and a setting
    with more such runs ranks lower. A stuck run counts as lower still if it earned less than that.
    """

    def __init__(
        self,
        results: xarray.Dataset | str | os.PathLike[str],
        metric: str | None = None,
        compare: str | Sequence[str] | None = None,
        tune: Sequence[str] | None = None,
    ) -> None:
        self.notices: list[str] = []
        self.results, ran = finished_part(
            results if isinstance(results, xarray.Dataset) else load_results(results), self.notices
        )
        self.time = "step" if "step" in self.results.dims else "episode"
        self.layout = Layout(ran)
        self.keys = [*self.layout.levels]
        known = [name for name, x in METRICS.items() if x.variable in self.results]
        self.metric = checks.one_of("metric", metric or self._default_metric(), known)
        self.sign = -1 if METRICS[self.metric].variable in metrics.LOSSES else 1
        """A score times this is higher where it is better."""
        self.compared = _chosen("compare", compare, self.keys, ["agent", "estimator"])
        rest = [key for key in self.keys if key not in self.compared]
        self.tuned = _chosen("tune", tune, rest, [*_TUNED, *filter(self._is_tuned, rest)])
        self.conditions = [key for key in rest if key not in self.tuned]
        self._cells = {
            tuple(place.values()): cells
            for place, cells in self.layout.split(self.layout.cells, self.conditions)
        }
        self._entries: dict[tuple[int, ...], list[Entry]] = {}
        self._split_seeds()
        self._score()

    def _default_metric(self) -> str:
        """The exact value, unless a task has none."""
        if "final_value" not in self.results:
            return "final_return"
        has = self.layout.table(self.results["final_value"].notnull())
        tasks = self.layout.split(self.layout.cells, [*filter(is_task_key, self.keys)])
        lost = self.layout.table(self.results["diverged"].astype(bool))
        is_known = all(has[cells].any() or lost[cells].all() for _, cells in tasks)
        return "final_value" if is_known else "final_return"

    def _is_tuned(self, key: str) -> bool:
        """As a condition, a key on which their grids differ would keep the contenders apart."""
        if _is_users_number(key, self.layout.levels[key]):
            return True
        if is_task_key(key) or (key == "gamma" and self.metric.endswith(("value", "regret"))):
            return False
        contenders = self.layout.split(self.layout.cells, self.compared)
        return len({frozenset(self.layout.codes[key][x].tolist()) for _, x in contenders}) > 1

    def _split_seeds(self) -> None:
        seeds = np.arange(self.results.sizes["seed"])
        rivals = self.layout.split(self.layout.cells, [*self.conditions, *self.compared])
        choosing = any(len(cells) > 1 for _, cells in rivals)
        self.choosing_seeds, self.scoring_seeds = seeds, seeds
        if choosing and len(seeds) > 1:
            self.choosing_seeds, self.scoring_seeds = seeds[::2], seeds[1::2]
        elif choosing:
            self.notices.append(
                "One seed both chose and scored the settings, so scores are too high."
            )

    def _score(self) -> None:
        like = self.results["diverged"].transpose(*self.layout.dims, "seed")
        raw, sound = (
            x.reshape(-1, like.sizes["seed"])
            for x in metrics.measure(self.results.assign(diverged=like), self.metric)
        )
        ran = np.isin(np.arange(len(raw)), self.layout.cells)[:, None]
        diverged = self.layout.table(like).astype(bool) & ran
        stuck = ran & ~(sound | diverged)
        self._failed, raw = diverged | stuck, self.sign * raw
        scores = np.where(self._failed, np.nan, raw)
        for cells in self._cells.values():
            own = scores[cells]
            # A stuck run's own score counts only where it is lower still.
            own = np.where(stuck[cells] & (raw[cells] < _lowest(own)), raw[cells], own)
            scores[cells] = np.where(np.isnan(own), _lowest(own), own)
        self.table = self.sign * scores
        """The score of every run, as [cells, seeds]."""
        self.scores, self.diverged, self.stuck, self.failed = (
            xarray.DataArray(x.reshape(like.shape), like.coords, like.dims)
            for x in (self.table, diverged, stuck, self._failed)
        )
        self.scores.name = self.metric

    def places(self, keys: Sequence[str]) -> Iterator[Place]:
        return (place for place, _ in self.layout.split(self.layout.cells, keys))

    def values(self, place: Place) -> dict[str, Any]:
        return self.layout.values(place)

    @functools.cached_property
    def labels(self) -> dict[str, dict[Any, str]]:
        """By key and value. A value is shown as a power if some contender's values all are."""
        found: dict[str, dict[Any, str]] = {key: {} for key in self.keys}
        for _, cells in self.layout.split(self.layout.cells, self.compared):
            for key, shown in found.items():
                axis = self.layout.levels[key][self.layout.taken(cells, key)]
                pairs = dict(zip(axis.tolist(), labels.of_axis(axis), strict=True))
                shown.update(pairs if labels.are_powers(axis) else pairs | shown)
        return found

    def describe(self, place: Place) -> str:
        return ", ".join(f"{key} {self.labels[key][x]}" for key, x in self.values(place).items())

    def entries(self, condition: Place) -> list[Entry]:
        codes = tuple(condition[key] for key in self.conditions)
        if codes not in self._entries:
            contenders = self.layout.split(self._cells[codes], self.compared)
            self._entries[codes] = [self._entry(condition, *x) for x in contenders]
        return self._entries[codes]

    def _entry(self, condition: Place, contender: Place, cells: Array) -> Entry:
        best = int(cells[self._ranking(cells)[0]])
        name = " ".join(self.labels[key][x] for key, x in self.values(contender).items())
        name = name or ("default" if self.compared else "all runs")
        return Entry(name, condition | contender, self.layout.place(best, self.tuned), cells, best)

    def _ranking(self, cells: Array) -> Array:
        """From the best of these cells to the worst, on the choosing seeds."""
        means, failures = (
            x[np.ix_(cells, self.choosing_seeds)].mean(axis=1) for x in (self.table, self._failed)
        )
        return np.lexsort((-self.sign * means, failures))

    def ranked(self, condition: Place) -> list[Entry]:
        entries = self.entries(condition)
        return [entries[i] for i in self._ranking(np.array([entry.cell for entry in entries]))]

    def held_out(self, array: xarray.DataArray, entry: Entry) -> Array:
        """An entry's values on the seeds that did not choose it, with the seed as the first axis."""
        runs = array.variable.isel(self.layout.index(entry.cell)).transpose("seed", ...)
        return np.asarray(runs.values[self.scoring_seeds])

    def varied(self, entry: Entry) -> list[str]:
        return [key for key in self.tuned if len(self.layout.taken(entry.cells, key)) > 1]

    def slice_of(self, entry: Entry, *keys: str) -> Array:
        """The cells that have these keys, and the other tuned keys at their best."""
        cells = self.layout.where(
            entry.cells, {k: x for k, x in entry.best.items() if k not in keys}
        )
        return cells[np.all([self.layout.codes[key][cells] >= 0 for key in keys], axis=0)]

    def axis(self, cells: Array, key: str) -> Array:
        return self.layout.levels[key][self.layout.taken(cells, key)]

    def through_best(self, entry: Entry, *keys: str) -> tuple[Array, Array]:
        """Scores and failures in ``slice_of``, as [seeds, *keys] over its ``axis`` of each key."""
        cells = self.slice_of(entry, *keys)
        axes = {key: self.axis(cells, key) for key in keys}
        shape = (*map(len, axes.values()), self.table.shape[1])
        scores, failed = np.full(shape, np.nan), np.zeros(shape, bool)
        places = tuple(
            x.searchsorted(self.layout.levels[key][self.layout.codes[key][cells]])
            for key, x in axes.items()
        )
        scores[places], failed[places] = self.table[cells], self._failed[cells]
        return np.moveaxis(scores, -1, 0), np.moveaxis(failed, -1, 0)

    def edges(self, entry: Entry) -> list[str]:
        """The tuned keys whose best value is at an end of the grid, where a better may lie beyond."""
        return [
            key
            for key, value in self.values(entry.best).items()
            if (axis := self.axis(entry.cells, key)).dtype.kind in "if"
            and len(axis) > 1
            and value != 0
            and value in (axis.min(), axis.max())
        ]

    def summary(self) -> pandas.DataFrame:
        """For each condition and contender: the best setting, and its held-out score."""
        diverged = self.layout.table(self.diverged)
        return self.frame(
            self.values(entry.place | entry.best)
            | dict(
                zip(
                    (self.metric, "low", "high"),
                    interval(self.held_out(self.scores, entry)),
                    strict=True,
                )
            )
            | {
                "seeds": len(self.scoring_seeds),
                "diverged": int(self.held_out(self.diverged, entry).sum()),
                "diverged_in_grid": int(diverged[entry.cells].sum()),
                "stuck": int(self.held_out(self.stuck, entry).sum()),
                "on_edge": ", ".join(self.edges(entry)),
            }
            for condition in self.places(self.conditions)
            for entry in self.entries(condition)
        )

    def frame(self, rows: Iterator[dict[str, Any]]) -> pandas.DataFrame:
        """With the keys first, though some rows lack some."""
        table = pandas.DataFrame(rows)
        keys = [key for key in (*self.conditions, *self.compared, *self.tuned) if key in table]
        return table[[*keys, *(key for key in table if key not in keys)]]

    def paired(
        self, condition: Place, every_pair: bool = False
    ) -> Iterator[tuple[Entry, Entry, Array]]:
        entries = self.entries(condition)
        pairs: Any = itertools.combinations(entries, 2)
        if len(entries) > MOST_IN_PAIRS and not every_pair:
            leader, *others = self.ranked(condition)
            pairs = ((leader, other) for other in others)
        for second, first in pairs:
            gaps = self.table[first.cell] - self.table[second.cell]
            yield first, second, gaps[self.scoring_seeds]

    def differences(self, every_pair: bool = False) -> pandas.DataFrame:
        """For pairs of contenders at their best settings: first - second, paired by seed.

        Of more than six, each is compared only with the leader, unless ``every_pair`` is set.
        ``carried_by`` names a seed without which more than half of the difference would go.
        """
        seeds = self.results["seed"].values[self.scoring_seeds]
        return self.frame(
            self.values(condition)
            | {"first": first.name, "second": second.name}
            | dict(zip(("difference", "low", "high"), interval(gaps), strict=True))
            | {"carried_by": "" if (one := carrier(gaps)) is None else f"seed {seeds[one]}"}
            for condition in self.places(self.conditions)
            for first, second, gaps in self.paired(condition, every_pair)
        )

    def runs(self) -> pandas.DataFrame:
        """One row per run, with its score."""
        table = xarray.Dataset(
            {self.metric: self.scores, "diverged": self.diverged, "stuck": self.stuck}
        )
        rows = table.to_dataframe([*self.layout.dims, "seed"]).reset_index()
        ran = np.isin(np.arange(len(rows)) // self.table.shape[1], self.layout.cells)
        return rows.loc[ran, [*self.keys, "seed", *table.data_vars]].reset_index(drop=True)

    @property
    def size(self) -> int:
        """The number of runs."""
        return len(self.layout.cells) * int(self.table.shape[1])

    def remarks(self, summary: pandas.DataFrame) -> list[str]:
        """What a reader of the summary must know."""
        remarks = list(self.notices)
        if len(self.scoring_seeds) < self.results.sizes["seed"]:
            remarks.append(
                f"{len(self.choosing_seeds):,} seeds chose each setting, and the other "
                f"{len(self.scoring_seeds):,} scored it."
            )
        if diverged := int(self.diverged.sum()):
            remarks.append(
                f"{diverged:,} of {self.size:,} runs diverged. Each counts as the worst score "
                "of any run, and settings with more of them rank lower."
            )
        if stuck := int(self.stuck.sum()):
            remarks.append(
                f"{stuck:,} of {self.size:,} runs have no {self.metric}: they were stuck in "
                "an episode, or no episode ended. None scores above any other run, and settings with "
                "more of them rank lower. Give the task max_episode_steps, use more steps or, for a "
                'task that never ends, use the metric "mean_reward".'
            )
        if on_edge := int((summary["on_edge"] != "").sum()):
            remarks.append(
                f"{on_edge} of {len(summary)} best settings lie on the edge of the grid (on_edge): "
                "a wider grid may find better."
            )
        if len(self.scoring_seeds) < 10:
            remarks.append("With fewer than 10 scoring seeds, the intervals are rough.")
        return remarks


def _chosen(name: str, given: Any, keys: list[str], default: list[str]) -> list[str]:
    if given is None:
        return [key for key in dict.fromkeys(default) if key in keys]
    listed = [given] if isinstance(given, str) else given
    return [*dict.fromkeys(checks.one_of(name, dimension(key), keys) for key in listed)]


def _lowest(scores: Array) -> float:
    return float(np.fmin.reduce(scores, axis=None))
