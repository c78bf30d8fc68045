"""Where ``act`` and ``observe`` meet a rollout. Everything is checked before anything is changed."""

import abc
import math
from typing import Any

import numpy as np

from softpg._engine.buffers import Array
from softpg._engine.trajectories import widened
from softpg._support import checks
from softpg.agents.parking import Packing
from softpg.learning.rollout_state import EVENTS, RolloutState, events_in

# What the latest action of a learner is waiting for.
IDLE, SAMPLED, GREEDY = range(3)

NO_ACTION = "observe was called before act: each observe answers one act"
_NO_NEXT_OBSERVATION = "next_observation may be None only if terminated is True"


class PendingDecision(abc.ABC):
    def __init__(self, rollout: RolloutState) -> None:
        self.rollout = rollout
        self.transition = rollout.transition
        self.layout = rollout.population.layout
        self.waiting = np.zeros(rollout.batch.samples, np.uint8)
        self.gamma = rollout.batch.per_sample(rollout.population.discount)
        self.capacity = rollout.population.num_actions
        self.packing = Packing(rollout, self.state())

    @abc.abstractmethod
    def act(self, observation: Any, mask: Any, active: Any, greedy: bool, offer: Any) -> Any:
        """An ``offer`` is of candidates that have been checked, and that there is room for."""

    @abc.abstractmethod
    def observe(
        self,
        reward: Any,
        observation: Any,
        terminated: Any,
        truncated: Any,
        active: Any,
        elapsed: Any,
        next_mask: Any,
        frozen: bool,
        stale: bool,
    ) -> None:
        """``stale`` says that other decisions may have changed the weights since this one."""

    def check_free(self, key: object, active: Any) -> None:
        waiting = self.waiting if active is None else self.waiting[self._active(active)]
        if SAMPLED in waiting.data:
            raise RuntimeError(
                f"key {key!r} names a decision that is still waiting for its observe"
            )

    def probs_taken(self, greedy: bool) -> Array:
        """The probability with which each latest action was chosen."""
        now = self.rollout.now
        return (
            np.ones(len(now.actions)) if greedy else now.probs[now.actions, range(len(now.actions))]
        )

    def is_idle(self) -> bool:
        return not any(self.waiting.data)

    def clear(self) -> None:
        self.waiting[:] = IDLE
        self.rollout.abandon(np.ones(len(self.waiting), bool))

    def state(self) -> dict[str, Array]:
        """What a decision or an episode under way consists of."""
        rollout, transition = self.rollout, self.transition
        inputs = {"observations": transition.observations, "mask": transition.mask}
        made = {
            "reals": rollout.now.reals,
            "integers": rollout.now.integers,
            "entropy": rollout.entropy,
        }
        episode = {f"state.{name}": array for name, array in rollout.episode_state.items()}
        episode["reached"] = transition.next_observations
        return {"waiting": self.waiting, **inputs, **made, **episode}

    def _active(self, active: Any) -> Array:
        raise TypeError("active is for a population, but this agent was made without learners=")

    def _look_ahead(self, mask: Any, needed: Array, batch: tuple[int, ...]) -> None:
        """Notes the legal actions at the next observations, where they are ``needed``."""
        transition = self.transition
        if not needed.any() or self.rollout.population.candidate_features:
            return
        vectors = transition.next_observations.T.reshape(*batch, -1)
        shape = (*batch, len(transition.mask))
        legal = self.layout.legal(vectors, mask, shape, needed if batch else None)
        if transition.final_mask is None:
            return
        if legal is None and transition.masked:
            raise ValueError(
                "this algorithm looks at the legal actions of the next observation, and act was "
                "given a mask: give observe a next_mask too"
            )
        transition.final_mask.T[:] = True if legal is None else legal


