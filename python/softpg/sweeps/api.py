"""``sweep`` and ``load_results``."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from softpg._support import checks
from softpg.agents import Algorithm
from softpg.sweeps import origin, running
from softpg.sweeps.experiment import BINS, SEEDS, Experiment
from softpg.sweeps.folder import Folder

if TYPE_CHECKING:
    import xarray

Kind = type[Algorithm] | str


def sweep(
    agent: Kind | Sequence[Kind | tuple[Kind, Mapping[str, Any]]] | Mapping[str, Any] | None,
    env: Any,
    *,
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    params: Mapping[str, Any] | None = None,
    env_params: Mapping[str, Any] | None = None,
    seeds: int | Iterable[int] = SEEDS,
    steps: int | None = None,
    episodes: int | None = None,
    bins: int = BINS,
    record: Sequence[Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    accept_changes: bool = False,
    executor: Executor | None = None,
    shard: tuple[int, int] | None = None,
    progress: bool | None = None,
) -> "xarray.Dataset":
    """Runs one learner for every cell of ``grid`` and every seed.

    Args:
        agent: A class such as ``ActorCritic``, or its name.
        env: An id, a FiniteMDP, a CompiledEnv, or a function that makes an environment.
            A list of agents or of environments adds the dimension "agent" or "env", and a dict
            gives their labels. An entry may be a pair, with fixed options of its own.
        grid: The values to try for each option. "env.noise" varies the task, and "model.tiles"
            the model. A list of grids runs their union, along the dimension "setting". The keys
            "agent" and "env" say whom a grid is for.
        params, env_params: The options of the agent and of the environment that stay fixed.
        seeds: A number of seeds from 0, or a list. Every cell uses the same ones.
        steps, episodes: Each learner's budget. Give one of them.
        bins: The points on each curve.
        record: Further curves: "value", "regret", "best_action" and "critic_error" for a finite
            MDP, "info.NAME", and functions ``f(agent)`` that give a number per learner.
        out: A folder to keep results in. Whatever it holds already is not run again.
        accept_changes: Whether to add to that folder although your code or data has changed.
        executor: Runs the blocks, in place of this machine's cores.
        shard: (i, n) runs only part i of n, for n processes that share ``out``.
        progress: Whether to show a progress bar. By default, one appears in a terminal or notebook.

    Returns:
        A Dataset over the grid's keys, "seed", and "step" or "episode", which holds
        ``episode_return``, ``reward``, ``entropy``, ``diverged`` and, for a finite MDP,
        ``final_value``.

    If a run raises, the others finish first. Without ``out``, the error holds them as ``results``.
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
        record=record,
    )
    checks.flag("accept_changes", accept_changes)
    if out is None:
        if shard is not None:
            raise ValueError("shard needs out, a folder for the parts to meet in")
        dataset = running.run_in_memory(experiment, executor, progress)
    else:
        folder = Folder(out)
        running.run_into(folder, experiment, executor, shard, progress, accept_changes)
        dataset = _load(folder, experiment.plan)
    _tell_of_absent_info(dataset)
    origin.of(dataset).experiment = experiment
    _tell_of_divergence(dataset)
    return dataset


def load_results(folder: str | os.PathLike[str], *, everything: bool = False) -> "xarray.Dataset":
    """The results of the latest sweep into a folder. Large variables are read as they are used.

    ``everything`` spans the seeds and grid values of its earlier sweeps too. If one grid would
    then be mostly empty, their settings lie along the dimension "setting".
    If some runs have not finished, their values are NaN, and the variable ``finished`` marks the
    rest.
    """
    stored = Folder(folder)
    dataset = _load(stored, stored.whole_plan() if everything else stored.latest_plan())
    if "finished" in dataset:
        missing, runs = int((~dataset["finished"]).sum()), dataset["finished"].size
        warnings.warn(f"{missing:,} of {runs:,} runs in {folder} have not finished", stacklevel=2)
    _tell_of_divergence(dataset)
    return dataset


def _load(folder: Folder, plan: dict[str, Any]) -> "xarray.Dataset":
    from softpg.sweeps import loading

    return loading.load(plan, folder.index(plan))


def _tell_of_absent_info(dataset: "xarray.Dataset") -> None:
    """An entry may be rare, so only the whole sweep can show that its name is wrong."""
    for name in map(str, dataset.data_vars):
        curve = dataset[name]
        if name.startswith("info.") and "finished" not in dataset:
            seeds = (curve.isel(seed=index) for index in range(curve.sizes["seed"]))
            if all(runs.isnull().all() for runs in seeds):
                warnings.warn(f"record has {name!r}, but no step's info had that", stacklevel=3)


def _tell_of_divergence(dataset: "xarray.Dataset") -> None:
    if count := int(dataset["diverged"].sum()):
        warnings.warn(f"{count:,} of {dataset['diverged'].size:,} runs diverged", stacklevel=3)
