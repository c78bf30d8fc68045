"""The rollout loop, which ``train`` and sweeps share."""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from softpg._engine import buffers, streams
from softpg._engine.buffers import Kernel
from softpg._support import checks
from softpg.agents import Algorithm
from softpg.critics import ExactCritic
from softpg.learning.rollout_state import RolloutState
from softpg.rollout.endings import MOST_EPISODE_STEPS
from softpg.rollout.sources import Source

_SECONDS_PER_TICK = 0.05


class Budget(NamedTuple):
    amount: int
    unit: str
    """"step" or "episode"."""

    @classmethod
    def of(cls, steps: int | None, episodes: int | None) -> "Budget":
        if (steps is None) == (episodes is None):
            raise ValueError(f"give either steps or episodes, got {steps=} and {episodes=}")
        if steps is None:
            return cls(checks.whole("episodes", episodes), "episode")
        return cls(checks.whole("steps", steps), "step")


def begin(agent: Algorithm, source: Source, budget: Budget) -> RolloutState:
    """Resets the environments, and joins them to a new rollout of the agent's."""
    fit(agent, source, budget)
    population = agent.population
    rollout = agent.new_rollout(source.num_envs)
    rollout.most_episode_steps = most_episode_steps(source, budget)
    source.start(
        rollout.transition,
        streams.spawn(population.seed_sequence, source.num_envs // population.size),
    )
    return rollout


def most_episode_steps(source: Source, budget: Budget) -> float:
    limited = budget.unit == "episode" and not source.has_time_limit()
    return MOST_EPISODE_STEPS if limited else np.inf


def fit(agent: Algorithm, source: Source, budget: Budget) -> None:
    """Raises unless the three suit each other, and tells an exact critic its task."""
    agent.check_overrides()
    population = agent.population
    agent.check_spaces(source.observation_space, source.action_space, "env")
    if agent.learners not in (None, source.num_envs):
        raise ValueError(
            f"a population of {agent.learners} needs as many copies of env, got {source.num_envs}: "
            "pass an id, or a vector environment of that size"
        )
    counts_episodes = budget.unit == "episode"
    if source.is_endless and (counts_episodes or (agent.waits_for_episodes and not agent.frozen)):
        raise ValueError(
            f"{'a budget in episodes' if counts_episodes else type(agent).__name__} needs episodes "
            "that end, but env has no termination and no time limit: give it max_episode_steps"
        )
    if isinstance(population.critic, ExactCritic):
        own = population.options["mdp"]
        if not (mdps := [own] if own else source.mdps()):
            raise ValueError('critic="exact" needs a finite MDP, and env is not known to be one')
        agent.attach(mdps[0], source.swapped)
        population.critic.follow(mdps, source.phases)


def run(
    rollout: RolloutState,
    source: Source,
    record: Kernel,
    tick: Callable[[], object],
    *,
    learning: bool = True,
    longest_run: int = 2**30,
) -> None:
    """Steps until no copy is running, and learns from the episodes that this leaves unfinished.

    ``tick`` is called every so often, and after the last step.
    """
    running = source.running
    stop: Kernel = (lambda: rollout.stop(~running)) if learning else buffers.nothing
    # A source with ``prepare`` steps finished copies too, and loses their place.
    before = () if source.prepare is None else (stop, source.prepare)
    decide = rollout.settled_decider() if source.has_settled_masks else rollout.decide
    # Neighbouring kernels are joined, as a call from Python costs as much as one of them.
    # Acting gives the step's events, and those pick the kernels that learn from it and record it.
    act = buffers.in_turn(*before, decide, source.step)
    learn = rollout.learners(record) if learning else [record] * len(rollout.learn)
    steps = 1
    while running.any():
        started = time.perf_counter()
        with np.errstate(all="ignore"):  # A diverged learner is flagged, not warned about.
            for _ in itertools.repeat(None, steps):
                if not learn[act()]() and not running.any():
                    break
        tick()
        quick = time.perf_counter() - started < _SECONDS_PER_TICK
        steps = min(longest_run, 4 * steps if quick else max(1, steps // 2))
    with np.errstate(all="ignore"):
        stop()
