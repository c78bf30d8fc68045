"""Q-learning with ε-greedy exploration."""

from typing import Annotated

import softpg as pg


class QLearning(pg.Algorithm):
    """The logits are the action values Q, and δ = r + γ·max Q(s′, ·) - Q(s, a)."""

    epsilon: Annotated[pg.PerLearner, pg.Range(0, 1)] = 0.1

    def policy(self, learner: pg.Learner, observation: pg.Observation) -> pg.Value:
        values, legal = learner.action_values(observation), observation.legal
        best = values == values.max()
        return (1 - self.epsilon) * best / best.sum() + self.epsilon * legal / legal.sum()

    def update(self, learner: pg.Learner, step: pg.Step) -> None:
        target = step.reward + step.discount * learner.action_values(step.next_observation).max()
        td_error = target - learner.logits(step.observation)[step.action]
        learner.apply(step.observation, policy=self.lr * td_error * step.one_hot)


if __name__ == "__main__":
    grid = {"epsilon": [0.02, 0.1], "lr": [0.1, 0.5]}
    results = pg.sweep(QLearning, "Taxi", grid=grid, steps=300_000)
    print(results["final_value"].mean("seed").to_pandas())
