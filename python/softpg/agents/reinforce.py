"""REINFORCE with a baseline."""

from typing import Any, ClassVar

import numpy as np

from softpg import checks, critics, lanes
from softpg.agents.agent import Agent
from softpg.agents.population import Population
from softpg.agents.track import SOME_ENDED, SOME_TRUNCATED, Track
from softpg.agents.trajectories import Trajectories
from softpg.lanes import Array, Kernel
from softpg.models import Samples

# An episode is cut once it is long and γ^t has faded, or once it is very long.
_LONG, _FADED, _VERY_LONG = 1000, 1e-4, 10_000
_STEPS_AT_ONCE = 2**15


class _Episodic(Track):
    trajectories: Trajectories

    def __init__(self, population: Population, copies: int) -> None:
        super().__init__(population, copies)
        self.trajectories = Trajectories(self.now, self.rewards, self.discounts)
        # A time limit is not the end of the task, so the critic stands in for the rest.
        self.later.batch = self.batch._replace(active=self.exchange.truncated)
        self._read_tails = self.later_reader()
        self.age_weights = self._ager()  # Cuts need γ^t, whether or not updates do.
        self._ran_long = lanes.line(copies, bool)
        self._bind(1)

    def learn(self, events: int) -> None:
        trajectories = self.trajectories
        if self._storage is not trajectories.reals:
            self._bind(len(self._room.sums))
        longest = self._store()
        if longest == trajectories.capacity:
            trajectories.grow()
            self._bind(len(self._room.sums))
        if events & SOME_ENDED:
            if events & SOME_TRUNCATED:
                self._read_tails()
            self._age_and_update()
            if self._recalled[0] < 0:
                self._bind(-2 * self._recalled[0])
                self._update()
        else:
            self.age_weights()
        if longest >= _LONG:
            due = trajectories.lengths >= np.where(self.now.weights < _FADED, _LONG, _VERY_LONG)
            if np.count_nonzero(due):
                self._ran_long |= due
                self.cut(due & self.exchange.active)

    def cut(self, samples: Array) -> None:
        self._cut(samples, self.exchange.reached, np.zeros_like(samples))

    def stop(self, samples: Array) -> None:
        self._cut(samples, self.exchange.observations, self._ran_long)

    def per_sample(self) -> list[Array]:
        return [*super().per_sample(), self._ran_long]

    def bytes_for(self, episode_steps: float) -> int:
        return super().bytes_for(min(episode_steps, _VERY_LONG))

    def _cut(self, samples: Array, reached: Array, ran_long: Array) -> None:
        """Learns as if these episodes were truncated at ``reached``. What follows starts afresh."""
        population, lengths = self.population, self.trajectories.lengths
        if not len(chosen := np.flatnonzero(samples & (lengths > 0))):
            return
        owners = self.batch.per_sample(np.arange(population.size))[chosen]
        tails, terminated = np.zeros(len(samples)), np.zeros(len(samples), bool)
        tails[chosen] = population.outputs_at(reached.T[chosen], owners).values
        centred = (ran_long | (lengths >= _LONG // 2)) & (population.critic.rates is not None)
        firsts = np.flatnonzero(np.diff(lengths[chosen].cumsum() // _STEPS_AT_ONCE)) + 1
        for part in np.split(chosen, firsts):
            mask, sizes = np.zeros(len(samples), bool), lengths[part]
            mask[part] = True
            steps, to_go = self.trajectories.recall(
                mask, terminated=terminated, truncated=mask, tails=tails
            )
            self._update_cut(steps, to_go, sizes, centred[part])
        self.now.weights[chosen] = 1

    def _update_cut(self, steps: Samples, to_go: Array, sizes: Array, centred: Array) -> None:
        """Until the critic has seen many cuts, it misjudges the reward per step, and a long stretch
        sums that error into a push that saturates the policy at random. So the rewards are shifted
        until δ averages 0. The whole return is unknown here, so γ^t·G_t stands in for it.
        """
        population = self.population
        directions = lanes.unfilled_lines(*steps.outputs.shape)
        critics.monte_carlo(steps, to_go, directions[-1])()
        for end, size in zip(sizes.cumsum()[centred], sizes[centred], strict=True):
            errors = directions[-1, end - size : end]
            steps_ahead = steps.weights[end - size : end].cumsum()[::-1]  # Discounted.
            errors -= steps_ahead * (errors.sum() / steps_ahead.sum())
        weighted = self.weighted or population.options["returns"] == "episode"
        weights = steps.weights if weighted else None
        population.estimators.estimator(steps, directions[-1], directions[:-1], weights, weights)()
        self.ascender(steps, directions)()
        population.critic.fitter(steps, to_go)()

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

    An episode that goes on is learned from in stretches of 1,000 to 10,000 steps, and when training
    stops, with the critic standing in for the rest.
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
