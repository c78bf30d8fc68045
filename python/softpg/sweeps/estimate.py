"""What a sweep will cost, without running it."""

import copy
import time
from typing import NamedTuple

import numpy as np

from softpg._engine.buffers import Array
from softpg.rollout.recorders import bin_edges
from softpg.sweeps import blocks, results
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.outcomes import attempt
from softpg.sweeps.runs import Monitor, Task

_TRIAL_SECONDS = 0.15
_TRIALS = 4
_PROCESS_BYTES = 10**8


class Cost(NamedTuple):
    blocks: int
    memory: int
    disk: int
    seconds: float


def estimate(experiment: Experiment, wanted: Array, workers: int) -> Cost:
    """The time is scaled up from the start of a few blocks, so it can be off by a few times."""
    parts = blocks.cut(experiment, wanted, workers)
    if not parts:
        return Cost(0, 0, 0, 0)
    workers = min(workers, len(parts))
    largest = max(
        len(block.learners) * blocks.learner_bytes(experiment, experiment.groups[block.group])
        for block in parts
    )
    tried = [
        parts[i]
        for i in sorted({(2 * i + 1) * len(parts) // (2 * _TRIALS) for i in range(_TRIALS)})
    ]
    seconds = np.mean([_seconds(experiment, block) / len(block.learners) for block in tried])
    runs = int(wanted.sum())
    return Cost(
        len(parts),
        _PROCESS_BYTES + workers * (largest + _PROCESS_BYTES // 4) + 32 * experiment.learners,
        runs * (results.learner_bytes(experiment.variables) + 12 + 8 * len(experiment.grid)),
        float(seconds * runs / workers),
    )


def _seconds(experiment: Experiment, block: blocks.Block) -> float:
    """Raises a trial's budget until it takes a while, then extends the line through the last two."""
    whole, amount, before = experiment.budget.amount, 1, (0, 0.0)
    while True:
        trial = copy.copy(experiment)
        trial.budget = experiment.budget._replace(amount=amount)
        trial.edges = bin_edges(amount, len(experiment.edges))
        started = time.perf_counter()
        task = Task(block, seeded=experiment.runs_user_code)
        attempt(trial, task, blocks.buffers(trial, len(block.learners)), Monitor())
        taken = time.perf_counter() - started
        if amount == whole or (amount > 1 and taken - before[1] > _TRIAL_SECONDS):
            return taken + max(0, taken - before[1]) / (amount - before[0]) * (whole - amount)
        before, amount = (amount, taken), min(whole, 4 * amount)
