"""Affine warps within the frame. Their target may be their source.

A matrix `(a, b, c, d, e, f)` says that the pixel whose centre lies `x` right of the frame's
centre and `y` below it shows the point `(a x + b y + c, d x + e y + f)` from the top left corner.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from batchwright.compiled.loops import Loop, loop
from batchwright.compiled.vectors import (
    LANES,
    any_of,
    convert,
    floor,
    gather,
    lanes,
    load,
    load_rgb,
    maximum,
    minimum,
    multiply_add,
    store,
    store_rgb,
    where,
)

_MARGIN = 2  # Copies of the edge pixels, so that no filter has to look for the edge.


def floats(levels: Any) -> Any:
    return convert(levels, np.float32)


def _words(levels: Any) -> Any:
    return convert(levels, np.int32)


class _Words(NamedTuple):
    """How levels lie in the 32-bit words that a warp reads, one for each pixel.

    A channel's `shift` is its place in a word, in bits.
    """

    dtype: Any
    channels: int
    pack_row: Callable[..., None]
    unpack_row: Callable[..., None]
    word: Callable[..., Any]
    level: Callable[..., Any]
    clipped: Callable[..., Any]
    with_level: Callable[..., Any]


def _pack_bytes(line: Any, source: Any, y: int, first: int, count: int) -> None:
    _, width, channels = source.shape
    if channels == 3:
        for x in range(0, width, LANES):
            red, green, blue = load_rgb(source, 3 * (y * width + x))
            store(line, _MARGIN + x, _words(red) | _words(green) << 8 | _words(blue) << 16)
    elif channels == 1:
        for x in range(0, width, LANES):
            store(line, _MARGIN + x, _words(load(source, y * width + x)))
    else:
        for x in range(width):
            line[_MARGIN + x] = _word(source[y, x], first, count)


def _word(levels: Any, first: int, count: int) -> int:
    word = 0
    for channel in range(count):
        word |= np.int64(levels[min(first + channel, len(levels) - 1)]) << 8 * channel  # type: ignore[assignment]
    return word


def _unpack_bytes(line: Any, target: Any, y: int, first: int, count: int) -> None:
    """What spills past this row is written again with the next."""
    _, width, channels = target.shape
    if channels == 3:
        for x in range(0, width, LANES):
            words = load(line, x)
            red, green = convert(words, np.uint8), convert(words >> 8, np.uint8)
            store_rgb(target, 3 * (y * width + x), red, green, convert(words >> 16, np.uint8))
    elif channels == 1:
        for x in range(0, width, LANES):
            store(target, y * width + x, convert(load(line, x), np.uint8))
    else:
        for x in range(width):
            for channel in range(count):
                target[y, x, first + channel] = line[x] >> 8 * channel


def _byte(words: Any, shift: int) -> Any:
    return words & 255 << shift  # It is weighed where it lies in the word, which saves shifts.


def _clipped_byte(level: Any, shift: int) -> Any:
    return minimum(maximum(level, 0), 255 << shift)


def _with_byte(words: Any, level: Any, shift: int) -> Any:
    return words | _byte(_words(level + (1 << shift) / 2), shift)


def _pack_channel(line: Any, source: Any, y: int, first: int, _count: int) -> None:
    for x in range(source.shape[1]):
        line[_MARGIN + x] = source[y, x, first]


def _unpack_channel(line: Any, target: Any, y: int, first: int, _count: int) -> None:
    for x in range(target.shape[1]):
        target[y, x, first] = line[x]


def _channel(levels: Any, first: int, _count: int) -> Any:
    return levels[min(first, len(levels) - 1)]


def _as_it_is(level: Any, _shift: int) -> Any:
    return level


def _as_float(_word: Any, level: Any, _shift: int) -> Any:
    return floats(level)


def _as_uint16(_word: Any, level: Any, _shift: int) -> Any:
    return floats(floor(minimum(maximum(level, 0), 65535) + 0.5))


_ONE_FLOAT = (np.float32, 1, _pack_channel, _unpack_channel, _channel, _as_it_is, _as_it_is)
_WORDS = {
    "uint8": _Words(
        np.int32, 3, _pack_bytes, _unpack_bytes, _word, _byte, _clipped_byte, _with_byte
    ),
    "uint16": _Words(*_ONE_FLOAT, _as_uint16),
    "float32": _Words(*_ONE_FLOAT, _as_float),
}


def _place(words: Any, u: Any, v: Any) -> Any:
    return (_words(v) + _MARGIN) * words.shape[1] + _words(u) + _MARGIN


def _between(first: Any, second: Any, share: Any) -> Any:
    return convert(first, np.float64) * (1 - share) + convert(second, np.float64) * share


def cubic_weights(near: Any) -> Any:
    """Those of Pillow's `transform`, which are sharper (a = -1) than those of its `resize`."""
    far = 1 - near
    before, after = near * far * far, near * near * far
    return 0 - before, far + before, near + after, 0 - after


