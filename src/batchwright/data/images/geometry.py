"""Make and change the table that says where each image's pixels are, and which of them show."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchwright import image_table as g

Int64s = NDArray[np.int64]

# A packed image's row is its height, width and channels times this, but for the row stride.
_PACKED = np.zeros((3, g.COLUMNS), np.int64)
_PACKED[g.HEIGHT, (g.HEIGHT, g.SCALED_HEIGHT, g.OUT_HEIGHT)] = 1
_PACKED[g.WIDTH, (g.WIDTH, g.SCALED_WIDTH, g.OUT_WIDTH, g.ROW_STRIDE)] = 1
_PACKED[g.CHANNELS, (g.CHANNELS, g.PIXEL_STRIDE)] = 1


def packed(shapes: ArrayLike, itemsize: int = 1) -> Int64s:
    """The table for images that lie packed in memory, and show whole."""
    table: Int64s = np.asarray(shapes, np.int64).reshape(-1, 3) @ _PACKED
    table[:, g.PIXEL_STRIDE] *= itemsize
    table[:, g.ROW_STRIDE] *= table[:, g.PIXEL_STRIDE]
    return table


def is_windowed(table: Int64s) -> bool:
    return bool(table[:, g.CORNER].any() or (table[:, g.WINDOW] != table[:, g.SCALED]).any())


def are_views(table: Int64s) -> NDArray[np.bool_]:
    """Whether strides alone can express each window: it is not scaled, and does not overhang."""
    size, corner = table[:, g.SIZE], table[:, g.CORNER]
    overhangs = (corner < 0) | (corner + table[:, g.WINDOW] > size)
    return np.asarray(~((table[:, g.SCALED] != size) | overhangs).any(axis=1))


def shown_corners(table: Int64s) -> tuple[Int64s, Int64s]:
    """The first and last source pixel of each window, or of the whole image if it is scaled."""
    last, corner = table[:, g.SIZE] - 1, table[:, g.CORNER]
    is_scaled = (table[:, g.SCALED] != table[:, g.SIZE]).any(axis=1, keepdims=True)
    near = np.where(is_scaled, 0, corner.clip(0, last))
    return near, np.where(is_scaled, last, (corner + table[:, g.WINDOW] - 1).clip(0, last))


def make_views(table: Int64s) -> Int64s:
    """Make each window the whole image, in place. Give how far each address must move."""
    corner, window, strides = (table[:, part] for part in (g.CORNER, g.WINDOW, g.STRIDES))
    mirrored = table[:, g.MIRROR]
    corner[:, 1] += mirrored * (window[:, 1] - 1)
    moves: Int64s = (corner * strides).sum(axis=1)
    strides[:, 1] *= 1 - 2 * mirrored
    table[:, g.SIZE] = window
    _show_whole(table)
    return moves


def turn_views(table: Int64s, quarters: Int64s) -> Int64s:
    """Rotate whole images counter-clockwise, in place. Give how far each address must move."""
    moves = np.zeros(len(table), np.int64)
    for done in range(3):
        due = np.broadcast_to(quarters > done, len(table))
        height, width, channels, down, across = table[due, : g.SCALED_HEIGHT].T
        moves[due] += (width - 1) * across
        table[due, : g.SCALED_HEIGHT] = np.column_stack((width, height, channels, -across, down))
    _show_whole(table)
    return moves


def _show_whole(table: Int64s) -> None:
    table[:, g.SCALED] = table[:, g.WINDOW] = table[:, g.SIZE]
    table[:, g.CORNER] = table[:, g.MIRROR] = 0
