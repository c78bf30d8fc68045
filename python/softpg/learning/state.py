"""What a rule keeps from step to step. Saving, copying and packing all follow from its declaration."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._engine.graph import Binding, Graph, Node
from softpg._engine.options import Declared
from softpg._engine.values import Value, as_value, node_of, where
from softpg._support import checks, memory
from softpg.learning.steps import Observation, features_of
from softpg.models import FeatureMap

ANYWHERE: list[Node | None] = [None, None]
"""The features with which to index what is not kept per state."""
_ONE_ACTION = (
    "state is indexed by an observation alone. For a number per action, declare it with "
    'size="actions", read table[observation][action], and add x * step.one_hot to change one entry'
)


class State(Declared):
    """Numbers that an algorithm or an estimator keeps, and may read and assign to in its rule.

    Args:
        initial: The value at the start, or a function of the agent that gives it.
        per: "learner"; "episode", which goes back to ``initial`` when one ends; or "state",
            which is indexed by an observation.
        size: None for one number, or the length of a vector, which may be "actions".
        combine: Whether the changes that several copies or stored steps make at once are
            averaged ("mean") or added up ("sum").
    """

    def __init__(
        self,
        initial: float | Callable[[Any], Any] = 0.0,
        *,
        per: Literal["learner", "episode", "state"] = "learner",
        size: int | Literal["actions"] | None = None,
        combine: Literal["mean", "sum"] = "mean",
    ) -> None:
        self.initial = initial if callable(initial) else checks.real_array("initial", initial)
        self.per = checks.one_of("per", per, ("learner", "episode", "state"))
        self.size = size if size in (None, "actions") else checks.whole("size", size, high=2**20)
        self.combine = checks.one_of("combine", combine, ("mean", "sum"))


class Weights(Declared):
    """A second set of the model's weights, which is read and stepped as the learner's own are.

    Its outputs start at 0 or, with ``copy``, where the learner's do.
    """

    def __init__(self, *, copy: bool = False) -> None:
        self.copy = checks.flag("copy", copy)


class Table:
    """A population's numbers for one ``State``."""

    def __init__(
        self, state: State, owner: Any, feature_map: FeatureMap, num_actions: int, diverged: Array
    ) -> None:
        self.per, self.combine = state.per, state.combine
        self.feature_map, self.diverged = feature_map, diverged
        self.size = num_actions if isinstance(state.size, str) else state.size
        learners, width = len(diverged), self.size or 1
        first = state.initial(owner) if callable(state.initial) else state.initial
        first = checks.real_array("initial", first).astype(float)
        shape = (learners,) if self.size is None else (learners, width)
        self.initial = checks.stretched("initial", first, shape).reshape(learners, 1, width)
        rows = feature_map.num_features if self.per == "state" else 1
        memory.require(12 * learners * rows * width, state.name, "Use fewer learners or states.")
        self.entries = buffers.aligned((learners, rows, width))
        """Per episode, each rollout has entries of its own in place of these."""
        if self.initial.any():
            self.entries[:, feature_map.constant if feature_map.valued else ...] = self.initial
        self._counts = np.zeros((learners, rows), np.int32)

    def current(self) -> Array:
        """[learners], then the feature if it is per state, then the size if there is one."""
        entries = self.entries if self.per == "state" else self.entries[:, 0]
        return (entries[..., 0] if self.size is None else entries).copy()

    def _buffers(self, binding: Binding, index: Array | None, values: Array | None) -> Any:
        batch = binding.batch
        if self.per == "episode":
            own = batch._replace(learner_index=None, learners=batch.samples)
            return {"batch": own, "entries": binding.leaves[self]}
        if index is None:
            return {"batch": batch, "entries": self.entries}
        if values is None and len(index) > 1:  # The bias of tiles would blur every state alike.
            index = index[:-1]
        return {"batch": batch, "entries": self.entries, "rows": index, "values": values}

    def look(self, graph: Graph, features: list[Node | None]) -> Value:
        def bind(binding: Binding, out: Array, *features: Array | None) -> Kernel:
            return _core.look(out=np.atleast_2d(out), **self._buffers(binding, *features))

        frame = graph.root if self.per == "episode" else graph.current
        return Value(graph, frame.add("look", features, bind, size=self.size))

    def assign(self, graph: Graph, features: list[Node | None], name: str, value: Any) -> None:
        def bind(
            binding: Binding, _: None, before: Array, after: Array, some: Array, *features: Array
        ) -> Kernel:
            lasts, shared = self.per != "episode", binding.batch.learner_index is not None
            return _core.assign(
                before=np.atleast_2d(before),
                after=np.atleast_2d(after),
                where=some,
                counts=self._counts if lasts and shared and self.combine == "mean" else None,
                diverged=self.diverged if lasts else None,
                **self._buffers(binding, *features),
            )

        if self.per == "episode" and graph.current is not graph.root:
            raise ValueError(f"{name} is kept per episode, so it cannot change inside a loop")
        value = as_value(graph, value, name)
        if self.size is not None and value.node.size is None:
            value = value * np.ones(self.size)
        inputs = [self.look(graph, features).node, node_of(graph, value, self.size, name)]
        graph.current.add("assign", [*inputs, graph.where, *features], bind, size=0, effect=True)

    def restart(self, graph: Graph, ended: Value) -> None:
        """Records the return to ``initial`` at an episode's end."""
        first = graph.root.add("initial", (), None, size=self.size, view=self._first)
        now = self.look(graph, ANYWHERE)
        self.assign(graph, ANYWHERE, "state", where(ended, Value(graph, first), now))

    def _first(self, binding: Binding) -> Array:
        first = binding.leaves[self, "initial"]
        return first[0] if self.size is None else first


class StateHandle:
    """A ``State`` while a rule is recorded."""

    def __init__(self, graph: Graph, table: Table, name: str) -> None:
        self._graph, self._table, self._name = graph, table, name

    def get(self) -> Any:
        return self if self._table.per == "state" else self._table.look(self._graph, ANYWHERE)

    def set(self, value: Any) -> None:
        if self._table.per == "state":
            raise TypeError(f"{self._name} is kept per state: assign to {self._name}[observation]")
        self._table.assign(self._graph, ANYWHERE, self._name, value)

    def __getitem__(self, observation: Observation) -> Value:
        if isinstance(observation, tuple):
            raise TypeError(_ONE_ACTION)
        return self._table.look(self._graph, features_of(self._graph, observation))

    def __setitem__(self, observation: Observation, value: Any) -> None:
        self._table.assign(self._graph, features_of(self._graph, observation), self._name, value)
