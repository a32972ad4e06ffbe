"""Pixels that stay on disk until it is known which of them show."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchwright import image_table as g
from batchwright.data.buffers import Bytes
from batchwright.data.forms import Fetch
from batchwright.data.images.geometry import Int64s, shown_corners


class Unread(NamedTuple):
    """An owner of memory whose bytes must be fetched before they are read."""

    memory: Bytes
    fetch: Fetch


def fetch_shown(
    addresses: Int64s, table: Int64s, owners: tuple[object, ...], itemsize: int
) -> None:
    for memory, fetch in owners_of(Unread, owners):
        offsets = addresses - memory.ctypes.data
        if (inside := (offsets >= 0) & (offsets < memory.size)).any():
            starts, stops = _shown_bytes(table, itemsize)
            fetch((offsets + starts)[inside], (offsets + stops)[inside])


def owners_of[Owner](kind: type[Owner], owners: tuple[object, ...]) -> Iterator[Owner]:
    for owner in owners:
        if isinstance(owner, kind):
            yield owner
        elif isinstance(owner, tuple):
            yield from owners_of(kind, owner)


def _shown_bytes(table: Int64s, itemsize: int) -> tuple[Int64s, Int64s]:
    """From each image's address: the range of its window, or of all of it if it is scaled."""
    ends = np.stack(shown_corners(table)) * table[:, g.STRIDES]  # Strides may be negative.
    pixel = table[:, g.CHANNELS] * itemsize
    return ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1) + pixel
