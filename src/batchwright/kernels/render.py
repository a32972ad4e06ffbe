"""Carry out the pending work of an `Images`, writing each output pixel once.

`fill` is a level of the images' type, so it also serves as the `like` of `simd`.
"""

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
    copy_bytes,
    keep_until_here,
    levels_at,
    size_of,
)

_SMALL_IMAGE_BYTES = 1 << 15
_LONG_PIXEL_BYTES = 12  # From here on, copying a pixel whole beats a pass for each channel.
_LONG_ROW = 256  # Pixels. From here on, a loop for each row beats a second pass.
_PIXELS_AT_ONCE = 256  # They stay in the first cache while each channel is taken from them.
_AHEAD = 8  # Images. Small ones lie too far apart for the CPU to guess where the next is.


@helper
def _copy_rows(
    target: int,
    target_stride: int,
    source: int,
    row_stride: int,
    pixel_stride: int,
    shape: tuple[int, int, int],
    like: Any,
) -> None:
    height, width, channels = shape
    pixel, step = channels * size_of((like,)), pixel_stride // size_of((like,))
    for y in range(height):
        to, at = target + y * target_stride, source + y * row_stride
        if pixel_stride == pixel:
            copy_bytes((to, at, width * pixel))
        elif pixel_stride == -pixel:
            _rearrange(to, at - (width - 1) * pixel, width, channels, False, True, like)
        elif pixel >= _LONG_PIXEL_BYTES:
            for x in range(width):
                copy_bytes((to + x * pixel, at + x * pixel_stride, pixel))
        else:
            out, line = levels_at((to, like)), levels_at((at, like))
            for channel in range(channels):
                for x in range(width):
                    out[x * channels + channel] = line[x * step + channel]


