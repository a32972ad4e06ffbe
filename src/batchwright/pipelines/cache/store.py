"""One pipeline's cache: its memory, which ranks may share, and behind that perhaps a folder."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from batchwright.data.batches import Batch
from batchwright.data.buffers import Buffers
from batchwright.data.column import digest_of
from batchwright.data.forms import Form, Packed
from batchwright.errors import DataError
from batchwright.pipelines.cache.budget import MemoryBudget
from batchwright.pipelines.cache.folder import FolderRows
from batchwright.pipelines.cache.in_memory import PARTS, MemoryStore
from batchwright.pipelines.cache.info import CacheInfo, Tally
from batchwright.pipelines.cache.key import NoKey
from batchwright.pipelines.cache.marks import Marks
from batchwright.pipelines.cache.origins import Origins
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.pipelines.system import machine, meeting
from batchwright.pipelines.system.shared_memory import SharedFile, is_spawning
from batchwright.storage.folder_store import FolderStore

_log = logging.getLogger("batchwright")

_MOST_GENERATIONS = 4
_ROWS_SAMPLED = 4096


class Cache:
    """It only ever saves time, so it does without a store that cannot be made."""

    def __init__(
        self,
        index: Index,
        forms: Mapping[str, Form],
        usual_shapes: list[Integers],
        origins: Origins,
        memory_limit: int | None,
        folder: FolderStore | None,
    ) -> None:
        self.forms, self.origins, self.memory_limit = forms, origins, memory_limit
        self._index, self._rows, self._usual_shapes = index, len(index.dataset), usual_shapes
        self._buffers, self.tally, self._has_met_ranks = Buffers(8), Tally(), False
        self.folder: FolderRows | None = None
        self.memory: MemoryStore | None = None
        self._marks: Marks | None = None
        """Kept if results may reach another process."""
        if folder:
            self._marks = Marks(origins, self._rows, SharedFile())
            axes = [len(shape) for shape in usual_shapes]
            self.folder = FolderRows(folder, list(forms.values()), axes, origins.width)
        self._in_folder = np.zeros(self._rows, bool)
        try:
            self.memory = self._memory_in({part: SharedFile() for part in PARTS})
        except OSError as error:
            if memory_limit != 0:
                _log.warning("running without the cache in memory: %s", error)

    def meet_ranks(self, world_size: int = 1) -> None:
        """Once it is known that there are other ranks, move to the memory that they share."""
        ranks = max(world_size, machine.local_ranks(), machine.detect_placement().world_size)
        if self._has_met_ranks or ranks == 1 or get_worker_info() or not meeting.CAN_MEET:
            return
        self._has_met_ranks = True
        try:
            total = MemoryBudget.of(self.memory_limit).total
            layout = ascii((self._rows, [it.tolist() for it in self._usual_shapes], total))
            rows = np.ascontiguousarray(self._index.all_rows())
            name = digest_of(self.origins.name_in_order(), layout.encode(), rows)
            parts = ["marks", *(PARTS if self.memory else ())]
            # An earlier job may still hold what it read before some file changed.
            for generation in range(_MOST_GENERATIONS):
                files = meeting.meet(name + bytes([generation]), parts)
                if (marks := Marks(self.origins, self._rows, files["marks"])).are_current():
                    if private := self.memory:
                        self.memory = self._memory_in(files)
                        private.close()
                    self._marks = marks
                    return
        except (NoKey, DataError, OSError) as reason:
            _log.info("this rank has a cache of its own: %s", reason)

    @property
    def size(self) -> int:
        return self.folder.store.size if self.folder else self.memory.size if self.memory else 0

    def room(self) -> int:
        return max((store.room() for store in self._stores()), default=0)

    def info(self) -> CacheInfo:
        rows = self._index.all_rows()
        held = round(len(rows) * self.share_held(rows, _ROWS_SAMPLED))
        return CacheInfo(held, self.size, *self.tally.totals())

    def share_held(self, rows: Integers, most_looks: int) -> float:
        """Of the rows that are not in memory, only so many are looked for in the folder."""
        rest = rows[~self.in_memory(rows)]
        found = self.holds(_some_of(rest, most_looks)).mean() if self.folder and len(rest) else 0
        return float(1 - len(rest) * (1 - found) / len(rows))

    def in_memory(self, rows: Integers) -> NDArray[np.bool_]:
        return self.memory.holds(rows) if self.memory else np.zeros(len(rows), bool)

    def holds(self, rows: Integers) -> NDArray[np.bool_]:
        """An estimate, since a record in the folder may prove damaged."""
        found = self.in_memory(rows)
        if self.folder and self._marks and len(unknown := rows[~found & ~self._in_folder[rows]]):
            self._in_folder[unknown] = self.folder.holds(self._marks.of(unknown))
        return found | self._in_folder[rows] if self.folder else found

    def get(self, rows: Integers) -> Batch | None:
        """These rows, if they are all in memory."""
        fields = self.memory.get(rows) if self.memory else None
        return None if fields is None else self._unpack(fields)

    def load(
        self, rows: Integers, row_size: int, remake: Callable[[int], Batch | None]
    ) -> tuple[Integers, Batch]:
        """The places in `rows` of those that the folder has, and their values.

        Once memory is full, only the bytes that are used are read. If those prove damaged,
        `remake` is given that place.
        """
        if not (self.folder and self._marks):
            return rows[:0], {}

        def remade(place: int) -> list[Packed] | None:
            return self._pack(batch) if (batch := remake(place)) else None

        has_room = self.memory is not None and self.memory.room() > row_size
        marks = self._marks.of(rows)
        found, fields = self.folder.get(marks, self._buffers, None if has_room else remade)
        batch = self._unpack(fields) if fields else {}
        if batch and has_room:
            self._keep(rows[found], self._pack(batch))
        return found, batch

    def mark(self, rows: Integers) -> None:
        """Call before the files of rows are read for `put`."""
        if self._marks:
            self._marks.of(rows)

    def put(self, rows: Integers, batch: Batch) -> Batch:
        """Store what fits, and give the values free of whatever they were cut from."""
        fields = self._pack(batch)
        if self.folder and self._marks and self.folder.store.room() > 0:
            self._marks.look_again(rows)
            self.folder.put(self._marks.of(rows), fields)
        self._keep(rows, fields)
        return self._unpack(fields)

    def holds_mostly_stale(self) -> bool:
        """Whether under half of the folder's records can be those of this dataset's rows."""
        assert self.folder
        found = int(self.holds(sample := _some_of(np.arange(self._rows), _ROWS_SAMPLED)).sum())
        at_most = (found**0.5 + 2) ** 2 if len(sample) < self._rows else found
        return bool(2 * at_most * self._rows / len(sample) <= self.folder.store.entries())

    def close(self) -> None:
        self._buffers.clear()
        self._marks = None
        for store in self._stores():
            store.close()

    def _stores(self) -> list[MemoryStore | FolderStore]:
        return [it for it in (self.memory, self.folder and self.folder.store) if it]

    def _memory_in(self, files: Mapping[str, SharedFile]) -> MemoryStore:
        budget = MemoryBudget.of(self.memory_limit)
        return MemoryStore(
            self._index, list(self.forms.values()), self._usual_shapes, budget, files
        )

    def _keep(self, rows: Integers, fields: list[Packed]) -> None:
        if self.memory and not self.memory.holds(rows).all():  # Or another worker was quicker.
            with suppress(OSError):
                self.memory.put(rows, fields)

    def _pack(self, batch: Batch) -> list[Packed]:
        return [form.pack(batch[field], self._buffers) for field, form in self.forms.items()]

    def _unpack(self, fields: list[Packed]) -> Batch:
        pairs = zip(self.forms.items(), fields, strict=True)
        return {field: form.unpack(packed) for (field, form), packed in pairs}

    def __reduce_ex__(self, protocol: Any) -> Any:
        """But for a worker's, a copy may be on another machine, and so has memory of its own."""
        if is_spawning():
            return super().__reduce_ex__(protocol)
        folder = self.folder and self.folder.store
        layout = self._index, self.forms, self._usual_shapes
        return Cache, (*layout, self.origins, self.memory_limit, folder)


def _some_of(rows: Integers, most: int) -> Integers:
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
