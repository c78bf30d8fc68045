"""``sweep``: from a request to results."""

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from softpg import memory
from softpg.agents import Agent
from softpg.sweeps import blocks, results, workers
from softpg.sweeps.experiment import Experiment
from softpg.version import made_by

if TYPE_CHECKING:
    import xarray


def sweep(agent, env, *, progress=None, **options):
    experiment = Experiment(agent, env, **options)
    plan = experiment.plan
    arrays = {name: workers.shared_array((experiment.learners, *shape), kind) for name, (shape, kind) in results.variables(plan).items()}
    def work(block, report):
        for name, array in blocks.run_block(experiment, block, report).items():
            arrays[name][block.learners] = array
    count = workers.available()
    workers.run_here(work, blocks.cut(experiment, np.ones(experiment.shape, bool), count), count, float)
    return results.dataset(plan, {n: a.reshape(experiment.shape + a.shape[1:]) for n, a in arrays.items()}, made_by())