@helper
def _canvas(height: int, row_bytes: int) -> Any:
    """A block, and the address and stride of at least LANES rows of LANES bytes in it."""
    stride = (-(-row_bytes // LANES) | 1) * LANES  # Odd, so that rows do not share cache sets.
    block = np.empty(max(height, LANES) * stride + LANES, np.uint8)
    return block, aligned(block), stride


@helper
def _scale(
    target: int, stride: int, source: int, image: Any, interpolation: int, window: Any, like: Any
) -> None:
    """Scale just the part of the image that the window shows."""
    (top, left, height, width), channels = window, image[g.CHANNELS]
    pixel = channels * size_of((like,))
    down = taps(image[g.HEIGHT], image[g.SCALED_HEIGHT], top, height, interpolation, like)
    across = taps(image[g.WIDTH], image[g.SCALED_WIDTH], left, width, interpolation, like)
    if interpolation == g.NEAREST:
        pick_nearest(target, stride, source, image, down[0], across[0], like)
        return
    rows, columns = extent(down[0]), extent(across[0])
    source_stride, pixel_stride = image[g.ROW_STRIDE], image[g.PIXEL_STRIDE]
    source += down[0][0, 0] * source_stride + across[0][0, 0] * pixel_stride
    is_down_first = interpolation == g.BILINEAR  # The others clip, so they keep Pillow's order.
    halfway, middle, middle_stride = (
        _canvas(height, columns * pixel) if is_down_first else _canvas(rows, width * pixel)
    )
    packed, scaled, out, out_stride = halfway, halfway, target, stride
    if pixel_stride != pixel or min(rows, columns * pixel) < LANES:
        packed, copy, copy_stride = _canvas(rows, columns * pixel)
        _copy_rows(
            copy, copy_stride, source, source_stride, pixel_stride, (rows, columns, channels), like
        )
        source, source_stride = copy, copy_stride
    if min(height, width * pixel) < LANES:
        scaled, out, out_stride = _canvas(height, width * pixel)
    if is_down_first:
        scale_down(middle, middle_stride, source, source_stride, columns * pixel, down, like)
        scale_across(out, out_stride, middle, middle_stride, height, channels, across, like)
    else:
        scale_across(middle, middle_stride, source, source_stride, rows, channels, across, like)
        scale_down(out, out_stride, middle, middle_stride, width * pixel, down, like)
    if out != target:
        _copy_rows(target, stride, out, out_stride, pixel, (height, width, channels), like)
    keep_until_here(packed)
    keep_until_here(halfway)
    keep_until_here(scaled)


@helper
def _fill(target: int, count: int, level: Any) -> None:
    out = levels_at((target, level))
    for at in range(count):
        out[at] = level


@helper
def _draw(
    target: int, stride: int, address: int, image: Any, interpolation: int, fill: Any
) -> None:
    """Write the image's window, not yet mirrored, as rows that lie `stride` bytes apart."""
    channels, size = image[g.CHANNELS], size_of((fill,))
    top, left = max(image[g.TOP], 0), max(image[g.LEFT], 0)
    height = min(image[g.TOP] + image[g.OUT_HEIGHT], image[g.SCALED_HEIGHT]) - top
    width = min(image[g.LEFT] + image[g.OUT_WIDTH], image[g.SCALED_WIDTH]) - left
    if height != image[g.OUT_HEIGHT] or width != image[g.OUT_WIDTH]:
        for y in range(image[g.OUT_HEIGHT]):
            _fill(target + y * stride, image[g.OUT_WIDTH] * channels, fill)
    if height <= 0 or width <= 0:
        return
    target += (top - image[g.TOP]) * stride + (left - image[g.LEFT]) * channels * size
    shape = (height, width, channels)
    if image[g.HEIGHT] == image[g.SCALED_HEIGHT] and image[g.WIDTH] == image[g.SCALED_WIDTH]:
        source = address + top * image[g.ROW_STRIDE] + left * image[g.PIXEL_STRIDE]
        _copy_rows(target, stride, source, image[g.ROW_STRIDE], image[g.PIXEL_STRIDE], shape, fill)
    else:
        _scale(target, stride, address, image, interpolation, (top, left, height, width), fill)


@helper
def _rearrange(
    target: int, source: int, pixels: int, channels: int, planar: bool, back: bool, like: Any
) -> None:
    """Split pixels into planes, or reverse their order, or both, in one long loop."""
    out, line, last = levels_at((target, like)), levels_at((source, like)), pixels - 1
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
        first, step = (last * channels, -channels) if back else (0, channels)
        for start in range(0, pixels, _PIXELS_AT_ONCE):
            for channel in range(channels):
                for at in range(start, min(start + _PIXELS_AT_ONCE, pixels)):
                    out[at * down + channel * across] = line[first + at * step + channel]


@helper
def _is_whole(image: Any, like: Any) -> bool:
    """Whether the source bytes are already the window's, unless it is mirrored."""
    return bool(
        image[g.HEIGHT] == image[g.SCALED_HEIGHT] == image[g.OUT_HEIGHT]
        and image[g.WIDTH] == image[g.SCALED_WIDTH] == image[g.OUT_WIDTH]
        and image[g.TOP] == image[g.LEFT] == 0
        and image[g.ROW_STRIDE] == image[g.WIDTH] * image[g.PIXEL_STRIDE]
        and image[g.PIXEL_STRIDE] == image[g.CHANNELS] * size_of((like,))
    )


@helper
def _is_packed(image: Any, like: Any) -> bool:
    return bool(_is_whole(image, like) and not image[g.MIRROR])


@helper
def _draw_arranged(
    target: int, spare: int, address: int, image: Any, interpolation: int, fill: Any, planar: bool
) -> None:
    """Write the finished image's levels. `spare` has room for a copy of it."""
    height, width, channels = image[g.OUT_HEIGHT], image[g.OUT_WIDTH], image[g.CHANNELS]
    stride, mirror = width * channels * size_of((fill,)), image[g.MIRROR] != 0
    if mirror and not planar and width >= _LONG_ROW and _is_whole(image, fill):
        pixel = image[g.PIXEL_STRIDE]
        shape = (height, width, channels)
        _copy_rows(target, stride, address + stride - pixel, stride, -pixel, shape, fill)
        return
    if mirror:  # Upside down and then reversed is mirrored, without a short loop per row.
        _draw(spare + (height - 1) * stride, -stride, address, image, interpolation, fill)
    elif planar and channels > 1:
        _draw(spare, stride, address, image, interpolation, fill)
    else:
        _draw(target, stride, address, image, interpolation, fill)
        return
    _rearrange(target, spare, height * width, channels, planar, mirror, fill)


@helper
def draw_planes(
    target: int, spare: int, address: int, image: Any, interpolation: int, fill: Any
) -> int:
    """Write the finished image's levels with channels first, and give its address."""
    if _is_packed(image, fill) and image[g.CHANNELS] > 1:
        _rearrange(
            target, address, image[g.HEIGHT] * image[g.WIDTH], image[g.CHANNELS], True, False, fill
        )
    else:
        _draw_arranged(target, spare, address, image, interpolation, fill, True)
    return target


@kernel
def paste(
    out: Any, places: Any, blank: Any, addresses: Any, table: Any, interpolation: int, fill: Any
) -> None:
    """Fill each frame of `out` with `blank`, and draw unmirrored images at their frame, y and x.

    `places` is sorted by frame, so that a frame is still in the CPU's cache when it is drawn on.
    """
    row = 0
    for frame in range(len(out)):
        _fill(address_of(out[frame]), out[frame].size, blank)
        while row < len(places) and places[row, 0] == frame:
            corner = address_of(out[frame, places[row, 1], places[row, 2]])
            _draw(corner, out.strides[1], addresses[row], table[row], interpolation, fill)
            row += 1


@kernel
def render(
    out: Any,
    start: int,
    stop: int,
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
    """Write the images from `start` to `stop` back to back into the bytes `out`.

    They have their channels last, or are float32 with channels first when `levels` holds a mean
    and a deviation for each channel. `erased` has the boxes to erase from each image's floats.
    """
    target, planar, step = address_of(out), len(levels) > 0, int(len(table) > 1)
    largest, size = 0, size_of((fill,))
    for row in range(start, stop if step else min(start + 1, stop)):
        image = table[row * step]
        largest = max(largest, image[g.OUT_HEIGHT] * image[g.OUT_WIDTH] * image[g.CHANNELS])
    largest *= size
    scratch = np.empty(2 * largest, np.uint8)
    spare, is_packed = address_of(scratch), False
    for row in range(start, stop):
        at, source = row * step, addresses[row]
        height, width = table[at, g.OUT_HEIGHT], table[at, g.OUT_WIDTH]
        channels, pixels = table[at, g.CHANNELS], height * width
        if not planar:
            _draw_arranged(target, spare, source, table[at], interpolation, fill, False)
            target += pixels * channels * size
            continue
        if step or row == start:
            is_packed = _is_packed(table[at], fill)
        if not (is_packed and channels == 1):
            source = draw_planes(spare + largest, spare, source, table[at], interpolation, fill)
        upcoming = (
            addresses[min(row + _AHEAD, len(addresses) - 1)]
            if largest <= _SMALL_IMAGE_BYTES
            else source
        )
        for channel in range(channels):
            level, plane = min(channel, len(levels) - 1), channel * pixels * size
            mean, std = levels[level, 0], levels[level, 1]
            to_floats(
                target, source + plane, pixels, fill, span, invert, mean, std, upcoming + plane
            )
            if erased.shape[1]:
                erase_rows(target, 0, height, width, channel, erased[row], quantiles)
            target += 4 * pixels
    keep_until_here(scratch)
