"""Estimators turn advantages into logit gradients, g = δ·(e_A - c·π)."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._engine.streams import Generator
from softpg._support import checks
from softpg.models import Samples

Function: TypeAlias = Callable[[Array, Array, Array, Array], Any]
"""A user's estimator: (logits, probs, actions, advantages) to g, with rows as samples."""
Choice: TypeAlias = str | Function

NAMES = ("reg", "alt", "guarded", "natural")  # In the order of the kernels' codes.


class Estimators:
    """Each learner's estimator, and what is added to its gradient."""

    def __init__(self, given: Any, numbers: dict[str, Array], generator: Generator) -> None:
        learners = len(generator.words)
        several = isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)
        self.choices: list[Choice] = list(given) if several else [given]
        if several and len(given) != learners:
            raise ValueError(
                f"estimator must be one value, or one for each of {learners} learner(s), "
                f"got {len(given)}"
            )
        # A user's function gets a code past the names, which the kernel treats as ALT.
        self._known: list[Choice] = list(NAMES)
        for choice in self.choices:
            if not (isinstance(choice, str) and choice in NAMES) and choice not in self._known[4:]:
                self._known.append(
                    choice if callable(choice) else checks.one_of("estimator", choice, NAMES)
                )
        self.codes = buffers.row(learners, np.int32, [*map(self._known.index, self.choices)])
        self._bonuses = {
            name: numbers[option]
            for name, option in [("entropy_bonus", "entropy"), ("log_barrier", "log_barrier")]
            if numbers[option].any()
        }
        self._noise = numbers["gradient_noise"] if numbers["gradient_noise"].any() else None
        self._generator = generator

    def estimator(
        self,
        samples: Samples,
        advantages: Array,
        out: Array,
        weights: Array | None,
        bonus_weights: Array | None,
    ) -> Kernel:
        """Binds the step that writes the samples' gradients to ``out`` [actions, samples].

        Weights, if given, multiply the gradient and what is added to it.
        """
        custom = len(self._known) > len(NAMES)
        # With no advantage the kernel gives the bonuses alone, and a user's function adds the rest.
        named = buffers.row(samples.batch.samples) if custom else advantages
        native = _core.estimate(
            batch=samples.batch,
            logits=samples.logits,
            probs=samples.probs,
            actions=samples.actions,
            advantages=named,
            weights=weights,
            bonus_weights=bonus_weights,
            estimators=self.codes,
            out=out,
            **self._bonuses,
        )
        if custom:
            codes = samples.batch.per_sample(self.codes)
            native = buffers.in_turn(
                lambda: np.copyto(named, np.where(codes < len(NAMES), advantages, 0)),
                native,
                lambda: self._add_custom(samples, codes, advantages, out, weights),
            )
        if self._noise is None:
            return native
        scale = samples.batch.per_sample(self._noise)
        return buffers.in_turn(native, lambda: self._add_noise(samples, out, scale, bonus_weights))

    def _add_custom(
        self, samples: Samples, codes: Array, advantages: Array, out: Array, weights: Array | None
    ) -> None:
        usable = np.isfinite(advantages) & np.isfinite(samples.probs).all(axis=0)
        out[:, ~usable] = np.nan
        if samples.batch.active is not None:
            usable &= samples.batch.active
        for code, function in enumerate(self._known):
            if callable(function) and len(rows := np.flatnonzero(usable & (codes == code))):
                gradient = _call(function, samples, advantages, rows).T
                out[:, rows] += gradient if weights is None else gradient * weights[rows]

    def _add_noise(self, samples: Samples, out: Array, scale: Array, weights: Array | None) -> None:
        from scipy.special import ndtri

        batch = samples.batch
        rows = np.arange(batch.samples) if batch.active is None else np.flatnonzero(batch.active)
        noise = ndtri(
            self._generator.uniform(batch.per_sample(np.arange(batch.learners))[rows], len(out))
        )
        out[:, rows] += noise * (scale if weights is None else scale * weights)[rows]


def _call(function: Function, samples: Samples, advantages: Array, rows: Array) -> Array:
    logits = samples.logits.T[rows]
    actions = samples.actions[rows].astype(np.int64)
    gradient = function(logits, samples.probs.T[rows], actions, advantages[rows])
    name = "the result of the estimator function"
    return checks.shaped(name, checks.real_array(name, gradient), logits.shape)
