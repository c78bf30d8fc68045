"""The loop that calls one of the user's functions on each chosen copy.

It is written in LLVM's language, which compiles much sooner than Python would. The function is
inlined, a small state lives in registers, and no exception leaves the loop early. So LLVM can
put several copies in one vector. cpp/src/simulators/compiled.cpp calls the loops.
"""

import itertools
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.registry import cpu_target
from numba.np.arrayobj import populate_array

from softpg.envs.compiler.generator import WORD, generator

_BYTE, _REAL = ir.IntType(8), ir.DoubleType()
_MOST_UNROLLED = 32
_numbers = itertools.count()
# Compiled::Frame in cpp/include/softpg/simulators.hpp
_FRAME = (
    "begin", "end", "chosen", "state", "state_stride", "streams", "streams_stride", "out",
    "out_stride", "params", "actions", "rewards", "terminated", "faults", "exceptions",
)  # fmt: skip
_ROWS = {
    "chosen": _BYTE,
    "actions": ir.IntType(32),
    "rewards": _REAL,
    "terminated": _BYTE,
    "faults": _BYTE,
    "exceptions": WORD,
}


class Plan(NamedTuple):
    """What a loop is made for."""

    arguments: dict[str, Any]
    """The function's, with their Numba types."""
    fault: int
    state_size: int
    state_by_copy: bool
    out_size: int
    first_action: int


def build(compiled: Any, plan: Plan) -> tuple[int, Any]:
    """The loop's address, and what keeps it alive. With no function, it copies state to ``out``."""
    context = cpu_target.target_context
    library = context.codegen().create_library("softpg")
    module = library.create_ir_module("softpg")
    name = f"softpg_loop_{next(_numbers)}"  # Names are global to the process.
    entry = ir.Function(module, ir.FunctionType(WORD, [WORD.as_pointer()]), name)
    with context.push_code_library(library):
        _Loop(context, compiled, plan).define(entry)
    if compiled is not None:
        library.add_linking_library(compiled.library)
    library.add_ir_module(module)
    library.finalize()
    return library.get_pointer_to_function(name), library


