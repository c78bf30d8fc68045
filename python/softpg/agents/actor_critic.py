"""Online actor-critic, with or without eligibility traces."""

from typing import Any, ClassVar

import numpy as np

from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._support import checks
from softpg.agents.agent import Agent
from softpg.agents.population import Population
from softpg.agents.rollout_state import SOME_UNTERMINATED, RolloutState
from softpg.agents.trajectories import TERM, Trajectories
from softpg.models import Tabular

# A past step may be dropped from a trace once its eligibility is this low, or it is this far back.
_FADED = 1e-4
_LONGEST_TRACE = 10_000
_START_VALUE_RATE = 0.1


class _Online(RolloutState):
    def __init__(self, population: Population, num_envs: int) -> None:
        super().__init__(population, num_envs)
        directions = buffers.rows(population.num_actions + 1, num_envs)
        update = buffers.in_turn(
            self.error_meter(directions[-1]),
            self._restarter(directions[-1]),
            self._averager(directions[-1]),
            self._updater(directions),
            self.age_weights,
        )
        look_and_update = buffers.in_turn(self.later_reader(), update)
        self.learn = lambda events: look_and_update() if events & SOME_UNTERMINATED else update()

    def _restarter(self, errors: Array) -> Kernel:
        """Under an average reward, what follows termination is the next episode's start.

        That has not been seen yet, so the mean value of the latest starts stands in for it.
        """
        population, transition = self.population, self.transition
        learner_index = self.batch.per_sample(np.arange(population.size))
        restarts, start_value = population.restarts, population.start_value

        def update() -> None:
            if not (np.count_nonzero(restarts) or np.count_nonzero(transition.terminated)):
                return
            terminated = transition.active & transition.terminated
            np.add(errors, start_value[learner_index], out=errors, where=terminated)
            restarts[learner_index[terminated]] = True
            live = transition.active & restarts[learner_index]
            starts = live & ~self.underway
            gaps = np.where(starts, self.now.values - start_value[learner_index], 0)
            if self.batch.learner_index is not None:
                gaps = gaps.sum(keepdims=True) / max(1, np.count_nonzero(starts))
            start_value[:] += _START_VALUE_RATE * gaps
            np.copyto(self.underway, ~(terminated | transition.truncated), where=live)

        return update if population.options["average_reward"] else buffers.nothing

    def _averager(self, errors: Array) -> Kernel:
        """The average reward moves along δ per mean step length, so time may be in any unit."""
        population, active = self.population, self.transition.active
        rate, mean_elapsed = population.numbers["reward_lr"], population.mean_elapsed

        def per_learner(values: Array) -> Any:
            steps = np.where(active & np.isfinite(errors), values, 0)
            return rate * (steps if self.batch.learner_index is None else steps.mean())

        def update() -> None:
            mean_elapsed[:] += per_learner(self.elapsed - mean_elapsed)
            population.average_reward += per_learner(errors) / np.maximum(mean_elapsed, 1e-100)

        return update if population.options["average_reward"] else buffers.nothing

    def _updater(self, directions: Array) -> Kernel:
        now = self.now
        if self.batch.learner_index is None:
            return self.actor_step(now, directions, with_critic=True)
        # Summed steps from many copies in one state would overshoot, so the critic is fitted.
        targets = buffers.row(self.batch.samples)
        return buffers.in_turn(
            lambda: np.add(directions[-1], now.values, out=targets),
            self.actor_step(now, directions),
            self.population.critic.fit(now, targets),
        )


class _Traced(_Online):
    """A trace is kept as the steps that it is made of. So it works with any model, and with an
    estimator that looks at δ, at a cost in proportion to its length.
    """

    trajectories: Trajectories

    def _updater(self, directions: Array) -> Kernel:
        self._errors = directions[-1]
        self._decays = buffers.row(self.batch.samples)
        self._lam = self.batch.per_sample(self.population.numbers["lam"])
        self.trajectories = Trajectories(
            self.now, buffers.row(self.batch.samples, fill=1), self._decays
        )
        return self._update

    def _update(self) -> None:
        past, chosen = self.trajectories, np.flatnonzero(self.transition.active)
        if not len(chosen):
            return
        self._decays[:] = self.discounts * self._lam
        past.append()
        # Only the newest term is 1, so the sums are (γλ)^k.
        steps, eligibility = past.recall(self.transition.active)
        past.set_last(chosen, TERM, 0)
        lengths = past.lengths[chosen]
        directions = np.empty(steps.outputs.shape)
        directions[-1] = self._errors[chosen].repeat(lengths) * eligibility
        newest = np.zeros(len(eligibility))
        newest[lengths.cumsum() - 1] = self.now.step_weights[chosen]
        estimators = self.population.estimators
        estimators.estimator(steps, directions[-1], directions[:-1], steps.step_weights, newest)()
        directions[-1] /= (
            self.batch.samples // self.batch.learners
        )  # Copies share the critic's step.
        self.apply_gradients(steps, directions, with_critic=True)()
        self._forget(chosen, lengths, eligibility)

    def _forget(self, chosen: Array, lengths: Array, eligibility: Array) -> None:
        faded = np.add.reduceat(eligibility < _FADED, lengths.cumsum() - lengths)
        faded = np.maximum(faded, lengths - _LONGEST_TRACE)
        for index in np.flatnonzero(faded > 4 + lengths // 8):
            self.trajectories.drop_first(chosen[index], faded[index])
        over = self.transition.terminated | self.transition.truncated | (self._decays == 0)
        self.trajectories.lengths[over & self.transition.active] = 0


class ActorCritic(Agent):
    """Learns at every step, from δ = r + γ·v(s′) - v(s). Actor and critic both step with it.

    On one state, this is the gradient bandit. Beyond the options of ``Agent``:

    Args:
        lam: The decay of accumulating eligibility traces, for actor and critic alike.
        average_reward: For tasks that never end: δ = r - r̄ + v(s′) - v(s), with no discount.
            After termination, the task goes on from the next episode's start.
        reward_lr: The step size of the average reward r̄.
    """

    step_sizes: ClassVar = {
        "sgd": {
            "Tabular": (0.2, 0.05),
            "Tiles": (0.125, 0.5),
            "Linear": (0.01, 0.01),
            "MLP": (0.003, 0.01),
        },
        "adam": {
            "Tabular": (0.01, 0.01),
            "Tiles": (0.03, 0.3),
            "Linear": (0.003, 0.01),
            "MLP": (0.0003, 0.001),
        },
    }
    own_options: ClassVar = {"lam": 0.0, "average_reward": False, "reward_lr": 0.01}

    def new_rollout(self, num_envs: int) -> RolloutState:
        traced = self.population.numbers["lam"].any()
        return (_Traced if traced else _Online)(self.population, num_envs)

    def _suits_guard(self, options: dict[str, Any]) -> bool:
        plain = options["optimizer"] == "sgd" and options["escort"] is None
        return plain and isinstance(self.model, Tabular) and options["critic"] is not None

    def _settle(self, options: dict[str, Any]) -> None:
        if (
            checks.flag("average_reward", options["average_reward"])
            and options["critic"] == "exact"
        ):
            raise ValueError('critic="exact" gives discounted values, but average_reward is set')
