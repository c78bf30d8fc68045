"""Exact answers about one policy, on SciPy's sparse solvers."""

import numpy as np
from scipy import sparse, special
from scipy.sparse import csgraph, linalg

from softpg._engine.buffers import Array
from softpg.mdp.outcomes import Outcomes

# Up to here a factorisation is quick whatever the structure. Beyond, its fill-in can be ruinous on
# a well-mixed chain, which is just where iteration converges fast, so that is tried first.
_ALWAYS_FACTORISE = 1500


class EndlessPolicyError(ValueError):
    """With gamma 1, values are defined only if every episode ends."""


class Chain:
    """The Markov chain that a policy makes of an MDP."""

    def __init__(self, outcomes: Outcomes, probs: Array, gamma: float) -> None:
        self._outcomes = outcomes
        self._gamma = gamma
        self._shape = states, actions = probs.shape
        self.origins = outcomes.pairs // actions
        self.chances = probs.ravel()[outcomes.pairs] * outcomes.probabilities
        moves = ~outcomes.terminated & (outcomes.next_states != self.origins) & (self.chances > 0)
        ends = self._per_state(self.chances * outcomes.terminated)
        flows = sparse.csr_array(
            (self.chances[moves], (self.origins[moves], outcomes.next_states[moves])),
            (states, states),
        )
        if gamma == 1:
            _require_ending(flows, ends > 0)
        # Summing the ways out, rather than taking the way back from 1, keeps a slow leak accurate.
        leaving = 1 - gamma + gamma * (ends + flows.sum(axis=1))
        self._matrix = sparse.csr_array(sparse.diags_array(leaving) - gamma * flows)

    def _per_state(self, terms: Array) -> Array:
        return np.bincount(self.origins, terms, self._shape[0])

    def values(self) -> Array:
        return _solve(self._matrix, self._per_state(self.chances * self._outcomes.rewards))

    def visits(self, start: Array) -> Array:
        """Σ_t γ^t·P(s_t = s)."""
        return _solve(sparse.csr_array(self._matrix.T), start)

    def targets(self, values: Array) -> Array:
        """r + γ·v(s′) for each outcome."""
        later = np.where(self._outcomes.terminated, 0, values[self._outcomes.next_states])
        targets: Array = self._outcomes.rewards + self._gamma * later
        return targets

    def per_pair(self, terms: Array) -> Array:
        """[states, actions]: the mean of a quantity of each outcome."""
        weighted = self._outcomes.probabilities * terms
        size = self._shape[0] * self._shape[1]
        return np.bincount(self._outcomes.pairs, weighted, size).reshape(self._shape)


def _require_ending(flows: sparse.csr_array, can_end: Array) -> None:
    distances = csgraph.dijkstra(
        flows.T, indices=np.flatnonzero(can_end), unweighted=True, min_only=True
    )
    if np.isinf(distances).any():
        raise EndlessPolicyError(
            f"with gamma=1 every episode must end, but from state {np.isinf(distances).argmax()} "
            "this policy's never does. Use gamma < 1, or mark absorbing states as terminated"
        )


def _solve(matrix: sparse.csr_array, right: Array) -> Array:
    scale = np.abs(right).max()
    if scale == 0:
        return np.zeros(len(right))
    solution: Array
    if len(right) > _ALWAYS_FACTORISE:
        with np.errstate(all="ignore"):
            solution, _ = linalg.gmres(matrix, right / scale, rtol=1e-14, restart=30, maxiter=1)
            solution, _ = linalg.bicgstab(matrix, right / scale, solution, rtol=1e-14, maxiter=300)
        residual = np.abs(matrix @ solution - right / scale).max()
        if residual <= min(1e-9, 1e-13 * np.abs(solution).max()):
            return solution * float(scale)
    try:
        solution = linalg.splu(sparse.csc_array(matrix)).solve(right)
    except RuntimeError:
        raise EndlessPolicyError(
            "this policy ends an episode too rarely for its values to be computed: lower gamma"
        ) from None
    return solution


def optimal_values(outcomes: Outcomes, legal: Array, gamma: float) -> Array:
    """Policy iteration from the uniform policy, which ends its episodes if any policy does.

    A state changes only for a strictly better action, so a tie never leads into an endless loop.
    """
    probs = legal / legal.sum(axis=1, keepdims=True)
    while True:
        chain = Chain(outcomes, probs, gamma)
        values = chain.values()
        action_values = np.where(legal, chain.per_pair(chain.targets(values)), -np.inf)
        best = action_values.argmax(axis=1)
        current = (probs * np.where(legal, action_values, 0)).sum(axis=1)
        better = action_values.max(axis=1) > current + 1e-12 * np.abs(values).max()
        if not better.any():
            return values
        probs[better] = 0
        probs[better, best[better]] = 1


def positive_moments(mean: Array, noise: Array) -> tuple[Array, Array]:
    """E[max(δ, 0)] and E[max(δ, 0)²] for a Gaussian δ."""
    with np.errstate(all="ignore"):
        score = np.where(noise > 0, mean / noise, np.where(mean > 0, np.inf, -np.inf))
        above, density = special.ndtr(score), np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
    return mean * above + noise * density, (mean**2 + noise**2) * above + mean * noise * density
