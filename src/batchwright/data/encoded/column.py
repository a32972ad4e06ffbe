"""A column of encoded bytes, such as JPEGs in tar shards, that are read only when asked for."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from batchwright.data.column import Column, Integers, Selection, digest_of
from batchwright.data.encoded.spool import Spool, Value
from batchwright.data.reading_pool import reading_pool
from batchwright.errors import DataError, ServerError

_CONCURRENT_BLOCKS = 32


class Store(Protocol):
    """A place nearby that keeps some rows' bytes."""

    def holds(self, rows: Integers) -> NDArray[np.bool_]: ...

    def get(self, rows: Integers) -> dict[int, bytes]: ...

    def put(self, rows: Integers, values: Sequence[Value]) -> None: ...


class Encoded(Column):
    """Bytes for each sample, stored in blocks: runs of rows that can be fetched with one read.

    A subclass gives `read_block` and `digest`. It is shared by threads and pickled for workers, so
    it keeps no file open, and keeps what it knows about each row in NumPy arrays.
    """

    store: Store | None = None
    """Set by a pipeline that has a cache folder, on its own copy of the column."""

    def __init__(
        self, block_sizes: Any, *, is_remote: bool = False, reads_whole_blocks: bool = False
    ) -> None:
        """`block_sizes` has the number of rows in each block.

        With `reads_whole_blocks`, `read_block` is always asked for all of a block's rows, and
        the workers of a pipeline share the result.
        """
        self.edges: Integers = np.concatenate([[0], np.cumsum(block_sizes, dtype=np.int64)])
        """The first row of each block, and then the number of rows."""
        self.is_remote, self.reads_whole_blocks = is_remote, reads_whole_blocks
        self._spool = Spool() if is_remote or reads_whole_blocks else None

    @abstractmethod
    def read_block(self, block: int, rows: Integers) -> Sequence[Value]:
        """The bytes of some rows, or None for a row that has none.

        `rows` ascend, and count from the start of the block. A `DataError` names the file.
        """

    @abstractmethod
    def digest(self) -> bytes:
        """Bytes that change when a value does, from the files' locations and versions alone."""

    def checksum(self) -> bytes:
        """Tells other data apart in a saved position, yet is the same wherever the files lie."""
        return b""

    def __len__(self) -> int:
        return int(self.edges[-1])

    def take(self, rows: Selection) -> "Encoded":
        return _Rows([self], self.row_numbers(rows))

    def values(self) -> list[Any]:
        return self.read(np.arange(len(self)))

    @classmethod
    def join(cls, parts: Sequence["Encoded"]) -> "Encoded":
        """The parts end to end, whichever subclasses they are. It reads nothing."""
        views = [part for part in parts if isinstance(part, _Rows) and part.rows is not None]
        if len(views) == len(parts) and all(it.parts[0] is views[0].parts[0] for it in views):
            return _Rows(views[0].parts, np.concatenate([it.rows for it in views]))
        return _Rows(parts)

    def blocks_of(self, rows: Integers) -> Integers:
        """The block that each row lies in."""
        return self.edges[1:].searchsorted(rows, "right")

    def read(self, rows: Integers) -> list[Value]:
        """The bytes of the rows. Each block is asked once, and remote ones side by side."""
        distinct = np.unique(rows)
        found: dict[int, Value] = dict(self.store.get(distinct)) if self.store else {}
        if found:
            distinct = np.setdiff1d(distinct, list(found))
        blocks, firsts = np.unique(self.blocks_of(distinct), return_index=True)
        wanted = blocks.tolist(), np.split(distinct, firsts[1:])
        if self.is_remote and len(blocks) > 1:
            with reading_pool(_CONCURRENT_BLOCKS) as pool:
                parts = list(pool.map(self._read, *wanted))
        else:
            parts = list(map(self._read, *wanted))
        found.update(zip(distinct.tolist(), chain.from_iterable(parts), strict=True))
        return [found[row] for row in rows.tolist()]

    def expect(self, block: int) -> Callable[[], object] | None:
        """Note that most of a block will be read soon. Give what fetches it, if anything must."""
        rows = np.arange(self.edges[block], self.edges[block + 1])
        if not self._spool or (self.store and self.store.holds(rows).all()):
            return None
        fetch = partial(self._spool.read, block, rows[:0], partial(self._fetch_all, block))
        return fetch if self._spool.expect(block) else None

    def sources(self) -> list["Encoded"]:
        """The columns that this one was taken or joined from, or else itself."""
        return [self]

    def with_sources(self, change: Callable[["Encoded"], "Encoded"]) -> "Encoded":
        return change(self)

    def _read(self, block: int, rows: Integers) -> Sequence[Value]:
        rows = rows - self.edges[block]
        if self._spool and self.reads_whole_blocks:
            return self._spool.read(block, rows, partial(self._fetch_all, block))
        if self._spool and self._spool.has(block):
            try:
                return self._spool.read(block, rows, partial(self._fetch_all, block))
            except DataError as error:  # Unless it is the server's, the fault may be another row's.
                if isinstance(error, ServerError):
                    raise
        return self._fetch(block, rows)

    def _fetch_all(self, block: int) -> Sequence[Value]:
        return self._fetch(block, np.arange(self.edges[block + 1] - self.edges[block]))

    def _fetch(self, block: int, rows: Integers) -> Sequence[Value]:
        values = self.read_block(block, rows)
        if self.store:
            self.store.put(self.edges[block] + rows, values)
        return values


