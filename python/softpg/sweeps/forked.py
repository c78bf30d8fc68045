"""Forked workers, for sweeps that run none of the user's Python.

They start in milliseconds, and hand back results through memory that they share with the caller.
"""

import gc
import math
import mmap
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable
from concurrent import futures
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from softpg import _core
from softpg._engine.buffers import Array
from softpg.sweeps.blocks import buffers, first_rows
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.outcomes import Outcome
from softpg.sweeps.pools import Pool, Sink, attempt_and_store, become_worker, monitor_for
from softpg.sweeps.runs import Task

_pool: "Forked"  # Set in a worker.


def _shared(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    memory = mmap.mmap(-1, max(1, math.prod(shape) * np.dtype(dtype).itemsize))
    return np.frombuffer(memory, dtype, math.prod(shape)).reshape(shape)


class Forked(Pool):
    """Each task that is out has a slot of shared memory."""

    def __init__(self, experiment: Experiment, workers: int) -> None:
        self._experiment, self.workers = experiment, workers
        self._executor: futures.ProcessPoolExecutor | None = None

    @property
    def width(self) -> int:
        return 2 * self.workers

    def start(self, sink: Sink, largest: int, report: Callable[[float], object]) -> None:
        super().start(sink, largest, report)
        self._slots = [buffers(self._experiment, largest, _shared) for _ in range(self.width)]
        self._free = list(range(self.width))
        self._taken: dict[futures.Future[Any], tuple[int, Task]] = {}
        self._done, self._reported = _shared((self.width,)), 0.0
        context = multiprocessing.get_context("fork")
        self._executor = futures.ProcessPoolExecutor(
            self.workers, context, _start_worker, (self, os.getpid())
        )
        with warnings.catch_warnings():
            # Python and JAX warn of any fork beside threads. A worker uses none of their threads.
            warnings.filterwarnings("ignore", ".*fork")
            self._executor.submit(int)  # The first task forks them all.

    def submit(self, task: Task) -> futures.Future[Any]:
        assert self._executor is not None
        slot = self._free.pop()
        try:
            future = self._executor.submit(_run_task, task, slot)
        except futures.BrokenExecutor as error:  # Reported as the task's outcome.
            (future := futures.Future()).set_exception(error)
        self._taken[future] = slot, task
        return future

    def attempt(self, task: Task, slot: int) -> Outcome:
        monitor = monitor_for(self._sink, lambda learners: np.add.at(self._done, slot, learners))
        outcome = attempt_and_store(self._experiment, task, self._slots[slot], monitor)
        return outcome if outcome.results is None else outcome._replace(results={})

    def outcome(self, future: futures.Future[Any]) -> Outcome:
        slot, task = self._taken.pop(future)
        self._free.append(slot)
        try:
            outcome: Outcome = future.result()
        except futures.BrokenExecutor:
            raise RuntimeError(
                "a worker process died, perhaps for lack of memory. If the sweep has a folder, "
                "the same command will do only what is missing"
            ) from None
        if outcome.results is None:
            return outcome
        return outcome._replace(results=first_rows(self._slots[slot], task.block))

    def poll(self) -> None:
        before, self._reported = self._reported, float(self._done.sum())
        self._report(self._reported - before)

    def close(self) -> None:
        if self._executor is not None:
            for process in list(self._executor._processes.values()):
                process.kill()
            self._executor.shutdown()


def _start_worker(pool: Forked, parent: int) -> None:
    global _pool
    _pool = pool
    gc.freeze()  # A collection would write to every inherited object, and so copy its page.
    _core.keep_freed_memory()  # New pages for each block would cost a tenth of a large model's time.
    become_worker(parent)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


def _run_task(task: Task, slot: int) -> Outcome:
    return _pool.attempt(task, slot)
