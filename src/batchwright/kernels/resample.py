"""Antialiased scaling with Pillow's filters, with weights that give every CPU the same bits.

Both passes blend whole lines of LANES bytes, so the one across works on transposed strips. At an
edge, a block overlaps the one before it rather than overruns.
"""

import math
from typing import Any

import numpy as np

from batchwright import image_table as g
from batchwright.kernels import helper
from batchwright.kernels.simd import (
    LANES,
    TILE,
    WEIGHT_BITS,
    address_of,
    blend,
    columns_to_lines,
    copy_bytes,
    keep_until_here,
    levels_at,
    lines_to_columns,
    prefetch,
    size_of,
    zero_weight,
)

_ROWS_AHEAD = 4
_STEPS = 1 << 22  # In a float weight of 1. Every such fraction up to 4 is a float32.


@helper
def _filter(interpolation: int, distance: float) -> float:
    x = abs(distance)
    if interpolation == g.BILINEAR:
        return max(1 - x, 0.0)
    if interpolation == g.BICUBIC:
        if x < 1:
            return (1.5 * x - 2.5) * x * x + 1
        return -0.5 * (((x - 5) * x + 8) * x - 4) if x < 2 else 0.0
    if x == 0:
        return 1.0
    angle = math.pi * x
    return 3 * math.sin(angle) * math.sin(angle / 3) / (angle * angle) if x < 3 else 0.0


@helper
def taps(size: int, scaled: int, start: int, count: int, interpolation: int, like: Any) -> Any:
    """For `count` outputs from `start`: the first input, the number of inputs, their weights."""
    step = size / scaled
    blur = max(step, 1.0)
    reach = blur * interpolation  # The codes of the filters are their radii.
    spans = np.empty((count, 2), np.int64)
    weights = np.zeros((count, 2 * math.ceil(reach) + 2), type(zero_weight((like,))))
    steps, unit = (1 << WEIGHT_BITS, 1.0) if size_of((like,)) == 1 else (_STEPS, 1 / _STEPS)
    exact = np.empty(weights.shape[1])
    if interpolation == g.NEAREST:
        centre = step / 2
        for index in range(start + count):  # Summed, not multiplied, to round as Pillow does.
            if index >= start:
                spans[index - start, 0], spans[index - start, 1] = min(int(centre), size - 1), 1
            centre += step
        return spans, weights
    for index in range(count):
        centre = (start + index + 0.5) * step
        first = max(int(centre - reach + 0.5), 0)
        length = min(int(centre + reach + 0.5), size) - first
        total = 0.0
        for tap in range(length):
            total += _filter(interpolation, (first + tap + 0.5 - centre) / blur)
            exact[tap] = total
        given = 0
        for tap in range(length):  # Rounding the running sum keeps a flat image flat.
            due = math.floor(exact[tap] * (steps / total) + 0.5)
            weights[index, tap] = (due - given) * unit
            given = due
        spans[index, 0], spans[index, 1] = first, length
    return spans, weights


@helper
def pick_nearest(
    target: int, stride: int, address: int, image: Any, rows: Any, columns: Any, like: Any
) -> None:
    channels, size = image[g.CHANNELS], size_of((like,))
    step = image[g.PIXEL_STRIDE] // size
    for y in range(len(rows)):
        line = target + y * stride
        if y and rows[y, 0] == rows[y - 1, 0]:
            copy_bytes((line, line - stride, len(columns) * channels * size))
            continue
        out = levels_at((line, like))
        source = levels_at((address + rows[y, 0] * image[g.ROW_STRIDE], like))
        for x in range(len(columns)):
            at = columns[x, 0] * step
            if channels == 3:  # Spelled out, so that LLVM unrolls it.
                for channel in range(3):
                    out[3 * x + channel] = source[at + channel]
                continue
            if channels == 1:
                out[x] = source[at]
                continue
            for channel in range(channels):
                out[x * channels + channel] = source[at + channel]


@helper
def scale_down(
    target: int, stride: int, source: int, source_stride: int, size: int, down: Any, like: Any
) -> None:
    """Scale vertically. Rows have `size` bytes, and on both sides room for at least LANES."""
    (spans, weights), size = down, max(size, LANES)
    first_weights, step = address_of(weights), weights.strides[0]
    for y in range(len(spans)):
        out, line = target + y * stride, source + (spans[y, 0] - spans[0, 0]) * source_stride
        count = spans[y, 1]
        for block in range(0, size, LANES):
            x = min(block, size - LANES)
            prefetch((line + (count + _ROWS_AHEAD) * source_stride + x,))
            prefetch((line + (count + _ROWS_AHEAD + 1) * source_stride + x,))
            blend((out + x, line + x, source_stride, first_weights + y * step, count, like))


@helper
def scale_across(
    target: int,
    stride: int,
    source: int,
    source_stride: int,
    rows: int,
    channels: int,
    across: Any,
    like: Any,
) -> None:
    """Scale horizontally. Both sides have room for at least LANES rows of LANES bytes."""
    size = size_of((like,))
    high, tile = LANES // size, TILE // size  # In levels: a strip's height, and a tile's width.
    (spans, weights), rows = across, max(rows, high)
    first_weights, step = address_of(weights), weights.strides[0]
    wide, narrow = max(extent(spans) * channels, tile), max(len(spans) * channels, tile)
    scratch = np.empty((wide + narrow + 1) * LANES, np.uint8)
    lines = aligned(scratch)
    scaled = lines + wide * LANES
    for strip in range(0, rows, high):
        top = min(strip, rows - high)
        for block in range(0, wide, tile):
            x = min(block, wide - tile)
            corner = source + top * source_stride + x * size
            columns_to_lines((lines + x * LANES, corner, source_stride, like))
        # The next strip is fetched bit by bit, while the arithmetic leaves the memory idle.
        ahead, fetched = min(high, rows - top - high), 0
        for x in range(len(spans)):
            while fetched * len(spans) < ahead * (x + 1):
                for at in range(0, wide * size + LANES - 1, LANES):
                    prefetch((source + (top + high + fetched) * source_stride + at,))
                fetched += 1
            line, count = lines + (spans[x, 0] - spans[0, 0]) * channels * LANES, spans[x, 1]
            for at in range(0, channels * LANES, LANES):
                out = scaled + x * channels * LANES + at
                blend((out, line + at, channels * LANES, first_weights + x * step, count, like))
        for block in range(0, narrow, tile):
            x = min(block, narrow - tile)
            lines_to_columns((target + top * stride + x * size, stride, scaled + x * LANES, like))
    keep_until_here(scratch)


@helper
def extent(spans: Any) -> Any:
    """How many inputs lie between the first that the spans use and the last."""
    return spans[-1, 0] + spans[-1, 1] - spans[0, 0]


@helper
def aligned(block: Any) -> Any:
    """The first address in a block at which a line does not straddle two cache lines."""
    return address_of(block) + -address_of(block) % LANES
