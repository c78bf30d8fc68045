"""Confidence intervals over seeds."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from softpg._engine.buffers import Array
from softpg._support import checks

_RESAMPLES = 2000
# With more seeds than this, resampling only reproduces Student's interval, slowly.
_MOST_RESAMPLED = 2000


class Interval(NamedTuple):
    mean: Any
    low: Any
    high: Any


def interval(samples: ArrayLike, confidence: float = 0.95) -> Interval:
    """The mean along the first axis, with a pointwise bootstrap interval. One sample gives NaN.

    Plain bootstrap percentiles are too close together when seeds are few, so they are moved out as
    far as makes the interval Student's for Gaussian data. The resampling is seeded.
    """
    data = np.atleast_1d(checks.real_array("samples", samples)).astype(np.float64)
    _check(confidence)
    count = checks.whole("the number of samples", len(data))
    mean = data.mean(axis=0)
    if count == 1:
        return Interval(mean, mean * np.nan, mean * np.nan)
    reach, tail = _reach(count, confidence)
    if tail is None:
        margin = reach * data.std(axis=0, ddof=1) / np.sqrt(count)
        return Interval(mean, mean - margin, mean + margin)
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    means = np.tensordot(weights / count, data - mean, 1)
    low, high = mean + np.quantile(means, [tail, 1 - tail], axis=0)
    return Interval(mean, low, high)


def _check(confidence: float) -> None:
    if not 0 < checks.real("confidence", confidence) < 1:
        raise ValueError(f"confidence must be between 0 and 1, got {confidence}")


def _reach(count: int, confidence: float) -> tuple[float, float | None]:
    """Student's quantile, and the bootstrap's tail to match it, if resampling is of use."""
    reach = special.stdtrit(count - 1, (1 + confidence) / 2)
    tail = special.ndtr(-reach * np.sqrt(count / (count - 1)))
    # Too few seeds ask for percentiles beyond any that resampling can reach.
    return reach, None if count > _MOST_RESAMPLED or tail < 10 / _RESAMPLES else tail


def kind(count: int) -> str:
    """What ``interval`` gives for this many seeds."""
    if count == 1:
        return "no interval, as there is one scoring seed"
    name = "Student's t" if _reach(count, 0.95)[1] is None else "expanded percentile bootstrap"
    return f"a 95% {name} interval over {count:,} seeds"


def interquartile_mean(scores: ArrayLike, confidence: float = 0.95) -> Interval:
    """The mean of the middle half of [seeds, tasks] scores, with a stratified bootstrap interval.

    Each task's seeds are resampled apart, and the interval is the plain percentile one.
    """
    from scipy import stats

    data = checks.real_array("scores", scores).astype(np.float64)
    if data.ndim != 2 or not data.size:
        raise ValueError(f"scores must have the shape [seeds, tasks], got {data.shape}")
    _check(confidence)
    middle = stats.trim_mean(data, 0.25, axis=None)
    if len(data) == 1:
        return Interval(middle, np.nan, np.nan)
    generator, means = np.random.default_rng(0), []
    for batch in np.array_split(np.arange(_RESAMPLES), min(_RESAMPLES, -(-data.size // 1000))):
        picks = generator.integers(len(data), size=(len(batch), *data.shape))
        resampled = np.take_along_axis(data[None], picks, 1).reshape(len(batch), -1)
        means.append(stats.trim_mean(resampled, 0.25, axis=1))
    tail = (1 - confidence) / 2
    return Interval(middle, *np.quantile(np.concatenate(means), [tail, 1 - tail]))


def carrier(gaps: Array) -> int | None:
    """The sample that is over twice any other, and without which over half of the mean would go."""
    if len(gaps) < 3 or not np.isfinite(gaps).all() or not gaps.mean():
        return None
    second, first = np.abs(gaps).argsort()[-2:]
    is_outlier = abs(gaps[first]) > 2 * abs(gaps[second])
    return int(first) if is_outlier and np.delete(gaps, first).mean() / gaps.mean() < 0.5 else None
