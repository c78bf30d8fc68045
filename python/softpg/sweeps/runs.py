"""Running one block of learners."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from softpg._engine.buffers import Array
from softpg.agents import Algorithm
from softpg.critics import ExactCritic, by_phase
from softpg.rollout import loop, packing
from softpg.rollout.endings import RunawayEpisodeError
from softpg.rollout.measures import MeasuredCurves, Measures
from softpg.rollout.recorders import Curves
from softpg.rollout.sources import NativeSource, Source
from softpg.rollout.vector_envs import VectorSource
from softpg.sweeps import cohorts, shared_state
from softpg.sweeps.blocks import Block, Results, buffers, first_rows, selected
from softpg.sweeps.experiment import Experiment

State: TypeAlias = dict[str, Array]

# With a few seconds to write a large block, a kill then loses at most 30.
CHECKPOINT_SECONDS = 15.0


class Task(NamedTuple):
    block: Block
    state: State | None = None
    """A checkpoint to go on from."""
    seeded: bool = False
    """Whether it changes what runs share, such as a generator. If so, it is one run, or one stream's."""


class Monitor(NamedTuple):
    """What a running block reports to."""

    progress: Callable[[float], object] = float
    """Hears how many learners' work is newly done."""
    checkpoint: Callable[[Block, State], object] | None = None
    """Takes the state of a native block."""
    accept: Callable[[Block, Results], object] | None = None
    """Takes the runs of any other block that finish long before the rest."""
    seconds: float = math.inf
    """Between calls of those two. It is finite if the results go to a folder."""


def run_block(
    experiment: Experiment, task: Task, out: Results, monitor: Monitor
) -> tuple[Algorithm, Array] | None:
    """Fills the first rows of ``out``. It raises SharedStateError if the task should be seeded.

    Returns the agent, and the places of the block's learners in it, unless another of them failed.
    """
    block, out = task.block, first_rows(out, task.block)
    cells, seeds = np.divmod(block.learners, len(experiment.seeds))
    seeds = experiment.seeds[seeds]
    if not experiment.groups[block.group].shares_stream:
        return _run(experiment, task, cells, seeds, out, monitor), np.arange(len(seeds))
    cells, seeds, rows = cohorts.copies(experiment, block.learners, block.cohort)
    whole, share = buffers(experiment, len(seeds)), len(rows) / len(seeds)
    scaled = Monitor(lambda learners: monitor.progress(learners * share))
    try:
        return _run(experiment, task, cells, seeds, whole, scaled), rows
    except RunawayEpisodeError as error:  # The other runs have finished.
        error.learners = np.flatnonzero(np.isin(rows, error.learners)).tolist()
        if error.learners:
            raise
        return None
    finally:
        for name, array in out.items():
            array[:] = whole[name][rows]


def _run(
    experiment: Experiment, task: Task, cells: Array, seeds: Array, out: Results, monitor: Monitor
) -> Algorithm:
    with contextlib.ExitStack() as stack:
        check = reseed = _nothing
        seed = int(seeds[0]) if task.block.cohort is None else cohorts.seed_of(seeds)
        if task.seeded:
            own = experiment.user_code.generators
            reseed = stack.enter_context(shared_state.seeded(own, seed))
            monitor = Monitor(monitor.progress)  # No checkpoint holds those generators.
        elif experiment.runs_user_code:
            code = experiment.user_code
            check = stack.enter_context(shared_state.watched(code.generators, code.state))
        source = experiment.groups[task.block.group].recipe.open(len(seeds))
        stack.callback(source.close)
        if task.block.cohort is not None and isinstance(source, VectorSource):
            source.stream_seed = seed
        reseed()  # A constructor may have given them a fixed seed.
        run = _Run(experiment, task.block, source, cells, seeds, out)
        if task.state is not None:
            run.restore(task.state)
        return run.learn(monitor, check)


def _nothing() -> None:
    pass


