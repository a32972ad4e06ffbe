"""Pixels that stay on disk until it is known which of them show."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchwright import image_table as g
from batchwright.data.buffers import Bytes
from batchwright.data.forms import Fetch
from batchwright.data.images.geometry import Int64s


class Unread(NamedTuple):
    """An owner of memory whose bytes must be fetched before they are read."""

    memory: Bytes
    fetch: Fetch


def fetch_shown(addresses: Int64s, table: Int64s, owners: tuple[object, ...]) -> None:
    for memory, fetch in _unread_among(owners):
        offsets = addresses - memory.ctypes.data
        if (inside := (offsets >= 0) & (offsets < memory.size)).any():
            starts, stops = _shown_bytes(table)
            fetch((offsets + starts)[inside], (offsets + stops)[inside])


def _unread_among(owners: tuple[object, ...]) -> Iterator[Unread]:
    for owner in owners:
        if isinstance(owner, Unread):
            yield owner
        elif isinstance(owner, tuple):
            yield from _unread_among(owner)


def _shown_bytes(table: Int64s) -> tuple[Int64s, Int64s]:
    """From each image's address: the range of its window, or of all of it if it is scaled."""
    last, corner = table[:, g.SIZE] - 1, table[:, g.CORNER]
    is_scaled = (table[:, g.SCALED] != table[:, g.SIZE]).any(axis=1, keepdims=True)
    near = np.where(is_scaled, 0, corner.clip(0, last))
    far = np.where(is_scaled, last, (corner + table[:, g.WINDOW] - 1).clip(0, last))
    ends = np.stack((near, far)) * table[:, g.STRIDES]  # Strides may be negative.
    return ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1) + table[:, g.CHANNELS]
