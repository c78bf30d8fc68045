"""Sarsa(λ) with a softmax policy."""

from typing import Annotated

import softpg as pg


class Sarsa(pg.Algorithm):
    """The logits are the action values Q, and δ = r + γ·Q(s′, a′) - Q(s, a)."""

    temperature: Annotated[pg.PerLearner, pg.Range(1e-6)] = 0.1
    lam: Annotated[pg.PerLearner, pg.Range(0, 1)] = 0.0

    def policy(self, learner: pg.Learner, observation: pg.Observation) -> pg.Value:
        return learner.softmax(learner.logits(observation) / self.temperature, observation.legal)

    def update(self, learner: pg.Learner, step: pg.Step) -> None:
        later = learner.logits(step.next_observation)[step.next_action]
        td_error = step.reward + step.discount * later - step.logits[step.action]
        for past in learner.trace(step, self.lam):
            learner.apply(past.observation, policy=self.lr * td_error * past.one_hot)


if __name__ == "__main__":
    grid = {"temperature": [0.01, 0.1], "lam": [0, 0.8]}
    results = pg.sweep(Sarsa, "softpg/Chain-v0", grid=grid, steps=20_000)
    print(results["final_value"].mean("seed").to_pandas())
