"""REINFORCE with a baseline."""

from typing import Any, ClassVar

import numpy as np

from softpg import checks, lanes
from softpg.agents.agent import Agent
from softpg.agents.population import Population
from softpg.agents.track import SOME_ENDED, SOME_TRUNCATED, Track
from softpg.agents.trajectories import Trajectories
from softpg.lanes import Array


class _Episodic(Track):
    trajectories: Trajectories

    def __init__(self, population: Population, copies: int) -> None:
        super().__init__(population, copies)
        self.terms = lanes.line(copies)
        self.trajectories = Trajectories(self.now, self.terms, self.discounts)
        self._cut = lanes.line(copies, bool)
        self.later.batch = self.batch._replace(active=self._cut)  # Only those need a next value.
        self._evaluate_cut = lanes.in_turn(
            population.coder.encoder(self.later, self.exchange.reached),
            population.reader(self.later, self.exchange.reached, logits=False),
        )
        self.learn = self._learn

    def _learn(self, events: int) -> None:
        exchange = self.exchange
        self.shape_rewards()
        self.terms[:] = self.rewards
        if events & SOME_TRUNCATED:
            self._bootstrap()
        self.trajectories.append()
        self.age_weights()
        if events & SOME_ENDED:
            self._update(
                ((exchange.terminated | exchange.truncated) & exchange.active).nonzero()[0]
            )

    def _bootstrap(self) -> None:
        """A time limit is not the end of the task, so the critic stands in for the rest."""
        np.greater(
            self.exchange.truncated & self.exchange.active, self.exchange.terminated, out=self._cut
        )
        self._evaluate_cut()
        cut = self._cut.nonzero()[0]
        self.terms[cut] += self.discounts[cut] * self.later.values[cut]

    def _update(self, finished: Array) -> None:
        steps, to_go = self.trajectories.recall(finished)
        lengths = self.trajectories.lengths[finished]
        self.trajectories.lengths[finished] = 0
        returns = to_go
        if self.population.options["returns"] == "episode":
            returns = to_go[lengths.cumsum() - lengths].repeat(lengths)
        directions = np.empty(steps.outputs.shape)
        np.subtract(returns, steps.values, out=directions[-1])
        self.actor_step(steps, directions)()
        self.population.critic.fitter(steps, to_go)()


class Reinforce(Agent):
    """Learns when an episode ends, from δ_t = G_t - b(s_t), with step t weighted by γ^t.

    G_t is the reward-to-go. With ``returns="episode"`` it is the whole return G_0, which carries
    that weight already. Every step's gradient uses the policy and critic that chose it; the critic
    then moves toward each reward-to-go in time order. ``Agent`` describes the other options.
    """

    step_sizes: ClassVar = {
        "sgd": {
            "Tabular": (0.05, 0.1),
            "Tiles": (0.01, 0.1),
            "Linear": (0.003, 0.001),
            "MLP": (0.003, 0.01),
        },
        "adam": {
            "Tabular": (0.03, 0.03),
            "Tiles": (0.1, 0.3),
            "Linear": (0.02, 0.1),
            "MLP": (0.002, 0.01),
        },
    }
    own_options: ClassVar = {"returns": "to_go"}

    def new_track(self, copies: int) -> Track:
        return _Episodic(self.population, copies)

    def _settle(self, options: dict[str, Any]) -> None:
        to_go = checks.one_of("returns", options["returns"], ("to_go", "episode")) == "to_go"
        options["discount_updates"] = to_go and options["discount_updates"] is not False
