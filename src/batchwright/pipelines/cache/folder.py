"""Stage results in a folder: a record for each row, of its fields' shapes and then bytes."""

import logging
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from batchwright.data.buffers import Allocator
from batchwright.pipelines.cache.forms import Form, Packed
from batchwright.pipelines.sampling.index import Integers
from batchwright.storage.folder_store import FolderStore

_log = logging.getLogger("batchwright")


class FolderRows:
    def __init__(self, store: FolderStore, rows: int, forms: Sequence[Form]) -> None:
        self.store, self._forms = store, forms
        self._known = np.zeros(rows, bool)
        self._edges = np.cumsum([0, *(form.ndim for form in forms)]).tolist()

    def holds(self, rows: Integers) -> NDArray[np.bool_]:
        """What the index has claimed, which is good for estimates."""
        unknown = rows[~self._known[rows]]
        self._known[unknown] = self.store.holds(keys_of(unknown))
        return self._known[rows]

    def get(self, rows: Integers, allocate: Allocator) -> tuple[Integers, list[Packed]]:
        """The places in `rows` of those that are here and intact, and their fields."""
        values = self.store.get(keys_of(rows))
        records = {at: it for at, value in enumerate(values) if value and (it := self._cut(value))}
        fields = []
        for parts in zip(*records.values(), strict=True):
            pieces, shapes = zip(*parts, strict=True)
            sizes = np.array([len(piece) for piece in pieces])
            memory = np.concatenate(pieces, out=allocate(int(sizes.sum())))
            fields.append(Packed(memory, np.cumsum(sizes) - sizes, np.array(shapes)))
        return np.array(list(records), np.int64), fields

    def put(self, rows: Integers, fields: Sequence[Packed]) -> None:
        """Store as many as fit."""
        if self.store.room() > 0:
            self.store.put(keys_of(rows), [self._record(fields, at) for at in range(len(rows))])
            if self.store.failure:
                _log.warning(
                    "the cache in %s stopped filling: %s", self.store.folder, self.store.failure
                )

    def _record(self, fields: Sequence[Packed], at: int) -> bytes:
        shapes = [field.shapes[at].astype("<i8").tobytes() for field in fields]
        values = [
            field.memory[field.starts[at] :][: form.sizes(field.shapes[at])].data
            for form, field in zip(self._forms, fields, strict=True)
        ]
        return b"".join([*shapes, *values])

    def _cut(self, record: bytes) -> list[tuple[NDArray[np.uint8], Integers]]:
        """Each field's bytes and shape, or nothing if the shapes do not fit the record."""
        header = 8 * self._edges[-1]
        if len(record) < header:
            return []
        numbers = np.frombuffer(record, "<i8", self._edges[-1])
        shapes = [numbers[start:stop] for start, stop in pairwise(self._edges)]
        sizes = [int(form.sizes(it)) for form, it in zip(self._forms, shapes, strict=True)]
        if (numbers < 0).any() or header + sum(sizes) != len(record):
            return []
        body = np.frombuffer(record, np.uint8, offset=header)
        return list(zip(np.split(body, np.cumsum(sizes)[:-1]), shapes, strict=True))


def keys_of(rows: Integers) -> list[bytes]:
    return [row.to_bytes(8) for row in rows.tolist()]
