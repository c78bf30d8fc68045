"""Telling whether a trace's steps can be put off, so that a step costs only its active features.

They can if each is a number from the latest step times a vector that its own step had fixed.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from softpg import _core
from softpg._engine.graph import Frame, Node
from softpg._engine.values import Value

Terms: TypeAlias = list[tuple[Value, Value]]
"""A direction for the logits as a sum of products of a number and a vector."""

_PURE = ("convert", "constant", "reduce", "range", *_core.OPERATIONS)


class Factored(NamedTuple):
    kinds: int
    terms: Callable[[], Terms]


def _is_fixed(node: Node | None) -> bool:
    """Whether a node of a trace's frame depends on its stored steps alone."""
    if node is None or node.name == "stored":
        return True
    return node.name.startswith(_PURE) and all(map(_is_fixed, node.inputs))


def of_product(direction: Value, frame: Frame) -> Factored | None:
    """In a trace's frame, the number must come from outside it and the vector from inside."""
    node = direction.node
    if node.name != "multiply":
        return None
    number, vector = sorted(filter(None, node.inputs), key=lambda x: x.size is not None)
    if number.size is not None or number.frame is None:
        return None
    if frame.newest is not None and not (number.name == "inherit" and _is_fixed(vector)):
        return None
    return Factored(1, lambda: [(Value(direction.graph, number), Value(direction.graph, vector))])
