"""The escort transform: π ∝ |z|^p, in place of exp(z)."""

import numpy as np

from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg.models.base import Direction, Features, Parameters


def first_outputs(logits: Array, power: float) -> Array:
    """The positive z that give the same policy as these logits."""
    return np.exp(logits / power)


class Escort(Parameters):
    """Another model's outputs z, seen as the logits p·log|z|."""

    def __init__(self, inner: Parameters, power: float) -> None:
        self.inner = inner
        self._power = power
        self.feature_map, self.diverged = inner.feature_map, inner.diverged
        self.bytes_per_learner = inner.bytes_per_learner
        self.reads_all_weights = inner.reads_all_weights
        self.is_adaptive, self.fits_in_turn = inner.is_adaptive, inner.fits_in_turn

    def note_change(self) -> None:
        self.inner.note_change()

    def state(self) -> dict[str, Array]:
        return self.inner.state()

    def policy_weights(self) -> Array:
        return self.inner.policy_weights()

    def forward(
        self, features: Features, outputs: Array, logits: bool = True, values: bool = True
    ) -> Kernel:
        def transform() -> None:
            outputs[:-1] = self._power * np.log(np.abs(outputs[:-1]).clip(1e-300))

        read = self.inner.forward(features, outputs, logits, values)
        return buffers.in_turn(read, transform) if logits else read

    def apply_gradients(self, features: Features, actor: Direction, critic: Direction) -> Kernel:
        if actor is None:
            return self.inner.apply_gradients(features, actor, critic)
        directions, rates = actor
        raw, slopes = np.zeros((2, len(directions) + 1, features.batch.samples))

        def chain_rule() -> None:
            slopes[:-1] = directions
            np.divide(self._power * directions, raw[:-1], out=slopes[:-1], where=raw[:-1] != 0)

        return buffers.in_turn(
            self.inner.forward(features, raw, values=False),
            chain_rule,
            self.inner.apply_gradients(features, (slopes[:-1], rates), critic),
        )

    def regress(
        self, features: Features, rates: Array, targets: Array, shares: Array | None
    ) -> Kernel:
        return self.inner.regress(features, rates, targets, shares)
