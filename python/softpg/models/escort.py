"""The escort transform: π ∝ |z|^p, in place of exp(z)."""

import numpy as np

from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg.models.base import Direction, Features, Parameters, Wrapper


def first_outputs(logits: Array, power: float) -> Array:
    """The positive z that give the same policy as these logits."""
    return np.exp(logits / power)


class Escort(Wrapper):
    """Another model's outputs z, seen as the logits p·log|z|."""

    def __init__(self, inner: Parameters, power: float) -> None:
        super().__init__(inner)
        self._power = np.array(power)

    def forward(
        self, features: Features, outputs: Array, logits: bool = True, values: bool = True
    ) -> Kernel:
        read, z = self.inner.forward(features, outputs, logits, values), outputs[:-1]
        transform = buffers.elementwise("escort_logit", features.batch, z, z, self._power)
        return buffers.in_turn(read, transform) if logits else read

    def apply_gradients(self, features: Features, actor: Direction, critic: Direction) -> Kernel:
        if actor is None:
            return self.inner.apply_gradients(features, actor, critic)
        directions, rates = actor
        batch, size = features.batch, len(directions)
        raw, slopes = buffers.rows(size + 1, batch.samples), buffers.rows(size, batch.samples)
        return buffers.in_turn(
            self.inner.forward(features, raw, values=False),
            buffers.elementwise("escort_slope", batch, slopes, raw[:-1], self._power, directions),
            self.inner.apply_gradients(features, (slopes, rates), critic),
        )
