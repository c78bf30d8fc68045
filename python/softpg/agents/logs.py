"""Learning from recorded decisions, and judging a policy by them."""

import dataclasses
from typing import Any

import numpy as np

from softpg._engine.buffers import Array
from softpg._engine.values import Value, apply
from softpg._support import checks
from softpg.learning.gradients import option
from softpg.learning.learner import Learner
from softpg.learning.population import Population
from softpg.learning.rollout_state import EVENTS, RolloutState
from softpg.learning.steps import Step

MOST_WEIGHT = 20.0
"""The bound on π(A) / the logged probability, in learning."""
_FEWEST_EFFECTIVE = 50


@dataclasses.dataclass
class Log:
    """Checked rows of decisions."""

    vectors: Array
    legal: Array | None
    actions: Array
    """From 0."""
    rewards: Array
    probs: Array

    @classmethod
    def of(
        cls, population: Population, observations: Any, actions: Any, rewards: Any, probs: Any
    ) -> "Log":
        first, count = int(population.options["action_space"].start), population.num_actions
        taken = checks.reals("actions", actions, first, first + count - 1) - first
        if taken.ndim != 1 or not len(taken) or (taken % 1).any():
            raise ValueError(
                "actions must be a list of whole numbers, one for each logged decision"
            )
        rows, layout = taken.shape, population.layout
        chances = checks.stretched("probs", checks.reals("probs", probs, 0, 1), rows)
        if not chances.all():
            raise ValueError("probs must be above 0: each is that of an action that was taken")
        vectors = layout.vectors(observations, rows, "observations")
        legal = layout.legal(vectors, None, (*rows, count))
        paid = checks.reals("rewards", checks.one_each("rewards", rewards, rows))
        return cls(vectors, legal, taken.astype(np.int32), paid, chances)


def update(sizes: dict[str, Array], learner: Learner, step: Step) -> None:
    """One-step actor-critic, with the importance weight ρ = π(A) / the logged probability."""
    graph = step.reward.graph
    target = step.reward + step.discount * learner.value(step.next_observation)
    td_error = target - learner.value(step.observation)
    ratio = step.probs[step.action] / Value(graph, step._node("logged_prob"))
    gradient = learner.estimator(step, apply("minimum", ratio, MOST_WEIGHT) * td_error, weight=1)
    # A weight above 1 could carry the critic past its target.
    learner.apply(
        step.observation,
        policy=option(graph, sizes["lr"]) * gradient,
        value=option(graph, sizes["critic_lr"]) * apply("minimum", ratio, 1) * td_error,
    )


def replay(rollout: RolloutState, log: Log, next_observations: Any, terminated: Any) -> None:
    """Hands every learner each row, shuffled: a sorted log would teach its last part best."""
    transition, rows = rollout.transition, log.actions.shape
    ended = checks.stretched("terminated", checks.flags("terminated", terminated), rows)
    if next_observations is None and not ended.all():
        raise ValueError("next_observations is needed where terminated is false")
    if next_observations is not None and terminated is True:
        raise ValueError(
            "next_observations would go unused, as terminated is True: pass terminated=False, or a "
            "flag for each row"
        )
    reached = log.vectors
    if next_observations is not None:
        layout = rollout.population.layout
        reached = layout.vectors(next_observations, rows, "next_observations", ~ended)
    transition.masked = log.legal is not None
    seen, later, mask = transition.observations.T, transition.next_observations.T, transition.mask.T
    order = np.random.default_rng(0).permutation(len(ended))
    for row, is_last in zip(order.tolist(), ended[order].tolist(), strict=True):
        seen[:] = log.vectors[row]
        if log.legal is not None:
            mask[:] = log.legal[row]
        if not is_last:
            later[:] = reached[row]
        rollout.decide()
        transition.actions.fill(log.actions[row])
        transition.rewards.fill(log.rewards[row])
        transition.terminated.fill(is_last)
        rollout.logged_prob.fill(log.probs[row])
        rollout.learn[EVENTS[is_last][False]]()


def estimate(log: Log, probs: Array) -> tuple[float, float, float]:
    """The self-normalised importance-sampling estimate of a policy's reward, with a 95% interval."""
    from scipy.special import stdtrit

    count = len(log.actions)
    weights = probs[np.arange(count), log.actions] / log.probs
    mean_weight = weights.mean()
    effective = weights.sum() ** 2 / (weights @ weights) if mean_weight else 0.0
    if effective < _FEWEST_EFFECTIVE:
        raise ValueError(
            f"the log barely covers this policy: its {count:,} rows count for only {effective:.0f}, "
            f"and an estimate needs {_FEWEST_EFFECTIVE}. Log more decisions, or more varied ones"
        )
    if abs(mean_weight - 1) > 0.01 + 4.5 * weights.std() / np.sqrt(count):
        raise ValueError(
            f"the log does not cover this policy: its importance weights average {mean_weight:.3g} "
            "and not 1. The policy takes actions that the log never tried, or probs are wrong"
        )
    shares = weights / weights.sum()
    mean = float(shares @ log.rewards)
    error = np.linalg.norm(shares * (log.rewards - mean)) * np.sqrt(effective / (effective - 1))
    margin = float(stdtrit(effective - 1, 0.975) * error)
    return mean, mean - margin, mean + margin
