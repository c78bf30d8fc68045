"""Cutting a sweep into blocks of learners, and running one."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from softpg import lanes
from softpg.agents.track import Track
from softpg.critics import ExactCritic
from softpg.lanes import Array
from softpg.rollout import loop, packing
from softpg.rollout.recorders import Curves
from softpg.rollout.sources import NativeSource, Source
from softpg.sweeps import results
from softpg.sweeps.experiment import Experiment, Group

Results: TypeAlias = dict[str, Array]
Report: TypeAlias = Callable[[float], object]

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
_SEEDS_PER_STREAM = 64


class Block(NamedTuple):
    group: int
    learners: Array
    """Their numbers in the experiment."""


def block_size(experiment: Experiment, group: Group) -> int:
    if group.shares_stream:
        return _SEEDS_PER_STREAM
    if not group.recipe.is_batched:
        return _FOREIGN_COPIES
    if group.is_neural:  # Each PyTorch call costs so much that the cache matters less.
        return max(1, _NEURAL_BYTES // learner_bytes(experiment, group))
    touched = group.step_bytes + min(
        group.weight_bytes, _RECENT_LINES * group.active_features * lanes.CACHE_LINE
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
    ranks = np.unique(experiment.seeds // _SEEDS_PER_STREAM, return_inverse=True)[1]
    numbers: Array = cells * (ranks.max() + 1) + ranks[seeds]
    return numbers


def _by_stream(experiment: Experiment, learners: Array) -> list[Array]:
    streams = stream_numbers(experiment, learners)
    order = np.argsort(streams, kind="stable")
    return np.split(learners[order], np.flatnonzero(np.diff(streams[order])) + 1)


def buffers(experiment: Experiment, size: int, make: Callable[..., Array] = np.empty) -> Results:
    """Room for the results of ``size`` learners."""
    kinds = results.variables(experiment.plan)
    return {name: make((size, *shape), dtype) for name, (shape, dtype) in kinds.items()}


def run_block(experiment: Experiment, block: Block, out: Results, report: Report) -> None:
    """Fills the first rows of ``out``. ``report`` hears how many learners' work is newly done."""
    group = experiment.groups[block.group]
    cells, seeds = np.divmod(block.learners, len(experiment.seeds))
    seeds = experiment.seeds[seeds]
    out = first_rows(out, block)
    if not group.shares_stream:
        _run(experiment, group, cells, seeds, out, report)
        return
    every = seeds[0] - seeds[0] % _SEEDS_PER_STREAM + np.arange(_SEEDS_PER_STREAM)
    whole, share = buffers(experiment, len(every)), len(seeds) / len(every)
    _run(
        experiment, group, np.full_like(every, cells[0]), every, whole, lambda x: report(x * share)
    )
    for name, array in out.items():
        array[:] = whole[name][seeds % _SEEDS_PER_STREAM]


def first_rows(out: Results, block: Block) -> Results:
    return {name: array[: len(block.learners)] for name, array in out.items()}


def _run(
    experiment: Experiment, group: Group, cells: Array, seeds: Array, out: Results, report: Report
) -> None:
    with contextlib.closing(group.recipe.open(len(seeds))) as source:
        agent = experiment.agent_for(group, source, cells, seeds)
        track = loop.begin(agent, source, experiment.budget)
        curves = Curves(track, source.running, experiment.budget, [out[x] for x in Curves.NAMES])
        _learn(experiment, group, track, source, curves, report)
        curves.finish()
        out["diverged"][:] = agent.diverged
        if experiment.has_final_value:
            out["final_value"][:] = np.nan
        if (mdp := source.mdp()) is not None:
            sound = np.flatnonzero(~out["diverged"])
            values = agent.population.exact_values(mdp, sound, source.swapped(ago=1)[sound])
            starts = np.flatnonzero(mdp.start)
            # A running sum has one order whatever the block's shape, which sum() does not.
            out["final_value"][sound] = (values[:, starts] * mdp.start[starts]).cumsum(1)[:, -1]


def _learn(
    experiment: Experiment,
    group: Group,
    track: Track,
    source: Source,
    curves: Curves,
    report: Report,
) -> None:
    def tick() -> None:
        report(curves.newly_done())

    # Networks and exact critics work on every learner, wherever it is.
    gains = not (group.is_neural or isinstance(track.population.critic, ExactCritic))
    if not (gains and experiment.budget.unit == "episode" and isinstance(source, NativeSource)):
        loop.run(track, source, curves.record, tick)
        return
    packer = packing.Packer(track, source, curves)
    loop.run(
        track,
        source,
        curves.record,
        lanes.in_turn(tick, packer.pack),
        longest_run=packing.STEPS_BETWEEN_LOOKS,
    )
    packer.unpack()
