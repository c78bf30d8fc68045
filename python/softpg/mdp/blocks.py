"""Exact answers about a whole block of policies on one MDP."""

import contextlib
import weakref
from typing import NamedTuple

import numpy as np

from softpg import _core
from softpg._engine.buffers import Array
from softpg.mdp.finite import DENSE_STATES, FiniteMDP

_TIE = 1e-9  # Of the largest value: action values that are this close count as equal.


class Optimum(NamedTuple):
    start_value: float
    is_best: Array
    """[actions, states] of 0 and 1."""


class BlockSolver:
    """It keeps no reference to its MDP, so that it can be cached for as long as that lives."""

    def __init__(self, mdp: FiniteMDP) -> None:
        outcomes, count = mdp.outcomes, mdp.states * mdp.actions
        moves, chances = outcomes.where(~outcomes.terminated), outcomes.probabilities
        cells, same = np.unique(moves.pairs * mdp.states + moves.next_states, return_inverse=True)
        self._mdp = weakref.ref(mdp)
        self._table: dict[str, Array] = {
            "offsets": np.searchsorted(cells, np.arange(count + 1) * mdp.states),
            "probabilities": np.bincount(same, moves.probabilities).astype(np.float64),
            "next_states": (cells % mdp.states).astype(np.int32),
            "endings": np.bincount(outcomes.pairs, chances * outcomes.terminated, count),
            "rewards": np.bincount(outcomes.pairs, chances * outcomes.rewards, count),
            "start": mdp.start,
        }
        self._optima: dict[float, Optimum] = {}

    @property
    def mdp(self) -> FiniteMDP:
        mdp = self._mdp()
        assert mdp is not None
        return mdp

    def solve(self, probs: Array, gammas: Array, with_visits: bool) -> tuple[Array, Array]:
        """Values and discounted visits [policies, states], for probs [actions, policies·states].

        Values are NaN where there are none.
        """
        values, visits = np.empty((2, len(gammas), self.mdp.states))
        if self.mdp.states <= DENSE_STATES:
            wanted = visits if with_visits else None
            _core.solve_policies(
                probs=probs, gammas=gammas, values=values, visits=wanted, **self._table
            )
            return values, visits
        from threadpoolctl import threadpool_limits

        from softpg.mdp.solvers import Chain, EndlessPolicyError

        values[:] = visits[:] = np.nan
        tables = probs.T.reshape(*values.shape, -1)
        with threadpool_limits(1):  # BLAS rounds differently on other numbers of threads.
            for policy in np.flatnonzero(np.isfinite(tables).all(axis=(1, 2))):
                with contextlib.suppress(EndlessPolicyError):
                    chain = Chain(self.mdp.outcomes, tables[policy], gammas[policy])
                    values[policy] = chain.values()
                    visits[policy] = chain.visits(self.mdp.start) if with_visits else np.nan
        return values, visits

    def optimum(self, gamma: float) -> Optimum:
        if gamma not in self._optima:
            from threadpoolctl import threadpool_limits

            mdp, outcomes = self.mdp, self.mdp.outcomes
            with threadpool_limits(1) if mdp.states > DENSE_STATES else contextlib.nullcontext():
                values = mdp.optimal_values(gamma)
            later = outcomes.probabilities * ~outcomes.terminated * values[outcomes.next_states]
            targets = self._table["rewards"] + gamma * np.bincount(outcomes.pairs, later)
            targets = np.where(mdp.legal, targets.reshape(mdp.legal.shape), -np.inf).T
            is_best = targets >= targets.max(axis=0) - _TIE * np.abs(values).max()
            start_value = float((mdp.start * values).sum())
            self._optima[gamma] = Optimum(start_value, is_best.astype(float, order="C"))
        return self._optima[gamma]


_SOLVERS: weakref.WeakKeyDictionary[FiniteMDP, BlockSolver] = weakref.WeakKeyDictionary()


def solver_of(mdp: FiniteMDP) -> BlockSolver:
    if mdp not in _SOLVERS:
        _SOLVERS[mdp] = BlockSolver(mdp)
    return _SOLVERS[mdp]
