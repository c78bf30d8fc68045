"""Estimators turn advantages into logit gradients, g = δ·(e_A - c·π)."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from softpg import _core, checks, lanes
from softpg.lanes import Array, Kernel
from softpg.models import Samples

Function: TypeAlias = Callable[[Array, Array, Array, Array], Any]
"""A user's estimator: (logits, probs, actions, advantages) to g, with rows as samples."""
Choice: TypeAlias = str | Function

NAMES = ("reg", "alt", "guarded", "natural")  # In the order of the kernels' codes.


class Estimators:
    """Each learner's estimator, and what is added to its gradient."""

    def __init__(self, given: Any, learners: int, entropy: Array, log_barrier: Array) -> None:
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
        self.codes = lanes.line(learners, np.int32, [*map(self._known.index, self.choices)])
        self._entropy = entropy
        self._log_barrier = log_barrier

    def estimator(self, samples: Samples, advantages: Array, out: Array, weighted: bool) -> Kernel:
        """Binds the step that writes the samples' gradients to ``out`` [actions, samples]."""
        if len(self._known) == len(NAMES):
            return self._native(samples, advantages, out, weighted)
        # With no advantage the kernel gives the bonuses alone, and the function adds the rest.
        named = lanes.line(samples.batch.samples)
        native = self._native(samples, named, out, weighted)
        codes = samples.batch.per_sample(self.codes)

        def estimate() -> None:
            named[:] = np.where(codes < len(NAMES), advantages, 0)
            native()
            usable = np.isfinite(advantages) & np.isfinite(samples.probs).all(axis=0)
            out[:, ~usable] = np.nan
            if samples.batch.active is not None:
                usable &= samples.batch.active
            for code, function in enumerate(self._known):
                rows = np.flatnonzero(usable & (codes == code))
                if callable(function) and len(rows):
                    gradient = _call(function, samples, advantages, rows).T
                    out[:, rows] += gradient * samples.weights[rows] if weighted else gradient

        return estimate

    def _native(self, samples: Samples, advantages: Array, out: Array, weighted: bool) -> Kernel:
        return _core.estimate(
            batch=samples.batch,
            logits=samples.logits,
            probs=samples.probs,
            actions=samples.actions,
            advantages=advantages,
            weights=samples.weights if weighted else None,
            estimators=self.codes,
            entropy_bonus=self._entropy if self._entropy.any() else None,
            log_barrier=self._log_barrier if self._log_barrier.any() else None,
            out=out,
        )


def _call(function: Function, samples: Samples, advantages: Array, rows: Array) -> Array:
    logits = samples.logits.T[rows]
    actions = samples.actions[rows].astype(np.int64)
    gradient = function(logits, samples.probs.T[rows], actions, advantages[rows])
    name = "the result of the estimator function"
    return checks.shaped(name, checks.real_array(name, gradient), logits.shape)
