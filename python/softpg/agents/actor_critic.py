"""Online actor-critic."""

from typing import ClassVar

import numpy as np

from softpg import critics, lanes
from softpg.agents.agent import Agent
from softpg.agents.population import Population
from softpg.agents.track import SOME_UNTERMINATED, Track


class _Online(Track):
    def __init__(self, population: Population, copies: int) -> None:
        super().__init__(population, copies)
        directions = lanes.lines(population.choices + 1, copies)
        self.errors = directions[-1]
        self.measure_errors = critics.temporal_difference(
            self.exchange, self.exchange.rewards, self.discounts, self.now, self.later, self.errors
        )
        if self.batch.owners is None:
            update = self.actor_step(self.now, directions, with_critic=True)
        else:
            # Summed steps from many copies in one state would overshoot, so they take turns.
            targets = lanes.line(copies)
            update = lanes.in_turn(
                lambda: np.add(self.errors, self.now.values, out=targets),
                self.actor_step(self.now, directions),
                population.critic.fitter(self.now, targets),
            )
        self.update = lanes.in_turn(update, self.age_weights)

    def learn(self, events: int) -> None:
        if events & SOME_UNTERMINATED:
            self.encode_later()
            self.read_later()
        self.measure_errors()
        self.update()


class ActorCritic(Agent):
    """Learns at every step, from δ = r + γ·v(s′) - v(s). Actor and critic both step with it.

    On one state, this is the gradient bandit. ``Agent`` describes the options.
    """

    track_type = _Online
    step_sizes: ClassVar = {"Tabular": (0.1, 0.1), "Tiles": (0.125, 0.5), "Linear": (0.01, 0.01)}
