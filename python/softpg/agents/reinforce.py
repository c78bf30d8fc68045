"""REINFORCE with a baseline."""

from typing import Any, ClassVar

import numpy as np

from softpg import critics
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._support import checks
from softpg.agents.agent import Agent
from softpg.agents.population import Population
from softpg.agents.rollout_state import SOME_ENDED, SOME_TRUNCATED, RolloutState
from softpg.agents.trajectories import Trajectories
from softpg.models import Samples

# An episode is cut once it is long and γ^t has faded, or once it is very long.
_LONG, _FADED, _VERY_LONG = 1000, 1e-4, 10_000
_STEPS_AT_ONCE = 2**15


class _Episodic(RolloutState):
    trajectories: Trajectories

    def __init__(self, population: Population, num_envs: int) -> None:
        super().__init__(population, num_envs)
        self.trajectories = Trajectories(self.now, self.rewards, self.discounts)
        # A time limit is not the end of the task, so the critic stands in for the rest.
        self.later.batch = self.batch._replace(active=self.transition.truncated)
        self._read_tails = self.later_reader()
        self.age_weights = self._ager()  # Cuts need γ^t, whether or not updates do.
        self._ran_long = buffers.row(num_envs, bool)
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
            due = trajectories.lengths >= np.where(
                self.now.step_weights < _FADED, _LONG, _VERY_LONG
            )
            if np.count_nonzero(due):
                self._ran_long |= due
                self.cut(due & self.transition.active)

    def cut(self, samples: Array) -> None:
        self._cut(samples, self.transition.next_observations, np.zeros_like(samples))

    def stop(self, samples: Array) -> None:
        self._cut(samples, self.transition.observations, self._ran_long)

    def per_sample(self) -> list[Array]:
        return [*super().per_sample(), self._ran_long]

    def bytes_for(self, episode_steps: float) -> int:
        return super().bytes_for(min(episode_steps, _VERY_LONG))

    def _cut(self, samples: Array, next_observations: Array, ran_long: Array) -> None:
        """Learns as if these episodes were truncated at ``reached``. What follows starts afresh."""
        population, lengths = self.population, self.trajectories.lengths
        if not len(chosen := np.flatnonzero(samples & (lengths > 0))):
            return
        learner_index = self.batch.per_sample(np.arange(population.size))[chosen]
        tails, terminated = np.zeros(len(samples)), np.zeros(len(samples), bool)
        tails[chosen] = population.outputs_at(next_observations.T[chosen], learner_index).values
        centred = (ran_long | (lengths >= _LONG // 2)) & (population.critic.rates is not None)
        firsts = np.flatnonzero(np.diff(lengths[chosen].cumsum() // _STEPS_AT_ONCE)) + 1
        for part in np.split(chosen, firsts):
            mask, sizes = np.zeros(len(samples), bool), lengths[part]
            mask[part] = True
            steps, to_go = self.trajectories.recall(
                mask, terminated=terminated, truncated=mask, tails=tails
            )
            self._update_cut(steps, to_go, sizes, centred[part])
        self.now.step_weights[chosen] = 1

    def _update_cut(self, steps: Samples, to_go: Array, sizes: Array, centred: Array) -> None:
        """Until the critic has seen many cuts, it misjudges the reward per step, and a long stretch
        sums that error into a push that saturates the policy at random. So the rewards are shifted
        until δ averages 0. The whole return is unknown here, so γ^t·G_t stands in for it.
        """
        population = self.population
        directions = buffers.unfilled_rows(*steps.outputs.shape)
        critics.monte_carlo(steps, to_go, directions[-1])()
        for end, size in zip(sizes.cumsum()[centred], sizes[centred], strict=True):
            errors = directions[-1, end - size : end]
            steps_ahead = steps.step_weights[end - size : end].cumsum()[::-1]  # Discounted.
            errors -= steps_ahead * (errors.sum() / steps_ahead.sum())
        weighted = self.weighted or population.options["returns"] == "episode"
        weights = steps.step_weights if weighted else None
        population.estimators.estimator(steps, directions[-1], directions[:-1], weights, weights)()
        self.apply_gradients(steps, directions)()
        population.critic.fit(steps, to_go)()

    def _bind(self, steps: int) -> None:
        """Binds to the trajectories' present storage, with room to learn from this many steps."""
        trajectories, transition = self.trajectories, self.transition
        self._storage = trajectories.reals
        self._store = buffers.in_turn(self.shape_rewards, trajectories.store)
        self._room = trajectories.room_for(steps, self.population.options["returns"] == "episode")
        self._recalled = self._room.used.data
        recall = trajectories.recaller(
            self.batch,
            self._room,
            terminated=transition.terminated,
            truncated=transition.truncated,
            tails=self.later.values,
        )
        update = self._updater(*self._room)
        self._update = buffers.in_turn(
            recall, update if buffers.is_native(update) else self._update_anew
        )
        self._age_and_update = buffers.in_turn(self.age_weights, self._update)

    def _update_anew(self) -> None:
        if self._recalled[0] > 0:
            self._updater(*self._room.filled())()

    def _updater(self, steps: Samples, to_go: Array, returns: Array) -> Kernel:
        directions = buffers.unfilled_rows(*steps.outputs.shape)
        return buffers.in_turn(
            critics.monte_carlo(steps, returns, directions[-1]),
            self.actor_step(steps, directions),
            self.population.critic.fit(steps, to_go),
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

    def new_rollout(self, num_envs: int) -> RolloutState:
        return _Episodic(self.population, num_envs)

    def _settle(self, options: dict[str, Any]) -> None:
        to_go = checks.one_of("returns", options["returns"], ("to_go", "episode")) == "to_go"
        options["discount_updates"] = to_go and options["discount_updates"] is not False
