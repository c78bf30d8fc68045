"""The steps that a rule is handed: the latest one, or past ones in a loop."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._engine.graph import Binding, Frame, Graph, Node
from softpg._engine.values import Value, as_reals, node_of
from softpg._support import checks
from softpg.learning.scales import as_value_of

Fields = Callable[[str], Node | None]
"""Finds a step's nodes by name. They are made only when they are asked for."""

DELAY_FIELDS = ("fresh_probs", "relevance")
"""The policy when the outcome came, and min(1, its probability of the action over the old one)."""


class Observation:
    """What a learner saw. Hand it to the learner, or index a ``State`` with it."""

    def __init__(self, graph: Graph, frame: Frame, fields: Fields, prefix: str = "") -> None:
        self._graph, self._frame, self._fields, self._prefix = graph, frame, fields, prefix

    def _node(self, name: str) -> Any:
        return self._fields(self._prefix + name)

    @property
    def vector(self) -> Value:
        """Its numbers, in one flat vector."""
        return Value(self._graph, self._node("vector"))

    @property
    def legal(self) -> Value:
        """For each action, whether it may be taken there."""
        return Value(self._graph, self._node("legal"))


def features_of(graph: Graph, observation: Observation) -> list[Node | None]:
    if not isinstance(observation, Observation):
        raise TypeError(f"an observation such as step.observation is needed, got {observation!r}")
    if observation._frame is not graph.current:
        raise ValueError(
            "an observation must be one of the innermost loop's steps, such as episode.observation "
            "in a loop over episodes"
        )
    return [observation._node("feature_index"), observation._node("feature_values")]


class _Field:
    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, step: "Step", owner: type) -> Value:
        return self if step is None else Value(step._graph, step._node(self._name))


class Step:
    """A decision and its outcome."""

    logits = _Field("The logits when the action was drawn, before any mask.")
    probs = _Field("The policy that it was drawn from.")
    reward = _Field("The reward, with any ``entropy_in_reward``.")
    discount = _Field("gamma^elapsed, or 0 after termination.")
    elapsed = _Field("The time that the step took, which is 1 unless ``observe`` was told more.")
    terminated = _Field("Whether the episode reached a final state.")
    truncated = _Field("Whether it was stopped short of one, as by a time limit.")
    ended = _Field("Whether it did either.")
    is_first = _Field("Whether the step began its episode.")
    discount_so_far = _Field("gamma^t, for the episode's step t.")
    weight = _Field("What gradients are weighted by: gamma^t under ``discount_updates``, else 1.")
    next_action = _Field(
        "The action that the policy draws at ``next_observation``, and then takes."
    )

    def __init__(self, graph: Graph, frame: Frame, fields: Fields) -> None:
        self._graph, self._frame, self._fields = graph, frame, fields
        self.observation = Observation(graph, frame, fields)
        self.next_observation = Observation(graph, frame, fields, "next_")
        """Before any reset. After termination there is none, and all that is read at it is 0."""

    def _node(self, name: str) -> Any:
        return self._fields(name)

    @property
    def value(self) -> Value:
        """The critic's value when the action was drawn."""
        output = Value(self._graph, self._node("value"))
        return as_value_of(output, self._node("offset"), self._node("scale"))

    @property
    def action(self) -> Value:
        """The action's number, from 0."""
        return Value(self._graph, as_reals(self._frame, self._node("action")))

    @property
    def one_hot(self) -> Value:
        """The vector e_A, which is 1 at the action and 0 elsewhere."""
        return self.action == np.arange(self._node("probs").size)

    def _kept_in(self, frame: Frame) -> Fields:
        return lambda name: None if (node := self._fields(name)) is None else frame.keep(node)


class Steps(Step):
    """Past steps in a loop. Write a rule for one of them, and it is applied to all at once."""

    def __init__(self, graph: Graph, frame: Frame, fields: Fields, words: Array) -> None:
        super().__init__(graph, frame, fields)
        self._words = words

    def _along(
        self,
        kind: str,
        by_learner: bool,
        terms: Any = None,
        decays: Any = None,
        tails: str | None = None,
    ) -> Value:
        """A function of each learner's steps, or of each episode's or copy's."""

        def bind(binding: Binding, out: Array, terms: Array, decays: Array) -> Kernel:
            given = {"terms": terms, "decays": decays, "tails": binding.leaves.get(tails)}
            return _core.segments(
                batch=binding.batch,
                kind=_core.SEGMENT_KINDS.index(kind),
                groups=binding.batch.learner_index if by_learner else binding.sample_index,
                out=out,
                **{name: array for name, array in given.items() if array is not None},
            )

        graph = self._graph
        inputs = [None if x is None else node_of(graph, x, None, kind) for x in (terms, decays)]
        return Value(graph, self._frame.add(kind, inputs, bind))

    @property
    def size(self) -> Value:
        """How many steps the learner has here."""
        return self._along("count", True)

    def mean(self, values: Any) -> Value:
        """The mean of a number over them."""
        return self._along("mean", True, values)

    def sum(self, values: Any) -> Value:
        """Its sum over them."""
        return self._along("sum", True, values)

    def max(self, values: Any) -> Value:
        """Its greatest value among them."""
        return self._along("max", True, values)

    def minibatches(self, count: int, epochs: int = 1) -> Iterator["Steps"]:
        """A loop over ``epochs`` shuffled passes through these steps, each in ``count`` parts."""
        sizes = {"parts": checks.whole("count", count), "epochs": checks.whole("epochs", epochs)}
        graph, frame = self._graph, Frame(self._frame)
        check_innermost(self)

        def bind(binding: Binding, _: None) -> Kernel:
            room, cursor = binding.batch.samples, np.zeros(2)
            inner = binding.child(room, np.zeros(room, np.int32))
            advance = _core.minibatch(
                batch=binding.batch,
                words=self._words,
                cursor=cursor,
                order=np.zeros(room, np.int32),
                size=inner.batch.used,
                sample_index=inner.sample_index,
                learner_index=inner.batch.learner_index,
                **sizes,
            )
            return buffers.in_turn(
                buffers.copy(cursor, np.zeros(1)), buffers.repeat(advance, inner.run(frame))
            )

        try:
            with graph.inside(frame):
                yield Steps(graph, frame, self._kept_in(frame), self._words)
        finally:
            self._frame.add("minibatches", (), bind, size=0, effect=True, resizes=True)


def check_innermost(step: Any) -> None:
    if not isinstance(step, Step):
        raise TypeError(f"a step is needed, got {step!r}")
    if step._frame is not step._graph.current:
        raise ValueError("inside a loop, use that loop's steps, and after it the outer ones")
