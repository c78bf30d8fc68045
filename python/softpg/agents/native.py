"""One learner in the form that the C interface works on."""

from typing import NamedTuple

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import checks
from softpg.estimators import NAMES
from softpg.learning.population import Population
from softpg.models.linear_map import LinearMap
from softpg.storage.export import POLICY


class NativePolicy(NamedTuple):
    policy: Array
    """A softpg_policy with null pointers."""
    feature_map: Array
    weights: Array
    """The learner's own, not a copy."""


def native_policy(population: Population, learner: int | None, frozen: bool) -> NativePolicy:
    if learner is None and population.size > 1:
        raise ValueError(f"learner must say which of the {population.size} learners is meant")
    index = checks.whole("learner", learner or 0, 0, population.size - 1)
    weights, feature_map, numbers = population.weights, population.feature_map, population.numbers
    if not isinstance(weights, LinearMap):
        raise ValueError("native code runs only Tabular, Tiles and Linear models, without escort")
    if population.policy is not None:
        raise ValueError("native code acts by the softmax, but this algorithm has its own policy")
    if population.estimators.codes[index] >= NAMES.index("natural"):
        raise ValueError('native code has only the estimators "reg", "alt" and "guarded"')
    fields = {
        "features": feature_map.num_features,
        "actions": population.num_actions,
        "active": feature_map.num_active,
        "feature_scale": feature_map.scale,
        "estimator": population.estimators.codes[index],
        "lr": 0 if frozen else numbers["lr"][index],
        "critic_lr": 0
        if frozen or population.critic.rates is None
        else numbers["critic_lr"][index],
        "gamma": population.discount[index],
        "dimensions": feature_map.table.shape[1],
        "grids": len(feature_map.table) - 4,
    }
    policy = np.array([tuple(fields.get(name, 0) for name in POLICY.names or ())], POLICY)
    return NativePolicy(policy, feature_map.table, weights.array[index])
