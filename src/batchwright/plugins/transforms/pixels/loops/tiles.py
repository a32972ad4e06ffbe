"""The format `blocks` of `compress`: tiles of 8 x 16 pixels, each in a fixed number of bytes.

Colour is split into luma, and two chroma planes of half the size (YCoCg). A block of 4 x 4 values
keeps its lowest and highest level, and for each value a step between them: 3 bits for luma and 2
for chroma. A vector is one row of a tile, with the two chroma planes in alternate lanes.

| bytes | what they hold |
| 0-31 | for the upper and lower luma blocks, the low 8 of each column's 12 bits of steps |
| 32-47 | the high 4 of both |
| 48-63 | for each column of blocks, the upper block's two levels and the lower's |
| 64-79 | the chroma steps, which a grey tile lacks |
| 80-87 | for each column of chroma blocks, the low level of both planes and then the high |

Levels are worked on as int16, in 32nds. Decoding a tile needs no other tile.
"""

from typing import Any

import numpy as np

from batchwright import compiled
from batchwright.compiled.vectors import (
    LANES,
    convert,
    lanes,
    load,
    load_rgb,
    maximum,
    minimum,
    shuffle,
    store,
    store_rgb,
    where,
)
from batchwright.plugins.transforms.pixels.loops.colour import shorts

_NO_CHROMA = 128 << 5


def _bytes(vector: Any) -> Any:
    return convert(vector, np.uint8)


def _whole(level: Any) -> Any:
    return minimum(maximum((level + 16) >> 5, 0), 255)


def _swapped(vector: Any, distance: int) -> Any:
    return shuffle(vector, lanes() ^ distance)


def _stride(low: Any, high: Any, bits: int) -> Any:
    """A seventh or a third of the way between two whole levels, in 32nds."""
    span = high - low
    whole, fraction = (4, 73) if bits == 3 else (10, 85)
    return span * whole + ((span * fraction + 64) >> 7)


def _step(level: Any, low: Any, stride: Any, bits: int) -> Any:
    """The nearest step, by long division."""
    rest, step = level - (low << 5) + (stride >> 1), convert(0, np.int16)
    for bit in range(bits - 1, -1, -1):
        fits = rest >= stride << bit
        rest, step = where(fits, rest - (stride << bit), rest), where(fits, step | 1 << bit, step)
    return step


def _blocks(rows: Any, bits: int, apart: int) -> Any:
    """The levels and steps of four rows, in which a block's values lie `apart` lanes apart."""
    low = minimum(minimum(rows[0], rows[1]), minimum(rows[2], rows[3]))
    high = maximum(maximum(rows[0], rows[1]), maximum(rows[2], rows[3]))
    low, high = minimum(low, _swapped(low, apart)), maximum(high, _swapped(high, apart))
    low = _whole(minimum(low, _swapped(low, 2 * apart)))
    high = _whole(maximum(high, _swapped(high, 2 * apart)))
    stride, steps = _stride(low, high, bits), convert(0, np.int16)
    for row in range(4):
        steps |= _step(rows[row], low, stride, bits) << bits * row
    return low, high, steps


def _row(source: Any, y: int, x: int) -> Any:
    """Luma, and half of each pixel's share of its chroma. The image's edges are repeated."""
    height, width, channels = source.shape
    at = (min(y, height - 1) * width + x) * channels
    if channels == 1:
        red = green = blue = load(source, at)
    else:
        red, green, blue = load_rgb(source, at)
    ends, middle = shorts(red) + shorts(blue), shorts(green) << 1
    luma, orange, lime = (ends + middle) << 3, (shorts(red) - shorts(blue)) << 1, middle - ends
    if x + LANES > width:
        inside = minimum(lanes(), width - 1 - x)
        luma, orange, lime = shuffle(luma, inside), shuffle(orange, inside), shuffle(lime, inside)
    is_even = lanes() & 1 == 0
    return luma, where(is_even, orange, lime) + _swapped(where(is_even, lime, orange), 1)


@compiled.loop
def encode(source: Any, target: Any) -> None:
    """`target` is rows of tiles x tiles x bytes."""
    luma, chroma = np.empty((8, LANES), np.int16), np.empty((8, LANES), np.int16)
    for band in range(target.shape[0]):
        for column in range(target.shape[1]):
            for y in range(8):
                one, other = _row(source, 8 * band + y, LANES * column)
                store(luma, y * LANES, one)
                store(chroma, y * LANES, other)
            at = (band * target.shape[1] + column) * target.shape[2]
            _write_luma(luma, target, at)
            if source.shape[2] == 3:
                _write_chroma(chroma, target, at + 64)


def _four(rows: Any, first: int, apart: int) -> Any:
    at, step = first * LANES, apart * LANES
    return (
        load(rows, at),
        load(rows, at + step),
        load(rows, at + 2 * step),
        load(rows, at + 3 * step),
    )


