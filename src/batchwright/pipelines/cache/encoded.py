"""Keep remote bytes in the cache folder as they are, so that they are fetched only once."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from copy import copy

import numpy as np
from numpy.typing import NDArray

from batchwright.data.encoded import Encoded
from batchwright.data.encoded.spool import Value
from batchwright.errors import DataError
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.specs.spec import CacheSpec
from batchwright.storage.folder_store import FolderStore

_log = logging.getLogger("batchwright")

_ROWS_MEASURED = 16
_MARGIN = 1.5  # Sizes are estimated from a few rows.


class EncodedStore:
    """The bytes of one column, as a cache of its own in the folder."""

    def __init__(self, column: Encoded, folder: str, limit: int | None) -> None:
        self.folder = FolderStore(folder, b"encoded" + column.digest(), limit)
        self.is_filling, self.expected = True, 0

    def holds(self, rows: Integers) -> NDArray[np.bool_]:
        return self.folder.holds(_keys(rows))

    def get(self, rows: Integers) -> dict[int, bytes]:
        values = zip(rows.tolist(), self.folder.get(_keys(rows)), strict=True)
        return {row: value for row, value in values if value}

    def put(self, rows: Integers, values: Sequence[Value]) -> None:
        if self.is_filling and self.folder.room() > 0:
            new = [at for at in np.flatnonzero(~self.holds(rows)).tolist() if values[at]]
            self.folder.put(_keys(rows[new]), [values[at] for at in new])


def keeping_encoded(index: Index, settings: object) -> Index:
    """The same samples. With a cache folder, their remote bytes are read through it."""
    if not isinstance(settings, CacheSpec) or not settings.dir or "://" in settings.dir:
        return index
    if index.table is None or not any(column.is_remote for column in index.encoded):
        return index
    folder = settings.dir

    def kept(column: Encoded) -> Encoded:
        if not column.is_remote or not len(column):
            return column
        column = copy(column)
        column.store = store = EncodedStore(column, folder, settings.max_size)
        with suppress(DataError):  # It is reported when the row is drawn.
            sizes = [len(it or b"") for it in column.take(slice(_ROWS_MEASURED))]
            store.expected = sum(sizes) * len(column) // len(sizes)
        return column

    table = copy(index.table)
    try:
        table.columns = {
            field: it.with_sources(kept) if isinstance(it, Encoded) else it
            for field, it in table.columns.items()
        }
    except OSError as error:
        _log.warning("not keeping remote bytes in %s: %s", folder, error)
        return index
    index = copy(index)
    index.dataset = table
    return index


def share_folder(index: Index, pixel_bytes: int, limit: int) -> bool:
    """Whether the stages' results may go into the folder too. Remote bytes come first.

    Where only one of the two fits, the folder gets the smaller.
    """
    sources = [source for column in index.encoded for source in column.sources()]
    stores = [it.store for it in sources if isinstance(it.store, EncodedStore)]
    encoded_bytes = sum(store.expected for store in stores)
    both_fit = _MARGIN * (encoded_bytes + pixel_bytes) <= limit
    only_pixels = not both_fit and 0 < pixel_bytes < encoded_bytes
    for store in stores:
        store.is_filling = not only_pixels
        if store.is_filling:
            store.folder.make_room(min(encoded_bytes, limit))
    return not stores or both_fit or only_pixels


def _keys(rows: Integers) -> list[bytes]:
    return [row.to_bytes(8) for row in rows.tolist()]
