"""Running blocks on this machine's cores.

Workers are forked. They start in milliseconds, need no main guard, inherit functions that could
not be pickled, and write results straight into memory that they share with the caller.
"""

import concurrent.futures as futures
import math
import mmap
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from softpg import kernels
from softpg.lanes import Array
from softpg.sweeps.blocks import Block

Report: TypeAlias = Callable[[float], object]
Work: TypeAlias = Callable[[Block, Report], None]

_task: Callable[[int], None]  # Set in a worker.


def shared_array(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Zeros that forked workers can write for their parent."""
    memory = mmap.mmap(-1, max(1, math.prod(shape) * np.dtype(dtype).itemsize))
    return np.frombuffer(memory, dtype, math.prod(shape)).reshape(shape)


def available() -> int:
    """A worker of someone else's pool may not have children, and its cores are spoken for."""
    can_fork = "fork" in multiprocessing.get_all_start_methods()
    return kernels.get_num_threads() if can_fork and not multiprocessing.current_process().daemon else 1


def run_here(work: Work, blocks: Sequence[Block], workers: int, report: Report) -> None:
    workers = min(workers, len(blocks))
    if workers < 2:
        for block in blocks:
            work(block, report)
        return
    done = shared_array((len(blocks),))

    def task(index: int) -> None:
        work(blocks[index], lambda amount: np.add.at(done, index, amount))

    # Workers leave the moment this pipe closes, be that for Ctrl-C, an error or a kill -9.
    lifeline = os.pipe()
    context = multiprocessing.get_context("fork")
    pool = futures.ProcessPoolExecutor(workers, context, _start_worker, (task, *lifeline))
    try:
        with warnings.catch_warnings():
            # Python and JAX warn of any fork beside threads. A worker uses none of their threads.
            warnings.filterwarnings("ignore", ".*fork")
            pending = {pool.submit(_run_task, index) for index in range(len(blocks))}
        _wait(pending, done, report)
    except futures.BrokenExecutor:
        raise RuntimeError(
            "a worker process died, perhaps for lack of memory. If the sweep has a folder, "
            "the same command will do only what is missing"
        ) from None
    finally:
        os.close(lifeline[1])
        pool.shutdown(cancel_futures=True)
        os.close(lifeline[0])


def _wait(pending: set[futures.Future[None]], done: Array, report: Report) -> None:
    reported = 0.0
    while pending:
        finished, pending = futures.wait(pending, 0.2, futures.FIRST_EXCEPTION)
        for future in finished:
            future.result()
        total = float(done.sum())
        report(total - reported)
        reported = total


def _start_worker(task: Callable[[int], None], lifeline: int, parents_end: int) -> None:
    global _task
    _task = task
    os.close(parents_end)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_leave_with_parent, args=(lifeline,), daemon=True).start()
    kernels.set_num_threads(1)


def _leave_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os._exit(0)


def _run_task(index: int) -> None:
    _task(index)
