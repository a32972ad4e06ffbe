"""Loops in which a pixel depends on its neighbours. Their target may not be their source."""

import math
from typing import Any

import numpy as np

from batchwright import compiled
from batchwright.compiled.vectors import WIDE, convert, load_wide, multiply_add, store
from batchwright.compiled.warping import floats
from batchwright.plugins.transforms.pixels.loops.colour import blend, copy

_CACHE_LINE = 64
_SIGMAS = 3.5  # The weights further out add up to an eighth of a level.


def _shorts(image: Any, at: Any) -> Any:
    return convert(load_wide(image, at), np.uint16)


def sharpen(source: Any, target: Any, factor: Any) -> None:
    """Blend with a 3 x 3 smoothing that leaves the outermost pixels alone."""
    height, width, channels = source.shape
    stride = width * channels
    for at in range(stride, source.size - stride, WIDE):
        level = load_wide(source, at)
        summed = convert(level, np.uint16) * 4
        for row in (at - stride, at, at + stride):
            summed += _shorts(source, row - channels) + _shorts(source, row)
            summed += _shorts(source, row + channels)
        smooth = convert(floats(summed) * (1 / 13) + 0.5, np.int32)
        store(target, at, blend(level, floats(smooth), factor))
    for y in (0, height - 1):
        copy(source[y], target[y])
    for y in range(height):
        for channel in range(channels):
            target[y, 0, channel] = source[y, 0, channel]
            target[y, width - 1, channel] = source[y, width - 1, channel]


def _reflected(at: int, length: int) -> int:
    """The place that `at` shows when a line is mirrored about its end pixels, again and again."""
    while length > 1 and not 0 <= at < length:
        at = -at if at < 0 else 2 * (length - 1) - at
    return at if length > 1 else 0


def _half_kernel(sigma: float, radius: int) -> Any:
    """The weights from the centre outwards."""
    exact = np.empty(min(radius, int(_SIGMAS * sigma + 0.5)) + 1)
    exact[0] = summed = 1.0
    for at in range(1, len(exact)):
        exact[at] = math.exp(-0.5 * (at / sigma) * (at / sigma))
        summed += 2 * exact[at]
    weights = np.empty(len(exact), np.float32)
    for at in range(len(exact)):
        weights[at] = exact[at] / summed
    return weights


def _aligned(size: int) -> Any:
    """Floats that start on a cache line, since a load that crosses one takes twice as long."""
    memory = np.empty(size + _CACHE_LINE, np.float32)
    return memory[-np.int64(memory.ctypes.data) % _CACHE_LINE // 4 :]


def _blur_row(source: Any, y: int, weights: Any, line: Any, out: Any, to: int) -> None:
    """Blur one row along its length into floats, by way of a `line` with mirrored margins."""
    _, width, channels = source.shape
    stride, margin = width * channels, len(weights) * channels
    for x in range(0, stride, WIDE):
        store(line, margin + x, convert(load_wide(source, y * stride + x), np.int16))
    for tap in range(1, len(weights)):
        for x in (-tap, width - 1 + tap):
            for channel in range(channels):
                line[margin + x * channels + channel] = source[y, _reflected(x, width), channel]
    for x in range(0, stride, WIDE):
        at = margin + x
        summed = floats(load_wide(line, at)) * weights[0]
        for tap in range(1, len(weights)):
            pair = load_wide(line, at - tap * channels) + load_wide(line, at + tap * channels)
            summed = multiply_add(floats(pair), weights[tap], summed)
        store(out, to + x, summed)


@compiled.loop
def blur(source: Any, target: Any, sigma: float, radii: Any) -> None:
    height, width, channels = source.shape
    across, down = _half_kernel(sigma, radii[0]), _half_kernel(sigma, radii[1])
    stride, radius = width * channels, len(down) - 1
    length, slots = stride + -stride % WIDE, min(2 * radius + 1, height)
    line = np.zeros(length + 2 * len(across) * channels, np.int16)
    # The rows that are in reach take turns in the slots of `recent`.
    recent, starts = _aligned(slots * length), np.empty(height + 2 * radius, np.int64)
    for at in range(len(starts)):
        starts[at] = _reflected(at - radius, height) % slots * length
    for y in range(-radius, height):
        if y + radius < height:
            _blur_row(source, y + radius, across, line, recent, starts[y + 2 * radius])
        for x in range(0, stride if y >= 0 else 0, WIDE):
            summed = multiply_add(load_wide(recent, starts[radius + y] + x), down[0], 0.5)
            for tap in range(1, len(down)):
                above, below = starts[radius + y - tap] + x, starts[radius + y + tap] + x
                pair = load_wide(recent, above) + load_wide(recent, below)
                summed = multiply_add(pair, down[tap], summed)
            # What spills past this row is written again with the next.
            store(target, y * stride + x, convert(summed, np.uint8))
