"""The weights of tables, tiles and linear models: one linear map from features to outputs."""

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._engine.streams import Generator
from softpg._support import memory
from softpg.models.base import Direction, FeatureMap, Features, Model, Parameters
from softpg.models.optimisers import Optimiser

MOST_FEATURES = 2**31 - 1


def padded_width(outputs: int) -> int:
    """The kernels move four outputs at a time."""
    return -(-outputs // 4) * 4


class LinearMap(Parameters):
    """[learners, features, outputs]. A feature's logits and value share a cache line."""

    fits_in_turn = True

    def __init__(self, feature_map: FeatureMap, initial: Array, diverged: Array) -> None:
        learners, self._outputs = initial.shape
        shape = (learners, feature_map.num_features, padded_width(self._outputs))
        what = f"{learners:,} learner(s) with {min(feature_map.num_features, 10**300):.3g} features each"
        advice = "Use fewer learners, states, tiles or tilings, or model=Linear()."
        self.bytes_per_learner = 8 * shape[1] * shape[2]
        memory.require(learners * self.bytes_per_learner, what, advice)
        if feature_map.num_features > MOST_FEATURES:
            raise ValueError(f"a model may have {MOST_FEATURES:,} features, got {what}. {advice}")
        self.feature_map = feature_map
        self.diverged = diverged
        self.array = buffers.aligned(shape)
        if initial.any():
            self.array[:, feature_map.constant, : self._outputs] = (
                initial[:, None] / feature_map.scale
            )

    def state(self) -> dict[str, Array]:
        return {"weights": self.array, "diverged": self.diverged}

    def policy_weights(self) -> Array:
        return self.array[..., : self._outputs - 1].copy()

    def all_weights(self) -> Array:
        return self.array[..., : self._outputs].copy()

    def forward(
        self, features: Features, outputs: Array, logits: bool = True, values: bool = True
    ) -> Kernel:
        first = 0 if logits else len(outputs) - 1
        wanted = outputs[first:] if values or not logits else outputs[:-1]
        return _core.gather(outputs=wanted, first=first, **self._map(features, self.array))

    def apply_gradients(self, features: Features, actor: Direction, critic: Direction) -> Kernel:
        return self._adder(features, self.array, actor, critic)

    def _adder(
        self, features: Features, into: Array, actor: Direction, critic: Direction
    ) -> Kernel:
        samples, still = features.batch.samples, np.zeros(len(into))
        if actor is None:
            actor = np.broadcast_to(np.zeros(samples), (self._outputs - 1, samples)), still
        return _core.scatter(
            directions=actor[0],
            logit_rates=actor[1],
            value_directions=None if critic is None else critic[0],
            value_rates=still if critic is None else critic[1],
            diverged=self.diverged,
            **self._map(features, into),
        )

    def regress(
        self, features: Features, rates: Array, targets: Array, shares: Array | None
    ) -> Kernel:
        return _core.regress(
            output=self._outputs - 1,
            targets=targets,
            shares=shares,
            rates=rates,
            diverged=self.diverged,
            **self._map(features, self.array),
        )

    def _map(self, features: Features, weights: Array) -> dict[str, object]:
        return {
            "batch": features.batch,
            "weights": weights,
            "rows": features.rows,
            "values": features.values if self.feature_map.valued else None,
            "scale": self.feature_map.scale,
        }


class AdamLinearMap(LinearMap):
    is_adaptive, fits_in_turn = True, False

    def __init__(self, feature_map: FeatureMap, initial: Array, diverged: Array) -> None:
        super().__init__(feature_map, initial, diverged)
        parts = [range(self._outputs - 1), range(self._outputs - 1, self._outputs)]
        self.optimiser = Optimiser(self.array, parts, self.diverged)
        self.bytes_per_learner *= self.optimiser.copies + 2

    def apply_gradients(self, features: Features, actor: Direction, critic: Direction) -> Kernel:
        parts, ones = (actor, critic), np.ones(len(self.array))
        return buffers.in_turn(
            self._adder(features, self.optimiser.gradients, *(x and (x[0], ones) for x in parts)),
            *(
                self.optimiser.stepper(features.batch, features.rows, number, part[1])
                for number, part in enumerate(parts)
                if part is not None
            ),
        )

    def state(self) -> dict[str, Array]:
        return super().state() | self.optimiser.state()


class LinearModel(Model):
    """A model whose outputs are linear in its features."""

    def weights(
        self,
        feature_map: FeatureMap,
        initial: Array,
        adam: bool,
        generator: Generator,
        diverged: Array,
    ) -> Parameters:
        return (AdamLinearMap if adam else LinearMap)(feature_map, initial, diverged)
