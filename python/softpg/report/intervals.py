"""Confidence intervals for a mean over seeds."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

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
    if not 0 < checks.real("confidence", confidence) < 1:
        raise ValueError(f"confidence must be between 0 and 1, got {confidence}")
    count = checks.whole("the number of samples", len(data))
    mean = data.mean(axis=0)
    if count == 1:
        return Interval(mean, mean * np.nan, mean * np.nan)
    reach = special.stdtrit(count - 1, (1 + confidence) / 2)
    tail = special.ndtr(-reach * np.sqrt(count / (count - 1)))
    # Too few seeds ask for percentiles beyond any that resampling can reach.
    if count > _MOST_RESAMPLED or tail < 10 / _RESAMPLES:
        margin = reach * data.std(axis=0, ddof=1) / np.sqrt(count)
        return Interval(mean, mean - margin, mean + margin)
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    means = np.tensordot(weights / count, data - mean, 1)
    low, high = mean + np.quantile(means, [tail, 1 - tail], axis=0)
    return Interval(mean, low, high)
