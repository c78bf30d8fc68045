"""A population of networks, run as batched matrix products with one matrix per learner."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel
from softpg._engine.streams import Generator
from softpg._support import memory
from softpg.models.base import Direction, FeatureMap, Features, Parameters
from softpg.models.optimisers import Optimiser

_WORTH_THREADS = 2**20  # Parameters.

Layers = list[tuple[Tensor, Tensor]]
"""Matrices [learners, inputs, outputs] and biases [learners, 1, outputs]."""


class Architecture:
    """One network, whose parameters are the ``columns`` of a [learners, parameters] array."""

    def __init__(self, sizes: Sequence[int], first_column: int, activation: str) -> None:
        self.shapes = list(itertools.pairwise(sizes))
        count = sum((inputs + 1) * outputs for inputs, outputs in self.shapes)
        self.columns = range(first_column, first_column + count)
        self._relu = activation == "relu"

    def layers(self, parameters: Array) -> Layers:
        layers, start = [], self.columns.start
        for inputs, outputs in self.shapes:
            size = (inputs + 1) * outputs
            block = torch.from_numpy(parameters[:, start : start + size]).view(
                -1, inputs + 1, outputs
            )
            layers.append((block[:, :-1], block[:, -1:]))
            start += size
        return layers

    def forward(self, layers: Layers, inputs: Tensor) -> list[Tensor]:
        """The inputs [learners, samples, features], then what each layer makes of them."""
        signals = [inputs]
        for matrix, bias in layers:
            signal = torch.baddbmm(bias, signals[-1], matrix)
            if len(signals) < len(layers):
                signal = signal.relu_() if self._relu else signal.tanh_()
            signals.append(signal)
        return signals

    def backward(self, layers: Layers, inputs: Tensor, slope: Tensor, out: Layers) -> None:
        """Writes the gradient of Σ slope·outputs. By hand, as autograd would triple the cost."""
        signals = self.forward(layers, inputs)
        product = torch.mul if inputs.shape[1] == 1 else torch.bmm
        for depth in reversed(range(len(layers))):
            signal = signals[depth]
            product(signal.mT, slope, out=out[depth][0])
            torch.sum(slope, 1, keepdim=True, out=out[depth][1])
            if depth:
                slope = torch.bmm(slope, layers[depth][0].mT)
                slope *= signal.sign() if self._relu else 1 - signal * signal


class _Grouped:
    """A batch as [learners, samples, ...], padded with zeros. Owners come in rising order."""

    def __init__(self, batch: Batch) -> None:
        learner_index = batch.per_sample(np.arange(batch.learners))
        learners, first, group = np.unique(learner_index, return_index=True, return_inverse=True)
        rank = np.arange(batch.samples) - first[group]
        self.learners: Array | slice = slice(None) if len(learners) == batch.learners else learners
        self._shape = len(learners), rank.max(initial=0) + 1
        is_full = batch.samples == self._shape[0] * self._shape[1]
        self._places = None if is_full else (group, rank)

    def spread(self, rows: Array) -> Tensor:
        if self._places is None:
            return torch.from_numpy(np.ascontiguousarray(rows).reshape(*self._shape, -1))
        padded = np.zeros((*self._shape, rows.shape[1]))
        padded[self._places] = rows
        return torch.from_numpy(padded)

    def collect(self, padded: Tensor) -> Array:
        array = padded.numpy()
        return array.reshape(-1, array.shape[2]) if self._places is None else array[self._places]


class Networks(Parameters):
    prefers_large_batches = True

    def __init__(
        self,
        feature_map: FeatureMap,
        initial: Array,
        hidden: Sequence[int],
        activation: str,
        adam: bool,
        generator: Generator,
        diverged: Array,
    ) -> None:
        self.is_adaptive = adam
        learners, num_actions = len(initial), initial.shape[1] - 1
        sizes = [feature_map.num_features - 1, *hidden]  # Layers have biases of their own.
        actor = Architecture([*sizes, num_actions], 0, activation)
        self._networks = actor, Architecture([*sizes, 1], actor.columns.stop, activation)
        self._outputs = slice(num_actions), slice(num_actions, None)
        count = self._networks[1].columns.stop
        what = f"{learners:,} learner(s) with {count:,} parameters each"
        memory.require(32 * learners * count, what, "Use fewer learners or smaller layers.")
        self.feature_map = feature_map
        self.diverged = diverged
        self.array = buffers.aligned((learners, 1, count))
        parts = [network.columns for network in self._networks]
        self.optimiser = Optimiser(self.array, parts, adam, self.diverged)
        self.bytes_per_learner = 8 * count * self.optimiser.copies
        self._initialise(initial, generator)

    def _initialise(self, initial: Array, generator: Generator) -> None:
        """PyTorch's usual uniform start, but the last layer gives ``initial`` for any input."""
        parameters = self.array[:, 0]
        parameters[:] = 2 * generator.uniform(np.arange(len(parameters)), parameters.shape[1]).T - 1
        for network, outputs in zip(self._networks, self._outputs, strict=True):
            layers = network.layers(parameters)
            for matrix, bias in layers:
                matrix /= matrix.shape[1] ** 0.5
                bias /= matrix.shape[1] ** 0.5
            layers[-1][0].zero_()
            layers[-1][1].numpy()[:, 0] = initial[:, outputs]

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Threads gain nothing on small networks, and on a busy machine they cost ten times over."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1 if self.array.size < _WORTH_THREADS else threads)
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def state(self) -> dict[str, Array]:
        return {"weights": self.array, "diverged": self.diverged, **self.optimiser.state()}

    def policy_weights(self) -> Array:
        return self.array[:, 0, : self._networks[0].columns.stop].copy()

    def _inputs(self, features: Features) -> Array:
        if self.feature_map.num_active == self.feature_map.num_features:
            return features.values[:-1].T
        dense = np.zeros((features.batch.samples, self.feature_map.num_features - 1))
        np.put_along_axis(dense, features.rows[:-1].T, features.values[:-1].T, axis=1)
        return dense

    def _layers(self, grouped: _Grouped, network: Architecture, array: Array) -> Kernel:
        """Views last as long as the step. A copy of some learners' rows must be made anew."""
        if isinstance(grouped.learners, slice):
            layers = network.layers(array[:, 0])
            return lambda: layers
        return lambda: network.layers(array[grouped.learners, 0])

    def forward(
        self, features: Features, outputs: Array, logits: bool = True, values: bool = True
    ) -> Kernel:
        grouped = _Grouped(features.batch)
        wanted = [
            (network, self._layers(grouped, network, self.array), outputs[part].T)
            for network, part, needed in zip(
                self._networks, self._outputs, (logits, values), strict=True
            )
            if needed and features.batch.samples
        ]

        def read() -> None:
            inputs = grouped.spread(self._inputs(features))
            for network, layers, out in wanted:
                out[:] = grouped.collect(network.forward(layers(), inputs)[-1])

        return read if wanted else buffers.nothing

    def apply_gradients(self, features: Features, actor: Direction, critic: Direction) -> Kernel:
        grouped, rows = _Grouped(features.batch), np.zeros((1, features.batch.samples), np.int32)
        steps = [
            buffers.in_turn(
                self._differentiator(features, grouped, number, np.atleast_2d(part[0])),
                self.optimiser.stepper(features.batch, rows, number, part[1]),
            )
            for number, part in enumerate((actor, critic))
            if part is not None and features.batch.samples
        ]
        return buffers.in_turn(*steps)

    def _differentiator(
        self, features: Features, grouped: _Grouped, part: int, slopes: Array
    ) -> Kernel:
        network, active = self._networks[part], features.batch.active
        layers, totals = self._layers(grouped, network, self.array), self.optimiser.gradients[:, 0]
        gradients = totals[grouped.learners]
        with torch.inference_mode(False):  # Else they could never be written outside that mode.
            out = network.layers(gradients)

        def differentiate() -> None:
            slope = slopes if active is None else np.where(active, slopes, 0)
            network.backward(
                layers(), grouped.spread(self._inputs(features)), grouped.spread(slope.T), out
            )
            if not isinstance(grouped.learners, slice):
                totals[grouped.learners] = gradients

        return differentiate
