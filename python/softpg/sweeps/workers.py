"""Choosing the pool that suits a sweep."""

import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from softpg import kernels
from softpg.sweeps import blocks
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.forked import Forked
from softpg.sweeps.pools import Pool, ThisProcess

# Less work than this, in learner-steps on a native task, is over before workers could start.
_WORTH_WORKERS = 10**6
_DENSE_BYTES_PER_STEP = 1024  # A network of this size costs about as much as such a step.


def local_workers() -> int:
    """A worker of someone else's pool may not have children, and its cores are spoken for."""
    return 1 if multiprocessing.current_process().daemon else kernels.get_num_threads()


def open_pool(experiment: Experiment, wanted: Any, executor: Any) -> Pool:
    """For the learners of the mask ``wanted``."""
    if executor is not None:
        return _remote(experiment, executor)
    if local_workers() == 1 or not _is_worth_workers(experiment, int(wanted.sum())):
        return ThisProcess(experiment)
    if experiment.calls_user_code:
        return _spawned(experiment, max(1, min(local_workers(), int(wanted.sum()))))
    count = min(local_workers(), len(blocks.cut(experiment, wanted, local_workers())))
    return Forked(experiment, count) if count > 1 else ThisProcess(experiment)


def _is_worth_workers(experiment: Experiment, learners: int) -> bool:
    if not experiment.is_native:
        return True
    steps = learners * experiment.budget.amount * (1 if experiment.budget.unit == "step" else 100)
    cost = 1 + max(group.dense_bytes for group in experiment.groups) // _DENSE_BYTES_PER_STEP
    # Most of a step of a few learners is the cost of its calls, which each worker would pay in full.
    few = learners * cost <= 32 and len(experiment.groups) == 1
    return steps * cost >= _WORTH_WORKERS * (10 if few else 1)


def _with_payload(experiment: Experiment, make: Callable[[bytes], Pool]) -> Pool:
    from softpg.sweeps import payloads

    if payloads.is_loading():
        raise ImportError("this module starts a sweep when it is imported")
    try:
        return make(payloads.pack(experiment, whole=False))
    except Exception:
        if not experiment.user_code.modules:
            raise
    return make(payloads.pack(experiment, whole=True))


def _spawned(experiment: Experiment, count: int) -> Pool:
    from softpg.sweeps.spawned import Spawned

    try:
        return _with_payload(experiment, lambda payload: Spawned(payload, count))
    except Exception as error:
        warnings.warn(
            f"this sweep runs on one core, as its code cannot be sent to a worker: {error!r}",
            stacklevel=2,
        )
        return ThisProcess(experiment)


def _remote(experiment: Experiment, executor: Any) -> Pool:
    from softpg.sweeps.remote import Remote

    if hasattr(executor, "get_executor"):  # A Dask client.
        executor = executor.get_executor(pure=False)
    if not callable(getattr(executor, "submit", None)):
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r}")
    if isinstance(executor, ThreadPoolExecutor):
        return Remote(executor, experiment, experiment)
    return _with_payload(experiment, lambda payload: Remote(executor, payload, experiment))
