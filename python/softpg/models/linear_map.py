"""The weights of tables, tiles and linear models: one linear map from features to outputs."""

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._engine.streams import Generator
from softpg._support import memory
from softpg.models.base import FeatureMap, Model, Parameters, Samples
from softpg.models.optimisers import Optimiser

MOST_FEATURES = 2**31 - 1


def padded_width(outputs: int) -> int:
    """The kernels move four outputs at a time."""
    return -(-outputs // 4) * 4


class LinearMap(Parameters):
    """[learners, features, outputs]. A feature's logits and value share a cache line."""

    def __init__(self, feature_map: FeatureMap, initial: Array) -> None:
        learners, self._outputs = initial.shape
        shape = (learners, feature_map.num_features, padded_width(self._outputs))
        what = f"{learners:,} learner(s) with {min(feature_map.num_features, 10**300):.3g} features each"
        advice = "Use fewer learners, states, tiles or tilings, or model=Linear()."
        self.bytes_per_learner = 8 * shape[1] * shape[2]
        memory.require(learners * self.bytes_per_learner, what, advice)
        if feature_map.num_features > MOST_FEATURES:
            raise ValueError(f"a model may have {MOST_FEATURES:,} features, got {what}. {advice}")
        self.feature_map = feature_map
        self.diverged = buffers.row(learners, bool)
        self.array = buffers.aligned(shape)
        if initial.any():
            self.array[:, feature_map.constant, : self._outputs] = (
                initial[:, None] / feature_map.scale
            )

    def state(self) -> dict[str, Array]:
        return {"weights": self.array, "diverged": self.diverged}

    def policy_weights(self) -> Array:
        return self.array[..., : self._outputs - 1].copy()

    def forward(self, samples: Samples, logits: bool = True, values: bool = True) -> Kernel:
        return _core.gather(outputs=samples.outputs, **self._map(samples, self.array))

    def apply_gradients(
        self, samples: Samples, directions: Array, lr: Array | None, critic_lr: Array | None
    ) -> Kernel:
        return self._adder(samples, directions, self.array, lr, critic_lr)

    def _adder(
        self,
        samples: Samples,
        directions: Array,
        into: Array,
        lr: Array | None,
        critic_lr: Array | None,
    ) -> Kernel:
        return _core.scatter(
            directions=directions,
            logit_rates=np.zeros(len(into)) if lr is None else lr,
            value_rates=critic_lr,
            diverged=self.diverged,
            **self._map(samples, into),
        )

    def fit(self, samples: Samples, targets: Array, critic_lr: Array) -> Kernel:
        """One sample after another, so that repeated visits never overshoot."""
        return _core.regress(
            output=self._outputs - 1,
            targets=targets,
            rates=critic_lr,
            diverged=self.diverged,
            **self._map(samples, self.array),
        )

    def _map(self, samples: Samples, weights: Array) -> dict[str, object]:
        return {
            "batch": samples.batch,
            "weights": weights,
            "rows": samples.feature_index,
            "values": samples.feature_values if self.feature_map.valued else None,
            "scale": self.feature_map.scale,
        }


class AdamLinearMap(LinearMap):
    def __init__(self, feature_map: FeatureMap, initial: Array) -> None:
        super().__init__(feature_map, initial)
        parts = [range(self._outputs - 1), range(self._outputs - 1, self._outputs)]
        self.optimiser = Optimiser(self.array, parts, True, self.diverged)
        self.bytes_per_learner *= self.optimiser.copies + 2

    def apply_gradients(
        self, samples: Samples, directions: Array, lr: Array | None, critic_lr: Array | None
    ) -> Kernel:
        rates = lr, critic_lr
        ones = [None if rate is None else np.ones(len(rate)) for rate in rates]
        return buffers.in_turn(
            self._adder(samples, directions, self.optimiser.gradients, ones[0], ones[1]),
            *(
                self.optimiser.stepper(samples.batch, samples.feature_index, *part)
                for part in enumerate(rates)
            ),
        )

    def state(self) -> dict[str, Array]:
        return super().state() | self.optimiser.state()

    fit = Parameters.fit


class LinearModel(Model):
    """A model whose outputs are linear in its features."""

    def weights(
        self, feature_map: FeatureMap, initial: Array, adam: bool, generator: Generator
    ) -> Parameters:
        return (AdamLinearMap if adam else LinearMap)(feature_map, initial)