class _Run:
    def __init__(
        self,
        experiment: Experiment,
        block: Block,
        source: Source,
        cells: Array,
        seeds: Array,
        out: Results,
    ) -> None:
        self._block, self._source, self._out = block, source, out
        group, budget = experiment.groups[block.group], experiment.budget
        self._agent = experiment.agent_for(group, source, cells, seeds)
        self._rollout = rollout = loop.begin(self._agent, source, budget)
        self._curves = Curves(rollout, source.running, budget, [out[x] for x in Curves.NAMES])
        self._measured = None
        if experiment.record:
            measures = Measures(experiment.record, self._agent, source)
            curves = {name: out[name] for name in experiment.record}
            self._measured = MeasuredCurves(measures, self._curves, curves)
        self._packer = None
        if isinstance(source, NativeSource):
            self._packer = packing.Packer(rollout, source, self._curves)
        # An exact critic works on every learner, wherever it is, and a user's function expects its order.
        gains = not isinstance(rollout.population.critic, ExactCritic)
        gains &= all(function is None for function in experiment.record.values())
        self._counts_episodes = budget.unit == "episode"
        self._packs = gains and self._counts_episodes and self._packer is not None
        self._accepted = np.zeros(len(seeds), bool)

    def learn(self, monitor: Monitor, check: Callable[[], None]) -> Algorithm:
        due = time.monotonic() + monitor.seconds

        def tick() -> None:
            nonlocal due
            check()
            monitor.progress(self._curves.newly_done())
            if self._packer and self._packs:
                self._packer.pack()
            if time.monotonic() >= due and self._source.running.any():
                self._keep(monitor)
                due = time.monotonic() + monitor.seconds

        longest = packing.STEPS_BETWEEN_LOOKS if self._packs else 2**30
        record = self._measured.recorder() if self._measured else self._curves.record
        loop.run(self._rollout, self._source, record, tick, longest_run=longest)
        if self._packer and self._packs:
            self._packer.unpack()
        self._score()
        self._curves.check_endings()
        if self._agent.learners is None:  # As after train, it is ready for episodes of its own.
            self._rollout.abandon(np.ones(1, bool))
        return self._agent

    def _keep(self, monitor: Monitor) -> None:
        if self._packer and monitor.checkpoint:
            monitor.checkpoint(self._block, self._state())
        elif not self._packer and monitor.accept and self._counts_episodes:
            fresh = ~self._source.running & ~self._accepted
            try:
                self._curves.check_endings()
            except RunawayEpisodeError as error:
                fresh[error.learners] = False
            if fresh.any():
                self._score()
                monitor.accept(*selected(self._block, self._out, fresh))
                self._accepted |= fresh

    def _arrays(self) -> State:
        assert self._packer is not None
        arrays = [*self._packer.arrays, self._rollout.used, *(self._out[x] for x in Curves.NAMES)]
        arrays += self._measured.arrays() if self._measured else []
        return {f"array{number}": array for number, array in enumerate(arrays)}

    def _state(self) -> State:
        assert self._packer is not None
        return self._arrays() | {
            f"steps{number}.{name}": array
            for number, trajectories in enumerate(self._packer.trajectories)
            for name, array in trajectories.contents().items()
        }

    def restore(self, state: State) -> None:
        """Unless it is from a build that keeps other arrays, in which case the runs start anew."""
        assert self._packer is not None
        arrays = self._arrays()
        fits = (state[name].shape == array.shape for name, array in arrays.items())
        if state.keys() != self._state().keys() or not all(fits):
            return
        for name, array in arrays.items():
            array[...] = state[name]
        for number, trajectories in enumerate(self._packer.trajectories):
            trajectories.fill({x: state[f"steps{number}.{x}"] for x in trajectories.contents()})
        self._rollout.make_room(rebind=bool(self._packer.trajectories))  # Filling may move them.

    def _score(self) -> None:
        out, source = self._out, self._source
        self._curves.finish()
        if self._measured:
            self._measured.finish()
        out["diverged"][:] = self._agent.diverged
        if "final_value" not in out:
            return
        out["final_value"][:] = np.nan
        if not (mdps := source.mdps()):
            return
        for mdp, sound in by_phase(mdps, source.phases(ago=1), np.flatnonzero(~out["diverged"])):
            values = self._agent.population.exact_values(mdp, sound, source.swapped(ago=1)[sound])
            starts = np.flatnonzero(mdp.start)
            # A running sum has one order whatever the block's shape, which sum() does not.
            out["final_value"][sound] = (values[:, starts] * mdp.start[starts]).cumsum(1)[:, -1]
