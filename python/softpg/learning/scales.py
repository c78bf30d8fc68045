"""Each learner's running scales of rewards and advantages. docs/defaults.md has the rules."""

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._engine.graph import Binding, Graph, Node
from softpg._engine.values import Value, apply

IN_PLACE, FIXED_SCALE, MOVING_SCALE, FROM_BELOW = range(4)
"""How a learner's values come from its model's outputs, as in normalisation.hpp."""


class Scales:
    def __init__(self, placing: Array) -> None:
        self.statistics = buffers.rows(len(_core.SCALE_ROWS), len(placing))
        self.rows = dict(zip(_core.SCALE_ROWS, self.statistics, strict=True))
        self.rows["placing"][:] = placing
        self.rows["scale"][:] = self.rows["inverse_scale"][:] = 1
        self.places_values = bool(np.any(placing != IN_PLACE))

    def node(self, name: str) -> Node:
        return Node(None, "option", per_learner=self.rows[name])

    def track_rewards(self, graph: Graph, reward: Node) -> None:
        def bind(binding: Binding, _: None, rewards: Array) -> Kernel:
            ends = {name: binding.leaves[name] for name in ("discounts", "terminated")}
            return _core.track_rewards(
                batch=binding.batch, scales=self.statistics, rewards=rewards, **ends
            )

        graph.root.add("track rewards", [reward], bind, size=0, effect=True)

    def normalised(self, advantage: Value) -> Value:
        """Advantages over their running root mean square. A trace's are its latest step's."""

        def bind(binding: Binding, out: Array, advantages: Array) -> Kernel:
            return _core.normalise(
                batch=binding.batch, scales=self.statistics, advantages=advantages, out=out
            )

        graph, frame = advantage.graph, advantage.node.frame
        if frame is None:  # A constant has no units.
            return advantage
        frame = frame if graph.current.newest is not None else graph.current
        return Value(graph, frame.add("normalise", [advantage.node], bind))


def as_value_of(output: Value, offset: Node | None, scale: Node | None) -> Value:
    """A model's output as a value in the rewards' units."""
    if offset is None or scale is None:
        return output
    return apply("multiply_add", output, Value(output.graph, scale), Value(output.graph, offset))
