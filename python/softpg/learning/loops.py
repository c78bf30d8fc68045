"""Loops over stored steps: whole episodes, rollouts of a fixed length, and traces.

A loop's body is a frame of its own. Only what it uses of a step is stored.
"""

import abc
from collections.abc import Iterator
from typing import Any

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel
from softpg._engine.graph import Binding, Frame, Graph, Node, take
from softpg._engine.trajectories import Columns, Trajectories, places
from softpg._engine.values import Value, where
from softpg.learning.scales import as_value_of
from softpg.learning.steps import DELAY_FIELDS, Fields, Step, Steps

# An episode is cut once it is long and γ^t has faded, or once it is very long.
LONG, FADED, VERY_LONG = 1000, 1e-4, 10_000
_STEPS_AT_ONCE = 1024  # So that a body's buffers stay in the cache.


class _Stored(Frame):
    """Its parent's values are stored with each step."""

    def __init__(self, parent: Frame) -> None:
        super().__init__(parent)
        self.stored: dict[Node, Node] = {}

    def keep(self, node: Node) -> Node:
        if node.frame is not None and node not in self.stored:
            self.stored[node] = self.put(Node(self, "stored", node.size, [node], dtype=node.dtype))
        return self.stored.get(node, node)

    def _from_parent(self, source: Node) -> Node:
        return self.keep(source)


class _Trace(_Stored):
    """Its parent's values are those of the latest step."""

    _from_parent = Frame._from_parent


class Stretch(Steps):
    """Steps in the order in which they were taken."""

    def discounted_sum(self, terms: Any, decays: Any) -> Value:
        """y[t] = terms[t] + decays[t]·y[t + 1], up to the end of the episode or of these steps."""
        goes_on = self._node("goes_on")
        decays = decays if goes_on is None else Value(self._graph, goes_on) * decays
        return self._along("discounted_sum", False, terms, decays)

    def following(self, values: Any) -> Value:
        """A number as it is at the next step, or 0 at the end of the episode or of these steps."""
        goes_on, later = self._node("goes_on"), self._along("following", False, values)
        return later if goes_on is None else where(Value(self._graph, goes_on), later, 0)


class Episode(Stretch):
    """An episode's steps."""

    is_cut: bool
    """Whether it had not ended, but was too long or training stopped. A rule may branch on this."""

    @property
    def reward_to_go(self) -> Value:
        """G_t. Unless the episode terminated, the critic stands in for the rest."""
        offset, scale, rewards = self._node("offset"), self._node("scale"), self.reward
        if (
            offset is not None
        ):  # The tails are the model's outputs, so the sum is taken in its units.
            leaked = (1 - self.discount) * Value(self._graph, offset)
            rewards = (rewards - leaked) * Value(self._graph, self._node("inverse_scale"))
        sums = self._along("discounted_sum", False, rewards, self.discount, "tails")
        return as_value_of(sums, offset, scale)

    def first(self, values: Any) -> Value:
        """A number as it is at the episode's first step."""
        return self._along("first", False, values)

    def without_drift(self, errors: Value) -> Value:
        """G_t - v(s_t) as it is or, on a long stretch that was cut, with its rewards shifted until
        that averages 0. Until the critic has seen many cuts it misjudges the reward per step, and
        a long stretch would sum that error into a push that saturates the policy at random.
        """
        if not self.is_cut:
            return errors

        def bind(binding: Binding, out: Array) -> Kernel:
            return take(binding.batch, binding.sample_index, binding.leaves["drifts"], out)

        drifts = Value(self._graph, self._frame.add("drifts", (), bind))
        ahead = self.discounted_sum(1, self.discount)
        shift = self._along("sum", False, errors) / self._along("sum", False, ahead)
        return where(drifts, errors - ahead * shift, errors)


