"""The ops that avoid running a stage twice, or holding too many decoded files at once."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import get_worker_info

from batchwright.data.batches import (
    Batch,
    Rows,
    join_rows,
    same,
    take_rows,
    to_batch,
    to_values,
    with_images,
)
from batchwright.data.column import Column, as_column, joined_ranges
from batchwright.errors import DataError
from batchwright.pipelines.cache.forms import form_of
from batchwright.pipelines.cache.store import Cache
from batchwright.pipelines.ops.chunk import Chunk, Op, SampleError, run
from batchwright.pipelines.ops.slicing import Pace, bytes_in
from batchwright.pipelines.sampling.index import Index, Integers

_LAST_BYTES = 8 << 20
_LOOKS_IN_FOLDER = 64


class Siblings:
    """Finds the other rows that come from the same file, such as its rotations."""

    def __init__(self, index: Index, files: Integers) -> None:
        rows = index.all_rows()
        self._files, self.rows = files, rows[np.argsort(files[rows], kind="stable")]
        self._counts = np.bincount(files[rows], minlength=files.max() + 1)
        self._starts = np.cumsum(self._counts) - self._counts

    def __call__(self, rows: Integers) -> Integers:
        files = np.unique(self._files[rows])
        return self.rows[joined_ranges(self._starts[files], self._counts[files])]


class _Made(NamedTuple):
    """The results for some rows: the cached fields, or None if the stages did more than that."""

    rows: Integers
    fields: Batch | None


@dataclass
class Cached:
    """The pure prefix of the stages, run once for each row and then read from the cache."""

    lead_in: tuple[Op, ...]
    """Ops that come before this one, and with it make a row's values from nothing."""
    ops: tuple[Op, ...]
    as_lists: dict[str, bool]
    """Every field that the ops give, in order, and whether to make it a list, as they would."""
    cache: Cache | None
    siblings: Siblings | None
    pace: Pace
    bytes_per_row: int

    @property
    def name(self) -> str:
        return f"cached({', '.join(op.name for op in self.ops)})"

    @property
    def is_complete(self) -> bool:
        return bool(self.cache and self.cache.memory and self.cache.memory.is_complete)

    @property
    def has_room(self) -> bool:
        return self.cache is not None and self.cache.room() > self.bytes_per_row

    def missing_share(self, rows: Integers) -> float:
        return 1 - self.cache.share_held(rows, _LOOKS_IN_FOLDER) if self.cache else 1.0

    def is_warm(self, chunk: Chunk) -> bool:
        return self.is_complete or bool(self.cache and self.cache.in_memory(chunk.rows).all())

    def __call__(self, chunk: Chunk) -> Chunk:
        chunk = chunk if self.lead_in else chunk.holding({})
        batch, cache = to_batch(chunk.data), self.cache
        if cache is None or not isinstance(batch, dict):
            return run(self.ops, chunk)
        if stored := cache.get(chunk.rows):
            cache.tally.add(hits=len(chunk.rows))
        elif (stored := self._gathered(chunk, cache)) is None:
            return chunk.holding(join_rows(list(self.pace.over(chunk, self._uncached))))
        result = {field: stored.get(field, batch.get(field)) for field in self.as_lists}
        for field, is_list in self.as_lists.items():
            if is_list and not isinstance(result[field], list):
                result[field] = to_values(result[field])
        return chunk.holding(result)

    def _gathered(self, chunk: Chunk, cache: Cache) -> Batch | None:
        """The cached fields of a chunk that is not all in memory."""
        cache.tally.add(hits=int(cache.in_memory(chunk.rows).sum()))
        if self.siblings and self.has_room:
            self._fill_ahead(chunk, self.siblings, cache)
            if stored := cache.get(chunk.rows):
                return stored
        rows, first = np.unique(chunk.rows, return_index=True)
        found = cache.in_memory(rows)
        made = [_Made(rows[found], cache.get(rows[found]))] if found.any() else []
        if not found.all():
            made += self._fill(chunk.part(np.sort(first[~found])))
        parts = [part.fields for part in made if part.fields]
        if len(parts) < len(made):
            return None
        order = np.argsort(np.concatenate([part.rows for part in made]))
        joined = join_rows(parts) if len(parts) > 1 else parts[0]
        result = take_rows(joined, order[np.searchsorted(rows, chunk.rows)])
        assert isinstance(result, dict)
        if len(rows) < len(chunk):  # Samples of one row must not share an array.
            return {
                k: list(map(deepcopy, it)) if isinstance(it, list) else it
                for k, it in result.items()
            }
        return result

    def _fill_ahead(self, chunk: Chunk, siblings: Siblings, cache: Cache) -> None:
        rows = siblings(chunk.rows[~cache.in_memory(chunk.rows)])
        if cache.memory and get_worker_info() is None:
            # Random episodes would take many epochs to come upon the last few rows.
            few = min(_LAST_BYTES // self.bytes_per_row, len(siblings.rows) // 8)
            rows = siblings.rows if cache.memory.left < few else rows
        rows = rows[~cache.holds(rows)]
        if len(rows):
            blank = np.zeros(len(rows), np.int64)
            with suppress(SampleError):  # If it is one of this batch's own, it will fail again.
                ahead = run(self.lead_in, Chunk(chunk.job, rows, blank, blank))
                for _ in self.pace.over(ahead, self._make):
                    pass

    def _fill(self, chunk: Chunk) -> list[_Made]:
        assert self.cache is not None

        def remake(place: int) -> Batch | None:
            return self._make(chunk.part(slice(place, place + 1)))[0].fields

        found, loaded = self.cache.load(chunk.rows, self.bytes_per_row, remake)
        self.cache.tally.add(hits=len(found))
        made = [_Made(chunk.rows[found], loaded)] if loaded else []
        rest = chunk.part(np.delete(np.arange(len(chunk)), found)) if loaded else chunk
        return [*made, *self.pace.over(rest, self._make)]

    def _make(self, chunk: Chunk) -> tuple[_Made, int]:
        """Run the ops and store what they give."""
        assert self.cache is not None
        self.cache.mark(chunk.rows)
        before, size = with_images(chunk.data), 0
        assert isinstance(before, dict)
        # Copies, since a stage may change its input in place.
        result = chunk.holding(
            {k: it if isinstance(it, Column) else deepcopy(it) for k, it in before.items()}
        )
        for op in self.ops:
            result = op(result)
            size = max(size, bytes_in(result.data))
        self.cache.tally.add(misses=len(chunk))
        try:
            after = with_images(result.data)
        except DataError:  # The samples differ in their fields.
            after = []
        if isinstance(after, list) or not self._is_as_planned(before, after):
            return (_Made(chunk.rows, None), size)
        return _Made(chunk.rows, self.cache.put(chunk.rows, after)), size

    def _is_as_planned(self, before: Any, after: Batch) -> bool:
        assert self.cache is not None
        forms = self.cache.forms
        return list(after) == list(self.as_lists) and all(
            form_of(it) == forms[field] if field in forms else _is_kept(before[field], it)
            for field, it in after.items()
        )

    def _uncached(self, chunk: Chunk) -> tuple[Rows, int]:
        return _run_part(self.ops, chunk)


def _is_kept(before: Any, after: Any) -> bool:
    if isinstance(before, np.ndarray) and isinstance(after, np.ndarray):
        return same(before, after)
    return before is after or same(to_values(before), to_values(after))


@dataclass(frozen=True)
class Sliced:
    """Take a few rows at a time from loading to the last stage, so large photos do not pile up."""

    ops: tuple[Op, ...]
    pace: Pace
    cached: Cached | None
    """The first op, if it is cached. Rows that it has in memory need no slicing."""

    @property
    def name(self) -> str:
        return " + ".join(op.name for op in self.ops)

    def __call__(self, chunk: Chunk) -> Chunk:
        if self.cached and self.cached.is_warm(chunk):
            return run(self.ops, chunk)
        ends: list[int] = []
        if pools := chunk.job.pools:  # Partners in another slice would be loaded again.
            starts = pools.starts(chunk.job.positions[chunk.owners])
            ends = (np.flatnonzero(np.diff(starts, append=-1)) + 1).tolist()
        parts = list(self.pace.over(chunk, lambda it: _run_part(self.ops, it, it is chunk), ends))
        return replace(chunk, data=join_rows(parts) if len(parts) > 1 else parts[0])


def _run_part(ops: tuple[Op, ...], chunk: Chunk, is_whole: bool = False) -> tuple[Rows, int]:
    """The samples, free of what they were cut from, and how large the first op made them."""
    loaded = ops[0](chunk)
    data = run(ops[1:], loaded).data
    if isinstance(data, dict) and not is_whole:
        data = {field: as_column(column).settled() for field, column in data.items()}
    return data, bytes_in(loaded.data)
