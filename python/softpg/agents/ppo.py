"""Proximal policy optimisation."""

from typing import Any, ClassVar

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch
from softpg._support import checks
from softpg.agents.agent import Agent
from softpg.agents.population import Population
from softpg.agents.rollout_state import SOME_UNTERMINATED, RolloutState
from softpg.agents.trajectories import DECAY, Trajectories
from softpg.models import Samples


class _Proximal(RolloutState):
    def __init__(self, population: Population, num_envs: int) -> None:
        super().__init__(population, num_envs)
        errors, self._decays = buffers.rows(2, num_envs)
        self._read_later = self.later_reader()
        self._measure_errors = self.error_meter(errors)
        self._lam = self.batch.per_sample(population.numbers["lam"])
        self._quota = -(-population.options["rollout_steps"] * population.size // num_envs)
        # An unfinished rollout outlives its track, so that many short calls of train still learn.
        self.rollouts = Trajectories(self.now, errors, self._decays)
        if num_envs not in population.shared:
            self.rollouts.reserve(max(16, self._quota + 1))
        self.rollouts.share(population.shared.setdefault(num_envs, self.rollouts))

    def resume(self) -> None:
        """The step before this one in the rollout may belong to another episode."""
        self.rollouts.set_last(np.flatnonzero(self.transition.active), DECAY, 0)

    def abandon(self, samples: Array) -> None:
        super().abandon(samples)
        self.rollouts.set_last(np.flatnonzero(samples), DECAY, 0)

    def bytes_for(self, episode_steps: float) -> int:
        return 3 * self._quota * self.rollouts.step_bytes

    def learn(self, events: int) -> None:
        if events & SOME_UNTERMINATED:
            self._read_later()
        self._measure_errors()
        ended = self.transition.terminated | self.transition.truncated
        self._decays[:] = np.where(ended, 0, self.discounts * self._lam)
        longest = self.rollouts.append()
        self.age_weights()
        if longest >= self._quota:
            lengths = self.rollouts.lengths
            full = lengths >= (self._quota if self.batch.learner_index is None else 1)
            steps, advantages = self.rollouts.recall(full)
            lengths[full] = 0
            self._optimise(
                steps, advantages, int(full.sum()) if self.batch.learner_index is None else 1
            )

    def _optimise(self, steps: Samples, advantages: Array, learners: int) -> None:
        """Each of the learners has the same number of steps, one learner after another."""
        population, learner_index = (
            self.population,
            steps.batch.per_sample(np.arange(self.batch.learners)),
        )
        targets = advantages + steps.values
        means = advantages.reshape(learners, -1).mean(axis=1).repeat(len(learner_index) // learners)
        advantages = advantages - np.where(self._centred()[learner_index], means, 0)
        starts = np.arange(learners)[:, None] * (len(learner_index) // learners)
        for _ in range(population.options["epochs"]):
            order = starts + population.generator.uniform(learner_index).reshape(
                learners, -1
            ).argsort(axis=1)
            for part in np.array_split(
                order, min(population.options["minibatches"], order.shape[1]), axis=1
            ):
                rows = part.ravel()
                batch = Batch.of(learner_index[rows], population.size)
                minibatch = Samples(
                    batch,
                    steps.reals.take(rows, 1),
                    steps.integers.take(rows, 1),
                    population.num_actions,
                )
                minibatch.step_weights /= part.shape[1]
                self._step(minibatch, advantages[rows])
                population.critic.fit(minibatch, targets[rows])()

    def _centred(self) -> Array:
        """Subtracting the mean advantage would remove the optimism that ALT feeds on."""
        codes, given = (
            self.population.estimators.codes,
            self.population.options["center_advantages"],
        )
        return codes == 0 if given is None else np.full(len(codes), given)

    def _step(self, samples: Samples, advantages: Array) -> None:
        """The gradient is scaled by the ratio π/π_old, and is zero where the clip is active."""
        population = self.population
        taken = samples.actions, np.arange(len(advantages))
        old_probs = samples.probs[taken]
        population.weights.forward(samples, values=False)()
        _refresh_probs(samples)
        ratios = samples.probs[taken] / old_probs
        clip = samples.batch.per_sample(population.numbers["clip"])
        clipped = np.where(advantages > 0, ratios > 1 + clip, ratios < 1 - clip)
        directions = np.empty(samples.outputs.shape)
        directions[-1] = np.where(clipped, 0, ratios * advantages)
        weights = samples.step_weights
        population.estimators.estimator(
            samples, directions[-1], directions[:-1], weights, weights
        )()
        self.apply_gradients(samples, directions)()


def _refresh_probs(samples: Samples) -> None:
    """The policy at the samples' logits, over the actions that were possible when they were made."""
    count = samples.batch.samples
    _core.choose(
        batch=samples.batch,
        logits=samples.logits,
        mask=samples.probs > 0,
        probs=samples.probs,
        streams=np.ones((2, count), np.uint64),
        entropy=np.empty(count),
        actions=np.zeros(count, np.int32),
    )()


class PPO(Agent):
    """Collects a rollout, estimates its advantages by GAE, and takes clipped steps on them.

    A step follows the mean gradient of its minibatch. Beyond the options of ``Agent``:

    Args:
        lam: GAE's decay.
        clip: A sample stops pushing once π/π_old has left 1 ± clip in the direction it pushes.
        rollout_steps: The transitions between updates, over all copies that feed one learner.
        epochs, minibatches: Each update makes this many shuffled passes, in this many parts.
        center_advantages: Whether to subtract the rollout's mean. By default, only under "reg".
    """

    step_sizes: ClassVar = {
        "sgd": {
            "Tabular": (1.0, 0.02),
            "Tiles": (0.3, 0.1),
            "Linear": (0.03, 0.003),
            "MLP": (0.03, 0.01),
        },
        "adam": {
            "Tabular": (0.02, 0.02),
            "Tiles": (0.03, 0.3),
            "Linear": (0.005, 0.05),
            "MLP": (0.0005, 0.002),
        },
    }
    own_options: ClassVar = {
        "lam": 0.95,
        "clip": 0.2,
        "rollout_steps": 256,
        "epochs": 4,
        "minibatches": 4,
        "center_advantages": None,
    }

    def new_rollout(self, num_envs: int) -> RolloutState:
        return _Proximal(self.population, num_envs)

    def _settle(self, options: dict[str, Any]) -> None:
        for name in ("rollout_steps", "epochs", "minibatches"):
            options[name] = checks.whole(name, options[name], high=2**31 - 2)
        if options["center_advantages"] is not None:
            checks.flag("center_advantages", options["center_advantages"])