class _Loop:
    def __init__(self, context: Any, compiled: Any, plan: Plan) -> None:
        self._context, self._compiled, self._plan = context, compiled, plan
        out = plan.arguments.get("out")
        self._out_type = _BYTE if out is not None and out.dtype == types.boolean else _REAL

    def define(self, entry: Any) -> None:
        """The entry passes each row as an argument of its own, to say that none overlaps another."""
        self._builder = builder = ir.IRBuilder(entry.append_basic_block())
        words = (builder.load(cgutils.gep(builder, entry.args[0], i)) for i in range(len(_FRAME)))
        given = self._unpacked(dict(zip(_FRAME, words, strict=True)))
        kind = ir.FunctionType(WORD, [value.type for value in given.values()])
        inner = ir.Function(entry.module, kind, f"{entry.name}_rows")
        inner.linkage = "internal"
        inner.attributes.add("noinline")
        if config.USING_SVML:  # Its vector sine, say, rounds otherwise than the scalar one.
            inner.attributes.add("noimplicitfloat")
        for argument in inner.args:
            if argument.type != WORD:
                argument.add_attribute("noalias")
        builder.ret(builder.call(inner, list(given.values())))
        self._given = dict(zip(given, inner.args, strict=True))
        self._builder = ir.IRBuilder(inner.append_basic_block())
        self._loop()

    def _unpacked(self, frame: dict[str, Any]) -> dict[Any, Any]:
        builder, plan = self._builder, self._plan
        given: dict[Any, Any] = {
            x: frame[x] for x in ("begin", "end", "state_stride", "out_stride")
        }
        kinds = _ROWS | {"params": WORD, "state": _REAL, "streams": WORD, "out": self._out_type}
        given |= {x: builder.inttoptr(frame[x], kind.as_pointer()) for x, kind in kinds.items()}
        counts = {"streams": 2} if plan.state_by_copy else {"streams": 2, "state": plan.state_size}
        if plan.out_size <= _MOST_UNROLLED:
            counts["out"] = plan.out_size
        for name, count in counts.items():
            first = given.pop(name)
            for row in range(count):
                offset = builder.mul(frame[f"{name}_stride"], WORD(row))
                given[name, row] = builder.gep(first, [offset])
        return given

    def _loop(self) -> None:
        builder, given = self._builder, self._given
        self._params = self._compiled and self._read_params()
        self._failed = cgutils.alloca_once_value(builder, WORD(0))
        with cgutils.for_range(builder, given["end"], given["begin"]) as loop:
            self._copy = loop.index
            with builder.if_then(cgutils.is_true(builder, builder.load(self._at("chosen")))):
                self._one_copy()
        builder.ret(builder.load(self._failed))

    def _at(self, row: Any) -> Any:
        return self._builder.gep(self._given[row], [self._copy], inbounds=True)

    def _one_copy(self) -> None:
        builder, plan = self._builder, self._plan
        if plan.state_by_copy:
            offset = builder.mul(self._copy, self._given["state_stride"])
            state = builder.gep(self._given["state"], [offset])
        else:
            state = self._loaded("state", _REAL, plan.state_size)
        if self._compiled is None:
            self._store("out", state, plan.out_size)
        elif "out" in plan.arguments:
            out = cgutils.alloca_once(builder, self._out_type, plan.out_size)
            size = plan.out_size * self._context.get_abi_sizeof(self._out_type)
            cgutils.memset(builder, out, WORD(size), 0)
            self._call(state, out=self._array(plan.arguments["out"], out, [WORD(plan.out_size)]))
            self._store("out", out, plan.out_size)
        else:
            self._advance(state)

    def _advance(self, state: Any) -> None:
        """Calls ``reset`` or ``step``."""
        context, builder, plan = self._context, self._builder, self._plan
        words = self._loaded("streams", WORD, 2)
        action = builder.add(
            builder.sext(builder.load(self._at("actions")), WORD), WORD(plan.first_action)
        )
        result = self._call(state, action=action, rng=generator(context, builder, words))
        self._store("streams", words, 2)
        if not plan.state_by_copy:
            self._store("state", state, plan.state_size)
        if "action" in plan.arguments:
            kinds = self._compiled.signature.return_type
            reward, terminated = cgutils.unpack_tuple(builder, result, 2)
            builder.store(
                context.cast(builder, reward, kinds[0], types.float64), self._at("rewards")
            )
            terminated = context.cast(builder, terminated, kinds[1], types.boolean)
            builder.store(builder.zext(terminated, _BYTE), self._at("terminated"))

    def _call(self, state: Any, **values: Any) -> Any:
        builder, plan, compiled = self._builder, self._plan, self._compiled
        values["state"] = self._array(plan.arguments["state"], state, [WORD(plan.state_size)])
        values["params"] = self._params
        left_out = [None] * (len(compiled.signature.args) - len(plan.arguments))
        status, result = self._context.call_internal_no_propagate(
            builder,
            compiled.fndesc,
            compiled.signature,
            [*map(values.get, plan.arguments), *left_out],
        )
        with builder.if_then(status.is_error, likely=False):
            exception = builder.ptrtoint(status.excinfoptr, WORD)
            builder.store(
                builder.select(status.is_user_exc, exception, WORD(0)), self._at("exceptions")
            )
            builder.store(_BYTE(plan.fault), self._at("faults"))
        failed = builder.or_(builder.load(self._failed), builder.zext(status.is_error, WORD))
        builder.store(failed, self._failed)
        return result

    def _loaded(self, name: str, kind: Any, count: int) -> Any:
        """This copy's column of some rows, side by side."""
        builder = self._builder
        local = cgutils.alloca_once(builder, kind, count)
        for row in range(count):
            builder.store(builder.load(self._at((name, row))), cgutils.gep(builder, local, row))
        return local

    def _store(self, name: str, local: Any, count: int) -> None:
        builder = self._builder
        if (name, 0) in self._given:
            for row in range(count):
                builder.store(builder.load(cgutils.gep(builder, local, row)), self._at((name, row)))
            return
        with cgutils.for_range(builder, WORD(count)) as loop:
            offset = builder.mul(loop.index, self._given[f"{name}_stride"])
            value = builder.load(builder.gep(local, [loop.index]))
            builder.store(value, builder.gep(self._at(name), [offset]))

    def _array(self, kind: Any, data: Any, shape: list[Any]) -> Any:
        context, builder = self._context, self._builder
        array = context.make_array(kind)(context, builder)
        strides = [WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.bitcast(data, array.data.type)
        populate_array(array, data, shape, strides, strides[-1], None)
        return array._getvalue()

    def _read_params(self) -> Any:
        """A number is one word. An array is its address, and then its shape."""
        builder, kinds = self._builder, self._plan.arguments["params"]
        places = itertools.count()

        def word() -> Any:
            return builder.load(cgutils.gep(builder, self._given["params"], next(places)))

        def read(kind: Any) -> Any:
            if isinstance(kind, types.Array):
                data = builder.inttoptr(word(), _BYTE.as_pointer())
                return self._array(kind, data, [word() for _ in range(kind.ndim)])
            if kind == types.float64:
                return builder.bitcast(word(), _REAL)
            return self._context.cast(builder, word(), types.int64, kind)

        return self._context.make_tuple(builder, kinds, [read(kind) for kind in kinds])
