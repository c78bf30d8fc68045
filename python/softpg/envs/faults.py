"""What a CompiledEnv's functions must keep to, and the errors for when they do not."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from softpg._engine import buffers
from softpg._engine.buffers import Array, Transition
from softpg.envs.definition import ARGUMENTS
from softpg.spaces import Layout

# Fault, in cpp/include/softpg/simulators.hpp
_FAULTS = ("none", *ARGUMENTS, "reward", "first_observation", "next_observation", "mask")


class Bounds(NamedTuple):
    """For each number of an observation. Both ends are finite."""

    low: Array
    high: Array
    whole: Array

    @classmethod
    def of(cls, layout: Layout) -> "Bounds":
        """A float32 bound of 0.7 is below 0.7, so whatever rounds to a bound is within it."""
        kinds = [(x.dtype, int(np.prod(x.shape))) for x in layout.arrays]
        low, high, whole, start = layout.low.copy(), layout.high.copy(), layout.discrete.copy(), 0
        for dtype, size in kinds:
            part, start = slice(start, start + size), start + size
            whole[part] = dtype.kind != "f"
            if dtype.kind == "f":
                low[part], high[part] = -_reach(-low[part], dtype), _reach(high[part], dtype)
        return cls(low, high, whole)


def _reach(high: Array, dtype: Any) -> Array:
    """The largest finite doubles that round to no more than ``high``."""
    with np.errstate(over="ignore"):
        if dtype.itemsize < 8:
            above = np.nextafter(high.astype(dtype), dtype.type(np.inf))
            high = np.nextafter((high + above) / 2, -np.inf)
    return np.minimum(high, float(min(np.finfo(dtype).max, np.finfo(float).max)))


@dataclasses.dataclass
class Report:
    """Where the kernel notes each copy's fault."""

    transition: Transition
    layout: Layout
    bounds: Bounds
    state_size: int
    params: dict[str, Any]
    program: object

    def __post_init__(self) -> None:
        self.faults = buffers.row(self.transition.batch.samples, np.uint8)
        self.exceptions = buffers.row(self.transition.batch.samples, np.int64)

    def explain(self) -> None:
        """Raises the error of the first copy that is at fault."""
        copy = int(np.flatnonzero(self.faults)[0])
        fault, transition = _FAULTS[self.faults[copy]], self.transition
        self.faults[:] = 0
        if fault in ARGUMENTS:
            raise self._raised_by(fault, int(self.exceptions[copy]))
        if fault == "reward":
            raise ValueError(f"step must return a finite reward, got {transition.rewards[copy]}")
        if fault == "mask":
            raise ValueError("legal leaves no legal action: out starts all false, so set some true")
        if fault == "first_observation":
            raise self._outside("reset", transition.observations[:, copy], False)
        raise self._outside(
            "step", transition.next_observations[:, copy], transition.terminated[copy]
        )

    def _raised_by(self, name: str, address: int) -> BaseException:
        from softpg.envs.compiler import programs

        error = programs.exception_at(address)
        message = f"{name} raised {type(error).__name__}" + (f": {error}" if str(error) else "")
        if isinstance(error, IndexError):
            out = {"observe": self.layout.size, "legal": len(self.transition.mask)}.get(name)
            shapes = {"state": (self.state_size,), "out": (out,) if out else ()}
            shapes |= {f"params.{key}": np.shape(value) for key, value in self.params.items()}
            message += f". The shapes are: {', '.join(f'{k} {v}' for k, v in shapes.items() if v)}"
        error.args = (message,)
        return error

    def _outside(self, name: str, observation: Array, terminal: bool) -> ValueError:
        low, high, whole = self.bounds
        inside = (low <= observation) & (observation <= high)
        fits = np.where(
            whole,
            inside & (observation == np.floor(observation)),
            inside | (terminal & np.isfinite(observation)),
        )
        place = int(fits.argmin())
        kind = "a whole number" if whole[place] else "a finite number"
        return ValueError(
            f"the observation after {name} is outside observation_space: entry {place} must be "
            f"{kind} from {self.layout.low[place]:g} to {self.layout.high[place]:g}, "
            f"got {float(observation[place])}"
        )
