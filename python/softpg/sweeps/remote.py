"""A user's executor. Results and checkpoints come back here, so its workers need no folder."""

import math
import random
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from softpg.sweeps import payloads, runs
from softpg.sweeps.blocks import buffers
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.outcomes import Outcome, attempt, pause
from softpg.sweeps.pools import Pool
from softpg.sweeps.runs import Monitor, Task

T = TypeVar("T")

_GUESSED_WORKERS = 32
_FEWEST_NATIVE_RUNS = 16  # In a block that is cut for a worker that may never come.


class Remote(Pool):
    def __init__(self, executor: Any, sent: bytes | Experiment, experiment: Experiment) -> None:
        """Raises if a worker cannot load what is sent."""
        self._executor, self._sent = executor, sent
        self._sizes: dict[Future[Any], int] = {}
        self.workers = int(getattr(executor, "_max_workers", _GUESSED_WORKERS))
        if hasattr(executor, "_client"):  # A Dask cluster, which may yet grow.
            spare = experiment.learners // (_FEWEST_NATIVE_RUNS if experiment.is_native else 1)
            self.workers = max(1, self._threads(), min(_GUESSED_WORKERS, spare))
        if isinstance(sent, bytes) and (experiment.runs_user_code or experiment.user_code.modules):
            self.call(Experiment.try_opening, experiment)

    def _threads(self) -> int:
        client = getattr(self._executor, "_client", None)
        return 0 if client is None else sum(client.nthreads().values())

    @property
    def width(self) -> int:
        return 2 * self.workers

    def submit(self, task: Task) -> Future[Any]:
        seconds = runs.CHECKPOINT_SECONDS if self._sink.is_on_disk else math.inf
        future = self._executor.submit(_call, self._sent, _attempt, task, seconds)
        self._sizes[future] = len(task.block.learners)
        return future

    def outcome(self, future: Future[Any]) -> Outcome:
        outcome: Outcome = future.result()
        self._report(self._sizes.pop(future) * (outcome.results is not None))
        return outcome

    def call(self, function: Callable[..., T], experiment: Experiment, *arguments: Any) -> T:
        return self._executor.submit(_call, self._sent, function, *arguments).result()

    def poll(self) -> None:
        self.workers = max(self.workers, self._threads())
        self._report(0)


def _call(sent: bytes | Experiment, function: Callable[..., T], *arguments: Any) -> T:
    if (sizes := sys.modules.get("dask.sizeof")) is not None:
        # Dask samples each message from the global generator, which would count as a run's draw.
        vars(sizes)["random"] = random.Random()
    return function(payloads.unpack(sent) if isinstance(sent, bytes) else sent, *arguments)


def _attempt(experiment: Experiment, task: Task, seconds: float) -> Outcome:
    out = buffers(experiment, len(task.block.learners))
    return attempt(experiment, task, out, Monitor(checkpoint=pause, seconds=seconds))
