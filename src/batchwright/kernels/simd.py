"""The vector operations that LLVM does not find by itself, as portable IR.

Each takes plain integer addresses and checks no bounds. An argument `like` is any level of the
image's type: uint8, uint16 or float32. Numba compiles a kernel for each type that it meets.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from batchwright.kernels import helper

LANES = 64
TILE = 16
WEIGHT_BITS = 14

_BYTE, _SHORT, _INT = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_FLOAT, _DOUBLE = ir.FloatType(), ir.DoubleType()
_LEVEL_BYTES = {_BYTE: 1, _SHORT: 2, _FLOAT: 4}
# x * HIGH is exact, so x * HIGH + x * LOW rounds to the float32 x / 255 without a division.
_HIGH, _LOW = 257 / 65536, 1 / 255 - 257 / 65536


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an IR emitter callable from kernels, with its arguments in one tuple.

    `result` is a type, or a function from the type of the last argument to one.
    """

    def wrap(emit: Callable[..., Any]) -> Any:
        def typed(_context: Any, arguments: Any) -> Any:
            def generate(_target: Any, builder: Any, _signature: Any, values: Any) -> Any:
                return emit(builder, *cgutils.unpack_tuple(builder, values[0]))

            widened = [types.int64 if getattr(it, "signed", False) else it for it in arguments]
            kind = result if isinstance(result, types.Type) else result(arguments[-1])
            return kind(types.Tuple(widened)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return wrap


def _at(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _row(builder: Any, address: Any, stride: Any, index: Any) -> Any:
    return builder.add(address, builder.mul(stride, index))


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT(0))
    return builder.shuffle_vector(one, one, _ints([0] * lanes))


def _ints(values: list[int]) -> Any:
    return ir.Constant(ir.VectorType(_INT, len(values)), values)


@helper
def address_of(array: Any) -> Any:
    return np.int64(array.ctypes.data)


@helper
def keep_until_here(array: Any) -> None:
    """Numba frees an array after its last use, and using its address does not count."""


@_operation(types.CPointer)
def levels_at(builder: Any, address: Any, like: Any) -> Any:
    return _at(builder, address, like.type)


@_operation(types.int64)
def size_of(_builder: Any, like: Any) -> Any:
    return ir.IntType(64)(_LEVEL_BYTES[like.type])


@_operation(types.CPointer(types.float32))
def floats_at(builder: Any, address: Any) -> Any:
    return _at(builder, address, _FLOAT)


@_operation(types.void)
def copy_bytes(builder: Any, target: Any, source: Any, count: Any) -> None:
    cgutils.raw_memcpy(builder, _at(builder, target, _BYTE), _at(builder, source, _BYTE), count, 1)


@_operation(types.void)
def prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [_at(builder, address, _BYTE), _INT(0), _INT(3), _INT(1)])


