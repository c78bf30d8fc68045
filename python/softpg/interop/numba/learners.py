"""An agent's own weights, stepped from jitted code."""

# mypy: disable-error-code="untyped-decorator, no-untyped-call"
from typing import Any, NamedTuple

import numpy as np
from numba import njit, types

from softpg._engine.buffers import Array
from softpg.agents import Agent
from softpg.agents.native import native_policy
from softpg.interop.numba.arrays import plain
from softpg.interop.numba.calls import c_function, raise_last_error

_encode, _update = c_function("softpg_encode"), c_function("softpg_update")
_decide, _value = (
    c_function("softpg_decide", types.int64),
    c_function("softpg_value", types.float64),
)


class Learner(NamedTuple):
    memory: Array
    """A softpg_policy, which keeps alive what it points at."""
    actions: int
    active: int
    dimensions: int
    gamma: float

    def __reduce__(self) -> Any:
        raise TypeError("a Learner points into its agent's memory: copy or save the agent instead")


class Decision(NamedTuple):
    """Room for one observation's features and the policy there. Make one for each that overlaps."""

    rows: Array
    values: Array
    probs: Array


class _Holder(bytearray):
    """Bytes that keep other objects alive."""

    targets: tuple[Array, ...]


def learner(agent: Agent, index: int | None = None) -> Learner:
    """A view of an agent, or of learner ``index`` of a population: updates change the agent.

    It takes plain steps at the agent's present ``lr`` and ``critic_lr``, with no bonuses or traces.
    """
    policy, feature_map, weights = native_policy(agent.population, index, agent.frozen)
    policy["weights"], policy["coder"] = weights.ctypes.data, feature_map.ctypes.data
    holder = _Holder(policy.tobytes())
    holder.targets = feature_map, weights
    sizes = (policy[name].item() for name in ("actions", "active", "dimensions", "gamma"))
    return Learner(np.frombuffer(holder, np.int64), *sizes)


@njit
def new_decision(learner: Learner) -> Decision:
    return Decision(
        np.full(learner.active, -1, np.int32), np.ones(learner.active), np.zeros(learner.actions)
    )


@njit(inline="always")
def _check(learner: Learner, decision: Decision) -> None:
    rows, values, probs = decision
    if (
        len(rows) != learner.active
        or len(values) != learner.active
        or len(probs) != learner.actions
    ):
        raise ValueError("decision was made for another learner")


@njit
def encode(learner: Learner, observation: Any, decision: Decision) -> None:
    """Puts an observation's features, such as its tiles, in ``decision``."""
    _check(learner, decision)
    vector = plain(observation, np.float64, (learner.dimensions,), "observation")
    if _encode((learner.memory, vector, decision.rows, decision.values)):
        raise_last_error()


@njit
def decide(learner: Learner, decision: Decision, uniform: float, mask: Any = None) -> int:
    """The action, counted from 0, at ``uniform``: a random number in [0, 1)."""
    _check(learner, decision)
    legal = plain(mask, np.bool_, (learner.actions,), "mask")
    failed, action = _decide(
        (learner.memory, decision.rows, decision.values, legal, float(uniform), decision.probs)
    )
    if failed:
        raise_last_error()
    return action


@njit
def value(learner: Learner, decision: Decision) -> float:
    """The critic's value of the encoded observation."""
    _check(learner, decision)
    failed, result = _value((learner.memory, decision.rows, decision.values))
    if failed:
        raise_last_error()
    return result


@njit
def update(learner: Learner, decision: Decision, action: int, advantage: float) -> None:
    """Steps the policy and the critic along a decision's advantage."""
    _check(learner, decision)
    rows, values, probs = decision
    if _update((learner.memory, rows, values, probs, np.int64(action), float(advantage))):
        raise_last_error()
