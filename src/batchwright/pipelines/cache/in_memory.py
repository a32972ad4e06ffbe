"""The cache that batches are read from: memory that workers share, and perhaps ranks.

It is a table with an entry for each field of each row, followed by the values. A writer takes
space that nobody else is given, fills it, and then publishes it with one 8-byte store. Those bytes
never change again, so nobody takes a lock, and a writer that is killed leaves only unused space.

An entry is 0 for nothing, or where a value of the field's usual shape starts, or minus the word at
which the start and shape of any other value are noted.
"""

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from batchwright.data.buffers import Bytes
from batchwright.data.forms import Form, Packed
from batchwright.pipelines.cache.budget import BLOCK, MemoryBudget
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.pipelines.system.shared_memory import HAS_MEMORY_FILES, Counter, SharedFile

PARTS = ("values", "end", "stored", "holders")
"""The files that a store is made of. Empty ones make an empty store."""

_ALIGNMENT = 16
_FEW_WORKERS = 4


class _Mapping(NamedTuple):
    file: SharedFile
    memory: Bytes
    table: Integers

    def write(self, data: Bytes, at: int) -> None:
        """`write` is faster than faulting pages in, but Linux lets in one process at a time."""
        worker = get_worker_info()
        if worker and worker.num_workers > _FEW_WORKERS and HAS_MEMORY_FILES:
            self.memory[at : at + len(data)] = data
        else:
            self.file.write(data, at)


class MemoryStore:
    def __init__(
        self,
        index: Index,
        forms: Sequence[Form],
        usual: Sequence[Integers],
        budget: MemoryBudget,
        files: Mapping[str, SharedFile],
    ) -> None:
        self._index, self._rows = index, len(index.dataset)
        self.budget, self._forms, self._usual = budget, forms, usual
        self._end, self._stored = Counter(BLOCK, files["end"]), Counter(1, files["stored"])
        self._holders, self._is_complete = Counter(1, files["holders"]), False
        self._table_size = -(-8 * self._rows * len(forms) // BLOCK) * BLOCK
        if self._table_size > budget.total:
            raise OSError("its budget is used up")
        self._account, file = budget.open_account(), files["values"]
        self._release = weakref.finalize(self, _close_account, budget, self._account, os.getpid())
        self._release.atexit = False
        self._holders.add(1)
        self._mapping: _Mapping | None = self._map(file)
        self._path, self._identity = file.path, os.fstat(file.descriptor)
        self._is_detached = False
        _stores.add(self)

    @property
    def size(self) -> int:
        return min(self._table_size + self._end.value, self.budget.total)

    @property
    def left(self) -> int:
        """Roughly how many of the split's rows are missing: two workers may have stored one."""
        return len(self._index) - self._stored.value

    @property
    def is_complete(self) -> bool:
        if (mapping := self._attached()) and not self._is_complete:
            self._is_complete = self.left <= 0 and bool(self.holds(self._index.all_rows()).all())
        return self._is_complete and mapping is not None

    def room(self) -> int:
        return self._limit() - self.size

    def holds(self, rows: Integers) -> NDArray[np.bool_]:
        if not (mapping := self._attached()):
            return np.zeros(len(rows), bool)
        return np.asarray(mapping.table.take(rows, axis=1).all(axis=0))

    def get(self, rows: Integers) -> list[Packed] | None:
        """Each field of these rows, unless one is missing."""
        if not (mapping := self._attached()):
            return None
        fields = []
        for table, usual in zip(mapping.table, self._usual, strict=True):
            starts, shapes = table.take(rows), usual
            if starts.min() <= 0:
                if not starts.all():
                    return None
                odd, words = starts < 0, mapping.memory.view(np.int64)
                notes = words[np.arange(1 + len(usual)) - starts[odd, None]]
                shapes = np.tile(usual, (len(rows), 1))
                starts[odd], shapes[odd] = notes[:, 0], notes[:, 1:]
            fields.append(Packed(mapping.memory, starts, shapes))
        return fields

    def put(self, rows: Integers, fields: Sequence[Packed]) -> None:
        """Store as many as fit. Each field's values lie back to back."""
        if not (mapping := self._attached()):
            return
        ends = [
            it.starts + form.sizes(it.shapes) for form, it in zip(self._forms, fields, strict=True)
        ]
        notes = sum(8 + 8 * len(usual) for usual in self._usual) * np.arange(1, len(rows) + 1)
        totals = sum(ends, notes + 2 * _ALIGNMENT * len(fields))
        if not (count := _fitting(totals, self.room())):
            return
        at, entries = self._table_size + self._end.add(int(totals[count - 1])).start, []
        if not (count := _fitting(totals[:count], self._limit() - at)):  # Others were quicker.
            return
        with suppress(OSError):
            for (memory, starts, shapes, _), end, usual in zip(
                fields, ends, self._usual, strict=True
            ):
                mapping.write(memory[: end[count - 1]], at)
                entries.append(starts := at + starts[:count])
                at = _aligned(at + int(end[count - 1]))
                if (odd := (shapes[:count] != usual).any(axis=1)).any():
                    noted = np.column_stack((starts, shapes[:count]))[odd]
                    mapping.file.write(noted, at)
                    starts[odd] = -(at // 8 + noted.shape[1] * np.arange(len(noted)))
                    at = _aligned(at + noted.nbytes)
            self._stored.add(count)
            mapping.table[:, rows[:count]] = entries

    def close(self) -> None:
        self._mapping, self._is_detached = None, False
        self._release()

    def _limit(self) -> int:
        return self.budget.charge(self._account, self.size, self._holders.value)

    def _map(self, file: SharedFile) -> _Mapping:
        memory = file.map(self.budget.total)  # Only what is written takes memory.
        table = memory[: 8 * self._rows * len(self._forms)].view(np.int64)
        return _Mapping(file, memory, table.reshape(-1, self._rows))

    def _attached(self) -> _Mapping | None:
        """A child process opens the memory at its first use, if the parent still has it."""
        if self._is_detached:
            with suppress(OSError):
                if os.path.samestat(os.stat(self._path), self._identity):
                    file = SharedFile(self._path)
                    if os.path.samestat(os.fstat(file.descriptor), self._identity):
                        self._mapping = self._map(file)
            self._is_detached = False
        return self._mapping

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_mapping": None, "_is_detached": True, "_release": _nothing}


_stores: "weakref.WeakSet[MemoryStore]" = weakref.WeakSet()


def _detach_all() -> None:
    """Otherwise the workers of one pipeline would keep the memory of all the others."""
    for store in _stores:
        store._mapping, store._is_detached = None, store._is_detached or bool(store._mapping)


os.register_at_fork(after_in_child=_detach_all)


def _close_account(budget: MemoryBudget, account: int, owner: int) -> None:
    if os.getpid() == owner:
        budget.close_account(account)


def _nothing() -> None:
    """Only the process that made a store returns its budget."""


def _fitting(totals: Integers, room: int) -> int:
    return int(np.searchsorted(totals, room // BLOCK * BLOCK, side="right"))


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT
