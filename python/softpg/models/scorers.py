"""One scorer for all candidates, in place of an output for each action."""

import dataclasses
from typing import Any

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel
from softpg.models.base import Direction, FeatureMap, Features, Model, Parameters, Samples, Wrapper
from softpg.models.mlp import MLP
from softpg.models.moments import MOST_DEVIATIONS, Moments


class CandidateMap:
    """Puts candidates in standard units, as a ``FeatureMap`` does an observation, and makes the
    model's weights into a scorer of them.
    """

    def __init__(self, model: Model, features: int, learners: int | None) -> None:
        """For a linear scorer, a candidate is measured from its list's median, and has a length of
        about 1 however many its features.
        """
        self.features, self._model, self._is_linear = features, model, not isinstance(model, MLP)
        span = features**-0.5 if self._is_linear else 1.0
        self.moments = (
            None
            if learners is None
            else Moments(learners, np.ones(features), span, span * MOST_DEVIATIONS)
        )

    def weights(self, feature_map: FeatureMap, initial: Array, *options: Any) -> Parameters:
        """As ``Model.weights``, but of ``initial`` only the value counts: all scores start at 0."""
        features = self.features
        scores = np.zeros((len(initial), features if self._is_linear else 1))
        initial = np.column_stack([scores, initial[:, -1]])
        if self._is_linear:
            return LinearScorer(self._model.weights(feature_map, initial, *options), features)
        wider = dataclasses.replace(feature_map, num_features=feature_map.num_features + features)
        return NetworkScorer(self._model.weights(wider, initial, *options), features)

    def encoder(self, samples: Samples, given: Array, counts: Array) -> Kernel:
        """Binds the step that reads [samples, capacity, features]."""
        known = {} if self.moments is None else self.moments.buffers()
        return _core.offer(
            given=given,
            counts=counts,
            is_relative=self._is_linear,
            numbers=samples.candidate_numbers if known else None,
            **_listed(samples.features, self.features),
            **known,
        )

    def tracker(self, samples: Samples) -> Kernel:
        if self.moments is None:
            return buffers.nothing
        return self.moments.tracker(samples.batch, samples.candidate_numbers)


def _listed(found: Features, features: int) -> dict[str, Any]:
    return {"batch": found.batch, "candidates": found.candidates, "features": features}


class LinearScorer(Wrapper):
    """The inner model gives a coefficient for each feature, and a logit is their sum of products."""

    def __init__(self, inner: Parameters, features: int) -> None:
        super().__init__(inner)
        self._features = features

    def forward(
        self, features: Features, outputs: Array, logits: bool = True, values: bool = True
    ) -> Kernel:
        own = buffers.rows(self._features + 1, features.batch.samples)
        steps = [self.inner.forward(features, own, logits, values)]
        if values:
            steps.append(buffers.elementwise("positive", features.batch, outputs[-1], own[-1]))
        if logits:
            given = _listed(features, self._features)
            steps.append(
                _core.score_candidates(coefficients=own[:-1], logits=outputs[:-1], **given)
            )
        return buffers.in_turn(*steps)

    def apply_gradients(self, features: Features, actor: Direction, critic: Direction) -> Kernel:
        if actor is None:
            return self.inner.apply_gradients(features, actor, critic)
        sums = buffers.rows(self._features, features.batch.samples)
        return buffers.in_turn(
            _core.sum_candidates(
                directions=actor[0], out=sums, **_listed(features, self._features)
            ),
            self.inner.apply_gradients(features, (sums, actor[1]), critic),
        )


class NetworkScorer(Wrapper):
    """The inner actor has one output, and reads the observation and then a candidate. The critic
    reads only the first of those inputs.
    """

    def __init__(self, inner: Parameters, features: int) -> None:
        super().__init__(inner)
        self._features = features

    def _list(self, found: Features, directions: Array | None) -> tuple[Kernel, Features, Array]:
        """The step that makes each candidate a sample, with their features and directions."""
        batch, seen = found.batch, len(found.values) - 1
        assert found.candidates is not None
        room = batch.samples * ((len(found.candidates) - 1) // self._features)
        inputs, last = seen + self._features + 1, self.feature_map.num_features
        each = Batch(room, None, np.zeros(room, np.int32), batch.learners, np.zeros(1, np.int64))
        is_sparse = inputs < last
        rows = np.zeros((inputs, room if is_sparse else 1), np.int32)
        rows[seen:] = np.arange(last - self._features - 1, last)[:, None]
        listed, aims = Features(each, rows, buffers.unfilled_rows(inputs, room)), np.empty(room)
        optional = {"rows": found.rows[:-1], "listed_rows": rows[:-1]} if is_sparse else {}
        if directions is not None:
            optional |= {"directions": directions, "listed_directions": aims}
        step = _core.list_candidates(
            values=found.values[:-1],
            listed_values=listed.values[:-1],
            learner_index=each.learner_index,
            listed=each.used,
            **optional,
            **_listed(found, self._features),
        )
        return step, listed, aims

    def forward(
        self, features: Features, outputs: Array, logits: bool = True, values: bool = True
    ) -> Kernel:
        steps = [self.inner.forward(features, outputs, False, True)] if values else []
        if logits:
            step, listed, _ = self._list(features, None)
            scores = np.empty((2, listed.batch.samples))
            given = _listed(features, self._features)
            place = _core.place_scores(scores=scores[0], logits=outputs[:-1], **given)
            steps += [step, self.inner.forward(listed, scores, True, False), place]
        return buffers.in_turn(*steps)

    def apply_gradients(self, features: Features, actor: Direction, critic: Direction) -> Kernel:
        steps = [] if critic is None else [self.inner.apply_gradients(features, None, critic)]
        if actor is not None:
            step, listed, directions = self._list(features, actor[0])
            steps += [step, self.inner.apply_gradients(listed, (directions, actor[1]), None)]
        return buffers.in_turn(*steps)
