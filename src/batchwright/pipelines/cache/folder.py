"""Stage results in a folder, as a record for each row under that row's own key.

A record has the inodes of the row's files, then each field's shape, then each field's bytes.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.buffers import Allocator, Bytes
from batchwright.data.forms import Form, Packed
from batchwright.errors import DataError
from batchwright.pipelines.cache.marks import are_sure
from batchwright.pipelines.cache.origins import INODE_WORDS, KEY_WORDS, Words
from batchwright.pipelines.sampling.index import Integers
from batchwright.storage.folder_store import PAGE, FolderStore, Record
from batchwright.storage.versioning import are_unwritten

Remake = Callable[[int], Sequence[Packed] | None]
"""Makes the fields of one of the rows that were asked for, by its place among them."""

_log = logging.getLogger("batchwright")

_ALIGNMENT = 16


class FolderRows:
    def __init__(
        self, store: FolderStore, forms: Sequence[Form], axes: Sequence[int], width: int
    ) -> None:
        """`axes` has the numbers in each field's shape, and `width` the words in a row's mark."""
        self.store, self._forms = store, forms
        self._edges = list(accumulate(axes, initial=width - KEY_WORDS))
        self._header = _aligned(8 * self._edges[-1])

    def holds(self, marks: Words) -> NDArray[np.bool_]:
        """What the index claims, which is good for estimates."""
        return self.store.holds(_keys(marks))

    def get(
        self, marks: Words, allocate: Allocator, remake: Remake | None
    ) -> tuple[Integers, list[Packed]]:
        """The places of the rows that are here, and their fields.

        With `remake`, bytes are left on disk until they are needed, and damage is mended then.
        """
        found = self.store.find(_keys(marks))
        places = np.flatnonzero([it is not None and it.size >= self._header for it in found])
        records = [record for at in places.tolist() if (record := found[at])]
        sizes = np.array([it.size for it in records], np.int64)
        starts = np.cumsum(_aligned(sizes)) - _aligned(sizes)
        memory = allocate(int(_aligned(sizes).sum()))
        is_late = remake is not None and any(form.reads_late for form in self._forms)
        is_intact = [
            it.read_into(memory[at : at + it.size], 0, self._header if is_late else it.size)
            for it, at in zip(records, starts.tolist(), strict=True)
        ]
        headers = memory.view("<i8")[starts[:, None] // 8 + np.arange(self._edges[-1])]
        shapes = [headers[:, start:stop] for start, stop in pairwise(self._edges)]
        edges = self._field_edges(shapes)
        is_good = np.array(is_intact, bool) & (edges[-1] == sizes)
        is_good &= (headers[:, self._edges[0] :] >= 0).all(axis=1)
        inodes = headers[:, : self._edges[0]].astype(np.uint64)
        for at in np.flatnonzero(is_good & (inodes != marks[places, KEY_WORDS:]).any(axis=1)):
            is_good[at] = self._are_same_files(marks[places[at]], inodes[at])
        if not len(good := np.flatnonzero(is_good)):
            return good, []

        def anew(at: int) -> bytes:
            fields = remake(int(places[good[at]])) if remake else None
            return self._record(inodes[good[at]], fields, 0) if fields else b""

        late = _LateRecords(memory, starts[good], [records[it] for it in good], self._header, anew)
        fields = []
        for form, shape, edge, end in zip(self._forms, shapes, edges, edges[1:], strict=False):
            field = Packed(memory, (starts + edge)[good], shape[good])
            if is_late and not form.reads_late:
                late.fetch(field.starts, (starts + end)[good])
            fields.append(
                field._replace(fetch=late.fetch) if is_late and form.reads_late else field
            )
        return places[good], fields

    def put(self, marks: Words, fields: Sequence[Packed]) -> None:
        """Store as many as fit, but for those whose files are in doubt."""
        places = np.flatnonzero(are_sure(marks))
        records = [self._record(marks[at, KEY_WORDS:], fields, at) for at in places.tolist()]
        had_failed = self.store.failure
        self.store.put(_keys(marks[places]), records)
        if (failure := self.store.failure) and not had_failed:
            _log.warning("the cache in %s stopped filling: %s", self.store.folder, failure)

    def _record(self, inodes: Words, fields: Sequence[Packed], at: int) -> bytes:
        header = np.concatenate([inodes.view(np.int64), *(it.shapes[at] for it in fields)])
        parts = [header.astype("<i8").view(np.uint8)] + [
            field.memory[field.starts[at] :][: form.sizes(field.shapes[at : at + 1])[0]]
            for form, field in zip(self._forms, fields, strict=True)
        ]
        return b"".join(it for part in parts for it in (part.data, bytes(-len(part) % _ALIGNMENT)))

    def _field_edges(self, shapes: list[Integers]) -> list[Integers]:
        """Where each field starts in each record, and then where the record ends."""
        sizes = (_aligned(form.sizes(it)) for form, it in zip(self._forms, shapes, strict=True))
        return list(accumulate(sizes, initial=np.full(len(shapes[0]), self._header)))

    def _are_same_files(self, mark: Words, recorded: Words) -> bool:
        """After a `chmod`, a note of the inodes lets a later rewrite still be told from that."""
        key, now = mark[:KEY_WORDS].tobytes() + recorded.tobytes(), mark[KEY_WORDS:]
        if (note := self.store.get([key])[0]) == now.tobytes():
            return True
        before = np.frombuffer(note, np.uint64) if note else recorded
        if is_same := are_unwritten(before.reshape(-1, INODE_WORDS), now.reshape(-1, INODE_WORDS)):
            self.store.put([key], [now.tobytes()])
        return is_same


class _LateRecords:
    """Records in a block of memory, of which only the headers have been read."""

    def __init__(
        self,
        memory: Bytes,
        starts: Integers,
        records: list[Record],
        header: int,
        anew: Callable[[int], bytes],
    ) -> None:
        self._memory, self._starts, self._records = memory, starts, records
        self._anew, self._lock = anew, threading.Lock()
        self._headers = [memory[at : at + header].tobytes() for at in starts.tolist()]
        self._read = [[(0, header + -header % PAGE)] for _ in records]

    def fetch(self, starts: Integers, stops: Integers) -> None:
        places = self._starts.searchsorted(starts, "right") - 1
        firsts = self._starts[places]
        ranges = (it.tolist() for it in (places, firsts, starts - firsts, stops - firsts))
        with self._lock:
            for at, first, start, stop in zip(*ranges, strict=True):
                if not any(low <= start and stop <= high for low, high in self._read[at]):
                    value = self._memory[first : first + self._records[at].size]
                    self._read[at].append(self._fill(at, value, start, stop))

    def _fill(self, at: int, value: Bytes, start: int, stop: int) -> tuple[int, int]:
        if self._records[at].read_into(value, start, stop):
            return start, stop
        record = self._anew(at)
        if len(record) != len(value) or not record.startswith(self._headers[at]):
            raise DataError("a file has changed during this run. Build the pipeline again.")
        value[:] = np.frombuffer(record, np.uint8)
        return 0, len(value)


def _keys(marks: Words) -> list[bytes]:
    keys, size = marks[:, :KEY_WORDS].tobytes(), 8 * KEY_WORDS
    return [keys[at : at + size] for at in range(0, len(keys), size)]


def _aligned(size: Any) -> Any:
    return size + -size % _ALIGNMENT
