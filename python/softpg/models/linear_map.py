"""The weights of tables, tiles and linear models: one linear map from features to outputs."""

import numpy as np

from softpg import _core, lanes, memory
from softpg.lanes import Array, Kernel
from softpg.models.base import Coder, Model, Samples, Weights
from softpg.models.optimisers import Optimiser
from softpg.streams import Dice

MOST_FEATURES = 2**31 - 1


def padded_width(outputs: int) -> int:
    """The kernels move four outputs at a time."""
    return -(-outputs // 4) * 4


class LinearMap(Weights):
    """[learners, features, outputs]. A feature's logits and value share a cache line."""

    def __init__(self, coder: Coder, initial: Array) -> None:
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

    def state(self) -> dict[str, Array]:
        return {"weights": self.array, "diverged": self.diverged}

    def policy_weights(self) -> Array:
        return self.array[..., : self._outputs - 1].copy()

    def reader(self, samples: Samples, logits: bool = True, values: bool = True) -> Kernel:
        return _core.gather(outputs=samples.outputs, **self._map(samples, self.array))

    def ascender(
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
            **self._map(samples, into),
        )

    def regressor(self, samples: Samples, targets: Array, critic_lr: Array) -> Kernel:
        """One sample after another, so that repeated visits never overshoot."""
        return _core.regress(
            output=self._outputs - 1,
            targets=targets,
            rates=critic_lr,
            **self._map(samples, self.array),
        )

    def _map(self, samples: Samples, weights: Array) -> dict[str, object]:
        return {
            "batch": samples.batch,
            "weights": weights,
            "rows": samples.rows,
            "values": samples.feature_values if self.coder.valued else None,
            "scale": self.coder.scale,
            "diverged": self.diverged,
        }


class AdamLinearMap(LinearMap):
    def __init__(self, coder: Coder, initial: Array) -> None:
        super().__init__(coder, initial)
        parts = [range(self._outputs - 1), range(self._outputs - 1, self._outputs)]
        self.optimiser = Optimiser(self.array, parts, True, self.diverged)
        self.bytes_per_learner *= self.optimiser.copies + 2

    def ascender(
        self, samples: Samples, directions: Array, lr: Array | None, critic_lr: Array | None
    ) -> Kernel:
        rates = lr, critic_lr
        ones = [None if rate is None else np.ones(len(rate)) for rate in rates]
        return lanes.in_turn(
            self._adder(samples, directions, self.optimiser.gradients, ones[0], ones[1]),
            *(
                self.optimiser.stepper(samples.batch, samples.rows, *part)
                for part in enumerate(rates)
            ),
        )

    def state(self) -> dict[str, Array]:
        return super().state() | self.optimiser.state()

    regressor = Weights.regressor


class LinearModel(Model):
    """A model whose outputs are linear in its features."""

    def weights(self, coder: Coder, initial: Array, adam: bool, dice: Dice) -> Weights:
        return (AdamLinearMap if adam else LinearMap)(coder, initial)
