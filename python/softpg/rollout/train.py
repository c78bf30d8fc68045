"""Training one agent."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import checks
from softpg._support import progress as bars
from softpg.agents import Algorithm
from softpg.rollout import loop
from softpg.rollout.opening import open_source
from softpg.rollout.recorders import EpisodeLog


@dataclasses.dataclass(frozen=True, repr=False)
class History:
    """The episodes that ``train`` finished, in order. For a population, one entry per learner."""

    returns: Array | list[Array]
    """Each episode's undiscounted return: an array, or a list of arrays."""
    lengths: Array | list[Array]
    """Each episode's steps, likewise."""
    steps: int | Array
    """The transitions taken, an unfinished episode's included: a number, or an array."""
    stuck: bool | Array = False
    """Whether the unfinished episode has far outlasted the latest finished ones: a flag, or an array."""

    def mean_return(self, last: int = 100) -> float | Array:
        """The mean return of the ``last`` episodes. It is NaN if none finished, or if ``stuck``."""
        last = checks.whole("last", last)

        def mean(returns: Array) -> float:
            return float(returns[-last:].mean()) if len(returns) else np.nan

        if isinstance(self.returns, list):
            return np.where(self.stuck, np.nan, [mean(returns) for returns in self.returns])
        return np.nan if self.stuck else mean(self.returns)

    def __repr__(self) -> str:
        parts = f"steps={np.mean(self.steps):.0f}, mean_return={np.mean(self.mean_return()):.4g}"
        return (
            f"History({parts}, stuck={np.count_nonzero(self.stuck)})"
            if np.any(self.stuck)
            else f"History({parts})"
        )


def train(
    agent: Algorithm,
    env: Any,
    steps: int | None = None,
    episodes: int | None = None,
    *,
    env_params: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> History:
    """Runs each learner for ``steps`` transitions or ``episodes`` episodes.

    Args:
        agent: It learns as it goes, unless it is ``frozen``.
        env: An id, an Env, a VectorEnv, a FiniteMDP, a CompiledEnv or a factory.
            A vector environment's copies
            all feed a single agent and share its budget, or feed one learner each. Every call
            resets the environment, with a new seed that comes from the agent's.
        env_params: The options for an id or a factory.
        progress: Whether to show a progress bar. By default, one appears in a terminal or notebook.
    """
    if not isinstance(agent, Algorithm):
        raise TypeError(f"agent must be an agent such as softpg.ActorCritic(...), got {agent!r}")
    budget = loop.Budget.of(steps, episodes)
    source, made_here = open_source(env, env_params, agent.population.size)
    with contextlib.ExitStack() as stack:
        if made_here:
            stack.callback(source.close)
        rollout = loop.begin(agent, source, budget)
        # Episodes of this call have nothing to do with those before it, or after.
        rollout.abandon(np.ones(source.num_envs, bool))
        stack.callback(rollout.abandon, np.ones(source.num_envs, bool))
        log = EpisodeLog(rollout, source.running, budget)
        bar = stack.enter_context(bars.bar(budget.amount, budget.unit, progress))

        def tick() -> None:
            returns = log.collect()
            if len(returns) and not bar.disable:
                bar.set_postfix_str(f"return {returns.mean():.4g}", refresh=False)
            bar.update(round(log.fraction_done() * budget.amount) - bar.n)

        loop.run(
            rollout,
            source,
            log.record,
            tick,
            learning=not agent.frozen,
            longest_run=log.longest_run,
        )
    if diverged := np.count_nonzero(agent.diverged):
        warnings.warn(
            f"{diverged} of {agent.population.size} learner(s) diverged and stopped early: "
            "lower lr or critic_lr, or scale the rewards and observations down",
            RuntimeWarning,
            stacklevel=2,
        )
    log.endings.check(rollout.batch.per_sample(np.arange(agent.population.size)))
    return _history(log, agent.learners)


def _history(log: EpisodeLog, learners: int | None) -> History:
    copies, returns, lengths = log.episodes().T
    copies, lengths = copies.astype(np.int64), lengths.astype(np.int64)
    unfinished, stuck = log.endings.lengths, log.endings.stuck()
    steps = (np.bincount(copies, lengths, len(unfinished)) + unfinished).astype(np.int64)
    if learners is None:
        return History(
            returns.copy(), lengths, int(steps.sum()), bool(stuck.any() and stuck[steps > 0].all())
        )
    order = np.argsort(copies, kind="stable")
    ends = np.bincount(copies, minlength=learners).cumsum()[:-1]
    return History(np.split(returns[order], ends), np.split(lengths[order], ends), steps, stuck)