class SingleDecision(PendingDecision):
    """Plain values. Memory views write them several times faster than array indexing does."""

    def __init__(self, rollout: RolloutState) -> None:
        super().__init__(rollout)
        transition = self.transition
        self._observation: Any = transition.observations[:, 0]
        self._next_observations: Any = transition.next_observations[:, 0]
        self._state, self._next_state = self._observation.data, self._next_observations.data
        self._states = self.layout.plain_states
        self._action = transition.actions.data
        self._reward: Any = transition.rewards.data
        self._terminated = transition.terminated.data
        self._truncated = transition.truncated.data
        self._discount = rollout.discounts.data
        self._elapsed: Any = rollout.elapsed.data
        self._gamma = self.gamma.data
        self._waiting = self.waiting.data
        self._diverged = rollout.population.weights.diverged.data
        if rollout.population.candidate_features:
            self._offered, self._count = rollout.offered[0], rollout.offered_counts.data
            self._mask = transition.mask[:, 0]

    def _offer(self, rows: Array, vector: Any, mask: Any) -> None:
        count = len(rows)
        is_masked = mask is not None or self.layout.mask_part is not None
        self._mask[:count] = self.layout.legal(vector, mask, (count,)) if is_masked else True
        self._mask[count:] = False
        self._offered[:count], self._count[0] = rows, count

    def act(self, observation: Any, mask: Any, active: Any, greedy: bool, offer: Any) -> int:
        plain = type(observation) is int and observation in self._states
        vector = observation if plain else self.layout.vector(observation)
        if active is not None:
            self._active(active)
        if offer is not None:
            self._offer(offer, vector, mask)
        elif mask is not None or self.layout.mask_part is not None:
            mask = self.layout.legal(vector, mask, (len(self.transition.mask),))
            self.transition.mask[:, 0] = mask
        elif self.transition.masked:
            self.transition.mask[:] = True
        self.transition.masked = mask is not None or offer is not None
        self._waiting[0] = IDLE
        if plain:
            self._state[0] = vector
        else:
            self._observation[...] = vector
        if greedy:
            self._waiting[0] = GREEDY
            return int(self.rollout.likeliest()[0])
        if self.rollout.decide():
            refuse_diverged()
        self._waiting[0] = SAMPLED
        return self._action[0]

    def observe(
        self,
        reward: Any,
        observation: Any,
        terminated: Any,
        truncated: Any,
        active: Any,
        elapsed: Any,
        next_mask: Any,
        frozen: bool,
        stale: bool,
    ) -> None:
        waiting = self._waiting[0]
        if waiting == IDLE:
            raise RuntimeError(NO_ACTION)
        if not (type(reward) is float and -1e308 < reward < 1e308):
            reward = checks.reward("reward", reward)
        if terminated is not False or truncated is not False:
            terminated = checks.ending("terminated", terminated)
            truncated = checks.ending("truncated", truncated)
        if not (type(elapsed) is float and 0 <= elapsed < math.inf):
            elapsed = checks.real("elapsed", elapsed, 0)
        if active is not None:
            self._active(active)
        if type(observation) is int and observation in self._states:
            self._next_state[0] = observation
        elif observation is None and not terminated:
            raise TypeError(_NO_NEXT_OBSERVATION)
        elif observation is not None:
            self._next_observations[...] = self.layout.vector(observation, "next_observation")
        if next_mask is not None or self.transition.final_mask is not None:
            needed = not (terminated or frozen or waiting == GREEDY)
            self._look_ahead(next_mask, np.array([needed]), ())
        if frozen or waiting == GREEDY:
            self._waiting[0] = IDLE
            self.rollout.abandon(self.transition.active)
            return
        self._reward[0] = reward
        self._terminated[0] = terminated
        self._truncated[0] = truncated
        self._elapsed[0] = elapsed
        self._discount[0] = self._gamma[0] if elapsed == 1.0 else self._gamma[0] ** elapsed
        if stale:
            self.rollout.resume()
        self.rollout.learn[EVENTS[terminated][truncated]]()
        self._waiting[0] = IDLE
        if self._diverged[0]:
            refuse_diverged()


def refuse_diverged() -> None:
    raise FloatingPointError(
        "the agent has diverged: its numbers stopped being finite, and it learns no more. "
        "Lower lr or critic_lr, or pass normalize=True"
    )


