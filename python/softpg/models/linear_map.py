"""The weights of tables, tiles and linear models: one linear map from features to outputs."""

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._engine.streams import Generator
from softpg._support import memory
from softpg.models.base import Direction, FeatureMap, Features, Model, Parameters
from softpg.models.traces import Traces

MOST_FEATURES = 2**31 - 1


def padded_width(outputs: int) -> int:
    """The kernels move four outputs at a time."""
    return -(-outputs // 4) * 4


class LinearMap(Parameters):
    """[learners, features, outputs]. A feature's logits and value share a cache line."""

    fits_in_turn = True
    traces: Traces | None = None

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
        traces = {} if self.traces is None else self.traces.arrays
        return {"weights": self.array, "diverged": self.diverged} | {
            f"traces.{name}": array for name, array in traces.items()
        }

    def add_traces(self, kinds: int) -> None:
        self.traces = Traces(self.array, self._outputs - 1, self.feature_map, kinds)
        self.bytes_per_learner += self.traces.bytes_per_learner

    def policy_weights(self) -> Array:
        return self.all_weights()[..., :-1].copy()

    def set_policy_weights(self, weights: Array) -> None:
        if self.traces is not None:
            self.traces.settle(np.arange(len(self.array)), 1)
        self.array[..., : self._outputs - 1] = weights

    def all_weights(self) -> Array:
        whole = self.array if self.traces is None else self.array + self.traces.pending()
        return whole[..., : self._outputs].copy()

    def forward(
        self, features: Features, outputs: Array, logits: bool = True, values: bool = True
    ) -> Kernel:
        if self.traces is not None:
            return self.traces.forward(features, outputs)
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
    """Adam is lazy: only rows in use move, and each counts its own steps, for logits and value apart."""

    is_adaptive, fits_in_turn = True, False

    def __init__(self, feature_map: FeatureMap, initial: Array, diverged: Array) -> None:
        super().__init__(feature_map, initial, diverged)
        advice = 'Use fewer learners, a smaller model, or optimizer="sgd".'
        memory.require(4 * self.array.nbytes, "the weights and their optimiser", advice)
        self.bytes_per_learner *= 6
        self._gradients = buffers.aligned(self.array.shape)
        self._adam = {name: buffers.aligned(self.array.shape) for name in ("means", "squares")}
        self._adam["states"] = buffers.aligned((2, *self.array.shape[:2], 3))

    def apply_gradients(self, features: Features, actor: Direction, critic: Direction) -> Kernel:
        ones = np.ones(len(self.array))
        step = _core.optimise(
            batch=features.batch,
            rows=features.rows,
            weights=self.array,
            gradients=self._gradients,
            actions=self._outputs - 1,
            logit_rates=actor and actor[1],
            value_rates=critic and critic[1],
            diverged=self.diverged,
            **self._adam,
        )
        directions = (part and (part[0], ones) for part in (actor, critic))
        return buffers.in_turn(self._adder(features, self._gradients, *directions), step)

    def state(self) -> dict[str, Array]:
        return super().state() | {f"adam.{name}": array for name, array in self._adam.items()}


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
