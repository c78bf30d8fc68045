"""The weights of tables, tiles and linear models: one linear map from features to outputs."""

from softpg import _core, lanes, memory
from softpg.lanes import Array, Kernel
from softpg.models.base import Coder, Samples, Weights

MOST_FEATURES = 2**31 - 1


def padded_width(outputs: int) -> int:
    """The kernels move four outputs at a time."""
    return -(-outputs // 4) * 4


class LinearMap(Weights):
    """[learners, features, outputs]. A feature's logits and value share a cache line."""

    def __init__(self, coder: Coder, initial: Array) -> None:
        """``initial`` [learners, actions + 1] gives the outputs for every observation at first."""
        learners, self._outputs = initial.shape
        shape = (learners, coder.height, padded_width(self._outputs))
        what = f"{learners:,} learner(s) with {min(coder.height, 10**300):.3g} features each"
        advice = "Use fewer learners, states, tiles or tilings, or model=Linear()."
        self.bytes_per_learner = 8 * shape[1] * shape[2]
        memory.require(learners * self.bytes_per_learner, what, advice)
        if coder.height > MOST_FEATURES:
            raise ValueError(f"a model may have {MOST_FEATURES:,} features, got {what}. {advice}")
        self.coder = coder
        self.diverged = lanes.line(learners, bool)
        self.array = lanes.aligned(shape)
        if initial.any():
            self.array[:, coder.constant, : self._outputs] = initial[:, None] / coder.scale

    def policy_weights(self) -> Array:
        return self.array[..., : self._outputs - 1].copy()

    def reader(self, samples: Samples) -> Kernel:
        return _core.gather(outputs=samples.outputs, **self._map(samples))

    def ascender(
        self, samples: Samples, directions: Array, lr: Array, critic_lr: Array | None
    ) -> Kernel:
        return _core.scatter(
            directions=directions, logit_rates=lr, value_rates=critic_lr, **self._map(samples)
        )

    def regressor(self, samples: Samples, targets: Array, critic_lr: Array) -> Kernel:
        return _core.regress(
            output=self._outputs - 1, targets=targets, rates=critic_lr, **self._map(samples)
        )

    def _map(self, samples: Samples) -> dict[str, object]:
        return {
            "batch": samples.batch,
            "weights": self.array,
            "rows": samples.rows,
            "values": samples.feature_values if self.coder.valued else None,
            "scale": self.coder.scale,
            "diverged": self.diverged,
        }
