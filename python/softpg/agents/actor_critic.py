"""Online actor-critic."""

from typing import ClassVar

import numpy as np

from softpg import critics, lanes
from softpg.agents.agent import Agent
from softpg.agents.population import Population
from softpg.agents.track import SOME_UNTERMINATED, Track
from softpg.lanes import Array, Kernel


class _Online(Track):
    def __init__(self, population: Population, copies: int) -> None:
        super().__init__(population, copies)
        directions = lanes.lines(population.choices + 1, copies)
        encode_later, read_later = self.encode_later, self.read_later
        measure_errors = critics.temporal_difference(
            self.exchange,
            self.exchange.rewards,
            self.discounts,
            self.now,
            self.later,
            directions[-1],
        )
        update = lanes.in_turn(self._updater(directions), self.age_weights)

        def learn(events: int) -> None:
            if events & SOME_UNTERMINATED:
                encode_later()
                read_later()
            measure_errors()
            update()

        self.learn = learn

    def _updater(self, directions: Array) -> Kernel:
        now = self.now
        if self.batch.owners is None:
            return self.actor_step(now, directions, with_critic=True)
        # Summed steps from many copies in one state would overshoot, so the critic's take turns.
        targets = lanes.line(self.batch.samples)
        return lanes.in_turn(
            lambda: np.add(directions[-1], now.values, out=targets),
            self.actor_step(now, directions),
            self.population.critic.fitter(now, targets),
        )


class ActorCritic(Agent):
    """Learns at every step, from δ = r + γ·v(s′) - v(s). Actor and critic both step with it.

    On one state, this is the gradient bandit. ``Agent`` describes the options.
    """

    track_type = _Online
    step_sizes: ClassVar = {"Tabular": (0.2, 0.05), "Tiles": (0.125, 0.5), "Linear": (0.01, 0.01)}
