"""Cutting a sweep into blocks of learners."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from softpg._engine.buffers import CACHE_LINE, Array
from softpg.rollout.recorders import Curves
from softpg.sweeps import cohorts
from softpg.sweeps.experiment import Experiment, Group

Results: TypeAlias = dict[str, Array]

# A block is as large as keeps each step within the second-level cache. That spreads the cost of
# the Python between kernels over the most learners.
_CACHE_BYTES = 3 * 2**18
_MEMORY_BYTES = 2**28
_RECENT_LINES = 6  # Of weights, per active feature: a learner keeps returning to where it just was.
_FRESH_BYTES = 2**26  # Pages that the last block freed are much cheaper than new ones.
_LONG_RUN = 200_000  # Over this many steps, new pages cost little beside the calls.
_FEWEST = 32  # With fewer, the cost of the calls outweighs what the cache saves.
_FOREIGN_COPIES = 16
# With this many copies, the Python of a step is a small part of its cost. More would only leave
# fewer blocks for the workers.
_COHORT_COPIES = 4096


class Block(NamedTuple):
    group: int
    learners: Array
    """Their numbers in the experiment."""
    cohort: Array | None = None
    """All that share the environment's stream with them, unless cohorts are by cell."""


def block_size(experiment: Experiment, group: Group) -> int:
    if (most := experiment.most_copies) is not None:
        return most if most <= 16 else most - most % 8  # So rounding up stays within it.
    if not group.recipe.is_batched:
        return _FOREIGN_COPIES
    recent = min(group.weight_bytes, _RECENT_LINES * group.active_features * CACHE_LINE)
    touched = group.step_bytes + (group.weight_bytes if group.dense_bytes else recent)
    cached = min(_CACHE_BYTES // touched, _FRESH_BYTES // group.weight_bytes)
    fitting = _MEMORY_BYTES // learner_bytes(experiment, group)
    least = _FEWEST if experiment.budget.amount >= _LONG_RUN else _FEWEST // 2
    fresh = max(least, _FRESH_BYTES // group.weight_bytes)
    fewest = min(_FEWEST, fresh, _CACHE_BYTES // max(1, group.dense_bytes))
    return max(1, min(max(fewest, cached), fitting))


def learner_bytes(experiment: Experiment, group: Group) -> int:
    curves = 8 * (len(Curves.NAMES) + len(experiment.record)) * len(experiment.edges)
    return group.step_bytes + group.weight_bytes + group.episode_bytes + curves


def cut(experiment: Experiment, wanted: Array, workers: int) -> list[Block]:
    """Blocks that cover the ``wanted`` learners, a mask, and keep every worker equally busy."""
    numbers = np.arange(experiment.learners).reshape(experiment.shape)
    total = int(wanted.sum())
    blocks = []
    for index, group in enumerate(experiment.groups):
        learners = numbers[group.place][wanted[group.place]]
        if group.shares_stream:
            blocks += _by_cohort(experiment, index, wanted)
            continue
        share = max(1, round(workers * len(learners) / max(1, total)))
        if (
            experiment.budget.unit == "episode"
            and len(learners) <= _short(experiment, group) * share
        ):
            # Settings differ in the length of their episodes, so each worker gets some of each.
            parts = [learners[first::share] for first in range(share)]
        else:
            parts = _evenly(learners, block_size(experiment, group), share)
        blocks += [Block(index, part) for part in parts]
    return [block for block in blocks if len(block.learners)]


def _short(experiment: Experiment, group: Group) -> int:
    """The most runs for which a worker is better off with one block, and so one wait for the
    slowest run, than with two that suit the cache.
    """
    if experiment.most_copies is not None or not group.recipe.task:
        return 0
    fitting = _MEMORY_BYTES // learner_bytes(experiment, group)
    return min(2 * block_size(experiment, group), fitting)


def _evenly(learners: Array, size: int, workers: int) -> list[Array]:
    count = -(-len(learners) // (size * workers)) * workers
    length = -(-len(learners) // max(1, count))
    if length > 16:
        length += -length % 8  # Whole vectors.
    return [learners[start : start + length] for start in range(0, len(learners), max(1, length))]


def cohort_size(experiment: Experiment) -> int | None:
    """What a folder has settled on, or else as many runs as pays and fits."""
    if cohorts.PLAN_KEY in experiment.plan:
        settled: int | None = experiment.plan[cohorts.PLAN_KEY]
        return settled
    largest = max(learner_bytes(experiment, group) for group in experiment.groups)
    return experiment.most_copies or max(1, min(_COHORT_COPIES, _MEMORY_BYTES // largest))


def _by_cohort(experiment: Experiment, index: int, wanted: Array) -> list[Block]:
    group, is_wanted = experiment.groups[index], wanted.ravel()
    if (size := cohort_size(experiment)) is None:
        (every,) = cohorts.of_group(experiment, group, experiment.learners)
        return [Block(index, x) for x in cohorts.by_cell(experiment, every[is_wanted[every]])]
    return [Block(index, x[is_wanted[x]], x) for x in cohorts.of_group(experiment, group, size)]


def shard_numbers(experiment: Experiment) -> Array:
    """A number for each learner, which is the same for those that must run together."""
    numbers, every = np.arange(experiment.learners), np.ones(experiment.shape, bool)
    sharing = [index for index, group in enumerate(experiment.groups) if group.shares_stream]
    for number, block in enumerate(x for i in sharing for x in _by_cohort(experiment, i, every)):
        numbers[block.learners] = number
    return numbers


def buffers(experiment: Experiment, size: int, make: Callable[..., Array] = np.empty) -> Results:
    """Room for the results of ``size`` learners."""
    kinds = experiment.variables
    return {name: make((size, *shape), dtype) for name, (shape, dtype) in kinds.items()}


def first_rows(out: Results, block: Block) -> Results:
    return {name: array[: len(block.learners)] for name, array in out.items()}


def selected(block: Block, results: Results, mask: Array) -> tuple[Block, Results]:
    arrays = {name: array[mask] for name, array in results.items()}
    return block._replace(learners=block.learners[mask]), arrays
