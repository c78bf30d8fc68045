"""Exact measures of learners' policies and critics on a finite MDP."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel
from softpg.agents import Algorithm
from softpg.critics import ExactCritic
from softpg.learning.population import Population
from softpg.mdp import FiniteMDP
from softpg.mdp.blocks import solver_of

NAMES = ("value", "regret", "best_action", "critic_error")

_ENTRIES = 2**15  # Of policies that are tabulated at a time, so that they stay in the cache.
_FEWEST = 8  # NumPy would sum the actions of one policy with one state in another order.


class _Tables(NamedTuple):
    """Some learners at every state. Samples run over the states of one learner, then the next."""

    learner_index: Array
    legal: Array
    probs: Array
    values: Array
    fill: Kernel


def _tables(population: Population, mdp: FiniteMDP, learners: Array) -> _Tables:
    count = len(learners) * mdp.states
    batch = Batch.of(learners.repeat(mdp.states), population.size)
    samples, observations = population.samples(batch), buffers.rows(1, count)
    observations[:] = np.tile(np.arange(mdp.states) + mdp.first_state, len(learners))
    legal, (entropy, excess) = buffers.rows(mdp.actions, count, bool), buffers.rows(2, count)
    own: Kernel = buffers.nothing
    logits = samples.logits
    if population.policy is not None:
        own, logits = population.policy.bind(batch, samples.leaves(observations, legal))
    fill = buffers.in_turn(
        population.feature_map.encoder(samples.features, observations),
        population.weights.forward(samples.features, samples.outputs),
        own,
        _core.choose(
            batch=batch,
            logits=logits,
            mask=legal,
            probs=samples.probs,
            entropy=entropy,
            excess=excess,
        ),
    )
    assert batch.learner_index is not None
    return _Tables(batch.learner_index, legal, samples.probs, samples.values, fill)


class ExactMeasures:
    """It only reads the learners, and each one's measures do not depend on the others."""

    def __init__(self, agent: Algorithm, mdps: list[FiniteMDP], names: Collection[str]) -> None:
        self._population = agent.population
        self._mdps, self._names = mdps, set(names)
        self._most = max(_FEWEST, _ENTRIES // (mdps[0].states * mdps[0].actions) // 8 * 8)
        self._bound: dict[int, _Tables] = {}
        self._masked_for: dict[int, tuple[FiniteMDP, bool]] = {}
        if "critic_error" in names and (agent.critic is None or not agent.discounts):
            why = "critic is None" if agent.discounts else "its values are not discounted returns"
            raise ValueError(f'{type(agent).__name__} cannot record "critic_error", as {why}')
        if self._names & {"regret", "best_action"}:
            self._solve_optima()

    def _solve_optima(self) -> None:
        for gamma in set(self._population.numbers["gamma"].tolist()):
            for mdp in self._mdps:
                try:
                    solver_of(mdp).optimum(gamma)
                except ValueError as error:
                    raise ValueError(
                        f'"regret" and "best_action" need optimal values, but {error}'
                    ) from None

    def of(
        self, learners: Array, phases: Array, swapped: Array
    ) -> Iterator[tuple[Array, dict[str, Array]]]:
        """Yields places in ``learners``, with their measures by name."""
        regimes = 2 * phases + swapped
        for regime in set(regimes.tolist()):
            places = np.flatnonzero(regimes == regime)
            for start in range(0, len(places), self._most):
                part = places[start : start + self._most]
                yield part, self._measure(learners[part], self._mdps[regime // 2], regime % 2 == 1)

    def _tabulated(self, learners: Array, mdp: FiniteMDP, swapped: bool) -> _Tables:
        """Binding costs more than a small block's solution, so a few sizes are kept."""
        size = min(self._most, max(_FEWEST, 1 << (len(learners) - 1).bit_length()))
        padded = learners.take(np.arange(size), mode="clip")
        if (tables := self._bound.get(size)) is None:
            tables = _tables(self._population, mdp, padded)
            self._masked_for.pop(size, None)
            if self._population.policy is None and buffers.is_native(tables.fill):
                self._bound[size] = tables
        tables.learner_index.reshape(size, -1)[:] = padded[:, None]
        if self._masked_for.get(size) != (mdp, swapped):
            tables.legal[:: -1 if swapped else 1] = np.tile(mdp.legal.T, size)
            self._masked_for[size] = mdp, swapped
        tables.fill()
        return tables

    def _measure(self, learners: Array, mdp: FiniteMDP, swapped: bool) -> dict[str, Array]:
        names, count, solver = self._names, len(learners), solver_of(mdp)
        tables = self._tabulated(learners, mdp, swapped)
        probs = tables.probs[:: -1 if swapped else 1]
        gammas = self._population.numbers["gamma"][learners]
        averages = bool(names & {"best_action", "critic_error"})
        values, visits = solver.solve(probs[:, : count * mdp.states], gammas, averages)
        # Each sum runs along one learner's contiguous row, so its order is always the same.
        found = {"value": np.where(mdp.start > 0, values * mdp.start, 0).sum(axis=1)}
        if averages:
            total = np.where(np.isnan(found["value"]), np.nan, visits.sum(axis=1))
        if names & {"regret", "best_action"}:
            padded = self._population.numbers["gamma"][tables.learner_index[:: mdp.states]]
            optima = [*map(solver.optimum, padded[: 1 if np.ptp(padded) == 0 else None].tolist())]
            found["regret"] = np.array([x.start_value for x in optima])[:count] - found["value"]
        if "best_action" in names:
            is_best = np.stack([x.is_best for x in optima], axis=1)
            each = (probs.reshape(mdp.actions, -1, mdp.states) * is_best).sum(axis=0)
            found["best_action"] = (each[:count] * visits).sum(axis=1) / total
        if "critic_error" in names:
            errors = self._critic_values(tables, learners, swapped, values) - values
            squares = np.where(visits > 0, visits * errors * errors, 0)
            found["critic_error"] = np.sqrt(squares.sum(axis=1) / total)
        return {name: found[name] for name in names}

    def _critic_values(self, tables: _Tables, learners: Array, swapped: bool, true: Array) -> Array:
        population = self._population
        if isinstance(population.critic, ExactCritic):
            if (own := population.options["mdp"]) is None:
                return true
            return population.exact_values(own, learners, np.full(len(learners), swapped))
        outputs = tables.values[: true.size].reshape(true.shape)
        if population.scales is None:
            return outputs
        scale, offset = (population.scales.rows[x][learners, None] for x in ("scale", "offset"))
        values: Array = outputs * scale + offset
        return values
