"""A track is a batch of ongoing episodes: their buffers, and the steps bound to those."""

import math
from collections.abc import Callable

import numpy as np

from softpg import _core, critics
from softpg._engine import buffers, streams
from softpg._engine.buffers import Array, Batch, Kernel, Transition
from softpg.agents.population import Population
from softpg.agents.trajectories import Trajectories
from softpg.models import Samples

SOME_ENDED = _core.SOME_ENDED
SOME_TRUNCATED = _core.SOME_TRUNCATED
SOME_UNTERMINATED = _core.SOME_UNTERMINATED

EVENTS = (
    (SOME_UNTERMINATED, SOME_UNTERMINATED | SOME_ENDED | SOME_TRUNCATED),
    (SOME_ENDED, SOME_ENDED | SOME_TRUNCATED),
)
"""The events of one sample, as EVENTS[terminated][truncated]."""


def events_in(terminated: Array, truncated: Array) -> int:
    some_truncated = truncated.any()
    return (
        (SOME_ENDED if some_truncated or terminated.any() else 0)
        | (SOME_TRUNCATED if some_truncated else 0)
        | (0 if terminated.all() else SOME_UNTERMINATED)
    )


class RolloutState:
    """One episode per learner or, for a single learner, ``copies`` of them.

    A step is: fill ``exchange.observations``, ``decide``, fill in what happened, ``learn``.
    Those two are closures where speed matters, as a local is quicker to call than an attribute.
    """

    learn: Callable[[int], None]
    """Learns from the step. Its argument says what happened anywhere, as SOME_* bits."""

    trajectories: Trajectories | None = None
    """The steps of the episodes under way, if the algorithm keeps them."""

    most_episode_steps: float = math.inf
    """The length at which a recorder gives up on an episode, and stops its run."""

    def __init__(self, population: Population, num_envs: int) -> None:
        self.population = population
        shared = num_envs != population.size
        learner_index = buffers.row(num_envs, "int32") if shared else None
        active, self.used = buffers.row(num_envs, bool, True), np.array([num_envs], np.int64)
        self.batch = batch = Batch(num_envs, active, learner_index, population.size, self.used)
        self.now = now = population.samples(batch)
        self.later = population.samples(batch)
        now.step_weights[:] = 1
        self.transition = transition = Transition(
            batch, population.layout.size, now.actions, population.num_actions
        )
        self.entropy, self.excess = buffers.rows(2, num_envs)
        """The policy's entropy is entropy + log(1 + rests). If rewards need it, rests are 0."""
        self.discounts = buffers.row(num_envs, fill=batch.per_sample(population.discount))
        self.elapsed = buffers.row(num_envs, fill=1)
        self.underway = buffers.row(num_envs, bool)
        """Which episodes are past their first step, if the algorithm needs to know."""
        self._averages = bool(population.options.get("average_reward"))
        self.weighted: bool = population.options["discount_updates"]

        self.encode = population.feature_map.encoder(now, transition.observations)
        self.read = population.forward(now, transition.observations)
        draws = streams.spawn(population.seed_sequence, num_envs) if shared else population.streams
        self.decide = self._decider(draws)
        """Draws actions. Returns 1 if some policy is NaN."""
        self.age_weights = self._ager() if self.weighted else buffers.nothing
        self.rewards, self.shape_rewards = self._shaper()
        """The rewards to learn from, and the step that makes them from the environment's."""

    def _shaper(self) -> tuple[Array, Kernel]:
        population, given = self.population, self.transition.rewards
        shaped = population.options["entropy_in_reward"]
        strength = population.numbers["entropy"] if shaped else np.zeros(population.size)
        if not (strength.any() or self._averages):
            return given, buffers.nothing
        rewards, strength = buffers.row(len(given)), self.batch.per_sample(strength)

        def shape() -> None:
            expected = self.batch.per_sample(population.average_reward) * self.elapsed
            rewards[:] = given + strength * self.entropy - expected

        return rewards, shape

    def later_reader(self) -> Kernel:
        """Binds the step that finds the values of the observations reached."""
        population, next_observations = self.population, self.transition.next_observations
        return buffers.in_turn(
            population.feature_map.encoder(self.later, next_observations),
            population.forward(self.later, next_observations, logits=False),
        )

    def error_meter(self, out: Array) -> Kernel:
        """Binds the step that writes δ, once ``later`` has been read."""
        return buffers.in_turn(
            self.shape_rewards,
            critics.temporal_difference(
                self.transition, self.rewards, self.discounts, self.now, self.later, out
            ),
        )

    def _chooser(self, draws: Array, mask: Array | None) -> Kernel:
        return _core.choose(
            batch=self.batch,
            logits=self.now.logits,
            mask=mask,
            streams=draws,
            probs=self.now.probs,
            entropy=self.entropy,
            excess=None if self.population.options["entropy_in_reward"] else self.excess,
            actions=self.now.actions,
        )

    def _ager(self) -> Kernel:
        return _core.discount(
            batch=self.batch,
            discounts=self.discounts,
            terminated=self.transition.terminated,
            truncated=self.transition.truncated,
            weights=self.now.step_weights,
        )

    def _decider(self, draws: Array) -> Callable[[], int]:
        transition = self.transition
        among_all, among_legal = (
            buffers.in_turn(self.encode, self.read, self._chooser(draws, mask))
            for mask in (None, transition.mask)
        )
        return lambda: among_legal() if transition.masked else among_all()

    def resume(self) -> None:
        """Prepares to learn from a decision after others may have been made and learned from."""
        self.read()

    def cut(self, samples: Array) -> None:
        """Learns what is still to be learned from these episodes, as far as ``exchange.reached``."""

    def stop(self, samples: Array) -> None:
        """The same when these samples' budgets are spent, as far as ``exchange.observations``."""

    def abandon(self, samples: Array) -> None:
        """Forgets the episodes under way in these samples, given as a mask."""
        self.now.step_weights[samples] = 1
        self.underway[samples] = False
        if self.trajectories is not None:
            self.trajectories.lengths[samples] = 0

    def per_sample(self) -> list[Array]:
        """What lasts from one step to the next, but for trajectories, with the sample first."""
        transition = self.transition
        return [
            transition.active,
            transition.observations.T,
            transition.mask.T,
            self.now.step_weights,
            self.discounts,
            self.underway,
        ]

    def bytes_for(self, episode_steps: float) -> int:
        """What one sample stores of an episode this long."""
        return 0 if self.trajectories is None else int(episode_steps * self.trajectories.step_bytes)

    @property
    def remembers(self) -> bool:
        """Whether an episode under way has left something here that later steps need."""
        if self._averages and self.underway.any():
            return True
        if self.trajectories is not None:
            return bool(self.trajectories.lengths.any())
        return self.weighted and bool((self.now.step_weights != 1).any())

    def actor_step(self, samples: Samples, directions: Array, with_critic: bool = False) -> Kernel:
        """Binds the update for the advantages in the last line of ``directions``."""
        weights = samples.step_weights if self.weighted else None
        estimate = self.population.estimators.estimator(
            samples, directions[-1], directions[:-1], weights, weights
        )
        return buffers.in_turn(estimate, self.apply_gradients(samples, directions, with_critic))

    def apply_gradients(
        self, samples: Samples, directions: Array, with_critic: bool = False
    ) -> Kernel:
        population = self.population
        critic_lr = population.critic.rates if with_critic else None
        return buffers.in_turn(
            population.weights.apply_gradients(
                samples, directions, population.numbers["lr"], critic_lr
            ),
            population.critic.watcher(samples),
        )
