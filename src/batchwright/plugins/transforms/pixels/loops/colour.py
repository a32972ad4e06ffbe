"""Loops in which a pixel's place does not matter. Their target may be their source."""

from typing import Any

import numpy as np

from batchwright import compiled
from batchwright.compiled.vectors import (
    LANES,
    WIDE,
    convert,
    load,
    load_rgb,
    load_wide,
    maximum,
    minimum,
    multiply_add,
    store,
    store_rgb,
    total,
    where,
)
from batchwright.compiled.warping import floats

_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)
_HSV_AT_ONCE = 512  # Pixels.
_SUMMED_AT_ONCE = 3 * LANES << 16  # Bytes whose levels cannot overflow 32 bits in a lane.


def copy(source: Any, target: Any) -> None:
    for at in range(0, source.size, WIDE):
        store(target, at, load_wide(source, at))


def levels(values: Any) -> Any:
    """Floats as the nearest bytes."""
    return convert(minimum(maximum(values, 0), 255) + 0.5, np.uint8)


def blend(vector: Any, other: Any, factor: Any) -> Any:
    """A factor of 1 gives the vector's levels, and 0 the `other` floats."""
    return levels(other + (floats(vector) - other) * factor)


def _luma(red: Any, green: Any, blue: Any) -> Any:
    # Float32 holds these sums exactly, and multiplies faster than int32 on most CPUs.
    weighted = multiply_add(floats(red), 19595 / 65536, 0.5)
    weighted = multiply_add(floats(green), 38470 / 65536, weighted)
    return convert(multiply_add(floats(blue), 7471 / 65536, weighted), np.int32)


def mean_luma(image: Any) -> Any:
    summed, step = 0, LANES * image.shape[2]
    for start in range(0, image.size, _SUMMED_AT_ONCE):
        sums = convert(0, np.int32)
        for at in range(start, min(start + _SUMMED_AT_ONCE, image.size), step):
            if image.shape[2] == 3:
                sums += _luma(*load_rgb(image, at))
            else:
                sums += convert(load(image, at), np.int32)
        summed += total(sums)
    return summed / (image.shape[0] * image.shape[1])


def blend_with_level(source: Any, target: Any, level: Any, factor: Any) -> None:
    for at in range(0, source.size, WIDE):
        store(target, at, blend(load_wide(source, at), np.float32(level), factor))


def saturate(source: Any, target: Any, factor: Any) -> None:
    for at in range(0, source.size, 3 * LANES):
        red, green, blue = load_rgb(source, at)
        grey = floats(_luma(red, green, blue))
        red, green = blend(red, grey, factor), blend(green, grey, factor)
        store_rgb(target, at, red, green, blend(blue, grey, factor))


def shorts(vector: Any) -> Any:
    return convert(vector, np.int16)


def _distance(hue: Any) -> Any:
    return maximum(hue, 0 - hue)


def _below(high: Any, drop: Any, chroma: Any) -> Any:
    return convert((high - minimum(maximum(drop, 0), chroma)) >> 5, np.uint8)


