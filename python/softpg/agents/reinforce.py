"""REINFORCE with a baseline."""

from typing import Any, ClassVar

from softpg import checks, critics, lanes
from softpg.agents.agent import Agent
from softpg.agents.population import Population
from softpg.agents.track import SOME_ENDED, SOME_TRUNCATED, Track
from softpg.agents.trajectories import Trajectories
from softpg.lanes import Array, Kernel
from softpg.models import Samples


class _Episodic(Track):
    trajectories: Trajectories

    def __init__(self, population: Population, copies: int) -> None:
        super().__init__(population, copies)
        self.trajectories = Trajectories(self.now, self.rewards, self.discounts)
        # A time limit is not the end of the task, so the critic stands in for the rest.
        self.later.batch = self.batch._replace(active=self.exchange.truncated)
        self._read_tails = self.later_reader()
        self._bind(1)

    def learn(self, events: int) -> None:
        trajectories = self.trajectories
        if self._storage is not trajectories.reals:
            self._bind(len(self._room.sums))
        if self._store() == trajectories.capacity:
            trajectories.grow()
            self._bind(len(self._room.sums))
        if not events & SOME_ENDED:
            self.age_weights()
            return
        if events & SOME_TRUNCATED:
            self._read_tails()
        self._age_and_update()
        if self._recalled[0] < 0:
            self._bind(-2 * self._recalled[0])
            self._update()

    def _bind(self, steps: int) -> None:
        """Binds to the trajectories' present storage, with room to learn from this many steps."""
        trajectories, exchange = self.trajectories, self.exchange
        self._storage = trajectories.reals
        self._store = lanes.in_turn(self.shape_rewards, trajectories.store)
        self._room = trajectories.room_for(steps, self.population.options["returns"] == "episode")
        self._recalled = self._room.used.data
        recall = trajectories.recaller(
            self.batch,
            self._room,
            terminated=exchange.terminated,
            truncated=exchange.truncated,
            tails=self.later.values,
        )
        update = self._updater(*self._room)
        self._update = lanes.in_turn(
            recall, update if lanes.is_native(update) else self._update_anew
        )
        self._age_and_update = lanes.in_turn(self.age_weights, self._update)

    def _update_anew(self) -> None:
        if self._recalled[0] > 0:
            self._updater(*self._room.filled())()

    def _updater(self, steps: Samples, to_go: Array, returns: Array) -> Kernel:
        directions = lanes.unfilled_lines(*steps.outputs.shape)
        return lanes.in_turn(
            critics.monte_carlo(steps, returns, directions[-1]),
            self.actor_step(steps, directions),
            self.population.critic.fitter(steps, to_go),
        )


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
    waits_for_episodes = True

    def new_track(self, copies: int) -> Track:
        return _Episodic(self.population, copies)

    def _settle(self, options: dict[str, Any]) -> None:
        to_go = checks.one_of("returns", options["returns"], ("to_go", "episode")) == "to_go"
        options["discount_updates"] = to_go and options["discount_updates"] is not False
