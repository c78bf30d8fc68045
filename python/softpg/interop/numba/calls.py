"""Calling softpg.h from jitted code. Functions are linked by name, so ``cache=True`` works."""

from typing import Any

from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from softpg import _core

for _name, _address in _core.C_FUNCTIONS.items():
    binding.add_symbol(_name, _address)

_POINTER = ir.IntType(8).as_pointer()


def _lowered(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        return builder.bitcast(context.make_array(kind)(context, builder, value).data, _POINTER)
    if isinstance(kind, types.NoneType):
        return _POINTER(None)
    return context.cast(
        builder, value, kind, types.float64 if isinstance(kind, types.Float) else types.int64
    )


def c_function(name: str, result: Any = None) -> Any:
    """Takes a tuple: arrays and None pass as pointers, and numbers as int64 or double.

    If the first array is float32, it calls the function for floats. With a ``result`` type, it
    passes a last pointer for that, and returns (code, result) in place of the code.
    """

    @intrinsic  # type: ignore[untyped-decorator]
    def call(typing: Any, arguments: Any) -> Any:
        suffix = "f" * (arguments[0].dtype == types.float32)
        returned = types.int32 if result is None else types.Tuple([types.int32, result])

        def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            pairs = zip(arguments, cgutils.unpack_tuple(builder, given[0]), strict=True)
            values = [_lowered(context, builder, *pair) for pair in pairs]
            if result is not None:
                values.append(cgutils.alloca_once(builder, context.get_value_type(result)))
            kind = ir.FunctionType(ir.IntType(32), [value.type for value in values])
            code = builder.call(
                cgutils.get_or_insert_function(builder.module, kind, name + suffix), values
            )
            if result is None:
                return code
            return context.make_tuple(builder, returned, [code, builder.load(values[-1])])

        return returned(arguments), generate

    return call


_last_error = types.ExternalFunction("softpg_last_error", types.CPointer(types.uint8)())


@njit  # type: ignore[untyped-decorator]
def raise_last_error() -> None:
    text, message = _last_error(), ""
    while text[len(message)]:
        message += chr(text[len(message)])
    raise ValueError(message)
