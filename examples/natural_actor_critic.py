"""Natural actor-critic, after Bhatnagar, Sutton, Ghavamzadeh and Lee (2009)."""

import softpg as pg


class NaturalActorCritic(pg.Algorithm):
    """A second set of weights w learns the advantage from the score ψ = e_A - π. That makes w the
    natural gradient, and the policy's weights step along it.
    """

    lr: pg.PerLearner = 0.02
    advantage_lr: pg.PerLearner = 0.1
    w = pg.Weights()

    def update(self, learner: pg.Learner, step: pg.Step) -> None:
        target = step.reward + step.discount * learner.value(step.next_observation)
        td_error = target - learner.value(step.observation)
        score = step.one_hot - step.probs
        advantage = score @ self.w.logits(step.observation)
        self.w.apply(step.observation, policy=self.advantage_lr * (td_error - advantage) * score)
        natural_gradient = self.w.logits(step.observation)
        learner.apply(
            step.observation, policy=self.lr * natural_gradient, value=self.critic_lr * td_error
        )


if __name__ == "__main__":
    grid = {"lr": [0.005, 0.02], "advantage_lr": [0.03, 0.1]}
    results = pg.sweep(NaturalActorCritic, "FrozenLake-v1", grid=grid, steps=300_000)
    print(results["final_value"].mean("seed").to_pandas())
