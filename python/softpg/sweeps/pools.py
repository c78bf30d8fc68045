"""Where tasks run: here, in forked workers, in fresh processes, or on a user's executor."""

import abc
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from softpg import kernels
from softpg.sweeps import runs
from softpg.sweeps.blocks import Block, Results, buffers
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.outcomes import Outcome, attempt
from softpg.sweeps.runs import Monitor, State, Task

T = TypeVar("T")


class Sink(Protocol):
    """Where finished blocks go."""

    is_on_disk: bool
    """If so, any process on this machine may write to it, and checkpoints are worth taking."""

    def accept(self, block: Block, results: Results, /) -> None: ...

    def checkpoint(self, block: Block, state: State, /) -> None: ...

    def note_files(self, hashes: dict[str, str], /) -> None: ...


class Pool(abc.ABC):
    workers = 1
    """The number to share the work between."""

    @property
    def width(self) -> int:
        """The tasks to have out at once."""
        return self.workers

    def start(self, sink: Sink, largest: int, report: Callable[[float], object]) -> None:
        """Prepares for blocks of up to ``largest`` learners. ``report`` hears of work done."""
        self._sink, self._report = sink, report

    @abc.abstractmethod
    def submit(self, task: Task) -> Future[Any]: ...

    def outcome(self, future: Future[Any]) -> Outcome:
        """Of a finished task. Its arrays last until the next ``submit``."""
        return future.result()

    def call(self, function: Callable[..., T], experiment: Experiment, *arguments: Any) -> T:
        """Runs a function where the user's code runs."""
        return function(experiment, *arguments)

    def poll(self) -> None:  # noqa: B027
        """Reports the work that has been done since the last call."""

    def close(self) -> None:  # noqa: B027
        """Stops every worker, whatever it is doing."""


class ThisProcess(Pool):
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment

    def start(self, sink: Sink, largest: int, report: Callable[[float], object]) -> None:
        self._monitor, self._out = monitor_for(sink, report), buffers(self._experiment, largest)

    def submit(self, task: Task) -> Future[Any]:
        future: Future[Outcome] = Future()
        future.set_result(attempt(self._experiment, task, self._out, self._monitor))
        return future


def monitor_for(sink: Sink | None, report: Callable[[float], object]) -> Monitor:
    if sink is None or not sink.is_on_disk:
        return Monitor(report)
    return Monitor(report, sink.checkpoint, sink.accept, runs.CHECKPOINT_SECONDS)


def attempt_and_store(
    experiment: Experiment, task: Task, out: Results, monitor: Monitor
) -> Outcome:
    """A local worker writes its own block, which spares the caller that work."""
    outcome = attempt(experiment, task, out, monitor)
    if outcome.results is None or outcome.failure is not None or monitor.accept is None:
        return outcome
    monitor.accept(task.block, outcome.results)
    return outcome._replace(results=None)


def become_worker(parent: int) -> None:
    """The caller answers Ctrl-C. If it is killed, the worker leaves too."""

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()
    kernels.set_num_threads(1)