class _Rows(Encoded):
    """Several columns end to end, or the given rows of one. It has the same blocks."""

    def __init__(self, parts: Sequence[Encoded], rows: Any = None) -> None:
        self.parts, self.rows = list(parts), rows
        self._starts = np.cumsum([0, *map(len, parts)])
        self._first_blocks = np.cumsum([0, *(len(part.edges) - 1 for part in parts)])
        self.edges = parts[0].edges
        if len(parts) > 1:
            self.edges = np.cumsum(np.concatenate([[0], *(np.diff(it.edges) for it in parts)]))
        self.is_remote = any(part.is_remote for part in parts)
        self.reads_whole_blocks = all(part.reads_whole_blocks for part in parts)

    def __len__(self) -> int:
        return int(self._starts[-1]) if self.rows is None else len(self.rows)

    def take(self, rows: Selection) -> Encoded:
        return super().take(rows) if self.rows is None else _Rows(self.parts, self.rows[rows])

    def read_block(self, block: int, rows: Integers) -> Sequence[Value]:
        raise TypeError("only the column that holds a block reads it; call `read`")

    def digest(self) -> bytes:
        rows = b"all" if self.rows is None else np.ascontiguousarray(self.rows, np.int64)
        return digest_of(*(part.digest() for part in self.parts), rows)

    def checksum(self) -> bytes:
        return b"".join(source.checksum() for source in self.sources())

    def blocks_of(self, rows: Integers) -> Integers:
        blocks = np.empty(len(rows), np.int64)
        for at, places, own in self._by_part(rows):
            blocks[places] = self.parts[at].blocks_of(own) + self._first_blocks[at]
        return blocks

    def read(self, rows: Integers) -> list[Value]:
        found: dict[int, Value] = {}
        for at, places, own in self._by_part(rows):
            found.update(zip(places.tolist(), self.parts[at].read(own), strict=True))
        return [found[place] for place in range(len(rows))]

    def expect(self, block: int) -> Callable[[], object] | None:
        at = int(self._first_blocks.searchsorted(block, "right")) - 1
        return self.parts[at].expect(block - int(self._first_blocks[at]))

    def sources(self) -> list[Encoded]:
        return [source for part in self.parts for source in part.sources()]

    def with_sources(self, change: Callable[[Encoded], Encoded]) -> Encoded:
        return _Rows([part.with_sources(change) for part in self.parts], self.rows)

    def _by_part(self, rows: Integers) -> list[tuple[int, Integers, Integers]]:
        """For each part that has some of the rows: its number, their places, and its own rows."""
        if self.rows is not None:
            return [(0, np.arange(len(rows)), self.rows[rows])]
        parts = np.searchsorted(self._starts, rows, "right") - 1
        places = {at: np.flatnonzero(parts == at) for at in np.unique(parts).tolist()}
        return [(at, its, rows[its] - self._starts[at]) for at, its in places.items()]
