"""What is kept of a run: every episode for ``train``, and binned curves for sweeps."""

import numpy as np

from softpg import _core, lanes
from softpg.agents.track import Track
from softpg.lanes import Array
from softpg.rollout.loop import Budget


def _progress(track: Track, running: Array, budget: Budget) -> dict[str, object]:
    return {
        **vars(track.exchange),
        "diverged": track.population.weights.diverged,
        "count_episodes": budget.unit == "episode",
        "running": running,
    }


class EpisodeLog:
    """Every finished episode. Copies that feed one learner share its budget evenly."""

    def __init__(self, track: Track, running: Array, budget: Budget) -> None:
        copies = track.batch.samples
        sharing = copies // track.population.size
        shares = (budget.amount + np.arange(copies)[::-1] % sharing) // sharing
        self._budgets = lanes.line(copies, fill=shares)
        self._whole_budget = budget.amount * track.population.size
        running &= shares > 0
        self.longest_run = max(4, 2**16 // copies)
        """The steps that may pass between two calls of ``collect``."""
        self._log = np.empty((self.longest_run * copies, 3))
        self._logged = np.zeros(1, np.int64)
        self._parts = [self._log[:0]]
        self.lengths = lanes.line(copies)
        self.record = _core.tally(
            budgets=self._budgets,
            returns=lanes.line(copies),
            lengths=self.lengths,
            log=self._log,
            logged=self._logged,
            **_progress(track, running, budget),
        )

    def collect(self) -> Array:
        """The returns of the episodes that have finished since the last call."""
        part = self._log[: self._logged[0]].copy()
        self._logged[0] = 0
        if len(part):
            self._parts.append(part)
        return part[:, 1]

    def fraction_done(self) -> float:
        return float(1 - self._budgets.sum() / self._whole_budget)

    def episodes(self) -> Array:
        """Rows of (copy, return, length), in the order of finishing."""
        return np.concatenate(self._parts)


def bin_edges(budget: int, bins: int) -> Array:
    """The budget spent at the end of each bin."""
    bins = min(bins, budget)
    whole, rest = divmod(budget, bins)
    ends = np.arange(1, bins + 1)
    return ends * whole + ends * rest // bins


class Curves:
    """[learners, bins] curves of return, reward and entropy."""

    NAMES = ("episode_return", "reward", "entropy")

    def __init__(self, track: Track, running: Array, budget: Budget, curves: list[Array]) -> None:
        self._curves = curves
        self._budget = budget.amount
        self._running = running
        self._done = 0.0
        edges = bin_edges(budget.amount, curves[0].shape[1]).astype(np.float64)
        self._totals = lanes.lines(_core.RECORD_LINES, track.batch.samples)
        self._totals[_core.RECORD_EDGE] = edges[0]
        self._totals[_core.RECORD_LAST_RETURN] = np.nan
        self.places = np.arange(track.batch.samples, dtype=np.int32)
        """Each sample's row of the curves."""
        self.record = _core.record(
            entropies=track.entropy,
            rests=track.rests,
            places=self.places,
            edges=edges,
            totals=self._totals,
            return_curves=curves[0],
            reward_curves=curves[1],
            entropy_curves=curves[2],
            **_progress(track, running, budget),
        )

    def per_sample(self) -> list[Array]:
        return [self._totals.T, self.places]

    def newly_done(self) -> float:
        """How many learners' worth of the budget has been spent since the last call."""
        spent = self._totals[_core.RECORD_SPENT] / self._budget
        before, self._done = self._done, float(np.where(self._running, spent, 1).sum())
        return self._done - before

    def finish(self) -> None:
        """Fills the bins that wait for an episode's end, and those after a learner diverged."""
        closed, empty = self._totals[_core.RECORD_BIN], self._totals[_core.RECORD_EMPTY_BINS]
        bins = np.arange(self._curves[0].shape[1])
        rows = np.flatnonzero((empty > 0) | (closed < len(bins)))
        last = self._totals[_core.RECORD_LAST_RETURN, rows, None]
        waiting = bins >= (closed - empty)[rows, None]
        self._curves[0][rows] = np.where(waiting, last, self._curves[0][rows])
        for curve in self._curves:
            curve[rows] = np.where(bins >= closed[rows, None], np.nan, curve[rows])
