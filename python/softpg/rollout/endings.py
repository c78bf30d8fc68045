"""Telling an episode that is simply under way from one that does not end."""

import numpy as np

from softpg._engine import buffers
from softpg._engine.buffers import Array

MOST_EPISODE_STEPS = 1_000_000
"""Under a budget in episodes and with no time limit, a run stops when an episode is this long."""

# A run is stuck once its episode is this many times as long as any of its recent ones.
_STUCK_RATIO = 4
# "Recent" fades by a factor of e in this share of the budget, or in 20 episodes if those take longer.
_RECENT_SHARE = 1 / 16


class RunawayEpisodeError(RuntimeError):
    """A budget in episodes could not be spent, as an episode did not end."""

    def __init__(self, learners: list[int]) -> None:
        super().__init__(learners)
        self.learners = learners
        """The positions of the runs at fault."""

    def __str__(self) -> str:
        return (
            f"an episode had not ended after {MOST_EPISODE_STEPS:,} steps in "
            f"{len(self.learners):,} run(s), so the budget in episodes might never be spent: "
            "give env a time limit with max_episode_steps, or give the budget in steps"
        )


class Endings:
    """The lengths of each sample's episodes, which a recorder's kernel keeps up."""

    def __init__(self, samples: int, steps: float, most_steps: float) -> None:
        """``steps`` is each sample's budget, or infinity if that is in episodes."""
        self.lengths, self._longest = buffers.rows(2, samples)
        """Of the episodes under way."""
        self._most_steps = most_steps
        self.buffers = {
            "lengths": self.lengths,
            "longest": self._longest,
            "fading": 1 / (_RECENT_SHARE * steps),
            "most_steps": float(most_steps),
        }

    def per_sample(self) -> list[Array]:
        return [self.lengths, self._longest]

    def stuck(self) -> Array:
        """Where the returns of the finished episodes no longer tell how the run is doing."""
        return self.lengths > _STUCK_RATIO * self._longest

    def check(self, learners: Array) -> None:
        """Raises if a run was stopped. ``learners`` gives each sample's learner."""
        if len(stopped := np.unique(learners[self.lengths >= self._most_steps])):
            raise RunawayEpisodeError(stopped.tolist())
