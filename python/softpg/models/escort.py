"""The escort transform: π ∝ |z|^p, in place of exp(z)."""

from contextlib import AbstractContextManager

import numpy as np

from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg.models.base import Parameters, Samples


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

    def training(self) -> AbstractContextManager[object]:
        return self.inner.training()

    def state(self) -> dict[str, Array]:
        return self.inner.state()

    def policy_weights(self) -> Array:
        return self.inner.policy_weights()

    def forward(self, samples: Samples, logits: bool = True, values: bool = True) -> Kernel:
        def transform() -> None:
            samples.logits[:] = self._power * np.log(np.abs(samples.logits).clip(1e-300))

        read = self.inner.forward(samples, logits, values)
        return buffers.in_turn(read, transform) if logits else read

    def apply_gradients(
        self, samples: Samples, directions: Array, lr: Array | None, critic_lr: Array | None
    ) -> Kernel:
        raw = samples.twin()

        def chain_rule() -> None:
            slopes = directions[:-1]
            np.divide(self._power * slopes, raw.logits, out=slopes, where=raw.logits != 0)

        read = self.inner.forward(raw, values=False)
        return buffers.in_turn(
            read, chain_rule, self.inner.apply_gradients(samples, directions, lr, critic_lr)
        )

    def fit(self, samples: Samples, targets: Array, critic_lr: Array) -> Kernel:
        return self.inner.fit(samples, targets, critic_lr)
