"""Ascent along the true gradient: what the estimators would do with no noise and no bias."""

from typing import Any, ClassVar

import numpy as np

from softpg.agents.agent import Agent
from softpg.agents.population import reversed_where
from softpg.agents.track import SOME_ENDED, Track
from softpg.critics import ExactCritic


class _Exact(Track):
    def learn(self, events: int) -> None:
        exchange, population = self.exchange, self.population
        ended = (exchange.terminated | exchange.truncated) & exchange.active
        if not (events & SOME_ENDED and ended.any()):
            return
        assert isinstance(population.critic, ExactCritic)
        mdp, swapped = population.critic.task()
        learners = np.unique(self.batch.per_sample(np.arange(population.size))[ended])
        samples, logits = population.at_every_state(mdp, learners, swapped[learners])
        gradients = np.array([*map(mdp.gradient, logits, population.numbers["gamma"][learners])])
        directions = np.zeros(samples.outputs.shape)
        directions[:-1] = reversed_where(swapped[learners], gradients).reshape(-1, mdp.actions).T
        self.ascender(samples, directions)()


class ExactAscent(Agent):
    """Takes one step along a finite MDP's exact gradient whenever an episode ends.

    Its episodes only measure the policy, so it has no use for an estimator, a critic or bonuses.
    """

    step_sizes: ClassVar = {
        optimizer: dict.fromkeys(("Tabular", "Tiles", "Linear", "MLP"), (lr, 0.0))
        for optimizer, lr in (("sgd", 1.0), ("adam", 0.01))
    }

    waits_for_episodes = True

    def new_track(self, copies: int) -> Track:
        return _Exact(self.population, copies)

    def _settle(self, options: dict[str, Any]) -> None:
        unused = ("entropy", "log_barrier", "gradient_noise")
        if options["estimator"] not in (None, "reg") or any(
            np.any(options[name]) for name in unused
        ):
            raise ValueError(f"ExactAscent takes no estimator, and none of {', '.join(unused)}")
        options["critic"], options["estimator"] = "exact", "reg"