def _zip(builder: Any, one: Any, other: Any) -> list[Any]:
    """Interleave the lower halves of each TILE bytes, and the upper: one instruction apiece."""
    count = one.type.count
    run = count * TILE // LANES
    return [
        builder.shuffle_vector(
            one,
            other,
            _ints([x - x % run + half + x % run // 2 + x % 2 * count for x in range(count)]),
        )
        for half in (0, run // 2)
    ]


def _narrow(builder: Any, one: Any, other: Any) -> Any:
    """Keep the lower half of each integer of two vectors, in the order that undoes `_zip`."""
    count, run = 2 * one.type.count, one.type.count * TILE // LANES
    halves = ir.VectorType(ir.IntType(one.type.element.width // 2), count)
    order = [2 * (x // (2 * run) * run + x % run) + x // run % 2 * count for x in range(count)]
    return builder.shuffle_vector(
        *(builder.bitcast(it, halves) for it in (one, other)), _ints(order)
    )


def _clip(builder: Any, levels: Any, white: int) -> Any:
    for beyond, bound in (("<", 0), (">", white)):
        bounds = levels.type([bound] * levels.type.count)
        levels = builder.select(builder.icmp_signed(beyond, levels, bounds), bounds, levels)
    return levels


def _pair_products(builder: Any, one: Any, other: Any) -> Any:
    """Multiply int16s and add neighbours, spelled so that LLVM finds x86's instruction for it."""
    count = one.type.count
    wide = ir.VectorType(_INT, count)
    products = builder.mul(builder.sext(one, wide), builder.sext(other, wide))
    halves = (_ints(list(range(first, count, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, it) for it in halves))


@_operation(lambda like: types.int16 if like == types.uint8 else types.float32)
def zero_weight(_builder: Any, like: Any) -> Any:
    """Of the type that `blend` takes."""
    return _SHORT(0) if like.type == _BYTE else _FLOAT(0)


@_operation(types.void)
def blend(
    builder: Any, target: Any, source: Any, stride: Any, weights: Any, taps: Any, like: Any
) -> None:
    """Write the weighted sum of `taps` rows of LANES bytes."""
    if like.type == _BYTE:
        line = _sum_of_bytes(builder, source, stride, weights, taps)
    else:
        line = _sum_of_levels(builder, source, stride, weights, taps, like.type)
    builder.store(line, _at(builder, target, line.type), align=1)


def _sum_of_levels(
    builder: Any, source: Any, stride: Any, weights: Any, taps: Any, kind: Any
) -> Any:
    """Weights are float32, so in float64 each product is exact, and a flat image stays flat."""
    count = LANES // _LEVEL_BYTES[kind]
    line, doubles = ir.VectorType(kind, count), ir.VectorType(_DOUBLE, count)
    widen = builder.fpext if kind == _FLOAT else builder.uitofp
    total = cgutils.alloca_once_value(builder, doubles([0.0 if kind == _FLOAT else 0.5] * count))
    with cgutils.for_range(builder, taps) as tap:
        weight = builder.load(builder.gep(_at(builder, weights, _FLOAT), [tap.index]))
        with builder.if_then(builder.fcmp_ordered("!=", weight, _FLOAT(0))):  # 0 * NaN is NaN.
            row = builder.load(
                _at(builder, _row(builder, source, stride, tap.index), line), align=1
            )
            share = _spread(builder, builder.fpext(weight, _DOUBLE), count)
            term = builder.fmul(widen(row, doubles), share)
            builder.store(builder.fadd(builder.load(total), term), total)
    if kind == _FLOAT:
        return builder.fptrunc(builder.load(total), line)
    levels = builder.fptosi(builder.load(total), ir.VectorType(_INT, count))
    return builder.trunc(_clip(builder, levels, 65535), line)


def _sum_of_bytes(builder: Any, source: Any, stride: Any, weights: Any, taps: Any) -> Any:
    """Rows go in pairs. Weights are fixed-point int16, and a zero follows an odd number of them."""
    line, shorts = ir.VectorType(_BYTE, LANES), ir.VectorType(_SHORT, LANES // 2)
    half, whole = _ints([1 << (WEIGHT_BITS - 1)] * (LANES // 4)), taps.type
    totals = [cgutils.alloca_once_value(builder, half) for _ in range(4)]
    last = builder.sub(taps, whole(1))
    with cgutils.for_range_slice(builder, whole(0), taps, whole(2)) as (tap, _):
        following = builder.select(
            builder.icmp_signed("<", tap, last), builder.add(tap, whole(1)), tap
        )
        rows = [
            builder.load(_at(builder, _row(builder, source, stride, at), line), align=1)
            for at in (tap, following)
        ]
        pair = builder.load(_at(builder, _row(builder, weights, whole(2), tap), _INT), align=2)
        pairs = builder.bitcast(_spread(builder, pair, LANES // 4), shorts)
        quarters = [it for both in _zip(builder, *rows) for it in _zip(builder, both, line(None))]
        for total, quarter in zip(totals, quarters, strict=True):
            term = _pair_products(builder, builder.bitcast(quarter, shorts), pairs)
            builder.store(builder.add(builder.load(total), term), total)
    levels = [builder.ashr(builder.load(it), _ints([WEIGHT_BITS] * (LANES // 4))) for it in totals]
    halves = [_clip(builder, _narrow(builder, *levels[at : at + 2]), 255) for at in (0, 2)]
    return _narrow(builder, *halves)


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    """Transpose each square, TILE bytes wide, by interleaving the upper lines with the lower."""
    half = len(lines) // 2
    for _ in range(half.bit_length()):
        lines = [it for y in range(half) for it in _zip(builder, lines[y], lines[y + half])]
    return lines


def _vector(like: Any, size: int) -> Any:
    """The type for `size` bytes of levels."""
    return ir.VectorType(like.type, size // _LEVEL_BYTES[like.type])


def _tile_rows(builder: Any, address: Any, stride: Any, y: int, like: Any) -> list[Any]:
    """Pointers to row `y` of each square in a strip."""
    part = _vector(like, TILE)
    return [
        _at(builder, _row(builder, address, stride, stride.type(row)), part)
        for row in range(y, _vector(like, LANES).count, part.count)
    ]


def _line(builder: Any, address: Any, index: int, like: Any) -> Any:
    return builder.gep(_at(builder, address, _vector(like, LANES)), [_INT(index)])


@_operation(types.void)
def columns_to_lines(builder: Any, target: Any, source: Any, stride: Any, like: Any) -> None:
    """Transpose a strip that is TILE bytes wide into adjacent lines of LANES bytes."""
    lines = []
    for y in range(_vector(like, TILE).count):
        parts = [builder.load(it, align=1) for it in _tile_rows(builder, source, stride, y, like)]
        while len(parts) > 1:
            both = _ints(list(range(2 * parts[0].type.count)))
            parts = [
                builder.shuffle_vector(*parts[at : at + 2], both) for at in range(0, len(parts), 2)
            ]
        lines += parts
    for x, line in enumerate(_transposed(builder, lines)):
        builder.store(line, _line(builder, target, x, like), align=1)


@_operation(types.void)
def lines_to_columns(builder: Any, target: Any, stride: Any, source: Any, like: Any) -> None:
    """The reverse of `columns_to_lines`."""
    side = _vector(like, TILE).count
    lines = [builder.load(_line(builder, source, x, like), align=1) for x in range(side)]
    for y, line in enumerate(_transposed(builder, lines)):
        for at, row in enumerate(_tile_rows(builder, target, stride, y, like)):
            part = _ints(list(range(at * side, (at + 1) * side)))
            builder.store(builder.shuffle_vector(line, line, part), row, align=1)


def _converter(lanes: int) -> Any:
    def convert(
        builder: Any,
        target: Any,
        source: Any,
        like: Any,
        invert: Any,
        mean: Any,
        std: Any,
        *span: Any,
    ) -> None:
        """Write (unit, or 1 minus that, - mean) / std with the bits that torch gives.

        The unit is level / 255, or with a `span` of a start and a length (level - start) / length.
        """
        floats = ir.VectorType(_FLOAT, lanes)
        level = builder.load(_at(builder, source, ir.VectorType(like.type, lanes)), align=1)
        if like.type != _FLOAT:
            level = builder.uitofp(level, floats)

        def signed(factor: Any) -> Any:
            return _spread(builder, builder.select(invert, builder.fneg(factor), factor), lanes)

        if span:
            shifted = builder.fsub(level, _spread(builder, span[0], lanes))
            unit = builder.fdiv(shifted, signed(span[1]))
        else:  # The first product is exact, so a CPU may fuse it with the sum.
            kind, name = ir.FunctionType(floats, [floats] * 3), f"llvm.fmuladd.v{lanes}f32"
            multiply_add = cgutils.get_or_insert_function(builder.module, kind, name)
            rest = builder.fmul(level, signed(_FLOAT(_LOW)))
            unit = builder.call(multiply_add, [level, signed(_FLOAT(_HIGH)), rest])
        origin = builder.select(invert, _FLOAT(1), _FLOAT(-0.0))  # Adding -0.0 changes no bit.
        value = builder.fadd(unit, _spread(builder, origin, lanes))
        out = _at(builder, target, floats)
        is_identity = builder.and_(
            builder.fcmp_ordered("==", mean, mean.type(0)),
            builder.fcmp_ordered("==", std, std.type(1)),
        )
        with builder.if_else(is_identity) as (plain, normalised):
            with plain:
                builder.store(value, out, align=1)
            with normalised:
                shifted = builder.fsub(value, _spread(builder, mean, lanes))
                builder.store(builder.fdiv(shifted, _spread(builder, std, lanes)), out, align=1)

    return _operation(types.void)(convert)


convert_tile, convert_one = _converter(TILE), _converter(1)
