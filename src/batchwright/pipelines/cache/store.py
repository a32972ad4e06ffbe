"""One pipeline's cache: its memory, and behind that perhaps a folder."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import Batch
from batchwright.data.buffers import Buffers
from batchwright.pipelines.cache.budget import MemoryBudget
from batchwright.pipelines.cache.folder import FolderRows
from batchwright.pipelines.cache.forms import Form, Packed
from batchwright.pipelines.cache.in_memory import MemoryStore
from batchwright.pipelines.cache.info import CacheInfo, Tally
from batchwright.pipelines.sampling.index import Integers
from batchwright.pipelines.system.shared_memory import is_spawning
from batchwright.storage.folder_store import FolderStore

_log = logging.getLogger("batchwright")


class Cache:
    """It only ever saves time, so it does without a store that cannot be made."""

    def __init__(
        self,
        rows: int,
        forms: Mapping[str, Form],
        usual_shapes: list[Integers],
        budget: MemoryBudget,
        folder: FolderRows | None,
    ) -> None:
        self.forms, self.folder, self._usual_shapes = forms, folder, usual_shapes
        self._rows, self._budget, self._buffers = rows, budget, Buffers(4)
        self.tally = Tally()
        self.memory: MemoryStore | None = None
        try:
            self.memory = MemoryStore(rows, list(forms.values()), usual_shapes, budget)
        except OSError as error:
            _log.warning("running without the cache in memory: %s", error)

    @property
    def size(self) -> int:
        return self.folder.store.size if self.folder else self.memory.size if self.memory else 0

    @property
    def limit(self) -> int:
        return self.folder.store.limit if self.folder else self._budget.limit

    def room(self) -> int:
        return max((store.room() for store in self._stores()), default=0)

    def info(self, rows: Integers) -> CacheInfo:
        return CacheInfo(int(self.holds(rows).sum()), self.size, *self.tally.totals())

    def in_memory(self, rows: Integers) -> NDArray[np.bool_]:
        return self.memory.holds(rows) if self.memory else np.zeros(len(rows), bool)

    def holds(self, rows: Integers) -> NDArray[np.bool_]:
        """An estimate, since a record in the folder may prove damaged."""
        found = self.in_memory(rows)
        if self.folder and not found.all():
            found[~found] = self.folder.holds(rows[~found])
        return found

    def get(self, rows: Integers) -> Batch | None:
        """These rows, if they are all in memory."""
        fields = self.memory.get(rows) if self.memory else None
        return None if fields is None else self._unpack(fields)

    def load(self, rows: Integers) -> tuple[Integers, Batch]:
        """The places in `rows` of those that the folder has, and their values."""
        if not self.folder:
            return rows[:0], {}
        found, fields = self.folder.get(rows, self._buffers)
        return found, self._keep(rows[found], fields) if fields else {}

    def put(self, rows: Integers, batch: Batch, on_disk: bool) -> Batch:
        """Store what fits, and give the values free of whatever they were cut from."""
        fields = [form.pack(batch[field], self._buffers) for field, form in self.forms.items()]
        if self.folder and on_disk:
            self.folder.put(rows, fields)
        return self._keep(rows, fields)

    def close(self) -> None:
        self._buffers.clear()
        for store in self._stores():
            store.close()

    def _stores(self) -> list[MemoryStore | FolderStore]:
        return [it for it in (self.memory, self.folder and self.folder.store) if it]

    def _keep(self, rows: Integers, fields: list[Packed]) -> Batch:
        if self.memory and not self.memory.holds(rows).all():  # Or another worker was quicker.
            with suppress(OSError):
                self.memory.put(rows, fields)
        return self._unpack(fields)

    def _unpack(self, fields: list[Packed]) -> Batch:
        pairs = zip(self.forms.items(), fields, strict=True)
        return {field: form.unpack(packed) for (field, form), packed in pairs}

    def __reduce_ex__(self, protocol: Any) -> Any:
        if is_spawning():
            return super().__reduce_ex__(protocol)
        return _anew, (self._rows, self.forms, self._usual_shapes, self._budget.total, self.folder)


def _anew(rows: int, forms: Any, shapes: Any, total: int, folder: FolderRows | None) -> Cache:
    """A copy that may be on another machine has memory of its own."""
    return Cache(rows, forms, shapes, MemoryBudget(total), folder)
