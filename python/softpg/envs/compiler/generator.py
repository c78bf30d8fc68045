"""``rng``: Numba's NumPy Generator, drawing from one copy's xoroshiro128++ stream."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload_method, register_model
from numba.np.random.generator_core import NumPyRandomGeneratorTypeModel

WORD = ir.IntType(64)


class Stream(types.NumPyRandomGeneratorType):  # type: ignore[misc]
    """It inherits every distribution. Those below add what Numba's versions lack."""

    def __init__(self) -> None:
        super().__init__("Generator")
        self.name = "Generator"


register_model(Stream)(NumPyRandomGeneratorTypeModel)
STREAM = Stream()


def _next_word(builder: Any, address: Any) -> Any:
    """As in cpp/src/simd/random.hpp."""

    def rotate(x: Any, bits: int) -> Any:
        return builder.or_(builder.shl(x, WORD(bits)), builder.lshr(x, WORD(64 - bits)))

    places = [cgutils.gep(builder, builder.inttoptr(address, WORD.as_pointer()), i) for i in (0, 1)]
    first, second = map(builder.load, places)
    mixed = builder.xor(first, second)
    spread = builder.xor(mixed, builder.shl(mixed, WORD(21)))
    builder.store(builder.xor(rotate(first, 49), spread), places[0])
    builder.store(rotate(mixed, 28), places[1])
    return builder.add(rotate(builder.add(first, second), 17), first)


def _next_half_word(builder: Any, address: Any) -> Any:
    return builder.trunc(builder.lshr(_next_word(builder, address), WORD(32)), ir.IntType(32))


def _next_double(builder: Any, address: Any) -> Any:
    one = ir.DoubleType()(1)
    fraction = builder.lshr(_next_word(builder, address), WORD(12))
    bits = builder.or_(fraction, builder.bitcast(one, WORD))
    return builder.fsub(builder.bitcast(bits, one.type), one)


def generator(context: Any, builder: Any, words: Any) -> Any:
    """An ``rng`` on the two words at this pointer."""
    rng = cgutils.create_struct_proxy(STREAM)(context, builder)
    bits = cgutils.create_struct_proxy(_bits_type(context))(context, builder)
    bits.state = builder.ptrtoint(words, WORD)
    for name, draw, result in [
        ("next_uint64", _next_word, WORD),
        ("next_uint32", _next_half_word, ir.IntType(32)),
        ("next_double", _next_double, ir.DoubleType()),
    ]:
        kind = ir.FunctionType(result, [WORD])
        function = ir.Function(builder.module, kind, builder.module.get_unique_name(f"own_{name}"))
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        inner = ir.IRBuilder(function.append_basic_block())
        inner.ret(draw(inner, function.args[0]))
        setattr(bits, f"fnptr_{name}", builder.ptrtoint(function, WORD))
    rng.bit_generator = bits._getvalue()
    return rng._getvalue()


def _bits_type(context: Any) -> Any:
    return context.data_model_manager[STREAM].get_type("bit_generator")


def _address(context: Any, builder: Any, rng: Any) -> Any:
    bits = cgutils.create_struct_proxy(STREAM)(context, builder, rng).bit_generator
    return cgutils.create_struct_proxy(_bits_type(context))(context, builder, bits).state


@intrinsic  # type: ignore[untyped-decorator]
def _unit(typing: Any, rng: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return _next_double(builder, _address(context, builder, given[0]))

    return types.float64(rng), generate


@intrinsic  # type: ignore[untyped-decorator]
def _up_to(typing: Any, rng: Any, last: Any) -> Any:
    """From 0 to ``last``, which is unsigned. With no rejection, copies can share a vector."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        address, wide = _address(context, builder, given[0]), ir.IntType(192)
        result = cgutils.alloca_once(builder, WORD)
        count, word = builder.add(given[1], WORD(1)), _next_word(builder, address)
        with builder.if_else(builder.icmp_unsigned("<", given[1], WORD(2**32))) as (few, many):
            with few:  # The top word of word * count. Each chance is within 2^-64 of 1 / count.
                low = builder.mul(builder.and_(word, WORD(2**32 - 1)), count)
                high = builder.mul(builder.lshr(word, WORD(32)), count)
                total = builder.add(high, builder.lshr(low, WORD(32)))
                builder.store(builder.lshr(total, WORD(32)), result)
            with many:  # The same with two words, as that would be a large part of a chance.
                upper = builder.shl(builder.zext(word, wide), wide(64))
                both = builder.or_(upper, builder.zext(_next_word(builder, address), wide))
                total = builder.mul(both, builder.add(builder.zext(given[1], wide), wide(1)))
                builder.store(builder.trunc(builder.lshr(total, wide(128)), WORD), result)
        return builder.load(result)

    return types.int64(rng, types.int64), generate


def _method(name: str) -> Any:
    options = {"forceinline": True}
    return overload_method(Stream, name, jit_options=options, strict=False)


def _is_none(kind: Any) -> bool:
    return kind is None or isinstance(kind, types.NoneType | types.Omitted)


@_method("random")  # type: ignore[untyped-decorator]
def _random(rng: Any, size: Any = None) -> Any:
    def several(rng: Any, size: Any = None) -> Any:
        out = np.empty(size)
        for i in range(out.size):
            out.flat[i] = _unit(rng)
        return out

    return (lambda rng, size=None: _unit(rng)) if _is_none(size) else several


@_method("uniform")  # type: ignore[untyped-decorator]
def _uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    def draw(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        if not low <= high:
            raise ValueError("rng.uniform needs low <= high")
        return low + (high - low) * rng.random(size)

    return draw


@_method("normal")  # type: ignore[untyped-decorator]
def _normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    def draw(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        if not scale >= 0:
            raise ValueError("rng.normal needs scale >= 0")
        return float(loc) + scale * rng.standard_normal(size)

    return draw


@_method("exponential")  # type: ignore[untyped-decorator]
def _exponential(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    def draw(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
        if not scale >= 0:
            raise ValueError("rng.exponential needs scale >= 0")
        return scale * rng.standard_exponential(size)

    return draw


@_method("integers")  # type: ignore[untyped-decorator]
def _integers(rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False) -> Any:
    def from_zero(
        rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False
    ) -> Any:
        return rng.integers(0, low, size, endpoint)

    def one(rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False) -> Any:
        first, last = np.int64(low), np.int64(high) - (not endpoint)
        if first > last:
            raise ValueError("rng.integers needs low < high")
        return first + _up_to(rng, last - first)

    def several(
        rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False
    ) -> Any:
        out = np.empty(size, np.int64)
        for i in range(out.size):
            out.flat[i] = rng.integers(low, high, None, endpoint)
        return out

    return from_zero if _is_none(high) else one if _is_none(size) else several
