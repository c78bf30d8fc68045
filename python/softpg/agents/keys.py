"""A desk for each key that has a decision or an episode under way."""

from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np

from softpg.agents.desks import IDLE, Desk, PopulationDesk, SingleDesk
from softpg.agents.population import Population
from softpg.agents.track import Track


class Owner(Protocol):
    population: Population
    learners: int | None

    def new_track(self, copies: int) -> Track: ...


class Desks:
    def __init__(self) -> None:
        self.open: dict[Hashable, Desk] = {}
        self.overlapping = False
        """Whether a keyed decision may have changed the weights since the unkeyed one was made."""
        self._spare: list[Desk] = []

    def spare(self, agent: Owner) -> Desk:
        if self._spare:
            return self._spare.pop()
        track = agent.new_track(agent.population.size)
        return SingleDesk(track) if agent.learners is None else PopulationDesk(track)

    def peek(self, agent: Owner, desk: Desk, observation: Any, mask: Any, active: Any) -> Any:
        """A greedy action, found elsewhere so as to leave any decision at ``desk`` waiting."""
        other = self.spare(agent)
        try:
            action = other.act(observation, mask, active, True)
            np.copyto(desk.waiting, other.waiting, where=desk.waiting == IDLE)
        finally:
            other.waiting[:] = IDLE
            self._spare.append(other)
        return action

    def close(self, key: Hashable) -> None:
        """Making a desk costs a hundred steps, so it is kept for the next key."""
        self._spare.append(self.open.pop(key))
