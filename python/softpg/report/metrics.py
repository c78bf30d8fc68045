"""What scores a run."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray

from softpg._engine.buffers import Array
from softpg.report.stuck import earned


class Metric(NamedTuple):
    meaning: str
    variable: str


METRICS = {
    "final_value": Metric("exact value of the final policy", "final_value"),
    "final_return": Metric("episode return in the last tenth of the run", "episode_return"),
    "mean_return": Metric("episode return over the whole run", "episode_return"),
    "mean_reward": Metric("reward per step over the whole run", "reward"),
    "mean_value": Metric("exact value over the whole run", "value"),
    "mean_regret": Metric("exact regret over the whole run (lower is better)", "regret"),
}
LOSSES = ("regret", "critic_error")
"""The variables of which less is better."""

_BYTES_AT_ONCE = 2**26


def measure(results: xarray.Dataset, metric: str) -> tuple[Array, Array]:
    """Each run's metric, and whether that can be taken as it is, in the shape of ``diverged``."""
    name, dims = METRICS[metric].variable, results["diverged"].dims
    if name == "final_value":
        raw = results[name].transpose(*dims).values
        return np.where(np.isfinite(raw), raw, np.nan), np.isfinite(raw)
    curves = results[[*{name, "reward"}]].transpose(*dims, ...)
    raw, sound = _in_pieces(lambda piece: _time_mean(piece, metric), curves)
    return np.where(np.isfinite(raw), raw, np.nan), sound.astype(bool)


def _time_mean(curves: xarray.Dataset, metric: str) -> Array:
    """Stacks the metric and whether it is sound. What was earned stands in for a missing return."""
    curve = curves[METRICS[metric].variable]
    whole = curve.values
    scored = whole[..., -max(1, whole.shape[-1] // 10) :] if metric == "final_return" else whole
    mean = scored.mean(axis=-1)
    sound = np.isfinite(mean)
    if curve.name == "episode_return" and not sound.all():
        total, thrived = earned(whole, curves["reward"].values, curves[curve.dims[-1]].values)
        mean = np.where(np.isnan(scored), total[..., None], scored).mean(axis=-1)
        sound |= thrived
    return np.stack([mean, sound])


def _in_pieces(reduce: Callable[[xarray.Dataset], Array], curves: xarray.Dataset) -> Array:
    """``reduce`` gives [results, *runs]. It is fed in pieces, as the curves may not fit in memory."""
    runs = curves["reward"].dims[:-1]
    longest = next((key for key in runs if curves.sizes[key] > 1), None)
    if curves["reward"].size * 8 <= _BYTES_AT_ONCE or longest is None:
        return reduce(curves)
    half = curves.sizes[longest] // 2
    halves = (curves.isel({longest: part}) for part in (slice(half), slice(half, None)))
    return np.concatenate([_in_pieces(reduce, x) for x in halves], 1 + runs.index(longest))
