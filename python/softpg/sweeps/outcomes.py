"""What became of a task, in a form that can pass between processes."""

import contextlib
import gc
import math
import pickle
import traceback
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from softpg._engine.buffers import Array
from softpg.rollout.endings import RunawayEpisodeError
from softpg.sweeps import reads
from softpg.sweeps.blocks import Block, Results, first_rows, learner_bytes
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.runs import Monitor, State, Task, run_block
from softpg.sweeps.shared_state import SharedStateError

_MOST_UNCOLLECTED = 10**8
_uncollected = 0
"""The bytes of this process's blocks since the last collection."""


class Failure:
    """An exception. Not every one can be pickled, and none keeps its traceback then."""

    def __init__(self, error: BaseException) -> None:
        if not isinstance(error, Exception):  # Raised again, an exit would end the caller quietly.
            cause, error = error, RuntimeError(f"a run raised {error!r}")
            error.__cause__ = cause
        self.error: Exception = error

    def __getstate__(self) -> tuple[bytes, str, str]:
        pickled = b""
        with contextlib.suppress(Exception):
            pickled = cloudpickle.dumps(self.error)
        return pickled, repr(self.error), "".join(traceback.format_exception(self.error))

    def __setstate__(self, state: tuple[bytes, str, str]) -> None:
        pickled, name, text = state
        try:
            self.error = pickle.loads(pickled)
        except Exception:
            self.error = RuntimeError(name)
        self.error.__cause__ = WorkerError(f"\n{text}")


class WorkerError(Exception):
    """An exception's traceback in the worker."""


class Outcome(NamedTuple):
    results: Results | None = None
    failure: Failure | None = None
    failed: Array | None = None
    """With both of those: a mask of the learners at fault. The others' results hold."""
    state: State | None = None
    """The checkpoint at which the task stopped."""
    needs_seeding: bool = False
    files: dict[str, str] | None = None
    """The hashes of the user's files that were read, by path."""


class _Interruption(BaseException):
    """Carries an outcome, or an error of the folder's, out of the runs, which are not at fault."""


def pause(block: Block, state: State) -> None:
    """The checkpoint of a worker that cannot reach the folder: it hands the state back."""
    raise _Interruption(Outcome(state=state))


def _make_room(experiment: Experiment, block: Block) -> None:
    """An agent is full of cycles, and Python's collector counts objects, not their bytes."""
    global _uncollected
    if _uncollected > _MOST_UNCOLLECTED:
        gc.collect()
        _uncollected = 0
    _uncollected += len(block.learners) * learner_bytes(experiment, experiment.groups[block.group])


def attempt(experiment: Experiment, task: Task, out: Results, monitor: Monitor) -> Outcome:
    _make_room(experiment, task.block)
    if not (experiment.runs_user_code and monitor.seconds < math.inf):
        return _attempt(experiment, task, out, monitor)
    from softpg.sweeps import fingerprints

    with reads.noted() as files:
        outcome = _attempt(experiment, task, out, monitor)
    return outcome._replace(files={str(file): fingerprints.of_file(file) for file in files})


def _attempt(experiment: Experiment, task: Task, out: Results, monitor: Monitor) -> Outcome:
    try:
        run_block(experiment, task, out, _guarded(monitor))
    except _Interruption as interruption:
        if isinstance(interruption.args[0], Outcome):
            return interruption.args[0]
        raise interruption.args[0] from None
    except SharedStateError:
        return Outcome(needs_seeding=True)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        block = task.block
        if isinstance(error, RunawayEpisodeError):
            failed = np.isin(np.arange(len(block.learners)), error.learners)
            return Outcome(first_rows(out, block), Failure(error), failed)
        return Outcome(failure=Failure(error))
    return Outcome(first_rows(out, task.block))


def _guarded(monitor: Monitor) -> Monitor:
    def guard(write: Any) -> Any:
        def call(block: Block, arrays: Results) -> None:
            try:
                write(block, arrays)
            except OSError as error:
                raise _Interruption(error) from None

        return write and call

    return monitor._replace(checkpoint=guard(monitor.checkpoint), accept=guard(monitor.accept))
