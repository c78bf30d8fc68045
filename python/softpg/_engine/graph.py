"""An update rule, recorded once as a list of operations, and bound to buffers to be replayed.

Python only chooses and joins kernels here. Nothing is compiled.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Batch, Kernel

Binder: TypeAlias = Callable[..., Kernel]
"""(binding, the node's own buffer, its inputs' buffers) to the step that runs it."""


@dataclasses.dataclass(eq=False)
class Node:
    """An operation and its result: a number per sample or, with a ``size``, that many."""

    frame: "Frame | None"
    """None for a constant or an option, which any frame may use."""
    name: str
    size: int | None = None
    inputs: Sequence["Node | None"] = ()
    bind: Binder | None = None
    view: Callable[..., Array] | None = None
    """In place of a buffer of its own: (binding, its inputs' buffers) to an existing one."""
    dtype: DTypeLike = np.float64
    effect: bool = False
    """Whether it must run even if nothing uses its result."""
    events: int = 0
    """If any are given, it runs only in a step with one of these events."""
    resizes: bool = False
    """Whether its step follows a batch whose size changes, even if it is not native."""
    label: str = ""
    """Its name in a stored file or, for an option, in the algorithm."""
    constant: Array | None = None
    per_learner: Array | None = None


class Frame:
    """The operations on one batch of samples. Those of a loop's frame come from its parent's."""

    def __init__(self, parent: "Frame | None" = None) -> None:
        self.parent = parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.nodes: list[Node] = []
        self.eligibility: Node | None = None
        """In a trace, the share of a step that each sample takes."""
        self.newest: Node | None = None
        self._adopted: dict[Node, Node] = {}

    def put(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def add(
        self, name: str, inputs: Sequence[Node | None], bind: Binder | None, **fields: Any
    ) -> Node:
        adopted = [None if node is None else self.adopt(node) for node in inputs]
        return self.put(Node(self, name, inputs=adopted, bind=bind, **fields))

    def leaf(self, name: str, size: int | None = None, dtype: DTypeLike = np.float64) -> Node:
        """A buffer that the binding is given."""
        return self.add(
            name, (), None, size=size, dtype=dtype, label=name, view=lambda b: b.leaves[name]
        )

    def adopt(self, node: Node) -> Node:
        """The node as this frame's samples see it."""
        if node.frame is self:
            return node
        if node not in self._adopted:
            self._adopted[node] = self._own(node) if node.frame is None else self._inherit(node)
        return self._adopted[node]

    def keep(self, node: Node) -> Node:
        """A field of the parent's steps, as it was at each of this frame's."""
        return node if node.frame is None else self.adopt(node)

    def _inherit(self, node: Node) -> Node:
        if self.parent is None:
            raise ValueError("a value from inside a loop was used after the loop had ended")
        return self._from_parent(self.parent.adopt(node))

    def _from_parent(self, source: Node) -> Node:
        def bind(binding: Binding, out: Array) -> Kernel:
            assert binding.parent is not None
            return take(binding.batch, binding.sample_index, binding.parent[source], out)

        return self.put(Node(self, "inherit", source.size, [source], bind, dtype=source.dtype))

    def _own(self, node: Node) -> Node:
        def view(binding: Binding) -> Array:
            if node.per_learner is not None and binding.batch.learner_index is None:
                return node.per_learner
            own = binding.allocate(node)
            own.T[:] = 0 if node.constant is None else node.constant
            return own

        def bind(binding: Binding, out: Array) -> Kernel:
            index = binding.batch.learner_index
            if node.per_learner is None or index is None:
                return buffers.nothing
            return take(binding.batch, index, node.per_learner, out)

        return self.put(dataclasses.replace(node, frame=self, view=view, bind=bind))


def take(batch: Batch, index: Array | None, source: Array, out: Array) -> Kernel:
    given = {"reals" if source.dtype == np.float64 else "integers": np.atleast_2d(source)}
    return _core.take(batch=batch, index=index, out=np.atleast_2d(out), **given)


class Graph:
    """What is being recorded."""

    def __init__(self, rewrite: Callable[[Node], Node] = lambda node: node) -> None:
        self.root = self.current = Frame()
        self.frames = [self.root]
        self.rewrite = rewrite
        """May put one kernel in place of the operations that end in a new node."""
        self.where: Node | None = None
        """If set, only these samples draw numbers and change state."""
        self.version = 0
        """Counts changes to weights, across which no reading of them is reused."""
        self.is_open = True
        self.live: set[Node] = set()

    @contextlib.contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        if frame not in self.frames:
            self.frames.append(frame)
        before, self.current = self.current, frame
        try:
            yield
        finally:
            self.current = before

    def close(self, *results: Node) -> None:
        """Ends the recording, and finds what its effects and results need."""
        self.is_open = False
        waiting = [*results, *(node for x in self.frames for node in x.nodes if node.effect)]
        while waiting:
            if (node := waiting.pop()) not in self.live:
                self.live.add(node)
                waiting += filter(None, node.inputs)

    def outline(self) -> list[tuple[str, bytes]]:
        """What must be the same whenever a rule is recorded."""
        return [
            (node.name, x.constant.tobytes())
            for frame in self.frames
            for node in frame.nodes
            for x in (node, *node.inputs)
            if x is not None and x.constant is not None
        ] + [(node.name, b"") for frame in self.frames for node in frame.nodes]


@dataclasses.dataclass(eq=False)
class Binding:
    """The buffers of a frame's nodes, for one batch."""

    live: set[Node]
    batch: Batch
    leaves: Mapping[Any, Any]
    parent: "Binding | None" = None
    sample_index: Array | None = None
    """Each sample's place in the parent's batch."""
    whole: "Binding | None" = None
    """If given, this is the start of that binding's buffers."""
    _buffers: dict[Node, Array] = dataclasses.field(default_factory=dict)

    def __getitem__(self, node: Node) -> Array:
        if self.whole is not None:
            return self.whole[node][..., : self.batch.samples]
        if node not in self._buffers:
            self._buffers[node] = (
                self.allocate(node) if node.view is None else node.view(self, *self._inputs(node))
            )
        return self._buffers[node]

    def allocate(self, node: Node) -> Array:
        make = buffers.rows if self.parent is None else buffers.unfilled_rows
        rows = make(1 if node.size is None else node.size, self.batch.samples, node.dtype)
        return rows[0] if node.size is None else rows

    def _inputs(self, node: Node) -> list[Array | None]:
        return [
            None if x is None else x.constant if x.frame is None else self[x]
            for x in node.inputs
            if x is None or x.frame in (None, node.frame)
        ]

    def child(self, room: int, learner_index: Array | None = None) -> "Binding":
        """For a loop's frame, whose samples a kernel lists anew before each turn."""
        sample_index, used = np.zeros(room, np.int32), np.zeros(1, np.int64)
        index = sample_index if learner_index is None else learner_index
        batch = Batch(room, None, index, self.batch.learners, used)
        return Binding(self.live, batch, self.leaves, self, sample_index)

    def _narrowed(self) -> "Binding":
        batch, index = self.batch, self.sample_index
        assert batch.used is not None
        assert batch.learner_index is not None
        assert index is not None
        count = int(batch.used[0])
        narrow = Batch.of(batch.learner_index[:count], batch.learners)
        return dataclasses.replace(self, batch=narrow, sample_index=index[:count], whole=self)

    def _step(self, node: Node) -> Kernel:
        assert node.bind is not None
        step = node.bind(self, None if node.size == 0 else self[node], *self._inputs(node))
        if self.parent is None or self.whole or node.resizes or buffers.is_native(step):
            return step
        return lambda: self._narrowed()._step(node)()

    def steps(self, frame: Frame) -> list[tuple[int, Kernel]]:
        """The frame's steps in order, each with the events that it waits for."""
        return [(x.events, self._step(x)) for x in frame.nodes if x.bind and x in self.live]

    def run(self, frame: Frame) -> Kernel:
        return buffers.in_turn(*(step for _, step in self.steps(frame)))
