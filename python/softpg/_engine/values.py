"""The stand-ins for numbers that an update rule computes with while it is recorded."""

import reprlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from softpg import _core
from softpg._engine import buffers
from softpg._engine.buffers import Array, Kernel
from softpg._engine.graph import Binding, Frame, Graph, Node

MOST_FLAGS = 50
"""As many as the bits of one number can hold."""


def _operator(name: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda a, b: apply(name, b, a) if reflected else apply(name, a, b)


class Value:
    """One learner's number at one step, or its vector of numbers, such as one per action.

    It takes arithmetic, comparisons, indexing and NumPy's common functions. Truths are 1 and 0.
    """

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph = graph
        self.node = node

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", True)
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    def __neg__(self) -> "Value":
        return apply("negative", self)

    def __abs__(self) -> "Value":
        return apply("absolute", self)

    def __invert__(self) -> "Value":
        return apply("logical_not", self)

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.node.size is None else (self.node.size,)

    def __len__(self) -> int:
        if self.node.size is None:
            raise TypeError("this value is one number, and has no length or entries")
        return self.node.size

    def __iter__(self) -> Iterator["Value"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: "int | slice | Value") -> "Value":
        places = range(len(self))
        if isinstance(index, Value):
            return _reduce("where", self, of_size(index, None, "an index"))
        if not isinstance(index, int | np.integer | slice):
            raise TypeError(
                f"a value is one learner's vector, so it takes one index, got {index!r}"
            )
        chosen = places[index]
        size = len(chosen) if isinstance(chosen, range) else None
        frame = _frame_for(self.graph, [self.node])
        node = frame.add(f"{chosen}", [self.node], None, size=size, view=lambda _, x: x[index])
        return Value(self.graph, node)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("one entry cannot be assigned to: add x * step.one_hot, or use np.where")

    def sum(self) -> "Value":
        return _reduce("add", self)

    def mean(self) -> "Value":
        return self.sum() / len(self)

    def var(self) -> "Value":
        return ((self - self.mean()) ** 2).mean()

    def std(self) -> "Value":
        return self.var() ** 0.5

    def max(self) -> "Value":
        return _reduce("maximum", self)

    def min(self) -> "Value":
        return _reduce("minimum", self)

    def any(self) -> "Value":
        return (self != 0).max()

    def all(self) -> "Value":
        return (self != 0).min()

    def argmax(self) -> "Value":
        return where(self == self.max(), np.arange(len(self)), np.inf).min()

    def argmin(self) -> "Value":
        return (-self).argmax()

    def clip(self, min: Any = None, max: Any = None) -> "Value":
        floored = self if min is None else apply("maximum", self, min)
        return floored if max is None else apply("minimum", floored, max)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> "Value":
        if method != "__call__" or options:
            _refuse(f"np.{ufunc.__name__} with a method or keywords")
        return apply(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, _: Any, given: Any, options: Any) -> "Value":
        name = function.__name__
        if name in (
            "sum",
            "mean",
            "var",
            "std",
            "max",
            "min",
            "any",
            "all",
            "argmax",
            "argmin",
            "clip",
        ):
            first = as_value(graph_of(given), given[0])
            return getattr(first, name)(*given[1:], **options)
        return apply(name, *given) if not options else _refuse(f"np.{name} with keywords")

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a rule is recorded once for all learners and steps, so its values cannot decide an "
            "if, and, or, not, min() or max(). Use np.where(condition, a, b), &, |, ~, np.minimum "
            "and np.maximum"
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("turning a value into a number or an array, as math.exp and pg.softmax do,")

    __float__ = __index__ = __array__

    def __repr__(self) -> str:
        return f"<a recorded {'number' if self.node.size is None else f'vector of {len(self)}'}>"


def _refuse(what: str) -> NoReturn:
    raise TypeError(
        f"{what} cannot be recorded in a rule. Use arithmetic, NumPy's common functions and "
        "learner.softmax, or hand your own function of arrays to learner.call"
    )


def graph_of(operands: Any) -> Graph:
    return next(x.graph for x in operands if isinstance(x, Value))


def as_value(graph: Graph, given: Any, name: str = "an operand") -> Value:
    if not graph.is_open or (isinstance(given, Value) and given.graph is not graph):
        raise ValueError("a value was kept from an earlier recording: keep numbers in a pg.State")
    if isinstance(given, Value):
        return given
    constant = np.array(given)
    if constant.dtype.kind not in "biuf" or constant.ndim > 1 or not constant.size:
        raise TypeError(f"{name} must be a number or a vector, got {reprlib.repr(given)}")
    size = len(constant) if constant.ndim else None
    return Value(graph, Node(None, "constant", size, constant=constant.astype(np.float64)))


def of_size(value: Value, size: int | None, name: str) -> Value:
    if value.node.size != size:
        wanted = "one number" if size is None else f"a vector of {size}"
        raise ValueError(f"{name} must be {wanted}, got {value}")
    return value


def node_of(graph: Graph, given: Any, size: int | None, name: str) -> Node:
    return of_size(as_value(graph, given, name), size, name).node


def _frame_for(graph: Graph, nodes: list[Node]) -> Frame:
    """Arithmetic is done with its innermost operand, which spares a loop some of it."""
    frames = [node.frame for node in nodes if node.frame is not None]
    return max(frames, key=lambda frame: frame.depth, default=graph.current)


def apply(name: str, *operands: Any) -> Value:
    """Records the NumPy function of this name."""
    graph = graph_of(operands)
    values = [as_value(graph, x) for x in operands]
    if name == "power" and np.isscalar(operands[1]) and operands[1] in (2, 0.5):
        name, values = "square" if operands[1] == 2 else "sqrt", values[:1]
    if name in _DERIVED:
        return _DERIVED[name](*values)
    if name not in _core.OPERATIONS or (name == "where" and len(values) != 3):
        _refuse(f"np.{name}")
    sizes = {x.node.size for x in values} - {None}
    if len(sizes) > 1:
        raise ValueError(f"{name} got vectors of different sizes: {', '.join(map(repr, values))}")
    frame = _frame_for(graph, [x.node for x in values])
    inputs = [_operand(frame, x.node) for x in values]

    def bind(binding: Binding, *arrays: Array) -> Kernel:
        return buffers.elementwise(name, binding.batch, *arrays)

    node = frame.put(Node(frame, name, next(iter(sizes), None), inputs, bind))
    return Value(graph, graph.rewrite(node))


def _operand(frame: Frame, node: Node) -> Node:
    if node.constant is None or node.frame is not None:
        return frame.adopt(node)
    return Node(None, "constant", node.size, constant=node.constant.reshape(-1, 1))


def _reduce(name: str, vector: Value, chosen: Value | None = None) -> Value:
    if vector.node.size is None:
        raise TypeError(
            "this value is one number, so there is nothing to reduce. Over a loop's steps, use the "
            "loop's own mean(x), sum(x) or max(x), as in rollout.mean(rollout.reward)"
        )

    def bind(binding: Binding, out: Array, rows: Array, chosen: Array | None = None) -> Kernel:
        picks = {} if chosen is None else {"chosen": chosen}
        operation = _core.OPERATIONS[name]
        return _core.reduce(batch=binding.batch, operation=operation, rows=rows, out=out, **picks)

    nodes = [as_value(vector.graph, x).node for x in (vector, chosen) if x is not None]
    if all(sources := [outside_loop(node) for node in nodes]):
        nodes = list(filter(None, sources))  # The loop then fetches one number, not the vector.
    return Value(vector.graph, _frame_for(vector.graph, nodes).add(f"reduce {name}", nodes, bind))


def outside_loop(node: Node) -> Node | None:
    """If a loop only passes these numbers on from the frame around it: them, in that frame."""
    if node.name == "inherit":
        return node.inputs[0]
    if node.name == "convert" and node.inputs[0] and (source := outside_loop(node.inputs[0])):
        return None if source.frame is None else as_reals(source.frame, source)
    return None


def as_reals(frame: Frame, node: Node) -> Node:
    """Flags or integers as numbers to compute with."""

    def bind(binding: Binding, out: Array, source: Array) -> Kernel:
        given = {"flags" if source.dtype == bool else "integers": np.atleast_2d(source)}
        return _core.convert(batch=binding.batch, out=np.atleast_2d(out), **given)

    return frame.add("convert", [node], bind, size=node.size)


def as_flags(frame: Frame, truths: Value) -> Node:
    """A vector of truths from around a loop, which reaches it as the bits of one number."""

    def bind(binding: Binding, out: Array, numbers: Array) -> Kernel:
        return _core.unpack(batch=binding.batch, numbers=numbers, flags=out)

    packed = truths @ 2.0 ** np.arange(len(truths))
    return frame.add("unpack", [packed.node], bind, size=len(truths), dtype=bool)


def where(condition: Any, a: Any, b: Any) -> Value:
    return apply("where", condition, a, b)


_DERIVED: dict[str, Callable[..., Value]] = {
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "fabs": abs,
    "ceil": lambda x: -apply("floor", -x),
    "floor_divide": lambda a, b: apply("floor", a / b),
    "log2": lambda x: apply("log", x) / np.log(2),
    "isnan": lambda x: x != x,
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "invert": lambda x: ~x,
    "matmul": lambda a, b: (a * b).sum(),
    "dot": lambda a, b: (a * b).sum(),
    "norm": lambda x: apply("sqrt", x @ x),
    "expit": lambda x: 1 / (1 + apply("exp", -x)),
    "zeros_like": lambda x: where(x, 0, 0),
    "ones_like": lambda x: where(x, 1, 1),
}