def taking_part(active: Any, count: int) -> Array:
    if active is None:
        return np.ones(count, bool)
    flags = checks.real_array("active", active)
    if flags.dtype != bool:
        raise TypeError(f"active must be one True or False per learner, got dtype {flags.dtype}")
    return checks.shaped("active", flags, (count,))


class PopulationDecision(PendingDecision):
    """Arrays whose first axis is the learner. Entries of learners not ``active`` are ignored."""

    def __init__(self, rollout: RolloutState) -> None:
        super().__init__(rollout)
        self._shape = (rollout.batch.samples,)

    def _active(self, active: Any) -> Array:
        return taking_part(active, self._shape[0])

    def _column(self, name: str, values: Any) -> Array:
        return checks.one_each(name, values, () if np.ndim(values) == 0 else self._shape)

    def _each(self, name: str, values: Any, active: Array, low: float = -math.inf) -> Array:
        array = self._column(name, values)
        return checks.reals(name, np.where(active, array, 0), low)

    def _flags(self, name: str, values: Any, active: Array) -> Array:
        return checks.flags(name, self._column(name, values)) & active

    def act(self, observation: Any, mask: Any, active: Any, greedy: bool, offer: Any) -> Array:
        transition = self.transition
        active = self._active(active)
        vectors = self.layout.vectors(observation, self._shape, "observation", active)
        if offer is None:
            mask = self.layout.legal(vectors, mask, transition.mask.T.shape, active)
        else:
            mask = widened(offer.legal(self.layout, vectors, mask, active), self.capacity)
            self.rollout.offered[:, : offer.longest] = offer.rows
            self.rollout.offered_counts[:] = offer.counts
        if mask is not None:
            mask = mask.T
            transition.masked = True
        if transition.masked:
            np.copyto(transition.mask, True if mask is None else mask, where=active)
        np.copyto(transition.observations, vectors.T, where=active)
        transition.active[:] = active
        self.waiting[active] = IDLE
        if not greedy:
            self.rollout.decide()
        actions = self.rollout.likeliest() if greedy else transition.actions
        self.waiting[active] = GREEDY if greedy else SAMPLED
        return np.where(active, actions, 0).astype(np.int64)

    def observe(
        self,
        reward: Any,
        observation: Any,
        terminated: Any,
        truncated: Any,
        active: Any,
        elapsed: Any,
        next_mask: Any,
        frozen: bool,
        stale: bool,
        rereads: bool = False,
    ) -> None:
        transition = self.transition
        active = self._active(active)
        if (idle := active & (self.waiting == IDLE)).any():
            raise RuntimeError(f"{NO_ACTION} (learner {idle.argmax()})")
        transition.rewards[:] = self._each("reward", reward, active)
        transition.terminated[:] = terminated = self._flags("terminated", terminated, active)
        transition.truncated[:] = truncated = self._flags("truncated", truncated, active)
        self.rollout.elapsed[:] = np.where(active, self._each("elapsed", elapsed, active, 0), 1)
        self.rollout.discounts[:] = self._discounts(self.rollout.elapsed)
        if observation is None and (active & ~terminated).any():
            raise TypeError(_NO_NEXT_OBSERVATION)
        if observation is not None:
            vectors = self.layout.vectors(observation, self._shape, "next_observation", active)
            np.copyto(transition.next_observations, vectors.T, where=active)
        learning = active & (self.waiting == SAMPLED) & (not frozen)
        if next_mask is not None or transition.final_mask is not None:
            self._look_ahead(next_mask, learning & ~terminated, self._shape)
        transition.active[:] = learning
        self.rollout.abandon(active & ~learning)
        if stale:
            self.rollout.resume()
        elif rereads:  # Other actors may have changed the weights, but each episode is in order.
            self.rollout.read()
        self.rollout.learn[events_in(terminated & learning, truncated & learning)]()
        self.waiting[active] = IDLE

    def _discounts(self, elapsed: Array) -> Array:
        """Python's own power, as NumPy's may round otherwise than a single agent's does."""
        discounts = self.gamma.copy()
        timed = np.flatnonzero(elapsed != 1)
        discounts[timed] = list(map(pow, self.gamma[timed].tolist(), elapsed[timed].tolist()))
        return discounts
