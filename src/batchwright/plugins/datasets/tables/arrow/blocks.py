"""A Parquet column of bytes, read when its rows are asked for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import pyarrow.parquet as pq

import batchwright as bw
from batchwright.plugins.datasets.tables.arrow import pages
from batchwright.plugins.datasets.tables.arrow.pages import Integers

_SMALLEST_KEPT = 1 << 20
_FORMAT = 2


class Block(NamedTuple):
    """A row group's part of a column, or some pages of a large one."""

    file: int
    group: int
    leaf: int
    start: int
    size: int
    rows: int
    codec: str | None
    """None if only pyarrow can decode it."""
    depth: int
    by_row: bool
    """Whether one row can be had for about its own size."""


class ParquetBytes(bw.Encoded):
    def __init__(
        self, files: list[str], versions: list[bw.storage.Version], blocks: list[Block]
    ) -> None:
        is_whole = not all(block.by_row for block in blocks)
        super().__init__(
            [block.rows for block in blocks],
            is_remote=any("://" in file for file in files),
            reads_whole_blocks=is_whole,
        )
        if is_whole and blocks:
            largest = max(blocks, key=lambda block: block.size)
            bw.require_memory(
                3 * largest.size,
                f"a row group of {files[largest.file]}",
                "Write the file with a smaller `row_group_size`.",
            )
        self._files, self._versions, self._blocks = files, versions, blocks
        self._maps: dict[int, pages.ValueMap] = {}

    def read_block(self, block: int, rows: Integers) -> Sequence[bytes | None]:
        file = self._blocks[block].file
        try:
            with reading(self._files[file]):
                return self._decode(block, rows)
        finally:  # If the file was rewritten, say that in place of any error that it caused.
            bw.storage.require_unchanged(self._files[file], self._versions[file])

    def _decode(self, number: int, rows: Integers) -> Sequence[bytes | None]:
        block = self._blocks[number]
        location = self._files[block.file]
        if block.codec is None:
            file = open_parquet(location, self._versions[block.file].size)
            name = file.schema.column(block.leaf).path
            table = file.read_row_group(block.group, [name], use_threads=False).flatten()
            return table.column(0).take(rows).to_pylist()  # type: ignore[no-any-return]
        fetch: pages.Fetch = partial(bw.storage.read_range, location)
        if self.reads_whole_blocks:
            fetch = partial(_part_of, memoryview(fetch(block.start, block.size)), block.start)
            return _locate(block, fetch).read(rows, fetch)
        if number not in self._maps:
            self._maps[number] = self._map(block, fetch)
        return self._maps[number].read(rows, fetch)

    def _map(self, block: Block, fetch: pages.Fetch) -> pages.ValueMap:
        """A large block is gone through once, for all workers and ranks and for later runs."""
        if block.size < _SMALLEST_KEPT:
            return _locate(block, fetch)
        location, kind = (
            self._files[block.file],
            f"parquet pages {_FORMAT} {block.start} {block.size}",
        )
        ((_, data),) = bw.storage.kept_indexes(
            [location], kind, lambda *_: _locate(block, fetch).to_bytes()
        )
        return pages.ValueMap.from_bytes(data, str(block.codec), block.rows)

    def digest(self) -> bytes:
        return blake2b(ascii((self._files, self._versions, self._blocks)).encode()).digest()

    def checksum(self) -> bytes:
        return blake2b(ascii([(it.rows, it.size) for it in self._blocks]).encode()).digest()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_maps": {}}


def _part_of(data: memoryview, first: int, start: int, size: int) -> memoryview:
    return data[start - first : start - first + size]


def _locate(block: Block, fetch: pages.Fetch) -> pages.ValueMap:
    found = pages.locate(fetch, block.start, block.size, str(block.codec), block.depth)
    if len(found.spans) != block.rows:
        raise ValueError("its pages and its footer count different rows")
    return found


def open_parquet(location: str, size: int | None = None) -> pq.ParquetFile:
    file = bw.storage.open_file(location, size)
    return pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)


@contextmanager
def reading(location: str) -> Iterator[None]:
    try:
        yield
    except bw.BatchwrightError:
        raise
    except Exception as error:  # Damage shows as any type.
        raise bw.DataError(
            f"{location} is damaged, or is not Parquet ({str(error).strip().rstrip('.')}). Fetch "
            "or write it again."
        ) from error
