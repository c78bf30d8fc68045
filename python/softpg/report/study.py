"""Scoring runs, choosing settings, and comparing estimators."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas
import xarray

from softpg._engine.buffers import Array
from softpg._engine.options import options_of
from softpg._support import checks
from softpg.algorithms import AGENTS
from softpg.report.intervals import interval
from softpg.report.stuck import earned
from softpg.sweeps import load_results

METRICS = {
    "final_value": "exact value of the final policy",
    "final_return": "episode return in the last tenth of the run",
    "mean_return": "episode return over the whole run",
    "mean_reward": "reward per step over the whole run",
}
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
_BYTES_AT_ONCE = 2**26

Place = dict[str, int]
"""Positions along some of the dimensions."""


def _is_users_number(key: str, values: xarray.DataArray) -> bool:
    """Whether a key is a numeric option of a user's own algorithm or estimator."""
    known = {*_TUNED, *(name for kind in AGENTS.values() for name in options_of(kind))}
    is_own = key.startswith("estimator.") or ("." not in key and key not in known)
    return is_own and values.dtype.kind in "if"


def _with_default_named(results: xarray.Dataset) -> xarray.Dataset:
    names = results["estimator"].values.tolist() if "estimator" in results.dims else []
    if "None" not in names or "default" in names:
        return results
    return results.assign_coords(estimator=["default" if x == "None" else x for x in names])


@dataclasses.dataclass(frozen=True)
class Entry:
    """One contender under one condition, at its best setting."""

    name: str
    place: Place
    """The condition and the contender."""
    best: Place


