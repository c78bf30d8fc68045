"""Algorithms written as a user would, against the built-in one."""

import runpy
from collections.abc import Iterator
from pathlib import Path

import softpg as pg
from benchmarks.timing import OURS, Row, race

EXAMPLES = Path(__file__).parents[1] / "examples"


class OneStepActorCritic(pg.Algorithm):
    def update(self, learner: pg.Learner, step: pg.Step) -> None:
        target = step.reward + step.discount * learner.value(step.next_observation)
        td_error = target - learner.value(step.observation)
        gradient = learner.estimator(step, td_error)
        learner.apply(step.observation, policy=self.lr * gradient, value=self.critic_lr * td_error)


def algorithms() -> Iterator[Row]:
    examples = {"natural_actor_critic": "NaturalActorCritic", "sarsa": "Sarsa"}
    examples["q_learning"] = "QLearning"
    kinds = [runpy.run_path(str(EXAMPLES / f"{file}.py"))[name] for file, name in examples.items()]

    def sweep(kind: type) -> object:
        return pg.sweep(kind, "softpg/MountainCar-v0", seeds=800, steps=50_000)

    assert sweep(OneStepActorCritic)["reward"].equals(sweep(pg.ActorCritic)["reward"])
    for kind in (OneStepActorCritic, *kinds):
        calls = {OURS: lambda kind=kind: sweep(kind), "ActorCritic": lambda: sweep(pg.ActorCritic)}
        seconds = race(calls, rounds=2, warm=False)
        yield Row("own algorithm", kind.__name__, seconds, f"{40 / seconds[OURS]:.3g} M steps/s")
