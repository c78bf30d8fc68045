"""Adam's steps along summed gradients, for linear maps."""

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel
from softpg._support import memory


class Optimiser:
    """For [learners, rows, columns] weights. Each of ``parts``, a range of columns, steps alone.

    Adam is lazy: only rows in use move, and each counts its own steps.
    """

    copies = 4
    """The arrays of the weights' size that there are in all."""

    def __init__(self, weights: Array, parts: list[range], diverged: Array) -> None:
        advice = 'Use fewer learners, a smaller model, or optimizer="sgd".'
        memory.require(self.copies * weights.nbytes, "the weights and their optimiser", advice)
        self._weights = weights
        self._parts = parts
        self._diverged = diverged
        self.gradients = buffers.aligned(weights.shape)
        self.averages = {name: buffers.aligned(weights.shape) for name in ("means", "squares")}
        self.states = buffers.aligned((len(parts), *weights.shape[:2], 3))

    def state(self) -> dict[str, Array]:
        return {"adam.states": self.states} | {f"adam.{k}": v for k, v in self.averages.items()}

    def stepper(self, batch: Batch, rows: Array, part: int, rates: Array) -> Kernel:
        return _core.optimise(
            batch=batch,
            rows=rows,
            weights=self._weights,
            gradients=self.gradients,
            states=self.states[part],
            first_column=self._parts[part].start,
            columns=len(self._parts[part]),
            rates=rates,
            diverged=self._diverged,
            **self.averages,
        )
