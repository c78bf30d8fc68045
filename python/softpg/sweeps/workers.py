"""Running blocks: here, in forked workers, or on a user's executor.

Forked workers start in milliseconds, need no main guard, inherit functions that could not be
pickled, and hand back results through a little memory that they share with the caller.
"""

import contextlib
import gc
import math
import mmap
import multiprocessing
import os
import pickle
import queue
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from softpg import kernels
from softpg.lanes import Array
from softpg.sweeps.blocks import Block, Report, Results, buffers, first_rows, run_block
from softpg.sweeps.experiment import Experiment

_task: Callable[[int, int], None]  # Set in a forked worker.


class Sink(Protocol):
    """Where finished blocks go."""

    takes_from_workers: bool
    """Whether ``accept`` has its effect when a forked worker calls it."""

    def accept(self, block: Block, results: Results, /) -> None: ...


def local_workers() -> int:
    """A worker of someone else's pool may not have children, and its cores are spoken for."""
    can_fork = "fork" in multiprocessing.get_all_start_methods()
    if not can_fork or multiprocessing.current_process().daemon:
        return 1
    return kernels.get_num_threads()


def executor_workers(executor: Any) -> int:
    """How many blocks an executor runs at once. Its interface does not say, so this may guess."""
    if hasattr(executor, "_client"):
        return max(1, sum(executor._client.nthreads().values()))
    return int(getattr(executor, "_max_workers", 32))


def run_locally(
    experiment: Experiment, blocks: Sequence[Block], sink: Sink, workers: int, report: Report
) -> None:
    size = max((len(block.learners) for block in blocks), default=0)
    workers = min(workers, len(blocks))
    if workers > 1:
        slots = [buffers(experiment, size, _shared) for _ in range(min(2 * workers, len(blocks)))]
        _run_forked(experiment, blocks, sink, workers, slots, report)
        return
    out = buffers(experiment, size)
    for block in blocks:
        run_block(experiment, block, out, report)
        sink.accept(block, first_rows(out, block))


def _shared(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype).reshape(shape)


def _run_forked(
    experiment: Experiment,
    blocks: Sequence[Block],
    sink: Sink,
    workers: int,
    slots: list[Results],
    report: Report,
) -> None:
    done, reported = _shared((len(slots),)), np.zeros(len(slots))

    def deliver(index: int, slot: int) -> None:
        sink.accept(blocks[index], first_rows(slots[slot], blocks[index]))

    def task(index: int, slot: int) -> None:
        run_block(experiment, blocks[index], slots[slot], lambda x: np.add.at(done, slot, x))
        if sink.takes_from_workers:
            deliver(index, slot)

    def tick() -> None:
        before, reported[:] = reported.sum(), done
        report(reported.sum() - before)

    with _forked_pool(workers, task) as submit:
        for index, slot, _ in _completions(submit, len(blocks), len(slots), tick):
            if not sink.takes_from_workers:
                deliver(index, slot)


def run_remotely(
    experiment: Experiment,
    blocks: Sequence[Block],
    sink: Sink,
    executor: futures.Executor,
    report: Report,
) -> None:
    """Results come back to this process, so the executor's workers need no access to the folder."""
    import cloudpickle

    payload = cloudpickle.dumps(experiment)

    def submit(index: int, _: int) -> futures.Future[Any]:
        return executor.submit(_run_pickled, payload, blocks[index])

    width = 2 * executor_workers(executor)
    for index, _, results in _completions(submit, len(blocks), width, lambda: report(0)):
        sink.accept(blocks[index], results)
        report(len(blocks[index].learners))


def _run_pickled(payload: bytes, block: Block) -> Results:
    experiment = pickle.loads(payload)
    out = buffers(experiment, len(block.learners))
    run_block(experiment, block, out, float)
    return out


def _completions(
    submit: Callable[[int, int], futures.Future[Any]],
    count: int,
    width: int,
    tick: Callable[[], Any],
) -> Iterator[tuple[int, int, Any]]:
    """Yields (index, slot, result), with ``width`` tasks out at once, each in a slot of its own."""
    finished: queue.SimpleQueue[futures.Future[Any]] = queue.SimpleQueue()
    pending: dict[futures.Future[Any], tuple[int, int]] = {}

    def start(index: int, slot: int) -> None:
        future = submit(index, slot)
        pending[future] = index, slot
        future.add_done_callback(finished.put)

    try:
        for index in range(min(width, count)):
            start(index, index)
        following = iter(range(width, count))
        while pending:
            with contextlib.suppress(queue.Empty):
                future = finished.get(timeout=0.2)
                index, slot = pending.pop(future)
                yield index, slot, future.result()
                if (index := next(following, -1)) >= 0:
                    start(index, slot)
            tick()
    finally:
        for future in pending:
            future.cancel()


@contextlib.contextmanager
def _forked_pool(
    workers: int, task: Callable[[int, int], None]
) -> Iterator[Callable[[int, int], futures.Future[None]]]:
    # Workers leave the moment this pipe closes, be that for Ctrl-C, an error or a kill -9.
    lifeline = os.pipe()
    context = multiprocessing.get_context("fork")
    pool = futures.ProcessPoolExecutor(workers, context, _start_worker, (task, *lifeline))
    try:
        with warnings.catch_warnings():
            # Python and JAX warn of any fork beside threads. A worker uses none of their threads.
            warnings.filterwarnings("ignore", ".*fork")
            pool.submit(int)  # The first task forks them all.
        yield lambda index, slot: pool.submit(_run_task, index, slot)
    except futures.BrokenExecutor:
        raise RuntimeError(
            "a worker process died, perhaps for lack of memory. If the sweep has a folder, "
            "the same command will do only what is missing"
        ) from None
    finally:
        os.close(lifeline[1])
        pool.shutdown()
        os.close(lifeline[0])


def _start_worker(task: Callable[[int, int], None], lifeline: int, parents_end: int) -> None:
    global _task
    _task = task
    gc.freeze()  # A collection would write to every inherited object, and so copy its page.
    os.close(parents_end)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_leave_with_parent, args=(lifeline,), daemon=True).start()
    kernels.set_num_threads(1)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


def _leave_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os._exit(0)


def _run_task(index: int, slot: int) -> None:
    _task(index, slot)
