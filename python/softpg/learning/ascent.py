"""Steps along a finite MDP's true gradient."""

import math

import numpy as np

from softpg._engine.buffers import Array
from softpg.critics import ExactCritic, by_phase
from softpg.learning.population import Population, reversed_where
from softpg.mdp import FiniteMDP


def ascend(population: Population, learners: Array) -> None:
    if not len(learners):
        return
    if not isinstance(critic := population.critic, ExactCritic):
        raise ValueError('ascend_exactly needs critic="exact"')
    phases, swapped = critic.regimes()
    for mdp, some in by_phase(critic.mdps, phases, np.unique(learners)):
        _step(population, mdp, some, swapped[some])


def _step(population: Population, mdp: FiniteMDP, learners: Array, swapped: Array) -> None:
    samples, _ = population.at_every_state(mdp, learners)
    logits = reversed_where(swapped, samples.logits.T.reshape(len(learners), mdp.states, -1))
    gradients = np.array([*map(mdp.gradient, logits, population.numbers["gamma"][learners])])
    if population.options["normalize"]:
        gradients = _unit_length(gradients)
    directions = reversed_where(swapped, gradients).reshape(-1, mdp.actions).T.copy()
    actor = directions, population.numbers["lr"]
    population.weights.apply_gradients(samples.features, actor, None)()
    population.critic.watcher(samples.batch)()


def _unit_length(gradients: Array) -> Array:
    """Each learner's. A gradient of 0 stays so."""
    lengths = np.array([math.hypot(*gradient.ravel()) or 1 for gradient in gradients])
    unit: Array = gradients / lengths[:, None, None]
    return unit
