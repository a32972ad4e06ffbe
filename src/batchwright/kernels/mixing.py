"""Write a batch in which each image is blended with a partner, drawing each image once."""

from typing import Any

import numpy as np

from batchwright import image_table as g
from batchwright.kernels import helper, kernel
from batchwright.kernels.floats import erase_rows, to_floats
from batchwright.kernels.render import draw_planes
from batchwright.kernels.simd import address_of, copy_bytes, floats_at, keep_until_here, size_of

_BAND = 2048  # Floats. So many of two images are still in the first cache when they are blended.


@helper
def _blend(target: int, source: int, count: int, share: float) -> None:
    if share == 0:
        copy_bytes((target, source, 4 * count))
        return
    own, other = floats_at((target,)), floats_at((source,))
    kept, taken = np.float32(share), np.float32(1 - share)
    for at in range(count):
        own[at] = own[at] * kept + other[at] * taken


@kernel
def render_mixed(
    out: Any,
    partners: Any,
    shares: Any,
    boxes: Any,
    addresses: Any,
    table: Any,
    interpolation: int,
    fill: Any,
    span: Any,
    invert: bool,
    levels: Any,
    erased: Any,
    quantiles: Any,
) -> None:
    """As `render` does for floats of one shape. In its box, an image keeps only its share."""
    height, width, channels = table[0, g.OUT_HEIGHT], table[0, g.OUT_WIDTH], table[0, g.CHANNELS]
    size, step, band = height * width * channels, int(len(table) > 1), max(_BAND // width, 1)
    depth = size_of((fill,))
    room = size * depth
    # A place to draw in; then the planes of a chain's first image, and of its latest two.
    scratch, floats = np.empty(4 * room, np.uint8), np.empty(band * width, np.float32)
    drawn, spare = address_of(scratch), address_of(floats)
    is_done = np.zeros(len(partners), np.bool_)
    for first in range(len(partners)):
        if is_done[first]:
            continue
        image, row, slot = table[first * step], first, 0
        own = head = draw_planes(drawn + room, drawn, addresses[first], image, interpolation, fill)
        while not is_done[row]:  # The partner is written next, while its planes are at hand.
            partner, other = partners[row], head
            if partner != first:
                image, planes = table[partner * step], drawn + (2 + slot) * room
                other = draw_planes(planes, drawn, addresses[partner], image, interpolation, fill)
            top, left, high, wide = boxes[row]
            own_boxes, other_boxes = erased[row % len(erased)], erased[partner % len(erased)]
            for channel in range(channels):
                mean, std = levels[min(channel, len(levels) - 1)]
                for start in range(0, height, band):
                    stop, at = min(start + band, height), (channel * height + start) * width
                    target, count = address_of(out) + 4 * (row * size + at), (stop - start) * width
                    ours, theirs = own + at * depth, other + at * depth
                    to_floats(target, ours, count, fill, span, invert, mean, std, theirs)
                    erase_rows(target, start, stop, width, channel, own_boxes, quantiles)
                    low, end = max(start, top), min(stop, top + high)
                    if low >= end:
                        continue
                    skipped, count = (low - start) * width, (end - low) * width
                    theirs += skipped * depth
                    to_floats(spare, theirs, count, fill, span, invert, mean, std, ours)
                    erase_rows(spare, low, end, width, channel, other_boxes, quantiles)
                    run = count if wide == width else wide
                    for x in range(left, count, max(run, width)):
                        _blend(target + 4 * (skipped + x), spare + 4 * x, run, shares[row])
            is_done[row] = True
            row, own, slot = partner, other, 1 - slot
    keep_until_here(scratch)
    keep_until_here(floats)
