"""Tables that a program already holds: DataFrames, Arrow tables and Hugging Face datasets."""

import os
import zlib
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import Image

import batchwright as bw
from batchwright.plugins.datasets.tables.arrow.fields import (
    NOT_CONVERTIBLE,
    ArrowValues,
    array_of,
    plain,
    take,
)
from batchwright.plugins.datasets.tables.arrow.images import BytesColumn
from batchwright.plugins.datasets.tables.arrow.pillow import lossless_file
from batchwright.plugins.datasets.tables.arrow.source import ArrowSource

_BLOCK_ROWS = 256
_ROWS_IN_CHECKSUM = 32


class InMemory(ArrowSource):
    has_files = False

    def __init__(
        self,
        table: Any,
        schema: pa.Schema,
        rows: NDArray[np.int64] | None = None,
        version: str | None = None,
        objects: dict[str, list[Any]] | None = None,
    ) -> None:
        """`table` has a method `column`. `version`, if given, changes with its contents."""
        self._table, self._rows, self._version = table, rows, version
        self._objects = objects or {}
        super().__init__(["the table"], schema)
        self.count_rows([len(table if rows is None else rows)])

    def read(self, names: list[str], late: list[str], label: list[str]) -> dict[str, Any]:
        return {name: self._stored(name) if name in late else self._column(name) for name in names}

    def _column(self, name: str) -> Any:
        column = self._objects.get(name) or self._table.column(name)
        return column if self._rows is None else take(column, self._rows)

    def _stored(self, name: str) -> BytesColumn:
        column, rows = self._table.column(name), self._rows
        encoded, paths = _BytesInMemory(self._table, name, self._version), None
        has_bytes = encoded.array.is_valid().to_numpy()
        if pa.types.is_struct(column.type) and column.type.get_field_index("path") >= 0:
            paths = plain(pc.struct_field(column, "path"))
        if rows is None:
            return BytesColumn(encoded, paths, has_bytes)
        return BytesColumn(encoded.take(rows), paths and take(paths, rows), has_bytes[rows])

    def identities(self, name: str) -> tuple[list[str], NDArray[np.int64]]:
        """A name from the contents keeps the rows of two tables apart."""
        part = f"table-{_checksum(self._table, name):08x}"
        return [part], self.numbers if self._rows is None else self._rows


class _BytesInMemory(bw.Encoded):
    """It keeps the table and not its arrays, since a mapped one is pickled as its files' names."""

    def __init__(self, table: Any, name: str, version: str | None) -> None:
        super().__init__(np.diff([*range(0, len(table), _BLOCK_ROWS), len(table)]))
        self._table, self._name, self._version = table, name, version

    @cached_property
    def array(self) -> pa.ChunkedArray:
        return _bytes_in(self._table.column(self._name))

    @cached_property
    def _values(self) -> ArrowValues:
        return ArrowValues(self.array)

    def read(self, rows: NDArray[np.int64]) -> list[Any]:
        return self._values.take(rows).values()

    def read_block(self, block: int, rows: NDArray[np.int64]) -> list[Any]:
        return self.read(rows + self.edges[block])

    def digest(self) -> bytes:
        digest = blake2b(f"{self._name} {self._version}".encode() + self.checksum())
        if self._version is None:
            for value in self.array:
                digest.update(value.as_py() or b"")
        return digest.digest()

    def checksum(self) -> bytes:
        return b"%08x" % _checksum(self._table, self._name)

    def __getstate__(self) -> dict[str, Any]:
        return {key: it for key, it in vars(self).items() if key not in ("array", "_values")}


def _bytes_in(column: pa.ChunkedArray) -> pa.ChunkedArray:
    column = plain(pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column)
    is_usual = column.type in (pa.binary(), pa.large_binary())
    return column if is_usual else column.cast(pa.large_binary())


def _checksum(table: Any, name: str) -> int:
    """From every value's size and a few whole values, so that it reads little of a mapped file."""
    array = _bytes_in(table.column(name))
    checksum = zlib.crc32(pc.binary_length(array).fill_null(0).to_numpy().astype("<i8").data)
    for row in np.linspace(0, len(array) - 1, min(len(array), _ROWS_IN_CHECKSUM)).astype(int):
        checksum = zlib.crc32(array[row].as_py() or b"", checksum)
    return checksum


def from_arrow(data: Any) -> InMemory:
    table = data if isinstance(data, pa.Table) else pa.table(data)
    return InMemory(table, table.schema)


def from_hugging_face(data: Any) -> InMemory:
    # `select`, `shuffle` and `filter` leave the table whole, and only this says which rows count.
    rows = None if data._indices is None else data._indices.column(0).to_numpy().astype(np.int64)
    files = [it["filename"] for it in data.cache_files]
    version = ascii((data._fingerprint, bw.storage.digest_of_files(files))) if files else None
    return InMemory(data.data, data.features.arrow_schema, rows, version)


def from_pandas(frame: Any) -> InMemory:
    levels = [it for it in frame.index.names if it is not None and it not in frame.columns]
    series = [*((it, frame.index.get_level_values(it)) for it in levels), *frame.items()]
    bw.require_distinct((str(it) for it, _ in series), "the table: two columns have the name")
    columns, objects = {}, {}
    for name, values in series:
        if values.dtype == object:
            values = [_storable(value) for value in values]
        elif hasattr(values, "cat"):
            values = values.cat.as_ordered()
        try:
            columns[str(name)] = array_of(values, from_pandas=True)
        except NOT_CONVERTIBLE:
            columns[str(name)], objects[str(name)] = pa.nulls(len(frame)), list(values)
    table = pa.table(columns)
    return InMemory(table, table.schema, objects=objects)


def _storable(value: Any) -> Any:
    if isinstance(value, Image.Image):
        return lossless_file(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value
