"""Turn rows of one channel of an image into floats, and erase its boxes."""

from typing import Any

import numpy as np

from batchwright import image_table as g
from batchwright.kernels import helper, kernel
from batchwright.kernels.hashing import derive
from batchwright.kernels.simd import (
    LANES,
    TILE,
    address_of,
    convert_one,
    convert_tile,
    floats_at,
    prefetch,
    size_of,
)

_BYTES_AHEAD = 8192  # Fetching the target early lets its writes overlap with the arithmetic.
_FEWEST_PIXELS_AHEAD = 1024  # For smaller images it only competes with fetching their sources.
_DRAWS_IN_A_HASH = 4  # Of 16 bits each.


@helper
def to_floats(
    target: int,
    source: int,
    count: int,
    like: Any,
    span: Any,
    invert: bool,
    mean: Any,
    std: Any,
    upcoming: int,
) -> None:
    lines, whole, size = count - count % LANES, count - count % TILE, size_of((like,))
    for line in range(0, lines, LANES):
        prefetch((upcoming + size * line,))
        for tile in range(LANES // TILE):
            at = line + tile * TILE
            if count >= _FEWEST_PIXELS_AHEAD:
                prefetch((target + 4 * at + _BYTES_AHEAD,))
            convert_tile((target + 4 * at, source + size * at, like, invert, mean, std, *span))
    prefetch((upcoming + size * count - 1,))
    for at in range(lines, whole, TILE):
        convert_tile((target + 4 * at, source + size * at, like, invert, mean, std, *span))
    for at in range(whole, count):
        convert_one((target + 4 * at, source + size * at, like, invert, mean, std, *span))


@helper
def _noise(target: int, count: int, seed: int, line: int, quantiles: Any) -> None:
    """Write a line of a box's noise. Looking it up leaves nothing for a CPU to round."""
    out, hashes = floats_at((target,)), -(-count // _DRAWS_IN_A_HASH)
    for at in range(hashes):
        bits = derive(seed, line * hashes + at)
        for draw in range(_DRAWS_IN_A_HASH):
            x = at * _DRAWS_IN_A_HASH + draw
            if x < count:
                out[x] = quantiles[(bits >> np.uint64(16 * draw)) & np.uint64(0xFFFF)]


@kernel
def fill_with_noise(lines: Any, seed: int, quantiles: Any) -> None:
    """Write a box's noise into an array that has a row for each row of each channel."""
    for line in range(len(lines)):
        _noise(address_of(lines[line]), lines.shape[1], seed, line, quantiles)


@helper
def erase_rows(
    target: int, start: int, stop: int, width: int, channel: int, boxes: Any, quantiles: Any
) -> None:
    """Erase an image's boxes from rows `start` to `stop` of a channel, which lie at `target`."""
    for at in range(len(boxes)):
        top, left = int(boxes[at, g.BOX_TOP]), int(boxes[at, g.BOX_LEFT])
        high, wide = int(boxes[at, g.BOX_HEIGHT]), int(boxes[at, g.BOX_WIDTH])
        seed, value = int(boxes[at, g.BOX_SEED]), boxes[at, g.BOX_VALUES + channel]
        for y in range(max(top, start), min(top + high, stop)):
            address = target + 4 * ((y - start) * width + left)
            if seed != g.NO_SEED:
                _noise(address, wide, seed, channel * high + y - top, quantiles)
                continue
            out = floats_at((address,))
            for x in range(wide):
                out[x] = value
