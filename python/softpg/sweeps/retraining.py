"""The agent behind one run of a sweep."""

import json
import os
import re
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from softpg._support.version import made_by
from softpg.agents import Algorithm
from softpg.rollout.recorders import Curves
from softpg.sweeps import blocks, cells, cohorts, contenders, origin, requests, runs, selection
from softpg.sweeps.api import load_results
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.results import time_axis

if TYPE_CHECKING:
    import xarray


def retrain(results: "xarray.Dataset | str | os.PathLike[str]", /, **run: Any) -> Algorithm:
    """Trains one run of a sweep again, and returns its agent as the run left it, bit for bit.

    Args:
        results: A sweep's Dataset, or its folder.
        run: The ``seed``, and as many of the grid's keys as single out one setting.

    A folder holds no code. Unless ``results`` is what ``sweep`` returned in this process, hand back
    by name whatever of the request was yours: ``agent=``, ``env=``, ``estimator=`` and so on.
    It raises if the run's curves do not come out as they are in ``results``.
    """
    dataset = load_results(results) if isinstance(results, str | os.PathLike) else results
    if "experiment" not in getattr(dataset, "attrs", {}) or "diverged" not in dataset:
        raise TypeError("results must be a sweep's Dataset, with its attributes, or its folder")
    source = origin.of(dataset)
    if not selection.is_within(dataset, source.plan):
        source = origin.from_attributes(dataset)
    plan = source.plan
    stored, cell = selection.one_run(dataset, plan, run)
    seed = int(stored["seed"])
    whole: Experiment | None = source.experiment
    request = requests.Request(plan["identity"], run)
    known = whole or request.experiment([cell], [seed])
    alone = known.narrowed(cell, seed, known.budget, len(known.edges)) if whole else known
    alone.record = {}
    if alone.groups[0].shares_stream:
        agent, curves = _in_cohort(alone, *_with_cohort(whole, request, plan, cell, seed))
    else:
        alone.is_single = True
        agent, _, curves = _trained(alone, 0)
    _compare(stored, curves)
    return agent


def _trained(experiment: Experiment, learner: int) -> tuple[Algorithm, int, blocks.Results]:
    """The agent that held the run, the run's place in it, and its results."""
    wanted = np.zeros(experiment.shape, bool)
    wanted.flat[learner] = True
    (block,) = blocks.cut(experiment, wanted, 1)
    out, task = blocks.buffers(experiment, 1), runs.Task(block, seeded=experiment.runs_user_code)
    if (trained := runs.run_block(experiment, task, out, runs.Monitor())) is None:
        raise RuntimeError("a run that shares this one's vector environment never ends its episode")
    agent, rows = trained
    return agent, int(rows[0]), out


def _with_cohort(
    whole: Experiment | None,
    request: requests.Request,
    plan: dict[str, Any],
    cell: cells.Cell,
    seed: int,
) -> tuple[Experiment, int]:
    """An experiment with every run that shared the run's random stream, and the run's number."""
    if "grid" not in plan:
        raise ValueError("runs in a vector environment share its stream: give the sweep's folder")
    settings = [*cells.every(plan)]
    if whole is None:
        settings = [x for x in settings if all(x.get(k) == cell.get(k) for k in contenders.KEYS)]
        whole = request.experiment(settings, plan["seeds"])
        whole.plan[cohorts.PLAN_KEY] = plan.get(cohorts.PLAN_KEY)
    return whole, settings.index(cell) * len(plan["seeds"]) + plan["seeds"].index(seed)


def _in_cohort(
    alone: Experiment, whole: Experiment, learner: int
) -> tuple[Algorithm, blocks.Results]:
    many, row, curves = _trained(whole, learner)
    alone.is_single = True
    agent = alone.agent_for(alone.groups[0], many, np.zeros(1, int), alone.seeds)
    theirs, mine = (
        dict(zip(x.state(), x.per_learner_arrays(), strict=False))
        for x in (many.population, agent.population)
    )
    prefix = f"state.estimator{many.population.estimators.codes[row]}."
    for name, array in mine.items():
        array[0] = theirs[re.sub(r"^state\.estimator\d+\.", prefix, name)][row]
    for weights in (agent.population.weights, *agent.population.extra_weights.values()):
        weights.note_change()
    return agent, curves


def _compare(stored: "xarray.Dataset", curves: blocks.Results) -> None:
    time, edges = time_axis(json.loads(stored.attrs["experiment"]))
    bins = edges.searchsorted(stored[time].values)
    names = [name for name in Curves.NAMES if name in stored]
    if all(np.array_equal(stored[x], curves[x][0, bins], equal_nan=True) for x in names):
        return
    if other := [f"{k} {x}" for k, y in made_by().items() if (x := stored.attrs.get(k, y)) != y]:
        message = f"the run was made with {' and '.join(other)}, and does not repeat exactly here"
        warnings.warn(message, stacklevel=3)
        return
    raise ValueError(
        "the run did not repeat. The code or data is not what the sweep had, the environment "
        "ignores its seed, or the run shared a vector environment with those of an earlier request"
    )
