"""Reading a user's description of a finite MDP into one flat list of outcomes."""

from typing import Any, NamedTuple

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import checks


class Outcomes(NamedTuple):
    """Everything that can follow each pair, which is numbered state·actions + action."""

    pairs: Array
    probabilities: Array
    next_states: Array
    rewards: Array
    terminated: Array

    def where(self, keep: Array) -> "Outcomes":
        return Outcomes(*(column[keep] for column in self))


def from_arrays(transitions: Any, rewards: Any, terminated: Any) -> tuple[Outcomes, int, int]:
    """The outcomes, the number of states, and the number of actions."""
    if hasattr(transitions, "tocoo"):
        shape = transitions.shape
        if len(shape) != 2 or 0 in shape or shape[0] % shape[1]:
            raise ValueError(
                f"sparse transitions must have shape (states * actions, states), got {shape}"
            )
        entries = transitions.tocoo()
        states, actions = shape[1], shape[0] // shape[1]
        pairs, next_states, probabilities = entries.row, entries.col, entries.data
    else:
        dense = checks.real_array("transitions", transitions)
        if dense.ndim != 3 or 0 in dense.shape or dense.shape[0] != dense.shape[2]:
            raise ValueError(
                "transitions must have shape (states, actions, states), or be one square matrix "
                f"per action, got {dense.shape}"
            )
        states, actions, _ = dense.shape
        pairs, next_states = dense.reshape(-1, states).nonzero()
        probabilities = dense.reshape(-1, states)[pairs, next_states]
    pairs = pairs.astype(np.int64)
    at = (pairs, next_states, states, actions)
    outcomes = Outcomes(
        pairs,
        probabilities,
        next_states,
        _per_outcome("rewards", rewards, *at),
        np.zeros(len(pairs), bool),
    )
    if terminated is None:
        return outcomes, states, actions
    if np.ndim(terminated) != 1:
        endings = checks.flags("terminated", _per_outcome("terminated", terminated, *at))
        return outcomes._replace(terminated=endings), states, actions
    terminal = checks.shaped("terminated", checks.flags("terminated", terminated), (states,))
    outcomes = outcomes._replace(terminated=terminal[next_states]).where(
        ~terminal[pairs // actions]
    )
    return with_exits(outcomes, np.flatnonzero(terminal.repeat(actions)), actions), states, actions


def _per_outcome(
    name: str, given: Any, pairs: Array, next_states: Array, states: int, actions: int
) -> Array:
    if hasattr(given, "tocsr") and given.shape == (states, actions):
        given = given.toarray()
    if hasattr(given, "tocsr"):
        if given.shape != (states * actions, states):
            raise ValueError(
                f"sparse {name} must have shape {(states * actions, states)}, got {given.shape}"
            )
        return np.asarray(given.tocsr()[pairs, next_states]).ravel()
    array = checks.real_array(name, given)
    checks.shaped(name, array, (states, actions), (states, actions, states))
    return (
        array.ravel()[pairs] if array.ndim == 2 else array.reshape(-1, states)[pairs, next_states]
    )


def finite_where_illegal(outcomes: Outcomes, illegal: Array) -> Outcomes:
    """Drops all that follows an illegal pair, if any of it is not finite."""
    finite = np.isfinite(outcomes.probabilities) & np.isfinite(outcomes.rewards)
    dropped = illegal & (np.bincount(outcomes.pairs[~finite], minlength=len(illegal)) > 0)
    return outcomes.where(~dropped[outcomes.pairs])


def with_exits(outcomes: Outcomes, pairs: Array, actions: int) -> Outcomes:
    """Adds pairs that end the episode on the spot, for nothing."""
    count = len(pairs)
    exits = pairs, np.ones(count), pairs // actions, np.zeros(count), np.ones(count, bool)
    return Outcomes(*map(np.concatenate, zip(outcomes, exits, strict=True)))


def from_table(table: Any, states: range, actions: range) -> Outcomes:
    """From Gymnasium's P[state][action] = [(probability, next state, reward, terminated), ...]."""
    rows = [
        (row * len(actions) + column, chance, reached - states.start, reward, ended)
        for row, state in enumerate(states)
        for column, action in enumerate(actions)
        for chance, reached, reward, ended in table[state][action]
    ]
    pairs, chances, reached, rewards, ended = np.array(rows, np.float64).reshape(-1, 5).T
    return Outcomes(pairs.astype(np.int64), chances, reached.astype(np.int64), rewards, ended != 0)


def distributions(name: str, rows: Array, chances: Array, count: int, label: Any) -> Array:
    """Probabilities rescaled so that each row sums to 1, if it does so to float32's rounding."""
    totals = np.bincount(rows, chances, count)
    wrong = np.flatnonzero(np.abs(totals - 1) > 1e-5)
    if len(wrong):
        raise ValueError(f"{name} must sum to 1{label(wrong[0])}, got {totals[wrong[0]]:.9g}")
    # Rows that are right already keep their bits, so that a stored MDP comes back the same.
    return chances / np.where(np.abs(totals - 1) < 1e-13, 1, totals)[rows]


def sums_before(values: Array, offsets: Array) -> Array:
    """The sum of what precedes each value in its row, with rounding that ignores other rows."""
    lengths = np.diff(offsets)
    before = np.zeros(len(values))
    for length in np.unique(lengths[lengths > 1]):
        places = offsets[:-1][lengths == length, None] + np.arange(length)
        before[places[:, 1:]] = values[places[:, :-1]].cumsum(axis=1)
    return before
