"""Handing blocks to a pool until every run has finished or failed."""

import collections
import contextlib
import queue
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

import numpy as np

from softpg.sweeps import cohorts
from softpg.sweeps.blocks import Block, selected
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.outcomes import Failure, Outcome
from softpg.sweeps.pools import Pool, Sink
from softpg.sweeps.runs import Task

_PARTS = 16  # A block that raised is tried again in this many, until each fault is one run's.
_HOPELESS = 1000  # After this many failed attempts and no success, the rest is not tried.
_RUNS_NAMED = 5


class Scheduler:
    def __init__(self, experiment: Experiment, pool: Pool, sink: Sink) -> None:
        self._experiment, self._pool, self._sink = experiment, pool, sink
        self._again: collections.deque[Task] = collections.deque()
        self._failed: list[Block] = []
        self._first: tuple[int, Failure] | None = None
        self._failures = 0
        self._retried: set[int] = set()
        self._succeeded = False

    def run(self, tasks: Iterable[Task], tick: Callable[[], object]) -> Exception | None:
        """Returns the error of the first run that failed, with a note that names those runs."""
        done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        pending: dict[Future[Any], Task] = {}
        self._fresh = iter(tasks)
        try:
            while True:
                while len(pending) < self._pool.width and (task := self._next()):
                    pending[future := self._pool.submit(task)] = task
                    future.add_done_callback(done.put)
                if not pending:
                    return self._error()
                if (finished := _taken(done)) is not None:
                    self._settle(pending.pop(finished), self._pool.outcome(finished))
                tick()
        finally:
            for future in pending:
                future.cancel()

    def _next(self) -> Task | None:
        if self._again and self._again[0].state is not None:  # It holds memory while it waits.
            return self._again.popleft()
        hopeless = self._failures >= _HOPELESS and not self._succeeded
        if hopeless and self._failed:
            return None
        task = next(self._fresh, None) or (self._again.popleft() if self._again else None)
        if task and hopeless and len(parts := self._parts(task.block, None)) > 1:
            self._again.extend(Task(part, seeded=task.seeded) for part in parts[1:])
            return Task(parts[0], seeded=task.seeded)
        return task

    def _settle(self, task: Task, outcome: Outcome) -> None:
        block = task.block
        if outcome.files and (outcome.failure is None or outcome.results is not None):
            self._sink.note_files(outcome.files)
        if outcome.state is not None:
            self._sink.checkpoint(block, outcome.state)
            self._again.appendleft(task._replace(state=outcome.state))
        elif outcome.needs_seeding:
            self._again.extend(Task(part, seeded=True) for part in self._parts(block, None))
        elif outcome.failure is None:
            self._succeeded = True
            if outcome.results is not None:  # Otherwise the worker has stored them.
                self._sink.accept(block, outcome.results)
        elif outcome.results is not None and outcome.failed is not None:
            if not outcome.failed.all():
                self._sink.accept(*selected(block, outcome.results, ~outcome.failed))
            self._fail(block._replace(learners=block.learners[outcome.failed]), outcome.failure)
        else:
            self._failures += 1
            if len(parts := self._parts(block, _PARTS)) == 1:
                self._fail(block, outcome.failure)
            elif block.cohort is not None and block.learners[0] not in self._retried:
                # Its parts would draw other numbers, which a passing fault must not bring about.
                self._retried.add(block.learners[0])
                self._again.append(task)
            else:
                self._again.extend(map(Task, parts))

    def _parts(self, block: Block, most: int | None) -> list[Block]:
        if self._experiment.groups[block.group].shares_stream:
            cells = cohorts.by_cell(self._experiment, block.learners)
            return [block] if most is None else [Block(block.group, part) for part in cells]
        count = min(len(block.learners), most or len(block.learners))
        return [Block(block.group, part) for part in np.array_split(block.learners, count)]

    def _fail(self, block: Block, failure: Failure) -> None:
        self._failed.append(block)
        if self._first is None or block.learners.min() < self._first[0]:
            self._first = block.learners.min(), failure

    def _error(self) -> Exception | None:
        if self._first is None:
            return None
        failed = np.sort(np.concatenate([block.learners for block in self._failed]))
        first, *others = map(self._experiment.describe, failed[:_RUNS_NAMED])
        error = self._first[1].error
        error.add_note(f"This stopped the run with {first}.")
        if others:
            more = "; ..." if len(failed) > _RUNS_NAMED else "."
            error.add_note(f"{len(failed) - 1:,} more failed: {'; '.join(others)}{more}")
        if self._failures >= _HOPELESS and not self._succeeded:
            error.add_note("No run had succeeded, so the rest were not tried.")
        return error


def _taken(done: "queue.SimpleQueue[Future[Any]]") -> Future[Any] | None:
    with contextlib.suppress(queue.Empty):
        return done.get(timeout=0.2)
    return None
