"""The vector operations that LLVM does not find by itself, as portable IR.

Each takes plain integer addresses and checks no bounds.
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
# x * HIGH is exact, so x * HIGH + x * LOW rounds to the float32 x / 255 without a division.
_HIGH, _LOW = 257 / 65536, 1 / 255 - 257 / 65536


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an IR emitter callable from kernels, with its arguments in one tuple."""

    def wrap(emit: Callable[..., Any]) -> Any:
        def typed(_context: Any, arguments: Any) -> Any:
            def generate(_target: Any, builder: Any, _signature: Any, values: Any) -> Any:
                return emit(builder, *cgutils.unpack_tuple(builder, values[0]))

            widened = [types.int64 if isinstance(it, types.Integer) else it for it in arguments]
            return result(types.Tuple(widened)), generate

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


@_operation(types.CPointer(types.uint8))
def bytes_at(builder: Any, address: Any) -> Any:
    return _at(builder, address, _BYTE)


@_operation(types.CPointer(types.float32))
def floats_at(builder: Any, address: Any) -> Any:
    return _at(builder, address, ir.FloatType())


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


def _clip(builder: Any, levels: Any) -> Any:
    for beyond, bound in (("<", 0), (">", 255)):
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


@_operation(types.void)
def blend(builder: Any, target: Any, source: Any, stride: Any, weights: Any, taps: Any) -> None:
    """Write the weighted sum of `taps` rows of LANES bytes, taking the rows in pairs.

    Weights are fixed-point int16, and an odd number of them is followed by a zero.
    """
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
    halves = [_clip(builder, _narrow(builder, *levels[at : at + 2])) for at in (0, 2)]
    builder.store(_narrow(builder, *halves), _at(builder, target, line), align=1)


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    """Transpose each square of TILE bytes, by interleaving the upper lines with the lower."""
    for _ in range(4):
        lines = [
            it for y in range(TILE // 2) for it in _zip(builder, lines[y], lines[y + TILE // 2])
        ]
    return lines


def _tile_rows(builder: Any, address: Any, stride: Any, y: int) -> list[Any]:
    """Pointers to row `y` of each square in a column of LANES rows."""
    return [
        _at(builder, _row(builder, address, stride, stride.type(row)), ir.VectorType(_BYTE, TILE))
        for row in range(y, LANES, TILE)
    ]


def _line(builder: Any, address: Any, index: int) -> Any:
    return builder.gep(_at(builder, address, ir.VectorType(_BYTE, LANES)), [_INT(index)])


@_operation(types.void)
def columns_to_lines(builder: Any, target: Any, source: Any, stride: Any) -> None:
    """Transpose LANES rows of TILE bytes into TILE adjacent lines of LANES bytes."""
    lines = []
    for y in range(TILE):
        parts = [builder.load(it, align=1) for it in _tile_rows(builder, source, stride, y)]
        while len(parts) > 1:
            both = _ints(list(range(2 * parts[0].type.count)))
            parts = [
                builder.shuffle_vector(*parts[at : at + 2], both) for at in range(0, len(parts), 2)
            ]
        lines += parts
    for x, line in enumerate(_transposed(builder, lines)):
        builder.store(line, _line(builder, target, x), align=1)


@_operation(types.void)
def lines_to_columns(builder: Any, target: Any, stride: Any, source: Any) -> None:
    """The reverse of `columns_to_lines`."""
    lines = [builder.load(_line(builder, source, x), align=1) for x in range(TILE)]
    for y, line in enumerate(_transposed(builder, lines)):
        for at, row in enumerate(_tile_rows(builder, target, stride, y)):
            part = _ints(list(range(at * TILE, (at + 1) * TILE)))
            builder.store(builder.shuffle_vector(line, line, part), row, align=1)


def _converter(lanes: int) -> Any:
    def convert(builder: Any, target: Any, source: Any, invert: Any, mean: Any, std: Any) -> None:
        """Write (pixel / 255, or 1 minus that, - mean) / std with the bits that torch gives."""
        floats = ir.VectorType(ir.FloatType(), lanes)
        pixels = builder.load(_at(builder, source, ir.VectorType(_BYTE, lanes)), align=1)
        level = builder.uitofp(pixels, floats)
        unit = builder.fadd(
            *(builder.fmul(level, floats([part] * lanes)) for part in (_HIGH, _LOW))
        )
        value = builder.select(invert, builder.fsub(floats([1.0] * lanes), unit), unit)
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
