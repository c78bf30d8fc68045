"""One eligibility trace per learner of a table, tiles or a dense linear model. traces.hpp has the method."""

from typing import Any

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel
from softpg._support import memory
from softpg.models.base import FeatureMap, Features


class Traces:
    def __init__(
        self, weights: Array, num_actions: int, feature_map: FeatureMap, kinds: int
    ) -> None:
        learners, features, width = weights.shape
        self.bytes_per_learner = features * (8 * kinds * width + 4)
        advice = "Use fewer learners, states, tiles or tilings."
        memory.require(learners * self.bytes_per_learner, "the eligibility traces", advice)
        self.arrays = {
            "traces": buffers.aligned((learners, features, kinds, width)),
            "sums": buffers.aligned((learners, kinds, width)),
            "products": np.ones(learners),
            "in_use": buffers.aligned((learners, 1 + features), np.int32),
        }
        self._buffers = {
            **self.arrays,
            "weights": weights,
            "actions": num_actions,
            "scale": feature_map.scale,
            "is_dense": feature_map.valued,
        }
        if feature_map.valued:
            self.arrays["in_use"][:] = [features, *range(features)]

    def _on(self, features: Features) -> dict[str, Any]:
        values = features.values if self._buffers["is_dense"] else None
        return {"batch": features.batch, "rows": features.rows, **self._buffers} | (
            {} if values is None else {"values": values}
        )

    def pending(self) -> Array:
        """What is still to be added to the weights."""
        return np.einsum("lfkw,lkw->lfw", self.arrays["traces"], self.arrays["sums"])

    def forward(self, features: Features, outputs: Array) -> Kernel:
        return _core.gather_traced(outputs=outputs, **self._on(features))

    def stepper(self, features: Features, **steps: Any) -> Kernel:
        return _core.step_traces(**steps, **self._on(features))

    def settle(self, learners: Array, factor: float) -> None:
        """Brings these learners' weights up to date, and multiplies their traces."""
        if len(learners):
            batch = Batch.of(learners, len(self.arrays["products"]))
            _core.settle_traces(batch=batch, factor=float(factor), **self._buffers)()
