"""Carry out the pending work of an `Images`, writing each output pixel once."""

from typing import Any

import numpy as np

from batchwright import image_table as g
from batchwright.kernels import helper, kernel
from batchwright.kernels.floats import erase_rows, to_floats
from batchwright.kernels.resample import (
    aligned,
    extent,
    pick_nearest,
    scale_across,
    scale_down,
    taps,
)
from batchwright.kernels.simd import (
    LANES,
    address_of,
    bytes_at,
    copy_bytes,
    keep_until_here,
)

_SMALL_IMAGE_BYTES = 1 << 15
_AHEAD = 8  # Images. Small ones lie too far apart for the CPU to guess where the next is.


@helper
def _copy_rows(
    target: int,
    target_stride: int,
    source: int,
    row_stride: int,
    pixel_stride: int,
    shape: tuple[int, int, int],
) -> None:
    height, width, channels = shape
    for y in range(height):
        if pixel_stride == channels:
            copy_bytes((target + y * target_stride, source + y * row_stride, width * channels))
            continue
        out, line = bytes_at((target + y * target_stride,)), bytes_at((source + y * row_stride,))
        for channel in range(channels):
            for x in range(width):
                out[x * channels + channel] = line[x * pixel_stride + channel]


@helper
def _canvas(height: int, row_bytes: int) -> Any:
    """A block, and the address and stride of at least LANES rows of LANES bytes in it."""
    stride = (-(-row_bytes // LANES) | 1) * LANES  # Odd, so that rows do not share cache sets.
    block = np.empty(max(height, LANES) * stride + LANES, np.uint8)
    return block, aligned(block), stride


@helper
def _scale(
    target: int, stride: int, source: int, image: Any, interpolation: int, window: Any
) -> None:
    """Scale just the part of the image that the window shows."""
    (top, left, height, width), channels = window, image[g.CHANNELS]
    down = taps(image[g.HEIGHT], image[g.SCALED_HEIGHT], top, height, interpolation)
    across = taps(image[g.WIDTH], image[g.SCALED_WIDTH], left, width, interpolation)
    if interpolation == g.NEAREST:
        pick_nearest(target, stride, source, image, down[0], across[0])
        return
    rows, columns = extent(down[0]), extent(across[0])
    source_stride, pixel_stride = image[g.ROW_STRIDE], image[g.PIXEL_STRIDE]
    source += down[0][0, 0] * source_stride + across[0][0, 0] * pixel_stride
    is_down_first = interpolation == g.BILINEAR  # The others clip, so they keep Pillow's order.
    halfway, middle, middle_stride = (
        _canvas(height, columns * channels) if is_down_first else _canvas(rows, width * channels)
    )
    packed, scaled, out, out_stride = halfway, halfway, target, stride
    if pixel_stride != channels or min(rows, columns * channels) < LANES:
        packed, copy, copy_stride = _canvas(rows, columns * channels)
        _copy_rows(
            copy, copy_stride, source, source_stride, pixel_stride, (rows, columns, channels)
        )
        source, source_stride = copy, copy_stride
    if min(height, width * channels) < LANES:
        scaled, out, out_stride = _canvas(height, width * channels)
    if is_down_first:
        scale_down(middle, middle_stride, source, source_stride, columns * channels, down)
        scale_across(out, out_stride, middle, middle_stride, height, channels, across)
    else:
        scale_across(middle, middle_stride, source, source_stride, rows, channels, across)
        scale_down(out, out_stride, middle, middle_stride, width * channels, down)
    if out != target:
        _copy_rows(target, stride, out, out_stride, channels, (height, width, channels))
    keep_until_here(packed)
    keep_until_here(halfway)
    keep_until_here(scaled)


@helper
def _draw(
    target: int, stride: int, address: int, image: Any, interpolation: int, fill: int
) -> None:
    """Write the image's window, not yet mirrored, as rows that lie `stride` bytes apart."""
    channels = image[g.CHANNELS]
    top, left = max(image[g.TOP], 0), max(image[g.LEFT], 0)
    height = min(image[g.TOP] + image[g.OUT_HEIGHT], image[g.SCALED_HEIGHT]) - top
    width = min(image[g.LEFT] + image[g.OUT_WIDTH], image[g.SCALED_WIDTH]) - left
    if height != image[g.OUT_HEIGHT] or width != image[g.OUT_WIDTH]:
        out = bytes_at((min(target, target + (image[g.OUT_HEIGHT] - 1) * stride),))
        for at in range(image[g.OUT_HEIGHT] * abs(stride)):
            out[at] = fill
    if height <= 0 or width <= 0:
        return
    target += (top - image[g.TOP]) * stride + (left - image[g.LEFT]) * channels
    shape = (height, width, channels)
    if image[g.HEIGHT] == image[g.SCALED_HEIGHT] and image[g.WIDTH] == image[g.SCALED_WIDTH]:
        source = address + top * image[g.ROW_STRIDE] + left * image[g.PIXEL_STRIDE]
        _copy_rows(target, stride, source, image[g.ROW_STRIDE], image[g.PIXEL_STRIDE], shape)
    else:
        _scale(target, stride, address, image, interpolation, (top, left, height, width))


@helper
def _rearrange(
    target: int, source: int, pixels: int, channels: int, planar: bool, back: bool
) -> None:
    """Split pixels into planes, or reverse their order, or both, in one long loop."""
    out, line, last = bytes_at((target,)), bytes_at((source,)), pixels - 1
    # The common cases are spelled out because LLVM vectorises only strides that it can see.
    if channels == 3 and planar and back:
        for at in range(pixels):
            for channel in range(3):
                out[channel * pixels + last - at] = line[3 * at + channel]
    elif channels == 3 and planar:
        for at in range(pixels):
            for channel in range(3):
                out[channel * pixels + at] = line[3 * at + channel]
    elif channels == 3:
        for at in range(pixels):
            for channel in range(3):
                out[3 * at + channel] = line[3 * (last - at) + channel]
    elif channels == 1:
        for at in range(pixels):
            out[at] = line[last - at]
    else:
        across, down = (pixels, 1) if planar else (1, channels)
        for at in range(pixels):
            to = (last - at if back else at) * down
            for channel in range(channels):
                out[to + channel * across] = line[at * channels + channel]


@helper
def _is_packed(image: Any) -> bool:
    """Whether the source bytes are already the window's."""
    return bool(
        image[g.HEIGHT] == image[g.SCALED_HEIGHT] == image[g.OUT_HEIGHT]
        and image[g.WIDTH] == image[g.SCALED_WIDTH] == image[g.OUT_WIDTH]
        and image[g.TOP] == image[g.LEFT] == image[g.MIRROR] == 0
        and image[g.ROW_STRIDE] == image[g.WIDTH] * image[g.CHANNELS]
        and image[g.PIXEL_STRIDE] == image[g.CHANNELS]
    )


@helper
def _draw_arranged(
    target: int, spare: int, address: int, image: Any, interpolation: int, fill: int, planar: bool
) -> None:
    """Write the finished image as uint8. `spare` has room for a copy of it."""
    height, width, channels = image[g.OUT_HEIGHT], image[g.OUT_WIDTH], image[g.CHANNELS]
    stride, mirror = width * channels, image[g.MIRROR] != 0
    if mirror:  # Upside down and then reversed is mirrored, without a short loop per row.
        _draw(spare + (height - 1) * stride, -stride, address, image, interpolation, fill)
    elif planar and channels > 1:
        _draw(spare, stride, address, image, interpolation, fill)
    else:
        _draw(target, stride, address, image, interpolation, fill)
        return
    _rearrange(target, spare, height * width, channels, planar, mirror)


@helper
def draw_planes(
    target: int, spare: int, address: int, image: Any, interpolation: int, fill: int
) -> int:
    """Write the finished image as uint8 with channels first, and give its address."""
    if _is_packed(image) and image[g.CHANNELS] > 1:
        _rearrange(
            target, address, image[g.HEIGHT] * image[g.WIDTH], image[g.CHANNELS], True, False
        )
    else:
        _draw_arranged(target, spare, address, image, interpolation, fill, True)
    return target


@kernel
def render(
    out: Any,
    start: int,
    stop: int,
    addresses: Any,
    table: Any,
    interpolation: int,
    fill: int,
    invert: bool,
    levels: Any,
    erased: Any,
    quantiles: Any,
) -> None:
    """Write the images from `start` to `stop` back to back into the bytes `out`.

    They are uint8 with channels last, or float32 with channels first when `levels` holds a mean
    and a deviation for each channel. `erased` has the boxes to erase from each image's floats.
    """
    target, planar, step = address_of(out), len(levels) > 0, int(len(table) > 1)
    largest = 0
    for row in range(start, stop if step else min(start + 1, stop)):
        image = table[row * step]
        largest = max(largest, image[g.OUT_HEIGHT] * image[g.OUT_WIDTH] * image[g.CHANNELS])
    scratch = np.empty(2 * largest, np.uint8)
    spare, is_packed = address_of(scratch), False
    for row in range(start, stop):
        at, source = row * step, addresses[row]
        height, width = table[at, g.OUT_HEIGHT], table[at, g.OUT_WIDTH]
        channels, pixels = table[at, g.CHANNELS], height * width
        if not planar:
            _draw_arranged(target, spare, source, table[at], interpolation, fill, False)
            target += pixels * channels
            continue
        if step or row == start:
            is_packed = _is_packed(table[at])
        if not (is_packed and channels == 1):
            source = draw_planes(spare + largest, spare, source, table[at], interpolation, fill)
        upcoming = (
            addresses[min(row + _AHEAD, len(addresses) - 1)]
            if largest <= _SMALL_IMAGE_BYTES
            else source
        )
        for channel in range(channels):
            level, plane = min(channel, len(levels) - 1), channel * pixels
            mean, std = levels[level, 0], levels[level, 1]
            to_floats(target, source + plane, pixels, invert, mean, std, upcoming + plane)
            if erased.shape[1]:
                erase_rows(target, 0, height, width, channel, erased[row], quantiles)
            target += 4 * pixels
    keep_until_here(scratch)