def _through_hsv(source: Any, target: Any, turns: Any, saturation: Any, value: Any) -> None:
    """Add to the hue and multiply the others. Short loops overlap better than one long one.

    A hue counts sixths of a turn from cyan, times the chroma, which spares a division. The last
    loop counts in 32nds of a level.
    """
    sixths = np.float32((6 * turns - 1) % 6 - 2)
    planes = np.empty((3, _HSV_AT_ONCE), np.int16)
    hues, highs, chromas = planes[0], planes[1], planes[2]
    for start in range(0, source.size, 3 * _HSV_AT_ONCE):
        count = min(_HSV_AT_ONCE, (source.size - start) // 3)
        for at in range(0, count, LANES):
            red, green, blue = load_rgb(source, start + 3 * at)
            red, green, blue = shorts(red), shorts(green), shorts(blue)
            high = maximum(maximum(red, green), blue)
            chroma = high - minimum(minimum(red, green), blue)
            from_red = where(high == green, blue - red + 2 * chroma, red - green + 4 * chroma)
            store(hues, at, where(high == red, green - blue, from_red))
            store(highs, at, high)
            store(chromas, at, chroma)
        for at in range(0, count, LANES):
            high, chroma = floats(load(highs, at)), floats(load(chromas, at))
            hue = floats(load(hues, at)) + chroma * sixths
            hue = where(hue > 3 * chroma, hue - 6 * chroma, hue)
            raised = minimum(high * (32 * value), 32 * 255)
            # Saturation stops at 1, where the chroma equals the highest level.
            gain = raised * saturation / maximum(maximum(high, chroma * saturation), 1)
            store(hues, at, shorts(hue * gain))
            store(highs, at, shorts(raised))
            store(chromas, at, shorts(chroma * gain))
        for at in range(0, count, LANES):
            hue, high, chroma = load(hues, at), load(highs, at) + 16, load(chromas, at)
            red = _below(high, 2 * chroma - _distance(hue), chroma)
            green = _below(high, _distance(hue + chroma) - chroma, chroma)
            blue = _below(high, _distance(hue - chroma) - chroma, chroma)
            store_rgb(target, start + 3 * at, red, green, blue)


@compiled.loop
def change_hsv(source: Any, target: Any, amounts: Any) -> None:
    if source.shape[2] == 1:
        blend_with_level(source, target, 0.0, amounts[2])
    else:
        _through_hsv(source, target, amounts[0], amounts[1], amounts[2])


def _jitter(source: Any, target: Any, order: Any, amounts: Any) -> None:
    image, is_changed = source, False
    for change in order:
        amount = amounts[change]
        if amount == (0 if change == _HUE else 1):
            continue
        if change in (_BRIGHTNESS, _CONTRAST):
            level = mean_luma(image) if change == _CONTRAST else 0.0
            blend_with_level(image, target, level, amount)
        elif source.shape[2] == 1:
            continue
        elif change == _SATURATION:
            saturate(image, target, amount)
        else:
            _through_hsv(image, target, amount, np.float32(1), np.float32(1))
        image, is_changed = target, True
    if not is_changed:
        copy(source, target)


jitter = compiled.loop(_jitter)


@compiled.loop
def distort(source: Any, target: Any, order: Any, amounts: Any, channels: Any) -> None:
    _jitter(source, target, order, amounts)
    first, second, third = channels[0], channels[1], channels[2]
    if source.shape[2] == 3 and (first, second) != (0, 1):
        for at in range(0, target.size, 3 * LANES):
            rgb = load_rgb(target, at)
            store_rgb(target, at, rgb[first], rgb[second], rgb[third])


@compiled.loop
def grey(source: Any, target: Any) -> None:
    for at in range(0, source.shape[0] * source.shape[1], LANES):
        if source.shape[2] == 3:
            level = convert(_luma(*load_rgb(source, 3 * at)), np.uint8)
        else:
            level = load(source, at)
        if target.shape[2] == 3:
            store_rgb(target, 3 * at, level, level, level)
        else:
            store(target, at, level)


def invert_from(source: Any, target: Any, threshold: Any) -> None:
    """Invert the levels at or above a threshold from 0 to 255."""
    for at in range(0, source.size, WIDE):
        level = load_wide(source, at)
        store(target, at, where(level < threshold, level, 255 - level))


solarize = compiled.loop(invert_from)


def brighten_shadows(source: Any, target: Any, added: Any) -> None:
    for at in range(0, source.size, WIDE):
        level = load_wide(source, at)
        store(target, at, where(level < 128, level + added, level))


def posterize(source: Any, target: Any, bits: Any) -> None:
    for at in range(0, source.size, WIDE):
        store(target, at, load_wide(source, at) & (0xFF00 >> bits))


def autocontrast(source: Any, target: Any) -> None:
    """Stretch each channel from 0 to 255."""
    # The channels repeat every three vectors, so each of those has a range for each lane.
    flat, run = source.reshape(-1), 3 * LANES
    low, high = np.full(run, 255, np.uint8), np.zeros(run, np.uint8)
    whole = len(flat) - len(flat) % run
    for first in range(0, run, LANES):
        lowest, highest = load(low, first), load(high, first)
        for at in range(first, whole, run):
            lowest, highest = minimum(lowest, load(flat, at)), maximum(highest, load(flat, at))
        store(low, first, lowest)
        store(high, first, highest)
    channels, scales = source.shape[2], np.empty(run, np.float32)
    for channel in range(channels):
        least, most = 255, 0
        for at in range(channel, run, channels):
            least, most = min(least, low[at]), max(most, high[at])
        for at in range(whole + channel, len(flat), channels):
            least, most = min(least, flat[at]), max(most, flat[at])
        for at in range(channel, run, channels):
            low[at], scales[at] = (least, 255 / (most - least)) if least < most else (0, 1.0)
    for start in range(0, len(flat), run):
        for first in range(0, run, LANES):
            stretched = floats(load(flat, start + first) - load(low, first)) * load(scales, first)
            store(target, start + first, convert(stretched + 1 / 1024, np.uint8))


def equalize(source: Any, target: Any) -> None:
    """Flatten each channel's histogram."""
    flat, out, channels = source.reshape(-1), target.reshape(-1), source.shape[2]
    # Six histograms take turns, so that a run of one level does not wait on one counter.
    counts, tables = np.zeros((6, 256), np.uint32), np.empty((3, 256), np.uint8)
    for run in range(len(flat) // 6):
        for turn in range(6):
            counts[turn, flat[6 * run + turn]] += np.uint32(1)
    for at in range(len(flat) - len(flat) % 6, len(flat)):
        counts[at % 6, flat[at]] += np.uint32(1)
    for turn in range(channels, 6):
        for level in range(256):
            counts[turn % channels, level] += counts[turn, level]
    for turn in range(3):
        _equalizing_table(counts[turn % channels], len(flat) // channels, tables[turn])
    for run in range(len(flat) // 3):
        for turn in range(3):
            out[3 * run + turn] = tables[turn, flat[3 * run + turn]]
    for at in range(len(flat) - len(flat) % 3, len(flat)):
        out[at] = tables[0, flat[at]]


def _equalizing_table(counts: Any, pixels: int, table: Any) -> None:
    brightest = 255
    while not counts[brightest]:
        brightest -= 1
    share = (pixels - counts[brightest]) // 255
    below = share // 2
    for level in range(256):
        table[level] = min(int(below / share), 255) if share else level
        below += counts[level]