def _write_luma(rows: Any, target: Any, at: int) -> None:
    upper, lower = _blocks(_four(rows, 0, 1), 3, 1), _blocks(_four(rows, 4, 1), 3, 1)
    store(target, at, _bytes(upper[2]))
    store(target, at + 16, _bytes(lower[2]))
    store(target, at + 32, _bytes(upper[2] >> 8 | lower[2] >> 8 << 4))
    is_low, is_upper = lanes() & 1 == 0, lanes() & 2 == 0
    ends = where(is_upper, where(is_low, upper[0], upper[1]), where(is_low, lower[0], lower[1]))
    store(target, at + 48, _bytes(ends))


def _write_chroma(rows: Any, target: Any, at: int) -> None:
    even, odd = _four(rows, 0, 2), _four(rows, 1, 2)
    means = (
        ((even[0] + odd[0]) << 1) + _NO_CHROMA,
        ((even[1] + odd[1]) << 1) + _NO_CHROMA,
        ((even[2] + odd[2]) << 1) + _NO_CHROMA,
        ((even[3] + odd[3]) << 1) + _NO_CHROMA,
    )
    low, high, steps = _blocks(means, 2, 2)
    ends = shuffle(where(lanes() & 2 == 0, low, high), (lanes() & 3) | (lanes() & 4) << 1)
    store(target, at + 8, _bytes(ends))  # Its first half is overwritten next.
    store(target, at, _bytes(steps))


@compiled.loop
def decode(source: Any, target: Any, first: int) -> None:
    """Fill `target`, which is whole tiles, from the tiles of each row that start at `first`."""
    width, channels = target.shape[1:]
    for band in range(source.shape[0]):
        for x in range(0, width, LANES):
            at = (band * source.shape[1] + first + x // LANES) * source.shape[2]
            out = (8 * band * width + x) * channels
            upper, lower = _read_luma(source, at)
            if channels == 3:
                _draw_colours(target, out, upper, lower, _read_chroma(source, at + 64))
                continue
            for y in range(4):
                store(target, out + y * width, _pixels(_levels(upper, y, 3)))
                store(target, out + (y + 4) * width, _pixels(_levels(lower, y, 3)))


def _read_luma(source: Any, at: int) -> Any:
    ends, tops = shorts(load(source, at + 48)), shorts(load(source, at + 32))
    upper = shorts(load(source, at)) | tops << 8
    lower = shorts(load(source, at + 16)) | tops >> 4 << 8
    low, high = shuffle(ends, lanes() & 14), shuffle(ends, lanes() | 1)
    stride, own = _stride(low, high, 3), lanes() & 12
    return (
        (shuffle(low << 5, own), shuffle(stride, own), upper),
        (shuffle(low << 5, own | 2), shuffle(stride, own | 2), lower),
    )


def _read_chroma(source: Any, at: int) -> Any:
    ends, places = shorts(load(source, at + 8)), 8 | lanes() >> 3 << 2 | lanes() & 1
    low, high = shuffle(ends, places), shuffle(ends, places + 2)
    return (low << 5) - _NO_CHROMA, _stride(low, high, 2), shorts(load(source, at))


def _levels(blocks: Any, row: int, bits: int) -> Any:
    low, stride, steps = blocks
    return low + (steps >> bits * row & (1 << bits) - 1) * stride


def _pixels(levels: Any) -> Any:
    return _bytes(_whole(levels))


def _towards(own: Any, nearest: Any) -> Any:
    """Chroma is enlarged linearly: a pixel has 3/4 of its own value and 1/4 of the next nearest."""
    return own + ((nearest - own) >> 2)


def _planes(chroma: Any, row: int) -> Any:
    """One row of both chroma planes, at full width."""
    levels, own = _levels(chroma, row, 2), lanes() & 14
    nearest = minimum(maximum(lanes() + ((lanes() & 1) << 1) - 1, 0), LANES - 1) & 14
    return (
        _towards(shuffle(levels, own), shuffle(levels, nearest)),
        _towards(shuffle(levels, own | 1), shuffle(levels, nearest | 1)),
    )


def _draw_colours(target: Any, out: int, upper: Any, lower: Any, chroma: Any) -> None:
    """Spelled out, since a loop over the rows would take half as long again."""
    a, b, c, d = _planes(chroma, 0), _planes(chroma, 1), _planes(chroma, 2), _planes(chroma, 3)
    _draw_row(target, out, 0, upper, a, a)
    _draw_row(target, out, 1, upper, a, b)
    _draw_row(target, out, 2, upper, b, a)
    _draw_row(target, out, 3, upper, b, c)
    _draw_row(target, out, 4, lower, c, b)
    _draw_row(target, out, 5, lower, c, d)
    _draw_row(target, out, 6, lower, d, c)
    _draw_row(target, out, 7, lower, d, d)


def _draw_row(target: Any, out: int, y: int, blocks: Any, own: Any, nearest: Any) -> None:
    luma = _levels(blocks, y & 3, 3)
    orange, lime = _towards(own[0], nearest[0]), _towards(own[1], nearest[1])
    red, green, blue = luma - lime + orange, luma + lime, luma - lime - orange
    store_rgb(target, out + 3 * y * target.shape[1], _pixels(red), _pixels(green), _pixels(blue))
