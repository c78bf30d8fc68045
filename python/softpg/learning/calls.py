"""Operations that reach outside a rule: random numbers, and a user's functions of arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from softpg import _core
from softpg._engine.buffers import Array, Kernel
from softpg._engine.graph import Binding, Graph, Node
from softpg._engine.values import Value, apply
from softpg._support import checks


def uniform(graph: Graph, words: Array, size: int | None) -> Value:
    def bind(binding: Binding, out: Array, some: Array | None) -> Kernel:
        return _core.draw(batch=binding.batch, where=some, words=words, out=np.atleast_2d(out))

    return Value(graph, graph.current.add("uniform", [graph.where], bind, size=size))


def normal(graph: Graph, words: Array, size: int | None) -> Value:
    """By Box and Muller's method."""
    radius = apply("sqrt", -2 * apply("log", uniform(graph, words, size)))
    return radius * apply("cos", 2 * np.pi * uniform(graph, words, size))


def call(
    graph: Graph, function: Callable[..., Any], inputs: list[Node], size: int | None, name: str
) -> Value:
    """Samples that do not take part are not shown to the function, and get 0."""

    def bind(binding: Binding, out: Array, some: Array | None, *given: Array) -> Kernel:
        active = binding.batch.active

        def run() -> None:
            usable = np.ones(out.shape[-1], bool) if some is None else some != 0
            out[:] = 0
            if len(rows := np.flatnonzero(usable if active is None else usable & active)):
                result = checks.real_array(name, function(*(array.T[rows] for array in given)))
                out.T[rows] = checks.shaped(name, result, (len(rows), *out.shape[:-1]))

        return run

    return Value(graph, graph.current.add("call", [graph.where, *inputs], bind, size=size))
