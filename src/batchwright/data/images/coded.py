"""Pixels that stay encoded until it is known which of them show.

Such an image lies nowhere in memory. Its address counts rows in its upper half and columns in its
lower, so crops and turns move it as they do any other, and it tells which window to decode.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from batchwright import image_table as g
from batchwright.data.forms import Packed
from batchwright.data.images import geometry
from batchwright.data.images.boxes import Box
from batchwright.data.images.geometry import Int64s
from batchwright.data.images.unread import owners_of

_ROW = 1 << 32
_BYTES_AT_ONCE = 8 << 20


class Coded(NamedTuple):
    """The owner of encoded images. In a table, each is named by the address of its start."""

    codec: Any
    packed: Packed

    def table(self) -> Int64s:
        """The table of all of them, shown whole, whose addresses are 0."""
        starts, table = self.packed.starts, geometry.packed(self.packed.shapes[:, :3])
        table[:, g.STRIDES] = _ROW, 1
        table[:, g.CODE] = starts.ctypes.data + starts.itemsize * np.arange(len(starts))
        return table

    def part(self, places: Int64s) -> Packed:
        starts, shapes = self.packed.starts, self.packed.shapes
        return self.packed._replace(starts=starts[places], shapes=shapes[places])


def sources(table: Int64s, owners: tuple[object, ...]) -> Iterator[tuple[Coded, Int64s, Int64s]]:
    """Each owner of encoded images, the table's rows that it holds, and their places in it."""
    for owner in {id(it): it for it in owners_of(Coded, owners)}.values():
        starts = owner.packed.starts
        places = (table[:, g.CODE] - starts.ctypes.data) // starts.itemsize
        if len(rows := np.flatnonzero((places >= 0) & (places < len(starts)))):
            yield owner, rows, places[rows]


def codec_of(table: Int64s, owners: tuple[object, ...]) -> Any:
    """The one codec of images that are all just as it gave them, or else None."""
    found = list(sources(table, owners))
    are_whole = all((table[rows] == it.table()[places]).all() for it, rows, places in found)
    codecs = {it.codec for it, _, _ in found}
    return codecs.pop() if len(codecs) == 1 and are_whole and table[:, g.CODE].all() else None


def runs(table: Int64s) -> list[slice]:
    """Runs of rows that are decoded together, so that large images do not pile up."""
    ends = table[:, g.SHAPE].prod(axis=1).cumsum()
    firsts = np.unique(ends // _BYTES_AT_ONCE, return_index=True)[1].tolist()
    return list(map(slice, firsts, [*firsts[1:], len(table)]))


def shown_boxes(addresses: Int64s, table: Int64s) -> Box:
    """The box that shows of each encoded image."""
    first, last = (
        np.stack(np.divmod(addresses + (corner * table[:, g.STRIDES]).sum(axis=1), _ROW))
        for corner in geometry.shown_corners(table)
    )
    return Box(*np.minimum(first, last), *abs(last - first) + 1)


def redirected(addresses: Int64s, table: Int64s, box: Box, strides: Int64s) -> tuple[Any, Any]:
    """The table for decoded boxes with these strides, and each address within its box."""
    y, x = np.divmod(addresses, _ROW)
    down, across = strides[:, :1], strides[:, 1:]
    steps, table = table[:, g.STRIDES], table.copy()
    table[:, g.STRIDES] = np.sign(steps) * np.where(abs(steps) == _ROW, down, across)
    table[:, g.CODE] = 0
    return table, (y - box.top) * down[:, 0] + (x - box.left) * across[:, 0]
