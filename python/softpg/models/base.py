"""What every model provides, and the samples that it works on."""

import abc
import contextlib
import copy
import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel
from softpg._engine.streams import Generator
from softpg.spaces import Layout


@dataclasses.dataclass(frozen=True)
class FeatureMap:
    """Turns observations into ``num_active`` features each, out of ``num_features``."""

    num_features: int
    num_active: int
    encoder: Callable[["Samples", Array], Kernel]
    """Binds the step that fills the samples' features from [size, samples] observations."""
    table: Array
    """The same for C and C++: [4 + grids, dimensions], as docs/formats.md describes."""
    valued: bool = False
    """Whether features have values of their own. Otherwise each is ``scale``."""
    scale: float = 1.0
    constant: slice = dataclasses.field(default_factory=lambda: slice(-1, None))
    """Features of which every observation has exactly one, at ``scale``."""


class Samples:
    """A batch of decisions. Its fields are rows of two arrays, so it is stored as a whole."""

    def __init__(self, batch: Batch, reals: Array, integers: Array, num_actions: int) -> None:
        self.batch = batch
        self.reals = reals
        self.integers = integers
        self.outputs = reals[: num_actions + 1]
        self.logits = reals[:num_actions]
        self.values = reals[num_actions]
        self.probs = reals[num_actions + 1 : 2 * num_actions + 1]
        self.step_weights = reals[2 * num_actions + 1]
        """What each sample's gradient is multiplied by, such as gamma^t."""
        self.feature_values = reals[2 * num_actions + 2 :]
        self.actions = integers[0]
        self.feature_index = integers[1:]

    @classmethod
    def empty(cls, batch: Batch, feature_map: FeatureMap, num_actions: int) -> "Samples":
        reals = buffers.rows(
            2 * num_actions + 2 + feature_map.valued * feature_map.num_active, batch.samples
        )
        return cls(
            batch,
            reals,
            buffers.rows(1 + feature_map.num_active, batch.samples, np.int32),
            num_actions,
        )

    def twin(self) -> "Samples":
        """The same features, with outputs of its own."""
        twin = copy.copy(self)
        twin.outputs = np.zeros(self.outputs.shape)
        twin.logits, twin.values = twin.outputs[:-1], twin.outputs[-1]
        return twin


class Parameters(abc.ABC):
    """A population's parameters. Each method binds a step to the samples' buffers."""

    feature_map: FeatureMap
    bytes_per_learner: int
    diverged: Array
    """The learners that met a step that was not finite. Their weights no longer change."""

    @abc.abstractmethod
    def state(self) -> dict[str, Array]:
        """The arrays that change with learning, themselves."""

    def training(self) -> AbstractContextManager[object]:
        """What to hold during a long run."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def policy_weights(self) -> Array:
        """A copy of the weights behind the logits, with the learner as the first axis."""

    @abc.abstractmethod
    def forward(self, samples: Samples, logits: bool = True, values: bool = True) -> Kernel:
        """Fills the samples' logits and values from their features, or at least those asked for."""

    @abc.abstractmethod
    def apply_gradients(
        self, samples: Samples, directions: Array, lr: Array | None, critic_lr: Array | None
    ) -> Kernel:
        """Steps along [actions + 1, samples] directions in output space, summed per learner.

        The last line is for the value. Where a step size is None, those outputs stay as they are.
        """

    def fit(self, samples: Samples, targets: Array, critic_lr: Array) -> Kernel:
        """Moves the samples' values toward their targets, here by one step on the mean error."""
        current, directions = samples.twin(), np.zeros(samples.outputs.shape)
        learner_index = samples.batch.per_sample(np.arange(samples.batch.learners))
        counts = np.bincount(learner_index)[learner_index]
        return buffers.in_turn(
            self.forward(current, logits=False),
            lambda: np.divide(targets - current.values, counts, out=directions[-1]),
            self.apply_gradients(samples, directions, None, critic_lr),
        )


class Model(abc.ABC):
    """A kind of model. It holds no weights, so agents may share one."""

    @abc.abstractmethod
    def feature_map(self, layout: Layout) -> FeatureMap: ...

    @abc.abstractmethod
    def weights(
        self, feature_map: FeatureMap, initial: Array, adam: bool, generator: Generator
    ) -> Parameters:
        """``initial`` [learners, actions + 1] gives the outputs for every observation at first."""