class Loop(abc.ABC):
    """A loop of a rule. Each rollout has ``Trajectories`` for it, under this key in its leaves."""

    most_steps = 2**31 - 1
    """A rollout is told when a trajectory reaches this length, or the capacity."""

    def __init__(self, step: Step, words: Array) -> None:
        self._graph: Graph = step._graph
        self._step, self._words = step, words
        self._frames: list[_Stored] = []

    @abc.abstractmethod
    def record(self) -> Iterator[Any]:
        """Yields the steps that the body is recorded on."""

    def _body(self, frame: _Stored) -> tuple[Graph, Frame, Fields, Array]:
        self._frames.append(frame)
        return self._graph, frame, self._step._kept_in(frame), self._words

    def _end(self, events: int = 0) -> None:
        self._graph.root.add("append", (), self._bind_append, size=0, effect=True)
        self._graph.root.add("loop", (), self._bind_body, size=0, effect=True, events=events)
        self._graph.version += 1

    def _sources(self) -> dict[str, dict[str, Node]]:
        """What is stored, by kind and name."""
        names: dict[Node, str] = {}
        for source, node in (pair for frame in self._frames for pair in frame.stored.items()):
            if node in self._graph.live and source not in names:
                unnamed = sum(not other.label for other in names)
                names[source] = source.label or f"kept{unnamed}"
        return {
            kind: {name: node for node, name in names.items() if node.dtype == dtype}
            for kind, dtype in (("reals", np.float64), ("integers", np.int32))
        }

    def columns(self) -> Columns:
        return {
            kind: {name: node.size or 1 for name, node in nodes.items()}
            for kind, nodes in self._sources().items()
        }

    def _rows(self, buffer_of: Any) -> dict[str, list[Array]]:
        return {
            kind: [row for node in nodes.values() for row in np.atleast_2d(buffer_of(node))]
            for kind, nodes in self._sources().items()
        }

    def _bind_append(self, binding: Binding, _: None) -> Kernel:
        kept: Trajectories = binding.leaves[self]
        return _core.append(
            batch=binding.batch,
            limit=np.array([min(kept.capacity, self.most_steps)], np.int64),
            alarm=binding.leaves["alarm"],
            **kept.buffers(),
            **self._rows(binding.__getitem__),
        )

    @abc.abstractmethod
    def _bind_body(self, binding: Binding, _: None) -> Kernel: ...

    def _replay(self, binding: Binding, frame: _Stored, batch: Batch, **due: Any) -> Kernel:
        """Binds the step that runs a body on the trajectories that are due, a few at a time."""
        kept: Trajectories = binding.leaves[self]
        room, shared = batch.samples * kept.capacity, batch.learner_index is not None
        if not shared:
            room = min(room, max(kept.capacity, _STEPS_AT_ONCE))
        inner = binding.child(room, np.zeros(room, np.int32) if shared else None)
        collect = _core.collect(
            batch=batch,
            steps=inner.batch.used,
            sample_index=inner.sample_index,
            **({"learner_index": inner.batch.learner_index} if shared else {}),
            **kept.buffers(),
            **self._rows(lambda source: inner[frame.stored.get(source, _unused(source))]),
            **due,
        )
        return buffers.repeat(collect, inner.run(frame))


def _unused(source: Node) -> Node:
    return Node(None, "unused", source.size, dtype=source.dtype)


class Episodes(Loop):
    most_steps = LONG

    def record(self) -> Iterator[Episode]:
        try:
            for is_cut in (False, True):
                episode = Episode(*self._body(_Stored(self._graph.root)))
                episode.is_cut = is_cut
                with self._graph.inside(episode._frame):
                    yield episode
        finally:
            self._end(_core.SOME_ENDED)

    def _bind_body(self, binding: Binding, _: None) -> Kernel:
        ends = {name: binding.leaves[name] for name in ("terminated", "truncated")}
        return self._replay(binding, self._frames[0], binding.batch, empties=True, **ends)

    def bind_cut(self, binding: Binding, chosen: Array) -> Kernel:
        """Binds the step that learns from the chosen episodes as far as they have got."""
        cursor, batch = binding.leaves[self].cursor, binding.batch._replace(active=chosen)
        replay = self._replay(binding, self._frames[-1], batch, empties=True)
        return buffers.in_turn(lambda: cursor.fill(0), replay)


class Rollouts(Loop):
    def __init__(self, step: Step, words: Array, length: int) -> None:
        super().__init__(step, words)
        self.length = length

    def quota(self, batch: Batch) -> int:
        """Copies that feed one learner share its rollout."""
        return -(-self.length * batch.learners // batch.samples)

    def record(self) -> Iterator[Stretch]:
        graph, frame, fields, words = self._body(_Stored(self._graph.root))
        goes_on = (~self._step.ended).node
        goes_on.label = "goes_on"

        def with_goes_on(name: str) -> Node | None:
            if name in DELAY_FIELDS:  # Rollouts pass between train and act, so both store the same.
                return None
            return frame.keep(goes_on) if name == "goes_on" else fields(name)

        try:
            with graph.inside(frame):
                yield Stretch(graph, frame, with_goes_on, words)
        finally:
            self._end()

    def _bind_body(self, binding: Binding, _: None) -> Kernel:
        batch = binding.batch
        return self._replay(binding, self._frames[0], batch, empties=True, quota=self.quota(batch))


def decay_of(step: Step, lam: Any) -> Node:
    return where(step.ended, 0, step.discount * lam).node


class Trace(Loop):
    """A trace is kept as the steps that it is made of. So it works with any model, and with any
    rule, at a cost in proportion to its length.
    """

    def __init__(self, step: Step, words: Array, lam: Any, faded: float) -> None:
        super().__init__(step, words)
        self._decay, self._faded = decay_of(step, lam), faded
        self._decay.label = "decay"

    def record(self) -> Iterator[Steps]:
        past = Steps(*self._body(frame := _Trace(self._graph.root)))
        decay = frame.keep(self._decay)
        decay.effect = True
        newest = past._along("is_last", False)
        frame.newest = newest.node
        decays = Value(self._graph, decay)
        frame.eligibility = past._along("discounted_sum", False, newest, decays).node
        try:
            with self._graph.inside(frame):
                yield past
        finally:
            self._end()

    def _bind_body(self, binding: Binding, _: None) -> Kernel:
        kept: Trajectories = binding.leaves[self]
        column = places(kept.columns["reals"])["decay"].start
        return buffers.in_turn(
            self._replay(binding, self._frames[0], binding.batch, empties=False),
            _core.fade(
                batch=binding.batch,
                column=column,
                faded=self._faded,
                longest=VERY_LONG,
                **kept.buffers(),
            ),
        )
