"""A pending decision for each key that has a decision or an episode under way."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np

from softpg.agents.decisions import IDLE, PendingDecision, PopulationDecision, SingleDecision
from softpg.learning.population import Population
from softpg.learning.rollout_state import RolloutState

# Keys between two steps of an episode. Beyond this many, the oldest is taken never to come back.
MOST_RESTING = 1000
_MOST_RETIRED = 10_000


class Owner(Protocol):
    population: Population
    learners: int | None

    def new_rollout(
        self, num_envs: int, by_hand: bool = False, keyed: bool = False
    ) -> RolloutState: ...


class Decisions:
    def __init__(self) -> None:
        self.open: dict[Hashable, PendingDecision] = {}
        self.overlapping = False
        """Whether a keyed decision may have changed the weights since the unkeyed one was made."""
        self.resting: OrderedDict[Hashable, None] = OrderedDict()
        """The open keys with no decision waiting, in the order of ``open``."""
        self.retired: OrderedDict[Hashable, None] = OrderedDict()
        """The latest keys that were closed for want of room. Each that comes back adds room."""
        self.room = MOST_RESTING
        self._spare: list[PendingDecision] = []

    def spare(self, agent: Owner, keyed: bool) -> PendingDecision:
        if self._spare and keyed:
            return self._spare.pop()
        rollout = agent.new_rollout(agent.population.size, by_hand=True, keyed=keyed)
        return SingleDecision(rollout) if agent.learners is None else PopulationDecision(rollout)

    def peek(
        self, agent: Owner, decision: PendingDecision, observation: Any, mask: Any, active: Any
    ) -> Any:
        """A greedy action, found elsewhere so as to leave ``decision`` waiting."""
        other = self.spare(agent, keyed=True)
        try:
            action = other.act(observation, mask, active, True)
            np.copyto(decision.waiting, other.waiting, where=decision.waiting == IDLE)
        finally:
            other.waiting[:] = IDLE
            self._spare.append(other)
        return action

    def wake(self, key: Hashable) -> None:
        """Notes that a key has a decision waiting."""
        self.resting.pop(key, None)
        if key in self.retired:
            del self.retired[key]
            self.room += 1

    def rest(self, key: Hashable, learning: bool) -> None:
        """Keeps a key's episode for its next step, and ends the oldest if there are too many."""
        self.open[key] = self.open.pop(key)
        self.resting[key] = None
        self.resting.move_to_end(key)
        if len(self.resting) <= self.room:
            return
        oldest = next(iter(self.resting))
        decision = self.open[oldest]
        decision.rollout.cut(np.full(len(decision.waiting), learning))
        decision.clear()
        self.close(oldest)
        self.retired[oldest] = None
        if len(self.retired) > _MOST_RETIRED:
            self.retired.popitem(last=False)

    def close(self, key: Hashable) -> None:
        """Making one costs a hundred steps, so it is kept for the next key."""
        self.resting.pop(key, None)
        decision = self.open.pop(key)
        if key is not None:
            self._spare.append(decision)
