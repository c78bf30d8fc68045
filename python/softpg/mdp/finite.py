"""The finite MDP."""

import contextlib
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from softpg import _core, kernels
from softpg._engine.buffers import Array
from softpg._support import checks
from softpg._support.estimator_rule import NAMES, estimator_rule
from softpg.mdp import matrices
from softpg.mdp import outcomes as reading
from softpg.mdp.outcomes import Outcomes
from softpg.spaces import legal_actions

if TYPE_CHECKING:
    from softpg.mdp.solvers import Chain

# Up to this many states, a population's values come from the native dense solver.
DENSE_STATES = 600
_WORK_PER_CALL = 10**9  # In states cubed. Ctrl-C is seen only between calls.


class Moments(NamedTuple):
    """Of each entry of a gradient estimate, [states, actions]."""

    mean: Array
    bias: Array
    variance: Array


class FiniteMDP:
    """A task with finitely many states and actions. It can be solved exactly, or used as an env.

    Args:
        transitions: Probabilities [states, actions, states], or a SciPy sparse matrix
            [states·actions, states] whose row is state·actions + action, or one dense or sparse
            matrix [states, states] per action.
        rewards: [states, actions], or one per transition, laid out as those are. With one matrix
            per action, also [states].
        start: The first state, or a distribution over states.
        terminated: What ends an episode: entering a state [states], an action [states, actions],
            or a transition, dense or sparse. A state that ends episodes needs no transitions.
        mask: The legal actions, [states, actions]. The others need no transitions, and their
            rewards need not be finite.
        noise: The standard deviation of Gaussian noise on every reward.
        max_episode_steps: A time limit for simulation. Exact answers ignore it.
        per_action: Whether the first axis of dense arrays is the action. The shape tells, unless
            there are as many actions as states.
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        start: ArrayLike = 0,
        *,
        terminated: Any = None,
        mask: ArrayLike | None = None,
        noise: float = 0.0,
        max_episode_steps: int | None = None,
        per_action: bool | None = None,
    ) -> None:
        by_action = matrices.is_per_action(transitions, per_action)
        try:
            arrays = matrices.by_state(transitions, rewards, terminated, by_action)
            outcomes, states, actions = reading.from_arrays(*arrays)
            self._build(outcomes, spaces.Discrete(states), spaces.Discrete(actions), start, mask)
        except ValueError as error:
            if not by_action:
                raise
            raise ValueError(
                f"{error}. transitions were read as one matrix per action, "
                "and not as (states, actions, states)"
            ) from None
        self.noise = checks.real("noise", noise, 0)
        if max_episode_steps is not None:
            self.max_episode_steps = checks.whole("max_episode_steps", max_episode_steps)

    noise: Any = 0.0
    max_episode_steps: int | None = None

    @classmethod
    def from_gymnasium(cls, env: Any) -> "FiniteMDP":
        """From an environment with a ``P`` table, or its id, such as "FrozenLake-v1".

        A wrapper or subclass that may change the task is refused. A class of your own is checked
        against its table, on a copy that takes some thousands of steps.
        """
        from softpg.mdp.gymnasium import read

        return read(env, cls)

    def to_arrays(self) -> dict[str, Array]:
        """The whole MDP, for storing."""
        spaces = [self.states, self.first_state, self.actions, int(self.action_space.start)]
        optional = {"mask": self.mask, "max_episode_steps": self.max_episode_steps}
        parts = {
            "spaces": spaces,
            "start": self.start,
            "noise": self.noise,
            **self.outcomes._asdict(),
        }
        return {name: np.asarray(x) for name, x in (parts | optional).items() if x is not None}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "FiniteMDP":
        """The reverse of ``to_arrays``."""
        pair: Any = (
            spaces.Discrete(n, start=start) for n, start in arrays["spaces"].reshape(2, 2).tolist()
        )
        outcomes = Outcomes(*(arrays[name] for name in Outcomes._fields))
        mdp = cls.__new__(cls)
        mdp._build(outcomes, next(pair), next(pair), arrays["start"], arrays.get("mask"))
        mdp.noise = checks.reals("noise", arrays["noise"], 0)
        if "max_episode_steps" in arrays:
            mdp.max_episode_steps = int(arrays["max_episode_steps"])
        return mdp

    def _build(
        self, outcomes: Outcomes, observation_space: Any, action_space: Any, start: Any, mask: Any
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.states, self.actions = int(observation_space.n), int(action_space.n)
        self.first_state = int(observation_space.start)
        self.start = self._start(start)
        shape = (self.states, self.actions)
        self.mask = None if mask is None else legal_actions(mask, shape).copy()
        self.outcomes = self._checked(outcomes)
        self.table = self._table()
        """The outcomes as the native simulator and solver read them."""
        for array in (*self.table.values(), self.start):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def _start(self, start: Any) -> Array:
        if np.ndim(start) == 0:
            return (
                np.arange(self.states) == checks.whole("start", start, 0, self.states - 1)
            ) * 1.0
        chances = checks.shaped("start", checks.reals("start", start, 0), (self.states,))
        return reading.distributions("start", np.zeros(self.states, int), chances, 1, lambda _: "")

    def _checked(self, outcomes: Outcomes) -> Outcomes:
        count = self.states * self.actions
        checks.reals("each next state", outcomes.next_states, 0, self.states - 1)
        checks.reals("each state and action", outcomes.pairs, 0, count - 1)
        if self.mask is not None:
            outcomes = reading.finite_where_illegal(outcomes, ~self.mask.ravel())
        chances = checks.reals("transitions", outcomes.probabilities, 0)
        outcomes = outcomes._replace(probabilities=chances).where(chances > 0)
        if self.mask is not None:
            unused = ~self.mask.ravel() & (np.bincount(outcomes.pairs, minlength=count) == 0)
            outcomes = reading.with_exits(outcomes, np.flatnonzero(unused), self.actions)
        outcomes = outcomes.where(np.argsort(outcomes.pairs, kind="stable"))
        chances = reading.distributions(
            "transitions",
            outcomes.pairs,
            outcomes.probabilities,
            count,
            lambda pair: " for state {} and action {}".format(*divmod(pair, self.actions)),
        )
        if np.isneginf(outcomes.rewards).any():
            raise ValueError(
                "rewards must be finite at legal actions, got -inf: to rule such actions out, "
                "pass mask=, as in mask=rewards > -np.inf"
            )
        return outcomes._replace(
            probabilities=chances, rewards=checks.reals("rewards", outcomes.rewards)
        )

    def _table(self) -> dict[str, Any]:
        outcomes, starts = self.outcomes, np.flatnonzero(self.start)
        lengths = np.append(np.bincount(outcomes.pairs), len(starts))
        offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
        probabilities = np.append(outcomes.probabilities, self.start[starts])
        return {
            "states": self.states,
            "num_actions": self.actions,
            "offsets": offsets,
            "probabilities": probabilities,
            "below": reading.sums_before(probabilities, offsets),
            "next_states": np.append(outcomes.next_states, starts).astype(np.int32),
            "payoffs": np.append(outcomes.rewards, np.zeros(len(starts))),
            "endings": np.append(outcomes.terminated, np.zeros(len(starts), bool)),
            "legal": self.mask,
        }

    @property
    def legal(self) -> Array:
        """``mask``, or all true."""
        return np.ones((self.states, self.actions), bool) if self.mask is None else self.mask

    def __repr__(self) -> str:
        return f"FiniteMDP({self.states} states, {self.actions} actions)"

    def _chain(self, probs: Array, gamma: float) -> "Chain":
        from softpg.mdp.solvers import Chain

        return Chain(self.outcomes, probs, checks.real("gamma", gamma, 0, 1))

    def _per_pair(self, name: str, array: Array) -> Array:
        return checks.stretched(name, array, (self.states, self.actions))

    def values(self, probs: ArrayLike, gamma: float) -> Array:
        """v_π [states], for ``probs`` [states, actions]."""
        table = self._per_pair("probs", checks.reals("probs", probs, 0))
        if self.mask is not None and table[~self.mask].any():
            state, action = np.argwhere(~self.mask & (table > 0))[0]
            raise ValueError(
                f"probs must be 0 at illegal actions, but is not for action {action} in state "
                f"{state}: make it with softmax(logits, mask=mdp.mask)"
            )
        rows = np.arange(self.states).repeat(self.actions)
        flat = reading.distributions(
            "probs", rows, table.ravel(), self.states, " in state {}".format
        )
        return self._chain(flat.reshape(table.shape), gamma).values()

    def optimal_values(self, gamma: float) -> Array:
        """v* [states]. With gamma 1, it is the best among policies that end their episodes."""
        from softpg.mdp.solvers import optimal_values

        return optimal_values(self.outcomes, self.legal, checks.real("gamma", gamma, 0, 1))

    def _policy(self, logits: ArrayLike) -> tuple[Array, Array]:
        table = self._per_pair("logits", checks.real_array("logits", logits)).astype(np.float64)
        probs = kernels.softmax(table, mask=self.mask)
        if np.isnan(probs).any():
            state = np.isnan(probs).any(axis=1).argmax()
            raise ValueError(
                f"logits must have a finite maximum and no NaN, but state {state}'s do not"
            )
        return table, probs

    def gradient(self, logits: ArrayLike, gamma: float) -> Array:
        """The gradient of start·v_π with respect to ``logits`` [states, actions]."""
        _, probs = self._policy(logits)
        chain = self._chain(probs, gamma)
        values = chain.values()
        advantages = chain.per_pair(chain.targets(values)) - values[:, None]
        gradient: Array = chain.visits(self.start)[:, None] * probs * advantages
        return gradient

    def estimator_moments(
        self,
        logits: ArrayLike,
        gamma: float,
        baseline: ArrayLike | None = None,
        estimator: str = "reg",
    ) -> Moments:
        """The exact mean, bias and variance of a one-step estimate of ``gradient``.

        With d(s) = Σ_t γ^t·P(s_t = s), the estimate draws s in proportion to d, takes one step,
        and is Σd·g in row s, with g the estimator's at δ = r + γ·v_π(s′) - baseline(s).
        ``baseline`` is a number or [states], and defaults to v_π.
        """
        from softpg.mdp.solvers import positive_moments

        checks.one_of("estimator", estimator, NAMES)
        table, probs = self._policy(logits)
        chain = self._chain(probs, gamma)
        values, visits = chain.values(), chain.visits(self.start)[:, None]
        level = values if baseline is None else checks.reals("baseline", baseline)
        delta = (
            chain.targets(values) - checks.stretched("baseline", level, values.shape)[chain.origins]
        )
        noise = self._per_pair("noise", np.asarray(self.noise)).ravel()[self.outcomes.pairs]
        pushed, centred_moments = np.zeros((2, 2, *probs.shape))
        for sign in (1, -1):  # The rule reads only the sign of δ.
            part, squared = map(chain.per_pair, positive_moments(sign * delta, noise))
            moments = probs * np.array([sign * part, squared])
            kept, centred = estimator_rule(np, estimator, sign, table, probs)
            pushed += kept * moments
            centred_moments += centred * moments
        (first, second), (centred_first, centred_second) = pushed, centred_moments
        mean = visits * (first - probs * centred_first.sum(axis=1, keepdims=True))
        square = (
            second - 2 * probs * centred_second + probs**2 * centred_second.sum(axis=1)[:, None]
        )
        variance = np.maximum(visits.sum() * visits * square - mean**2, 0)
        return Moments(mean, mean - self.gradient(table, gamma), variance)

    def population_values(self, probs: Array, gammas: Array) -> Array:
        """[policies, states] for ``probs`` [policies, states, actions]; NaN where there are none."""
        values = np.full((len(probs), self.states), np.nan)
        if self.states <= DENSE_STATES:
            stride = _WORK_PER_CALL // self.states**3
            for start in range(0, len(probs), stride):
                part = slice(start, start + stride)
                _core.evaluate_policies(
                    probs=probs[part],
                    gammas=gammas[part],
                    values=values[part],
                    noise=0.0,
                    **self.table,
                )
            return values
        from threadpoolctl import threadpool_limits

        from softpg.mdp.solvers import EndlessPolicyError

        with threadpool_limits(1):  # BLAS rounds differently on other numbers of threads.
            for policy in np.flatnonzero(np.isfinite(probs).all(axis=(1, 2))):
                with contextlib.suppress(EndlessPolicyError):
                    values[policy] = self._chain(probs[policy], gammas[policy]).values()
        return values
