"""Running an experiment, into memory or into a folder."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import checks, memory
from softpg._support import progress as bars
from softpg._support.version import made_by
from softpg.sweeps import blocks, cohorts, first_defaults, results, workers
from softpg.sweeps.blocks import Block, Results
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.folder import Folder
from softpg.sweeps.pools import Pool, Sink
from softpg.sweeps.runs import State, Task
from softpg.sweeps.scheduler import Scheduler

if TYPE_CHECKING:
    import xarray

_INDEX_BYTES = 48  # Per run, for its number in a block and its place on the Dataset's axes.


@functools.cache
def _make_first_dataset() -> None:
    """It imports much more. That memory must not be found lacking after the work."""
    import xarray

    xarray.Dataset({"runs": ("seed", np.zeros(1))}, {"seed": np.zeros(1)})


class _InMemory:
    is_on_disk = False

    def __init__(self, experiment: Experiment) -> None:
        _make_first_dataset()
        memory.require(
            experiment.learners * (results.learner_bytes(experiment.variables) + _INDEX_BYTES),
            f"the results of {experiment.learners:,} runs",
            "Pass out= to keep them in a folder, or use fewer bins.",
        )
        self._experiment = experiment
        self._arrays = blocks.buffers(experiment, experiment.learners)
        self._finished = np.zeros(experiment.learners, bool)

    def accept(self, block: Block, arrays: Results, /) -> None:
        self._finished[block.learners] = True
        for name, array in arrays.items():
            self._arrays[name][block.learners] = array

    def checkpoint(self, block: Block, state: State, /) -> None:
        """Nothing here outlasts the process."""

    def note_files(self, hashes: dict[str, str], /) -> None:
        """Nor is anything compared later."""

    def dataset(self) -> "xarray.Dataset":
        arrays, shape = self._arrays, self._experiment.shape
        if not self._finished.all():
            for array in arrays.values():
                array[~self._finished] = False if array.dtype == bool else np.nan
            arrays = arrays | {"finished": self._finished}
        shaped = {name: array.reshape(shape + array.shape[1:]) for name, array in arrays.items()}
        return results.dataset(self._experiment.plan, shaped, made_by())


def run_in_memory(
    experiment: Experiment, executor: Executor | None = None, progress: bool | None = None
) -> "xarray.Dataset":
    sink, wanted = _InMemory(experiment), np.ones(experiment.shape, bool)
    with contextlib.closing(workers.open_pool(experiment, wanted, executor)) as pool:
        error = _run(experiment, wanted, pool, sink, progress)
    if error is None:
        return sink.dataset()
    error.results = sink.dataset()  # type: ignore[attr-defined]
    error.add_note("The other runs are in this error's attribute `results`.")
    raise error


def missing_from(
    folder: Folder | None, experiment: Experiment, shard: tuple[int, int] | None
) -> Array:
    """A mask of the learners that are this shard's to run."""
    if folder is not None:
        differs = folder.has_first_defaults() and _keep_first_defaults(folder, experiment)
        plan = experiment.plan_for_folders()
        if any(group.shares_stream for group in experiment.groups):
            plan[cohorts.PLAN_KEY] = _cohort_size(folder, experiment)
        experiment.plan = folder.fitted(plan)
        if differs:
            warnings.warn(first_defaults.NOTICE.format(folder.path), stacklevel=4)
    wanted = np.ones(experiment.shape, bool) if shard is None else _shard(experiment, shard)
    return wanted if folder is None else wanted & (folder.index(experiment.plan).file < 0)


def _keep_first_defaults(folder: Folder, experiment: Experiment) -> bool:
    """Returns whether the request means something else in a new folder."""
    first_defaults.check(folder.path, experiment.params, experiment.grid)
    differs = any(group.normalizes for group in experiment.groups)
    experiment.keep_first_defaults()
    return differs


def _cohort_size(folder: Folder, experiment: Experiment) -> int | None:
    """A folder keeps the grouping that it began with."""
    sizes = [plan.get(cohorts.PLAN_KEY) for plan in folder.plans()]
    return min(filter(None, sizes), default=None) if sizes else blocks.cohort_size(experiment)


def run_into(
    folder: Folder,
    experiment: Experiment,
    executor: Executor | None = None,
    shard: tuple[int, int] | None = None,
    progress: bool | None = None,
    accept_changes: bool = False,
) -> int:
    """Runs what the folder lacks, and returns how many runs that was."""
    from softpg.sweeps import provenance

    wanted = missing_from(folder, experiment, shard)
    with contextlib.closing(workers.open_pool(experiment, wanted, executor)) as pool:
        record = provenance.verify(folder, experiment, pool, accept_changes)
        with folder.adopting(experiment.plan) as provisional:
            if record is not None:
                provisional.append(provenance.keep(folder, record))
            resumed = list(_resumable(folder, experiment, wanted))
            if (error := _run(experiment, wanted, pool, folder, progress, resumed)) is not None:
                error.add_note(f"The runs that finished are in {folder.path}.")
                raise error
    return int(wanted.sum())


def _resumable(
    folder: Folder, experiment: Experiment, wanted: Array
) -> Iterator[tuple[Block, Callable[[], State | None]]]:
    """The checkpoints that hold only wanted runs, and none twice."""
    free = wanted.ravel().copy()
    for header, learners in folder.checkpointed(experiment.plan):
        group = experiment.group_of(learners) if (learners >= 0).all() else None
        if group is not None and free[learners].all():
            free[learners] = False
            yield Block(group, learners), functools.partial(folder.checkpoints.read, header)


def _shard(experiment: Experiment, shard: tuple[int, int]) -> Array:
    """Shard n is shard 0, so that job arrays may count from 0 or from 1."""
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise TypeError(f"shard must be a pair (i, n), got {shard!r}")
    count = checks.whole("the number of shards", shard[1])
    numbers = blocks.shard_numbers(experiment)
    mine: Array = numbers % count == checks.whole("shard", shard[0], 0, count) % count
    return mine.reshape(experiment.shape)


def _run(
    experiment: Experiment,
    wanted: Array,
    pool: Pool,
    sink: Sink,
    progress: bool | None,
    resumed: Sequence[tuple[Block, Callable[[], State | None]]] = (),
) -> Exception | None:
    budget, rest = experiment.budget, wanted.copy()
    work = int(wanted.sum()) * budget.amount
    for block, _ in resumed:
        rest.flat[block.learners] = False
    fresh = blocks.cut(experiment, rest, pool.workers)
    sizes = [len(block.learners) for block in (*fresh, *(block for block, _ in resumed))]
    tasks = itertools.chain((Task(block, read()) for block, read in resumed), map(Task, fresh))
    with bars.bar(work, budget.unit, progress) as bar:

        def report(learners: float) -> None:
            bar.update(min(learners * budget.amount, work - bar.n))

        pool.start(sink, max(sizes, default=0), report)
        return Scheduler(experiment, pool, sink).run(tasks, pool.poll)
