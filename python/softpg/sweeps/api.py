"""``sweep`` and ``load_results``."""

import os
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import numpy as np

from softpg import checks, memory
from softpg import progress as bars
from softpg.agents import Agent
from softpg.lanes import Array
from softpg.sweeps import blocks, results, workers
from softpg.sweeps.experiment import BINS, SEEDS, Experiment
from softpg.sweeps.folder import Folder
from softpg.version import made_by

if TYPE_CHECKING:
    import xarray

# Less work than this, in learner-steps on a native task, is over before workers could start.
_WORTH_FORKING = 10**6
_INDEX_BYTES = 48  # Per run, for its number in a block and its place on the Dataset's axes.


def sweep(
    agent: type[Agent] | str,
    env: Any,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    params: Mapping[str, Any] | None = None,
    env_params: Mapping[str, Any] | None = None,
    seeds: int | Iterable[int] = SEEDS,
    steps: int | None = None,
    episodes: int | None = None,
    bins: int = BINS,
    out: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    shard: tuple[int, int] | None = None,
    progress: bool | None = None,
) -> "xarray.Dataset":
    """Runs one learner for every cell of ``grid`` and every seed.

    Args:
        agent: A class such as ``ActorCritic``, or its name.
        env: An id, a FiniteMDP, or a function that makes an environment.
        grid: The values to try for each option. "env.noise" varies the task, and "model.tiles"
            the model.
        params, env_params: The options of the agent and of the environment that stay fixed.
        seeds: A number of seeds from 0, or a list. Every cell uses the same ones.
        steps, episodes: Each learner's budget. Give one of them.
        bins: The points on each curve.
        out: A folder to keep results in. Whatever it holds already is not run again.
        executor: Runs the blocks, in place of this machine's cores.
        shard: (i, n) runs only part i of n, for n processes that share ``out``.
        progress: Whether to show a progress bar. By default, one appears in a terminal or notebook.

    Returns:
        A Dataset over the grid's keys, "seed", and "step" or "episode", which holds
        ``episode_return``, ``reward``, ``entropy``, ``diverged`` and, for a finite MDP,
        ``final_value``.
    """
    experiment = Experiment(
        agent,
        env,
        grid=grid,
        params=params,
        env_params=env_params,
        seeds=seeds,
        steps=steps,
        episodes=episodes,
        bins=bins,
    )
    if out is None:
        if shard is not None:
            raise ValueError("shard needs out, a folder for the parts to meet in")
        dataset = run_in_memory(experiment, executor, progress)
    else:
        folder = Folder(out)
        run_into(folder, experiment, executor, shard, progress)
        dataset = _load(folder, experiment.plan)
    if diverged := int(dataset["diverged"].sum()):
        warnings.warn(f"{diverged:,} of {experiment.learners:,} runs diverged", stacklevel=2)
    return dataset


def load_results(folder: str | os.PathLike[str], *, everything: bool = False) -> "xarray.Dataset":
    """The results of the latest sweep into a folder. Large variables are read as they are used.

    ``everything`` spans the seeds and grid values of its earlier sweeps too.
    If some runs have not finished, their values are NaN, and the variable ``finished`` marks the
    rest.
    """
    stored = Folder(folder)
    dataset = _load(stored, stored.whole_plan() if everything else stored.latest_plan())
    if "finished" in dataset:
        missing, runs = int((~dataset["finished"]).sum()), dataset["finished"].size
        warnings.warn(f"{missing:,} of {runs:,} runs in {folder} have not finished", stacklevel=2)
    return dataset


def _load(folder: Folder, plan: dict[str, Any]) -> "xarray.Dataset":
    from softpg.sweeps import loading

    return loading.load(plan, folder.index(plan))


class _InMemory:
    takes_from_workers = False

    def __init__(self, experiment: Experiment) -> None:
        import xarray

        # A first Dataset imports much more. That memory must not be found lacking after the work.
        xarray.Dataset({"runs": ("seed", np.zeros(1))}, {"seed": np.zeros(1)})
        memory.require(
            experiment.learners * (results.learner_bytes(experiment.plan) + _INDEX_BYTES),
            f"the results of {experiment.learners:,} runs",
            "Pass out= to keep them in a folder, or use fewer bins.",
        )
        self.arrays = blocks.buffers(experiment, experiment.learners)

    def accept(self, block: blocks.Block, arrays: blocks.Results, /) -> None:
        for name, array in arrays.items():
            self.arrays[name][block.learners] = array


def run_in_memory(
    experiment: Experiment, executor: Executor | None = None, progress: bool | None = None
) -> "xarray.Dataset":
    sink = _InMemory(experiment)
    _run(experiment, np.ones(experiment.shape, bool), sink, executor, progress)
    arrays = {
        name: array.reshape(experiment.shape + array.shape[1:])
        for name, array in sink.arrays.items()
    }
    return results.dataset(experiment.plan, arrays, made_by())


def missing_from(
    folder: Folder | None, experiment: Experiment, shard: tuple[int, int] | None
) -> Array:
    """A mask of the learners that are this shard's to run."""
    wanted = np.ones(experiment.shape, bool) if shard is None else _shard(experiment, shard)
    if folder is None:
        return wanted
    folder.check(experiment.plan)
    return wanted & (folder.index(experiment.plan).file < 0)


def run_into(
    folder: Folder,
    experiment: Experiment,
    executor: Executor | None = None,
    shard: tuple[int, int] | None = None,
    progress: bool | None = None,
) -> int:
    """Runs what the folder lacks, and returns how many runs that was."""
    wanted = missing_from(folder, experiment, shard)
    with folder.adopting(experiment.plan):
        _run(experiment, wanted, folder, executor, progress)
    return int(wanted.sum())


def _shard(experiment: Experiment, shard: tuple[int, int]) -> Array:
    """Shard n is shard 0, so that job arrays may count from 0 or from 1."""
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise TypeError(f"shard must be a pair (i, n), got {shard!r}")
    count = checks.whole("the number of shards", shard[1])
    numbers = np.arange(experiment.learners)
    if any(group.shares_stream for group in experiment.groups):
        numbers = blocks.stream_numbers(experiment, numbers)
    mine: Array = numbers % count == checks.whole("shard", shard[0], 0, count) % count
    return mine.reshape(experiment.shape)


def _is_worth_forking(experiment: Experiment, learners: int) -> bool:
    if not all(group.recipe.task and not group.is_neural for group in experiment.groups):
        return True
    steps = learners * experiment.budget.amount * (1 if experiment.budget.unit == "step" else 100)
    # Most of a step of a few learners is the cost of its calls, which each worker would pay in full.
    few = learners <= 32 and len(experiment.groups) == 1
    return steps >= _WORTH_FORKING * (10 if few else 1)


def _run(
    experiment: Experiment, wanted: Array, sink: workers.Sink, executor: Any, progress: bool | None
) -> None:
    budget = experiment.budget
    runs = int(wanted.sum())
    work = runs * budget.amount
    with bars.bar(work, budget.unit, progress) as bar:

        def report(learners: float) -> None:
            bar.update(min(learners * budget.amount, work - bar.n))

        if executor is None:
            count = workers.local_workers() if _is_worth_forking(experiment, runs) else 1
            workers.run_locally(
                experiment, blocks.cut(experiment, wanted, count), sink, count, report
            )
            return
        if hasattr(executor, "get_executor"):  # A Dask client.
            executor = executor.get_executor(pure=False)
        if not callable(getattr(executor, "submit", None)):
            raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r}")
        parts = blocks.cut(experiment, wanted, workers.executor_workers(executor))
        workers.run_remotely(experiment, parts, sink, executor, report)
