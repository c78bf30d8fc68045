"""Cutting a sweep into blocks of learners."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from softpg._engine.buffers import CACHE_LINE, Array
from softpg.rollout.recorders import Curves
from softpg.sweeps.experiment import Experiment, Group

Results: TypeAlias = dict[str, Array]

# A block is as large as keeps each step within the second-level cache. That spreads the cost of
# the Python between kernels over the most learners.
_CACHE_BYTES = 3 * 2**18
_MEMORY_BYTES = 2**28
_NEURAL_BYTES = 2**24
_RECENT_LINES = 6  # Of weights, per active feature: a learner keeps returning to where it just was.
_FRESH_BYTES = 2**26  # Pages that the last block freed are much cheaper than new ones.
_FEWEST = 32  # With fewer, the cost of the calls outweighs what the cache saves.
_FOREIGN_COPIES = 16

# An environment with one stream for all copies always runs these seeds together: 0-63, 64-127, ...
SEEDS_PER_STREAM = 64


class Block(NamedTuple):
    group: int
    learners: Array
    """Their numbers in the experiment."""


def block_size(experiment: Experiment, group: Group) -> int:
    if group.shares_stream:
        return SEEDS_PER_STREAM
    if not group.recipe.is_batched:
        return _FOREIGN_COPIES
    if group.is_neural:  # Each PyTorch call costs so much that the cache matters less.
        return max(1, _NEURAL_BYTES // learner_bytes(experiment, group))
    touched = group.step_bytes + min(
        group.weight_bytes, _RECENT_LINES * group.active_features * CACHE_LINE
    )
    cached = min(_CACHE_BYTES // touched, _FRESH_BYTES // group.weight_bytes)
    fitting = _MEMORY_BYTES // learner_bytes(experiment, group)
    return max(1, min(max(_FEWEST, cached), fitting))


def learner_bytes(experiment: Experiment, group: Group) -> int:
    curves = 8 * len(Curves.NAMES) * len(experiment.edges)
    return group.step_bytes + group.weight_bytes + group.episode_bytes + curves


def cut(experiment: Experiment, wanted: Array, workers: int) -> list[Block]:
    """Blocks that cover the ``wanted`` learners, a mask, and keep every worker equally busy."""
    numbers = np.arange(experiment.learners).reshape(experiment.shape)
    total = int(wanted.sum())
    blocks = []
    for index, group in enumerate(experiment.groups):
        learners = numbers[group.place][wanted[group.place]]
        if group.shares_stream:
            parts = _by_stream(experiment, learners)
        else:
            share = max(1, round(workers * len(learners) / max(1, total)))
            parts = _evenly(learners, block_size(experiment, group), share)
        blocks += [Block(index, part) for part in parts if len(part)]
    return blocks


def _evenly(learners: Array, size: int, workers: int) -> list[Array]:
    count = -(-len(learners) // (size * workers)) * workers
    length = -(-len(learners) // max(1, count))
    if length > 16:
        length += -length % 8  # Whole vectors.
    return [learners[start : start + length] for start in range(0, len(learners), max(1, length))]


def stream_numbers(experiment: Experiment, learners: Array) -> Array:
    """The same number for learners that must run together, if their environment shares a stream."""
    cells, seeds = np.divmod(learners, len(experiment.seeds))
    ranks = np.unique(experiment.seeds // SEEDS_PER_STREAM, return_inverse=True)[1]
    numbers: Array = cells * (ranks.max() + 1) + ranks[seeds]
    return numbers


def _by_stream(experiment: Experiment, learners: Array) -> list[Array]:
    streams = stream_numbers(experiment, learners)
    order = np.argsort(streams, kind="stable")
    return np.split(learners[order], np.flatnonzero(np.diff(streams[order])) + 1)


def buffers(experiment: Experiment, size: int, make: Callable[..., Array] = np.empty) -> Results:
    """Room for the results of ``size`` learners."""
    kinds = experiment.variables
    return {name: make((size, *shape), dtype) for name, (shape, dtype) in kinds.items()}


def first_rows(out: Results, block: Block) -> Results:
    return {name: array[: len(block.learners)] for name, array in out.items()}


def selected(block: Block, results: Results, mask: Array) -> tuple[Block, Results]:
    arrays = {name: array[mask] for name, array in results.items()}
    return block._replace(learners=block.learners[mask]), arrays
