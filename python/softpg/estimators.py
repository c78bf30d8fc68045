"""Estimators turn advantages into logit gradients, g = δ·(e_A - c·π)."""

import abc
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from softpg._engine import buffers
from softpg._engine.buffers import Array
from softpg._engine.options import Configurable
from softpg._support import checks

NAMES = ("reg", "alt", "guarded", "natural", "default")  # In the order of the kernels' codes.


class Estimator(Configurable, abc.ABC):
    """An estimator of your own, which runs at native speed.

    Annotated fields are its options, and ``State`` fields what it keeps, as in an ``Algorithm``.
    """

    @abc.abstractmethod
    def gradient(self, learner: Any, step: Any, advantage: Any) -> Any:
        """The uphill direction of the logits for one step: a vector with a number per action."""

    def _start(self) -> None:
        for name, option in self._options.items():
            if option.per_learner:
                vars(self)[name] = checks.real(name, vars(self)[name])

    def replace(self, **changes: Any) -> Self:
        """The same estimator with other options."""
        return type(self)(**{**self.options, **changes})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_handles"}

    def _kind(self) -> tuple[Any, ...]:
        """What learners must have in common to share one recording of ``gradient``."""
        options = self._options.items()
        return type(self), [repr(vars(self)[name]) for name, x in options if not x.per_learner]

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self.options.items())
        return f"{type(self).__name__}({', '.join(shown)})"


Function: TypeAlias = Callable[[Array, Array, Array, Array], Any]
"""A user's estimator: (logits, probs, actions, advantages) to g, with rows as samples."""
Choice: TypeAlias = Literal["reg", "alt", "guarded", "natural", "default"] | Estimator | Function


def checked(choice: Any) -> Any:
    if isinstance(choice, type) and issubclass(choice, Estimator):
        return choice()
    if isinstance(choice, Estimator) or callable(choice):
        return choice
    return checks.one_of("estimator", choice, NAMES)


def is_several(given: Any) -> bool:
    """Whether it lists an estimator for each learner."""
    return isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)


def option_names(choice: Any) -> list[str]:
    """An ``Estimator``'s fields, or a function's arguments after the first four."""
    if isinstance(choice, Estimator):
        return list(choice.options)
    return list(inspect.signature(choice).parameters)[4:] if callable(choice) else []


def with_options(choice: Any, options: dict[str, Any]) -> Any:
    """The estimator with those of these options that it has."""
    known = {name: options[name] for name in option_names(choice) if name in options}
    if isinstance(choice, Estimator):
        return choice.replace(**known)
    return functools.partial(choice, **known) if known else choice


class Estimators:
    """Each learner's estimator."""

    def __init__(self, given: Any, learners: int) -> None:
        several = is_several(given)
        self.choices: list[Any] = list(given) if several else [given]
        if several and len(given) != learners:
            raise ValueError(
                f"estimator must be one value, or one for each of {learners} learner(s), "
                f"got {len(given)}"
            )
        self.own: dict[int, Estimator | Function] = {}
        """The user's, by codes past those of the names. The kernel treats them as ALT."""
        keys = list(map(id, self.choices))
        distinct = {
            key: checked(x) for key, x in dict(zip(keys, self.choices, strict=True)).items()
        }
        self.choices = list(map(distinct.__getitem__, keys))
        codes = {key: self._code(choice) for key, choice in distinct.items()}
        self.codes = buffers.row(learners, np.int32, list(map(codes.__getitem__, keys)))
        self.numbers = {
            code: {
                name: buffers.row(
                    learners, fill=[self._option(x, kind, name) for x in self.choices]
                )
                for name, option in kind._options.items()
                if option.per_learner
            }
            for code, kind in self.own.items()
            if isinstance(kind, Estimator)
        }
        """The options that differ between the learners of each code."""

    @staticmethod
    def _option(choice: Any, kind: Estimator, name: str) -> float:
        return vars(choice if type(choice) is type(kind) else kind)[name]

    def _code(self, choice: Any) -> int:
        if isinstance(choice, str):
            return NAMES.index(choice)
        for code, known in self.own.items():
            both = isinstance(choice, Estimator) and isinstance(known, Estimator)
            if choice._kind() == known._kind() if both else choice is known:  # type: ignore[union-attr]
                return code
        self.own[code := len(NAMES) + len(self.own)] = choice
        return code
