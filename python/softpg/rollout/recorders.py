"""What is kept of a run: every episode for ``train``, and binned curves for sweeps."""

import math

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array
from softpg.learning.rollout_state import RolloutState
from softpg.rollout.endings import Endings
from softpg.rollout.loop import Budget


def _endings(rollout: RolloutState, budget: Budget) -> Endings:
    num_envs = rollout.batch.samples
    steps = (
        budget.amount * rollout.population.size / num_envs if budget.unit == "step" else math.inf
    )
    return Endings(num_envs, steps, rollout.most_episode_steps)


def _progress(
    rollout: RolloutState, running: Array, budget: Budget, endings: Endings
) -> dict[str, object]:
    return {
        **rollout.transition.outcome(),
        **endings.buffers,
        "diverged": rollout.population.weights.diverged,
        "count_episodes": budget.unit == "episode",
        "running": running,
    }


class EpisodeLog:
    """Every finished episode. Copies that feed one learner share its budget evenly."""

    def __init__(self, rollout: RolloutState, running: Array, budget: Budget) -> None:
        num_envs = rollout.batch.samples
        sharing = num_envs // rollout.population.size
        shares = (budget.amount + np.arange(num_envs)[::-1] % sharing) // sharing
        self._budgets = buffers.row(num_envs, fill=shares)
        self._whole_budget = budget.amount * rollout.population.size
        running &= shares > 0
        self.longest_run = max(4, 2**16 // num_envs)
        """The steps that may pass between two calls of ``collect``."""
        self._log = np.empty((self.longest_run * num_envs, 3))
        self._logged = np.zeros(1, np.int64)
        self._parts = [self._log[:0]]
        self.endings = _endings(rollout, budget)
        self.returns = buffers.row(num_envs)
        """Of the episodes under way."""
        self.earlier_steps: Array | int = 0
        """Those that the first episodes had taken before this log began."""
        self.record = _core.tally(
            budgets=self._budgets,
            returns=self.returns,
            log=self._log,
            logged=self._logged,
            **_progress(rollout, running, budget, self.endings),
        )

    def carry_on(self, last: "EpisodeLog") -> None:
        """Takes over the episodes that were under way at the end of another log."""
        self.returns[:], self.earlier_steps = last.returns, last.endings.lengths
        for own, other in zip(self.endings.per_sample(), last.endings.per_sample(), strict=True):
            own[:] = other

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

    def __init__(
        self, rollout: RolloutState, running: Array, budget: Budget, curves: list[Array]
    ) -> None:
        self._curves = curves
        self._budget = budget
        self._endings = _endings(rollout, budget)
        self._running = running
        self._done = 0.0
        edges = bin_edges(budget.amount, curves[0].shape[1]).astype(np.float64)
        self._totals = buffers.rows(_core.RECORD_ROWS, rollout.batch.samples)
        self._totals[_core.RECORD_EDGE] = edges[0]
        self._totals[_core.RECORD_LAST_RETURN] = np.nan
        self.places = np.arange(rollout.batch.samples, dtype=np.int32)
        """Each sample's row of the curves."""
        self.record = _core.record(
            entropies=rollout.entropy,
            excess=rollout.excess,
            places=self.places,
            edges=edges,
            totals=self._totals,
            return_curves=curves[0],
            reward_curves=curves[1],
            entropy_curves=curves[2],
            **_progress(rollout, running, budget, self._endings),
        )

    def per_sample(self) -> list[Array]:
        return [self._totals.T, self.places, *self._endings.per_sample()]

    @property
    def closed(self) -> Array:
        """The number of bins that have ended, for each sample."""
        closed: Array = self._totals[_core.RECORD_BIN]
        return closed

    def least_left(self) -> int:
        """No bin can end in fewer steps than this."""
        left = self._totals[_core.RECORD_EDGE] - self._totals[_core.RECORD_SPENT]
        return int(left.min(initial=self._budget.amount, where=self._running))

    def newly_done(self) -> float:
        """How many learners' worth of the budget has been spent since the last call."""
        spent = self._totals[_core.RECORD_SPENT] / self._budget.amount
        before, self._done = self._done, float(np.where(self._running, spent, 1).sum())
        return self._done - before

    def finish(self) -> None:
        """Fills the bins that wait for an episode's end, and those after a learner stopped early.

        The former repeat the last return, unless the run is stuck and that is out of date.
        """
        closed, empty = self._totals[_core.RECORD_BIN], self._totals[_core.RECORD_EMPTY_BINS]
        bins = np.arange(self._curves[0].shape[1])
        stuck = self._endings.stuck()
        last = np.where(stuck, np.nan, self._totals[_core.RECORD_LAST_RETURN])
        if self._budget.unit == "step":
            # A wide last bin may hold only returns from long before its end.
            outdated = stuck & (self._endings.lengths > self._budget.amount / 20)
            empty = np.maximum(empty, outdated & (closed == len(bins)))
        samples = np.flatnonzero((empty > 0) | (closed < len(bins)))
        rows = self.places[samples]
        waiting = bins >= (closed - empty)[samples, None]
        self._curves[0][rows] = np.where(waiting, last[samples, None], self._curves[0][rows])
        for curve in self._curves:
            curve[rows] = np.where(bins >= closed[samples, None], np.nan, curve[rows])

    def check_endings(self) -> None:
        """Raises ``RunawayEpisodeError`` if an episode that did not end has stopped some runs."""
        self._endings.check(self.places)
