"""Warps that move whole rows, several times as fast as the general one and within a level of it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from batchwright.compiled.vectors import WIDE, convert, load_wide, multiply_add, store
from batchwright.compiled.warping import cubic_weights, floats, weighted
from batchwright.plugins.transforms.pixels.loops.colour import levels

_MARGIN = 2


def _copy(target: Any, to: int, source: Any, at: int, count: int) -> None:
    """Up to a vector more is written, so callers write from left to right."""
    for step in range(0, count, WIDE):
        store(target, to + step, load_wide(source, at + step))


def _nearest(target: Any, to: int, source: Any, taps: Any, count: int, share: float) -> None:
    _copy(target, to, source, taps[1 if share < 0.5 else 2], count)


def _bilinear(target: Any, to: int, source: Any, taps: Any, count: int, share: float) -> None:
    for step in range(0, count, WIDE):
        first, second = (
            floats(load_wide(source, taps[1] + step)),
            floats(load_wide(source, taps[2] + step)),
        )
        store(
            target, to + step, convert(multiply_add(second - first, share, first + 0.5), np.uint8)
        )


def _bicubic(target: Any, to: int, source: Any, taps: Any, count: int, share: float) -> None:
    weights = cubic_weights(share)
    for step in range(0, count, WIDE):
        before = load_wide(source, taps[0] + step), load_wide(source, taps[1] + step)
        after = load_wide(source, taps[2] + step), load_wide(source, taps[3] + step)
        store(target, to + step, levels(weighted(before + after, weights)))


def shifter(interpolation: str) -> Callable[..., None]:
    """Give a function by which pixel (x, y) shows (x + left + slope * y, y) or (x, y + up)."""
    sample = {"nearest": _nearest, "bilinear": _bilinear, "bicubic": _bicubic}[interpolation]

    def shift(source: Any, target: Any, left: float, slope: float, up: float, fill: Any) -> None:
        height, width, channels = source.shape
        stride, margin = width * channels, _MARGIN * channels
        blank, line = (
            np.empty(stride + WIDE, np.uint8),
            np.empty(stride + 2 * margin + WIDE, np.uint8),
        )
        for channel in range(channels):
            for at in range(channel, stride, channels):
                blank[at] = fill[min(channel, len(fill) - 1)]
        for y in range(height):
            moved = up or left + slope * (y + 0.5)
            whole, nearest = math.floor(moved), math.floor(moved + 0.5)
            if up:
                start, stop = 0, stride if 0 <= y + nearest < height else 0
                pixels, taps = source.reshape(-1), _rows_around(y + whole, height, stride)
            else:
                start = min(max(-nearest, 0), width) * channels
                stop = max(width - max(nearest, 0), 0) * channels
                _copy(line, margin, source, y * stride, stride)
                for at in range(0, margin, channels):
                    for channel in range(channels):
                        line[at + channel] = source[y, 0, channel]
                        line[margin + stride + at + channel] = source[y, width - 1, channel]
                at = margin + start + whole * channels
                pixels, taps = line, (at - channels, at, at + channels, at + 2 * channels)
            _copy(target, y * stride, blank, 0, start)
            sample(target, y * stride + start, pixels, taps, stop - start, moved - whole)
            _copy(target, y * stride + stop, blank, 0, stride - stop)

    return shift


def _rows_around(row: int, height: int, stride: int) -> tuple[int, int, int, int]:
    def start(y: int) -> int:
        return min(max(y, 0), height - 1) * stride

    return start(row - 1), start(row), start(row + 1), start(row + 2)
