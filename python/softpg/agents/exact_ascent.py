"""Ascent along the true gradient: what the estimators would do with no noise and no bias."""

from typing import Any, ClassVar

import numpy as np

from softpg.agents.agent import Agent
from softpg.agents.population import reversed_where
from softpg.agents.rollout_state import SOME_ENDED, RolloutState
from softpg.critics import ExactCritic


class _Exact(RolloutState):
    def learn(self, events: int) -> None:
        transition, population = self.transition, self.population
        ended = (transition.terminated | transition.truncated) & transition.active
        if not (events & SOME_ENDED and ended.any()):
            return
        assert isinstance(population.critic, ExactCritic)
        mdp, swapped = population.critic.task()
        learners = np.unique(self.batch.per_sample(np.arange(population.size))[ended])
        samples, logits = population.at_every_state(mdp, learners, swapped[learners])
        gradients = np.array([*map(mdp.gradient, logits, population.numbers["gamma"][learners])])
        directions = np.zeros(samples.outputs.shape)
        directions[:-1] = reversed_where(swapped[learners], gradients).reshape(-1, mdp.actions).T
        self.apply_gradients(samples, directions)()


class ExactAscent(Agent):
    """Takes one step along a finite MDP's exact gradient whenever an episode ends.

    Its episodes only measure the policy, so it has no use for an estimator, a critic or bonuses.
    """

    step_sizes: ClassVar = {
        optimizer: dict.fromkeys(("Tabular", "Tiles", "Linear", "MLP"), (lr, 0.0))
        for optimizer, lr in (("sgd", 1.0), ("adam", 0.01))
    }

    waits_for_episodes = True

    def new_rollout(self, num_envs: int) -> RolloutState:
        return _Exact(self.population, num_envs)

    def _settle(self, options: dict[str, Any]) -> None:
        unused = ("entropy", "log_barrier", "gradient_noise")
        if options["estimator"] not in (None, "reg") or any(
            np.any(options[name]) for name in unused
        ):
            raise ValueError(f"ExactAscent takes no estimator, and none of {', '.join(unused)}")
        options["critic"], options["estimator"] = "exact", "reg"
