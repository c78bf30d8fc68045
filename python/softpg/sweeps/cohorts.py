"""Which runs share a vector environment that has one random stream for all of its copies.

Each run's draws there depend on the others. So the cohorts follow from the request alone, never
from the workers, the shard or what a folder lacks, and a cohort always runs whole.
"""

import zlib

import numpy as np

from softpg._engine.buffers import Array
from softpg.sweeps.experiment import Experiment, Group

PLAN_KEY = "cohort_size"
"""In a plan, the most runs in a cohort. With None, cohorts are by cell."""

_SEEDS_BY_CELL = 64


def of_group(experiment: Experiment, group: Group, size: int) -> list[Array]:
    """A step costs much the same for few copies as for many, so a cohort spans the cells."""
    learners = np.arange(experiment.learners).reshape(experiment.shape)[group.place].ravel()
    return np.array_split(learners, -(-len(learners) // size))


def seed_of(seeds: Array) -> int:
    """For a cohort's stream. Runs that are added to a folder must not draw earlier runs' numbers."""
    return zlib.crc32(seeds.astype("<i8").tobytes())


def _width(experiment: Experiment) -> int:
    return min(_SEEDS_BY_CELL, experiment.most_copies or _SEEDS_BY_CELL)


def by_cell(experiment: Experiment, learners: Array) -> list[Array]:
    """The other grouping: seeds 0-63, 64-127, ... of one cell, with those not asked for filled in.

    A run there needs nothing else of the request, which suits a probe and the search for a fault.
    """
    cells, seeds = np.divmod(learners, len(experiment.seeds))
    spans = experiment.seeds[seeds] // _width(experiment)
    order = np.lexsort((spans, cells))
    changes = (np.diff(cells[order]) != 0) | (np.diff(spans[order]) != 0)
    return np.split(learners[order], np.flatnonzero(changes) + 1)


def copies(
    experiment: Experiment, learners: Array, cohort: Array | None
) -> tuple[Array, Array, Array]:
    """Each copy's cell and seed, and which of the copies are the ``learners``."""
    cells, places = np.divmod(learners if cohort is None else cohort, len(experiment.seeds))
    seeds = experiment.seeds[places]
    if cohort is not None:
        return cells, seeds, cohort.searchsorted(learners)
    width = _width(experiment)
    every = seeds[0] - seeds[0] % width + np.arange(width)
    return np.full_like(every, cells[0]), every, seeds % width