class Study:
    """The analysis of a sweep.

    Args:
        results: A sweep's Dataset, or its folder.
        metric: What scores a run: "final_value" (the default, if there is one), "final_return",
            "mean_return" or "mean_reward".
        compare: The key whose values are the contenders. By default, "estimator".
        tune: The keys whose best values are chosen for each contender. By default, the step sizes
            and other numeric options of the algorithm. Every other key is a condition.

    Alternate seeds choose the best setting, and the rest score it. A run that diverged, or was
    stuck in an episode, counts as the worst that any run scored under its condition, and a setting
    with more such runs ranks lower. A stuck run counts as lower still if it earned less than that.
    """

    def __init__(
        self,
        results: xarray.Dataset | str | os.PathLike[str],
        metric: str | None = None,
        compare: str | None = None,
        tune: Sequence[str] | None = None,
    ) -> None:
        self.notices: list[str] = []
        self.results = self._finished(
            results if isinstance(results, xarray.Dataset) else load_results(results)
        )
        self.results = _with_default_named(self.results)
        self.time = "step" if "step" in self.results.dims else "episode"
        self.keys = [str(key) for key in self.results["diverged"].dims if key != "seed"]
        known = [name for name in METRICS if name != "final_value" or name in self.results]
        self.metric = checks.one_of("metric", metric or known[0], known)
        self.compare = checks.one_of("compare", compare, [*self.keys, None])
        if compare is None and "estimator" in self.keys:
            self.compare = "estimator"
        rest = [key for key in self.keys if key != self.compare]
        tune = [tune] if isinstance(tune, str) else tune
        own = [key for key in rest if _is_users_number(key, self.results[key])]
        wanted = (
            [*_TUNED, *own] if tune is None else [checks.one_of("tune", key, rest) for key in tune]
        )
        self.tuned = [key for key in wanted if key in rest]
        self.conditions = [key for key in rest if key not in self.tuned]
        self._split_seeds()
        self._score()

    def _finished(self, results: xarray.Dataset) -> xarray.Dataset:
        if "diverged" not in results or "seed" not in results.dims:
            raise ValueError("results must come from a sweep, with its seed dimension")
        if "finished" not in results:
            return results
        complete = results["finished"].all(
            [key for key in results["finished"].dims if key != "seed"]
        )
        if not complete.any():
            raise ValueError(
                f"no seed has finished in every cell of the grid ({int(results['finished'].sum()):,} "
                f"of {results['finished'].size:,} runs have): run the sweep with the whole grid first"
            )
        self.notices.append(
            f"Only {int(complete.sum())} of {complete.size} seeds have finished; the rest are left out."
        )
        return results.isel(seed=complete.values)

    def _split_seeds(self) -> None:
        seeds = np.arange(self.results.sizes["seed"])
        choosing = any(self.results.sizes[key] > 1 for key in self.tuned)
        self.choosing_seeds, self.scoring_seeds = seeds, seeds
        if choosing and len(seeds) > 1:
            self.choosing_seeds, self.scoring_seeds = seeds[::2], seeds[1::2]
        elif choosing:
            self.notices.append(
                "One seed both chose and scored the settings, so scores are too high."
            )

    def _score(self) -> None:
        self.diverged = self.results["diverged"].compute()
        raw, sound = self._measure()
        self.stuck = ~(sound | self.diverged)
        self.failed = self.diverged | self.stuck
        scores = raw.where(~self.failed)
        # A stuck run's own score counts only where it is lower still.
        scores = scores.fillna(raw.where(self.stuck & (raw < self._worst(scores))))
        self.scores = scores.fillna(self._worst(scores)).rename(self.metric)
        """The score of every run."""

    def _worst(self, scores: xarray.DataArray) -> xarray.DataArray:
        worst = scores.fillna(np.inf).min([k for k in scores.dims if k not in self.conditions])
        return worst.where(np.isfinite(worst))

    def _measure(self) -> tuple[xarray.DataArray, xarray.DataArray]:
        """Each run's metric, and whether that can be taken as it is."""
        results, dims = self.results, self.diverged.dims
        if self.metric == "final_value":
            raw = results["final_value"].compute()
            return raw.where(np.isfinite(raw)), xarray.DataArray(np.isfinite(raw))
        curves = results[["episode_return", "reward"]].transpose(*dims, ...)
        raw, sound = (self.diverged.copy(data=x) for x in _in_pieces(self._time_mean, curves))
        return raw.where(np.isfinite(raw)), sound.astype(bool)

    def _time_mean(self, curves: xarray.Dataset) -> Array:
        """Stacks the metric and whether it is sound. What was earned stands in for a missing return."""
        whole = curves["reward" if self.metric == "mean_reward" else "episode_return"].values
        bins = whole.shape[-1]
        scored = whole[..., -max(1, bins // 10) :] if self.metric == "final_return" else whole
        mean = scored.mean(axis=-1)
        sound = np.isfinite(mean)
        if self.metric != "mean_reward" and not sound.all():
            total, thrived = earned(whole, curves["reward"].values, curves[self.time].values)
            mean = np.where(np.isnan(scored), total[..., None], scored).mean(axis=-1)
            sound |= thrived
        return np.stack([mean, sound])

    def places(self, keys: Sequence[str]) -> Iterator[Place]:
        for indices in np.ndindex(*(self.results.sizes[key] for key in keys)):
            yield dict(zip(keys, indices, strict=True))

    def values(self, place: Place) -> dict[str, Any]:
        return {key: self.results[key].values[index].item() for key, index in place.items()}

    def describe(self, place: Place) -> str:
        return ", ".join(f"{key} {short(value)}" for key, value in self.values(place).items())

    def entries(self, condition: Place) -> list[Entry]:
        entries = []
        for contender in self.places([self.compare] if self.compare else []):
            place = condition | contender
            chosen = {**place, "seed": self.choosing_seeds}
            means, failures = (
                array.isel(chosen).mean("seed", skipna=False).transpose(*self.tuned).values
                for array in (self.scores, self.failed)
            )
            best = np.unravel_index(np.lexsort((-means.ravel(), failures.ravel()))[0], means.shape)
            name = "".join(map(short, self.values(contender).values())) or "all runs"
            entries.append(Entry(name, place, dict(zip(self.tuned, map(int, best), strict=True))))
        return entries

    def held_out(self, array: xarray.DataArray, entry: Entry) -> Array:
        """An entry's values on the seeds that did not choose it, with the seed as the first axis."""
        return (
            array.isel(entry.place | entry.best)
            .isel(seed=self.scoring_seeds)
            .transpose("seed", ...)
            .values
        )

    def through_best(self, entry: Entry, *keys: str) -> tuple[Array, Array]:
        """Scores and failures, [seeds, *keys], with the other tuned keys at their best."""
        place = entry.place | {key: index for key, index in entry.best.items() if key not in keys}
        scores, failed = (
            array.isel(place).sortby(list(keys)).transpose("seed", *keys).values
            for array in (self.scores, self.failed)
        )
        return scores, failed

    def edges(self, entry: Entry) -> list[str]:
        """The tuned keys whose best value is at an end of the grid, where a better may lie beyond."""
        return [
            key
            for key, value in self.values(entry.best).items()
            if (axis := self.results[key].values).dtype.kind in "if"
            and len(axis) > 1
            and value != 0
            and value in (axis.min(), axis.max())
        ]

    def summary(self) -> pandas.DataFrame:
        """For each condition and contender: the best setting, and its held-out score."""
        return pandas.DataFrame(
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
                "diverged_in_grid": int(self.diverged.isel(entry.place).sum()),
                "stuck": int(self.held_out(self.stuck, entry).sum()),
                "on_edge": ", ".join(self.edges(entry)),
            }
            for condition in self.places(self.conditions)
            for entry in self.entries(condition)
        )

    def paired(self, condition: Place) -> Iterator[tuple[Entry, Entry, Array]]:
        for second, first in itertools.combinations(self.entries(condition), 2):
            yield (
                first,
                second,
                self.held_out(self.scores, first) - self.held_out(self.scores, second),
            )

    def differences(self) -> pandas.DataFrame:
        """For each pair of contenders at their best settings: first - second, paired by seed."""
        return pandas.DataFrame(
            self.values(condition)
            | {"first": first.name, "second": second.name}
            | dict(zip(("difference", "low", "high"), interval(gaps), strict=True))
            for condition in self.places(self.conditions)
            for first, second, gaps in self.paired(condition)
        )

    def runs(self) -> pandas.DataFrame:
        """One row per run, with its score."""
        table = xarray.Dataset(
            {self.metric: self.scores, "diverged": self.diverged, "stuck": self.stuck}
        )
        return table.to_dataframe([*self.keys, "seed"]).reset_index()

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
                f"{diverged:,} of {self.failed.size:,} runs diverged. Each counts as the worst score "
                "of any run, and settings with more of them rank lower."
            )
        if stuck := int(self.stuck.sum()):
            remarks.append(
                f"{stuck:,} of {self.failed.size:,} runs have no {self.metric}: they were stuck in "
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


def short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _in_pieces(reduce: Callable[[xarray.Dataset], Array], curves: xarray.Dataset) -> Array:
    """``reduce`` gives [results, *runs]. It is fed in pieces, as the curves may not fit in memory."""
    runs = curves["reward"].dims[:-1]
    longest = next((key for key in runs if curves.sizes[key] > 1), None)
    if curves["reward"].size * 8 <= _BYTES_AT_ONCE or longest is None:
        return reduce(curves)
    half = curves.sizes[longest] // 2
    halves = (curves.isel({longest: part}) for part in (slice(half), slice(half, None)))
    return np.concatenate([_in_pieces(reduce, x) for x in halves], 1 + runs.index(longest))
