"""Fresh processes, for the user's Python code. Threads, JAX and CUDA would not survive a fork."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent import futures
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import loky

from softpg.sweeps import payloads
from softpg.sweeps.blocks import buffers
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.outcomes import Failure, Outcome
from softpg.sweeps.pools import Pool, Sink, attempt_and_store, become_worker, monitor_for
from softpg.sweeps.runs import Task

T = TypeVar("T")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_payload: bytes  # Set in a worker, like the next.
_progress: Connection


class _Worker:
    """An executor of one process, so that a crash is known to be its task's."""

    def __init__(self, payload: bytes) -> None:
        self.progress, self._writer = multiprocessing.Pipe(duplex=False)
        self._arguments = payload, self._writer, os.getpid()
        self.restart()

    def restart(self) -> None:
        self.executor = loky.ProcessPoolExecutor(
            1, initializer=_start_worker, initargs=self._arguments, env=_ONE_THREAD
        )

    def submit(self, function: Callable[..., Any], *arguments: Any) -> futures.Future[Any]:
        try:
            return self.executor.submit(_call, function, *arguments)
        except futures.BrokenExecutor:
            self.restart()
            return self.executor.submit(_call, function, *arguments)


class Spawned(Pool):
    def __init__(self, payload: bytes, workers: int) -> None:
        """Raises if a worker cannot load the payload."""
        self.workers = workers
        self._all = [_Worker(payload) for _ in range(workers)]
        self._free = list(self._all)
        self._taken: dict[futures.Future[Any], _Worker] = {}
        try:
            for future in [worker.submit(Experiment.try_opening) for worker in self._all]:
                future.result()
        except BaseException:
            self.close()
            raise

    def submit(self, task: Task) -> futures.Future[Any]:
        worker = self._free.pop()
        future = worker.submit(_attempt, task, self._sink if self._sink.is_on_disk else None)
        self._taken[future] = worker
        return future

    def outcome(self, future: futures.Future[Any]) -> Outcome:
        self._free.append(self._taken.pop(future))
        try:
            return future.result()
        except futures.BrokenExecutor as error:
            died = RuntimeError("a worker process died: it crashed, exited, or lacked memory")
            died.__cause__ = error
            return Outcome(failure=Failure(died))

    def call(self, function: Callable[..., T], experiment: Experiment, *arguments: Any) -> T:
        return self._all[0].submit(function, *arguments).result()

    def poll(self) -> None:
        done = 0.0
        for worker in self._all:
            while worker.progress.poll():
                done += worker.progress.recv()
        self._report(done)

    def close(self) -> None:
        for worker in self._all:
            worker.executor.shutdown(kill_workers=True)


def _start_worker(payload: bytes, progress: Connection, parent: int) -> None:
    global _payload, _progress
    _payload, _progress = payload, progress
    become_worker(parent)
    # An environment's own processes start as they would in the caller.
    multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)


def _call(function: Callable[..., T], *arguments: Any) -> T:
    return function(payloads.unpack(_payload), *arguments)


def _attempt(experiment: Experiment, task: Task, sink: Sink | None) -> Outcome:
    out = buffers(experiment, len(task.block.learners))
    return attempt_and_store(experiment, task, out, monitor_for(sink, _progress.send))
