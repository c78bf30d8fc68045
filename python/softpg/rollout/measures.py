"""The curves that a sweep is asked to ``record``, which are measured as each bin ends."""

import contextlib
import functools
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from softpg._engine.buffers import Array, Kernel
from softpg._support import checks
from softpg.agents import Algorithm
from softpg.rollout import exact, infos
from softpg.rollout.recorders import Curves
from softpg.rollout.single_envs import GymnasiumSource
from softpg.rollout.sources import Source

Record: TypeAlias = dict[str, Callable[[Any], Any] | None]
"""By name: a user's function, or None for a curve of softpg's own."""

_TAKEN = {*Curves.NAMES, *exact.NAMES, "final_value", "diverged", "finished", "entropy_bonus"}
_TAKEN |= {"seed", "step", "episode", "setting", "learner", "agent", "env"}


def checked(given: Any) -> Record:
    """From a list of names, functions, and dicts that give functions their names."""
    items = [given] if isinstance(given, str | Mapping) or callable(given) else given
    if not isinstance(items, list | tuple | None):
        raise TypeError(f"record must be a list of names and functions, got {reprlib.repr(given)}")
    record: Record = {}
    for name, function in (pair for item in items or () for pair in _named(item)):
        if name in record:
            advice = '. Name a function as in record=[{"name": f}]' * (function is not None)
            raise ValueError(f"record has {name!r} twice{advice}")
        record[name] = function
    return dict(sorted(record.items()))


def _named(item: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(item, str):
        if not (item.startswith(infos.PREFIX) and item != infos.PREFIX):
            checks.one_of("a name in record", item, [*exact.NAMES, "info.NAME"])
        if not item.isascii():
            raise ValueError(f"a name in record must be in ASCII, got {item!r}")
        yield item, None
        return
    inner = item.func if isinstance(item, functools.partial) else item
    own = getattr(inner, "__name__", type(inner).__name__).strip("<>")
    for name, function in item.items() if isinstance(item, Mapping) else [(own, item)]:
        if not callable(function):
            raise TypeError(f"record takes names and functions, got {reprlib.repr(function)}")
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or name in _TAKEN:
            raise ValueError(
                f"a curve cannot be called {name!r}: give the function a plain name that the "
                'results do not use, as in record=[{"name": f}]'
            )
        yield name, function


class Measures:
    """Raises if a curve cannot be had for this agent and source."""

    def __init__(self, record: Record, agent: Algorithm, source: Source) -> None:
        self._agent, self._source = agent, source
        self._functions = {name: x for name, x in record.items() if x is not None}
        self._exact = self._infos = None
        if names := [name for name in record if name in exact.NAMES]:
            if not (mdps := source.mdps()):
                raise ValueError(
                    f"record has {names[0]!r}, which needs a finite MDP, and env is not known to "
                    "be one. For a class with a table P, pass FiniteMDP.from_gymnasium(env)"
                )
            self._exact = exact.ExactMeasures(agent, mdps, names)
        if names := [name for name in record if name.startswith(infos.PREFIX)]:
            if not isinstance(source, GymnasiumSource):
                raise ValueError(
                    f"record has {names[0]!r}, but env runs natively, where a step gives no info. "
                    "To run an id in Gymnasium, pass env=lambda: gymnasium.make(id)"
                )
            self._infos = source.infos = infos.InfoMeans(names, source.num_envs)

    def of(self, learners: Array) -> Iterator[tuple[Any, dict[str, Array]]]:
        """Yields places in ``learners``, with their measures by name."""
        if self._exact is not None:
            regimes = self._source.phases(ago=1)[learners], self._source.swapped(ago=1)[learners]
            yield from self._exact.of(learners, *regimes)
        if self._infos is not None:
            yield slice(None), self._infos.take(learners)
        for name in self._functions:
            yield slice(None), {name: self._call(name)[learners]}

    def try_functions(self) -> None:
        for name in self._functions:
            self._call(name)

    def _call(self, name: str) -> Array:
        with _only_read(self._agent):
            result = self._functions[name](self._agent)
        numbers = checks.real_array(f"the result of {name}", result)
        if numbers.shape != (self._agent.learners,):
            raise ValueError(
                f"in record, {name} gets a population, and must give a number for each learner: "
                f"shape ({self._agent.learners},), got {numbers.shape}"
            )
        return numbers


@contextlib.contextmanager
def _only_read(agent: Algorithm) -> Iterator[None]:
    """A function that acts would otherwise change the run's later draws."""
    population = agent.population
    streams = population.streams, population.seed_sequence, population.generator.words
    kept, agent.frozen = [x.copy() for x in streams], True
    try:
        yield
    finally:
        agent.frozen = False
        for stream, before in zip(streams, kept, strict=True):
            stream[:] = before


class MeasuredCurves:
    """Fills [learners, bins] curves. A learner's last bin waits until it has learned all it will."""

    def __init__(self, measures: Measures, curves: Curves, out: dict[str, Array]) -> None:
        self._measures, self._curves, self._out = measures, curves, out
        for curve in out.values():
            curve[:] = np.nan
        self._bins = next(iter(out.values())).shape[1]
        self._filled = np.zeros(len(curves.places))
        """The number of bins, by row of the curves."""

    def arrays(self) -> list[Array]:
        """What a checkpoint must hold."""
        return [self._filled, *self._out.values()]

    def recorder(self) -> Kernel:
        """``Curves.record``, followed by a look whenever some bin may have ended."""
        record, wait = self._curves.record, 0

        def measured() -> Any:
            nonlocal wait
            running = record()
            wait -= 1
            if wait <= 0:
                self._fill(self._bins - 1)
                wait = self._curves.least_left()
            return running

        return measured

    def finish(self) -> None:
        with np.errstate(all="ignore"):
            self._fill(self._bins)

    def _fill(self, most: int) -> None:
        closed, places = self._curves.closed, self._curves.places
        samples = np.flatnonzero((closed > self._filled[places]) & (closed <= most))
        if not len(samples):
            return
        rows, bins = places[samples], closed[samples].astype(int) - 1
        self._filled[rows] = bins + 1
        for part, found in self._measures.of(samples):
            for name, numbers in found.items():
                self._out[name][rows[part], bins[part]] = numbers