def weighted(four: Any, weights: Any) -> Any:
    summed = multiply_add(floats(four[1]), weights[1], floats(four[0]) * weights[0])
    summed = multiply_add(floats(four[2]), weights[2], summed)
    return multiply_add(floats(four[3]), weights[3], summed)


def _sampler(interpolation: str, layout: _Words) -> Callable[..., Any]:
    """Give a function that finds the words which lie at some points."""
    dtype, level, clipped, with_level = (
        layout.dtype,
        layout.level,
        layout.clipped,
        layout.with_level,
    )

    def nearest(words: Any, u: Any, v: Any, _count: int) -> Any:
        return gather(words, _place(words, u, v), 1)[0]

    def bilinear(words: Any, u: Any, v: Any, count: int) -> Any:
        u, v = maximum(u - 0.5, 0), maximum(v - 0.5, 0)
        at, right, below = _place(words, u, v), u - floor(u), v - floor(v)
        (a, b), (c, d) = gather(words, at, 2), gather(words, at + words.shape[1], 2)
        result = convert(0, dtype)
        for shift in range(0, 8 * count, 8):
            upper = _between(level(a, shift), level(b, shift), right)
            lower = _between(level(c, shift), level(d, shift), right)
            result = with_level(result, _between(upper, lower, below), shift)
        return result

    def along(four: Any, shift: int, weights: Any) -> Any:
        before = level(four[0], shift), level(four[1], shift)
        after = level(four[2], shift), level(four[3], shift)
        return weighted(before + after, weights)

    def bicubic(words: Any, u: Any, v: Any, count: int) -> Any:
        left, top, stride = floor(u - 0.5), floor(v - 0.5), words.shape[1]
        across, down = cubic_weights(floats(u - 0.5 - left)), cubic_weights(floats(v - 0.5 - top))
        at = _place(words, left, top) - 1
        first, second = gather(words, at - stride, 4), gather(words, at, 4)
        third, fourth = gather(words, at + stride, 4), gather(words, at + 2 * stride, 4)
        result = convert(0, dtype)
        for shift in range(0, 8 * count, 8):
            upper = along(first, shift, across), along(second, shift, across)
            lower = along(third, shift, across), along(fourth, shift, across)
            result = with_level(result, clipped(weighted(upper + lower, down), shift), shift)
        return result

    return {"nearest": nearest, "bilinear": bilinear, "bicubic": bicubic}[interpolation]


def warper(interpolation: str, pixel_type: str = "uint8") -> Callable[..., None]:
    """Give the warp for one interpolation and type, so that the others need not be compiled."""
    layout = _WORDS[pixel_type]
    dtype, at_once, pack_row, unpack_row, word = layout[:5]
    sample = _sampler(interpolation, layout)

    def pack(source: Any, first: int, count: int) -> Any:
        height, width, _ = source.shape
        words = np.empty((height + 2 * _MARGIN, width + 2 * _MARGIN + LANES), dtype)
        for row in range(len(words)):
            line = words[row]
            pack_row(line, source, min(max(row - _MARGIN, 0), height - 1), first, count)
            for x in range(_MARGIN):
                line[x], line[_MARGIN + width + x] = line[_MARGIN], line[_MARGIN + width - 1]
        return words

    def warp(source: Any, target: Any, matrix: Any, fill: Any) -> None:
        height, width, channels = source.shape
        a, b, c, d, e, f = matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5]
        line = np.empty(width + LANES, dtype)
        for first in range(0, channels, at_once):
            count = min(channels - first, at_once)
            words, outside = pack(source, first, count), convert(word(fill, first, count), dtype)
            for y in range(height):
                down = y + 0.5 - height / 2
                for x in range(0, width, LANES):
                    across = convert(lanes(), np.float64) + (x + 0.5 - width / 2)
                    u, v = across * a + b * down + c, across * d + e * down + f
                    inside, shown = (u >= 0) & (u < width) & (v >= 0) & (v < height), outside
                    if any_of(inside):
                        u, v = where(inside, u, 0), where(inside, v, 0)
                        shown = where(inside, sample(words, u, v, count), outside)
                    store(line, x, shown)
                unpack_row(line, target, y, first, count)

    return warp


@cache
def warp_loop(interpolation: str, pixel_type: str) -> Loop:
    return loop(warper(interpolation, pixel_type), any_type=True)
