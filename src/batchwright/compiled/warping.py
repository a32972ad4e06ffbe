"""Affine warps within the frame. Their target may be their source.

A matrix `(a, b, c, d, e, f)` says that the pixel whose centre lies `x` right of the frame's
centre and `y` below it shows the point `(a x + b y + c, d x + e y + f)` from the top left corner.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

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
_PACKED = 3  # Channels in one int32 word, which is one read.


def floats(levels: Any) -> Any:
    return convert(levels, np.float32)


def _words(levels: Any) -> Any:
    return convert(levels, np.int32)


def _pack(source: Any, first: int, count: int) -> Any:
    """Some channels of an image as a word for each pixel, with a margin."""
    height, width, channels = source.shape
    words = np.empty((height + 2 * _MARGIN, width + 2 * _MARGIN + LANES), np.int32)
    for row in range(len(words)):
        y, line = min(max(row - _MARGIN, 0), height - 1), words[row]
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
        for x in range(_MARGIN):
            line[x], line[_MARGIN + width + x] = line[_MARGIN], line[_MARGIN + width - 1]
    return words


def _word(levels: Any, first: int, count: int) -> int:
    word = 0
    for channel in range(count):
        word |= np.int64(levels[min(first + channel, len(levels) - 1)]) << 8 * channel  # type: ignore[assignment]
    return word


def _unpack(line: Any, target: Any, y: int, first: int, count: int) -> None:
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


def _place(words: Any, u: Any, v: Any) -> Any:
    return (_words(v) + _MARGIN) * words.shape[1] + _words(u) + _MARGIN


def _nearest(words: Any, u: Any, v: Any, _count: int) -> Any:
    return gather(words, _place(words, u, v), 1)[0]


def _between(pair: Any, bits: int, share: Any) -> Any:
    first, second = convert(pair[0] & bits, np.float64), convert(pair[1] & bits, np.float64)
    return first * (1 - share) + second * share


def _bilinear(words: Any, u: Any, v: Any, count: int) -> Any:
    u, v = maximum(u - 0.5, 0), maximum(v - 0.5, 0)
    at, right, below = _place(words, u, v), u - floor(u), v - floor(v)
    upper, lower = gather(words, at, 2), gather(words, at + words.shape[1], 2)
    result = _words(0)
    for shift in range(0, 8 * count, 8):
        bits = 255 << shift  # A channel is weighed where it lies in the word, which saves shifts.
        level = _between(upper, bits, right) * (1 - below) + _between(lower, bits, right) * below
        result |= _words(level + (1 << shift) / 2) & bits
    return result


def cubic_weights(near: Any) -> Any:
    """Those of Pillow's `transform`, which are sharper (a = -1) than those of its `resize`."""
    far = 1 - near
    before, after = near * far * far, near * near * far
    return 0 - before, far + before, near + after, 0 - after


def weighted(four: Any, weights: Any) -> Any:
    summed = multiply_add(floats(four[1]), weights[1], floats(four[0]) * weights[0])
    summed = multiply_add(floats(four[2]), weights[2], summed)
    return multiply_add(floats(four[3]), weights[3], summed)


def _along(four: Any, bits: int, weights: Any) -> Any:
    return weighted((four[0] & bits, four[1] & bits, four[2] & bits, four[3] & bits), weights)


def _bicubic(words: Any, u: Any, v: Any, count: int) -> Any:
    left, top, stride = floor(u - 0.5), floor(v - 0.5), words.shape[1]
    across, down = cubic_weights(floats(u - 0.5 - left)), cubic_weights(floats(v - 0.5 - top))
    at = _place(words, left, top) - 1
    first, second = gather(words, at - stride, 4), gather(words, at, 4)
    third, fourth = gather(words, at + stride, 4), gather(words, at + 2 * stride, 4)
    result = _words(0)
    for shift in range(0, 8 * count, 8):
        bits = 255 << shift
        upper = _along(first, bits, across), _along(second, bits, across)
        lower = _along(third, bits, across), _along(fourth, bits, across)
        level = minimum(maximum(weighted(upper + lower, down), 0), bits)
        result |= _words(level + (1 << shift) / 2) & bits
    return result


def warper(interpolation: str) -> Callable[..., None]:
    """Give the warp for one interpolation, so that the others need not be compiled."""
    sample = {"nearest": _nearest, "bilinear": _bilinear, "bicubic": _bicubic}[interpolation]

    def warp(source: Any, target: Any, matrix: Any, fill: Any) -> None:
        height, width, channels = source.shape
        a, b, c, d, e, f = matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5]
        line = np.empty(width + LANES, np.int32)
        for first in range(0, channels, _PACKED):
            count = min(channels - first, _PACKED)
            words, outside = _pack(source, first, count), _words(_word(fill, first, count))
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
                _unpack(line, target, y, first, count)

    return warp


@cache
def warp_loop(interpolation: str) -> Loop:
    return loop(warper(interpolation))
