"""What every model provides, and the samples that it works on."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel
from softpg._engine.streams import Generator
from softpg.models.moments import Moments
from softpg.spaces import Layout

Direction: TypeAlias = tuple[Array, Array] | None
"""Each sample's direction, and each learner's step size. None leaves those outputs alone."""


class Features(NamedTuple):
    """The active features of a batch of observations, as [num_active, samples]."""

    batch: Batch
    rows: Array
    values: Array
    """They mean something only if the feature map is ``valued``."""
    numbers: Array | None = None
    """If the feature map has moments: where to keep the numbers that those are taken of."""
    candidates: Array | None = None
    """If actions are candidates: their count, and then the features of one after another."""

    def room_for_numbers(self, count: int) -> Array:
        return buffers.rows(count, self.batch.samples) if self.numbers is None else self.numbers


@dataclasses.dataclass(frozen=True)
class FeatureMap:
    """Turns observations into ``num_active`` features each, out of ``num_features``."""

    num_features: int
    num_active: int
    encoder: Callable[[Features, Array], Kernel]
    """Binds the step that fills the samples' features from [size, samples] observations."""
    table: Array
    """The same for C and C++: [4 + grids, dimensions], as docs/formats.md describes."""
    valued: bool = False
    """Whether features have values of their own. Otherwise each is ``scale``."""
    scale: float = 1.0
    constant: slice = dataclasses.field(default_factory=lambda: slice(-1, None))
    """Features of which every observation has exactly one, at ``scale``."""
    moments: Moments | None = None


class Samples:
    """A batch of decisions. Its fields are rows of two arrays, so it is stored as a whole."""

    def __init__(
        self, batch: Batch, feature_map: FeatureMap, num_actions: int, candidate_features: int = 0
    ) -> None:
        values_end = 2 * num_actions + 2 + feature_map.valued * feature_map.num_active
        numbers = 0 if feature_map.moments is None else feature_map.moments.size
        end, listed = (
            values_end + numbers,
            candidate_features and 1 + (1 + num_actions) * candidate_features,
        )
        self.batch = batch
        self.reals = reals = buffers.rows(end + listed, batch.samples)
        self.integers = integers = buffers.rows(1 + feature_map.num_active, batch.samples, np.int32)
        self.outputs = reals[: num_actions + 1]
        self.logits = reals[:num_actions]
        self.values = reals[num_actions]
        self.probs = reals[num_actions + 1 : 2 * num_actions + 1]
        self.step_weights = reals[2 * num_actions + 1]
        """gamma^t."""
        self.actions = integers[0]
        values = reals[2 * num_actions + 2 : values_end]
        self.candidate_numbers = reals[end : end + candidate_features]
        """The candidate that their moments take in."""
        self.features = Features(
            batch,
            integers[1:],
            values,
            reals[values_end:end] if numbers else None,
            reals[end + candidate_features :] if listed else None,
        )

    def parts(self) -> list[Array]:
        """All of ``reals``, cut wherever a part with a row per action ends."""
        return [self.logits, self.values, self.probs, self.reals[2 * len(self.logits) + 1 :]]

    def leaves(self, observations: Array, mask: Array) -> dict[Any, Any]:
        """By the names that a recorded rule has for them."""
        return {
            "vector": observations,
            "legal": mask,
            "feature_index": self.features.rows,
            "feature_values": self.features.values,
            "candidates": self.features.candidates,
            "logits": self.logits,
            "value": self.values,
            "probs": self.probs,
            "action": self.actions,
            "discount_so_far": self.step_weights,
        }


class Parameters(abc.ABC):
    """A population's parameters. Each method binds a step to the samples' buffers."""

    feature_map: FeatureMap
    bytes_per_learner: int
    is_adaptive = False
    """Whether the optimiser rescales directions, so that a step size cannot be folded into them."""
    traces: Any = None
    """Eligibility traces that are kept with the weights, if any are."""
    fits_in_turn = False
    """Whether it can ``regress``."""
    reads_all_weights = False
    """Whether each step goes through all of the weights, and not just its features' rows."""
    diverged: Array
    """The learners that met a step that was not finite. Their weights no longer change."""

    @abc.abstractmethod
    def state(self) -> dict[str, Array]:
        """The arrays that change with learning, themselves."""

    def note_change(self) -> None:  # noqa: B027
        """Call this after writing to the arrays of ``state``."""

    @abc.abstractmethod
    def policy_weights(self) -> Array:
        """A copy of the weights behind the logits, with the learner as the first axis."""

    @abc.abstractmethod
    def set_policy_weights(self, weights: Array) -> None:
        """The reverse."""

    def all_weights(self) -> Array:
        """A copy of those behind the logits, and then the value."""
        return self.state()["weights"][:, 0].copy()

    @abc.abstractmethod
    def forward(
        self, features: Features, outputs: Array, logits: bool = True, values: bool = True
    ) -> Kernel:
        """Fills [actions + 1, samples] with the logits and the value, or at least those asked for."""

    @abc.abstractmethod
    def apply_gradients(self, features: Features, actor: Direction, critic: Direction) -> Kernel:
        """Steps the logits and the value along directions in output space, summed per learner."""

    def regress(
        self, features: Features, rates: Array, targets: Array, shares: Array | None
    ) -> Kernel:
        """Moves each value toward its target in turn, so that repeated visits never overshoot."""
        raise NotImplementedError


class Wrapper(Parameters):
    """Other parameters, whose outputs are turned into logits in a way of its own."""

    def __init__(self, inner: Parameters) -> None:
        self.inner = inner
        self.feature_map, self.diverged = inner.feature_map, inner.diverged
        self.bytes_per_learner = inner.bytes_per_learner
        self.reads_all_weights = inner.reads_all_weights
        self.is_adaptive, self.fits_in_turn = inner.is_adaptive, inner.fits_in_turn

    def note_change(self) -> None:
        self.inner.note_change()

    def state(self) -> dict[str, Array]:
        return self.inner.state()

    def set_policy_weights(self, weights: Array) -> None:
        self.inner.set_policy_weights(weights)

    def policy_weights(self) -> Array:
        return self.inner.policy_weights()

    def all_weights(self) -> Array:
        return self.inner.all_weights()

    def regress(
        self, features: Features, rates: Array, targets: Array, shares: Array | None
    ) -> Kernel:
        return self.inner.regress(features, rates, targets, shares)


class Model(abc.ABC):
    """A kind of model. It holds no weights, so agents may share one."""

    @abc.abstractmethod
    def feature_map(self, layout: Layout, learners: int | None = None) -> FeatureMap:
        """Given a number of ``learners``, it keeps their moments, and works in any units."""

    @abc.abstractmethod
    def weights(
        self,
        feature_map: FeatureMap,
        initial: Array,
        adam: bool,
        generator: Generator,
        diverged: Array,
    ) -> Parameters:
        """``initial`` [learners, actions + 1] gives the outputs for every observation at first."""
