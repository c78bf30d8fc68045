"""A desk for each key that has a decision or an episode under way."""

from collections.abc import Hashable
from typing import Protocol

from softpg.agents.desks import Desk, PopulationDesk, SingleDesk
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
        """Whether keys have been used, so that weights may change between an act and its observe."""
        self._spare: list[Desk] = []

    def spare(self, agent: Owner) -> Desk:
        if self._spare:
            return self._spare.pop()
        track = agent.new_track(agent.population.size)
        return SingleDesk(track) if agent.learners is None else PopulationDesk(track)

    def close(self, key: Hashable) -> None:
        """Making a desk costs a hundred steps, so it is kept for the next key."""
        self._spare.append(self.open.pop(key))
