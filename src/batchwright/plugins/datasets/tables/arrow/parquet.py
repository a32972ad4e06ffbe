"""Parquet files: their small columns, read at once, and where their columns of bytes lie."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import batchwright as bw
from batchwright.plugins.datasets.tables.arrow import pages
from batchwright.plugins.datasets.tables.arrow.blocks import (
    Block,
    ParquetBytes,
    open_parquet,
    reading,
)
from batchwright.plugins.datasets.tables.arrow.fields import is_fixed_bytes
from batchwright.plugins.datasets.tables.arrow.images import BytesColumn
from batchwright.plugins.datasets.tables.arrow.schemas import class_names, holds_bytes
from batchwright.plugins.datasets.tables.arrow.source import ArrowSource

_LARGEST_BLOCK, _SMALLEST_PART = 128 << 20, 32 << 20
_PAGE_FOR_ONE_ROW = (256 << 10, 4 << 20)  # Bounds on the most to unpack, which is 32 rows' worth.
_INDEX_FORMAT = 2
_SET_ASIDE = re.compile(r"/_[^/=]*(/|$)")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


class ParquetFiles(ArrowSource):
    def __init__(self, patterns: list[str], endings: tuple[str, ...]) -> None:
        files = [it for it in bw.storage.expand(patterns, endings) if _is_data(it, patterns)]
        if not files:
            raise bw.DataError(
                f"{patterns[0]} has Parquet files only under names that start with `_`, as an "
                "unfinished job leaves them. Write it again, or name the files."
            )
        for location in files:
            with reading(location):
                schema, self._first = (file := open_parquet(location)).schema_arrow, location
            if file.metadata.num_rows:  # Without rows, a file's columns may have no types.
                break
        else:
            raise bw.DataError(f"{files[0]} has no rows. Check the path.")
        self._folders = list({*patterns} - {*files})
        self._in_folders = [it for it in self._partition(location) if it not in schema.names]
        for name in self._in_folders:
            schema = schema.append(pa.field(name, pa.string()))
        super().__init__(files, schema)

    def read(self, names: list[str], late: list[str], label: list[str]) -> dict[str, Any]:
        files, versions, tables, notes = [], [], [], []
        indexes = self._indexes([name for name in names if name not in self._in_folders], late)
        for file, (version, index) in zip(self.parts, indexes, strict=True):
            if not index:
                continue
            table = pa.ipc.open_stream(index).read_all()
            note = json.loads(table.schema.metadata[b"batchwright"])
            self._require_alike(file, table.schema, note, late, label)
            files.append(file)
            versions.append(version)
            tables.append(table)
            notes.append(note)
        self.parts = files
        self.count_rows([note["rows"] for note in notes])
        small = self._joined(tables)
        columns = dict(zip(small.column_names, small.columns, strict=True))
        for name in notes[0]["blocks"]:
            blocks = [
                Block(at, *it) for at, note in enumerate(notes) for it in note["blocks"][name]
            ]
            has_bytes = np.ones(self.edges[-1], bool)
            for start, note in zip(self.edges, notes, strict=False):
                has_bytes[start + np.array(note["nulls"][name], int)] = False
            encoded = ParquetBytes(files, versions, blocks)
            columns[name] = BytesColumn(encoded, columns.get(name), has_bytes)
        return columns | {it: self._from_folders(it) for it in self._in_folders if it in names}

    def _partition(self, file: str) -> dict[str, str]:
        return _partition(file, _below_folder(file, self._folders))

    def _from_folders(self, name: str) -> pa.ChunkedArray:
        texts = [self._partition(file).get(name) for file in self.parts]
        if None in texts:
            raise _unlike(self.parts[texts.index(None)], self._first, f"it is in no folder {name}=")
        values = pa.array([None if it == _NULL_FOLDER else it for it in texts], pa.large_string())
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", it) for it in values.drop_null().to_pylist()):
            values = values.cast(pa.int64())
        return pa.chunked_array([values.take(np.arange(len(texts)).repeat(np.diff(self.edges)))])

    def _indexes(
        self, names: list[str], late: list[str]
    ) -> Iterator[tuple[bw.storage.Version, bytes]]:
        make = partial(_index, names, late)
        # Without a column of bytes, an index would be a copy of the whole file.
        if "://" in self._first or late:
            return bw.storage.kept_indexes(
                self.parts, f"parquet {_INDEX_FORMAT} {names} {late}", make
            )
        versions = map(bw.storage.version, self.parts)
        return ((it, make(file, it)) for file, it in zip(self.parts, versions, strict=True))

    def _require_alike(
        self, file: str, schema: pa.Schema, note: Any, late: list[str], label: list[str]
    ) -> None:
        for name in {*schema.names, *note["blocks"]}:
            if (name in note["blocks"]) != (name in late):
                raise _unlike(file, self._first, f"{name!r} has another type")
        for name in set(label).intersection(schema.names):
            if class_names(schema, name) != class_names(self.schema, name):
                raise _unlike(file, self._first, f"{name!r} has other class names")

    def _joined(self, tables: list[pa.Table]) -> pa.Table:
        schema = tables[0].schema
        for file, table in zip(self.parts, tables, strict=True):
            try:
                schema = pa.unify_schemas([schema, table.schema], promote_options="permissive")
            except pa.ArrowException as error:
                raise _unlike(file, self._first, str(error)) from error
        try:
            return pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowInvalid as error:  # Such as a large integer, where another file has floats.
            raise _unlike("another file", self._first, str(error)) from error


def _is_data(file: str, patterns: list[str]) -> bool:
    """Spark keeps drafts under names such as `_temporary`, which are read only if named."""
    if "/_" not in file:
        return True
    if below := _below_folder(file, patterns):
        return not _SET_ASIDE.search(below)
    return "/_temporary/" not in file or any("/_temporary/" in it for it in patterns)


def _below_folder(file: str, patterns: list[str]) -> str:
    """The rest of its path, if it was found by naming a folder."""
    folders = [it.rstrip("/") for it in patterns if file.startswith(f"{it.rstrip('/')}/")]
    return file[max(map(len, folders)) :] if folders else ""


def _partition(file: str, below: str) -> dict[str, str]:
    """pandas and Spark move a column into the names of folders, as in `label=cat/0.parquet`."""
    outwards = file.split("/")[-2::-1]
    folders = list(takewhile(lambda it: "=" in it[1:], outwards))
    folders += [it for it in outwards[len(folders) : max(below.count("/") - 1, 0)] if "=" in it[1:]]
    return {unquote(name): unquote(it) for name, it in (it.split("=", 1) for it in folders[::-1])}


def _unlike(file: str, first: str, difference: str) -> bw.DataError:
    return bw.DataError(
        f"{file} differs from {first}: {difference}. Write them alike, or join them with `concat`."
    )


def _index(names: list[str], late: list[str], location: str, version: bw.storage.Version) -> bytes:
    """The small columns and the paths of images, with a note on where their bytes are."""
    with reading(location):
        file = open_parquet(location, version.size)
        schema = file.schema_arrow
        if not file.metadata.num_rows:
            return b""
        if absent := [name for name in names if name not in schema.names]:
            raise bw.DataError(
                f"{location} has no column {absent[0]!r}, which the first file has. Write them "
                "alike, or leave it out with `keep`."
            )
        leaves = {file.schema.column(at).path: at for at in range(file.metadata.num_columns)}
        note: dict[str, Any] = {"rows": file.metadata.num_rows, "blocks": {}, "nulls": {}}
        wanted = {}
        for name in names:
            kind = schema.field(name).type
            if name not in late or not (holds_bytes(kind) or is_fixed_bytes(kind)):
                wanted[name] = name
                continue
            leaf = leaves[f"{name}.bytes" if pa.types.is_struct(kind) else name]
            note["blocks"][name], note["nulls"][name] = list(_blocks(location, file, leaf)), []
            if pa.types.is_struct(kind) and f"{name}.path" in leaves:
                wanted[name], note["nulls"][name] = f"{name}.path", _nulls(file, leaf)
        small = file.read(list(wanted.values()), use_threads=False)
        columns = {
            name: small[name] if leaf == name else pc.struct_field(small[name], "path")
            for name, leaf in wanted.items()
        }
        table = pa.table(
            columns, metadata={**(schema.metadata or {}), "batchwright": json.dumps(note)}
        )
        table.validate(full=True)
        counts = [sum(Block(0, *it).rows for it in blocks) for blocks in note["blocks"].values()]
        if {*counts, *map(len, table.columns)} - {note["rows"]}:
            raise ValueError("its columns and its footer count different rows")
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _blocks(location: str, file: pq.ParquetFile, leaf: int) -> Iterator[tuple[Any, ...]]:
    """The fields of a `Block`, after `file`, for each row group or each part of a large one."""
    fetch, column = partial(bw.storage.read_range, location), file.schema.column(leaf)
    depth, has_small_pages, has_usual_levels = column.max_definition_level, None, None
    for group in range(file.metadata.num_row_groups):
        if not (rows := file.metadata.row_group(group).num_rows):
            continue
        chunk = file.metadata.row_group(group).column(leaf)
        start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)))
        size, codec = chunk.total_compressed_size, chunk.compression
        runs = [(start, size, rows)]
        is_located = column.physical_type == "BYTE_ARRAY" and pages.can_locate(
            codec, chunk.encodings
        )
        # Spark lists BIT_PACKED for levels that it does not store, so look at a page. Such a
        # group is never divided, since saved positions of `block_shuffle` count it as one block.
        if is_located and "BIT_PACKED" in chunk.encodings:
            if has_usual_levels is None:
                has_usual_levels = pages.has_usual_levels(fetch, start, size, depth)
            is_located = has_usual_levels
        elif is_located and size > _LARGEST_BLOCK:
            runs = pages.divide(fetch, start, size, _SMALLEST_PART)
            if sum(run[2] for run in runs) != rows:
                raise ValueError("its pages and its footer count different rows")
        by_row = is_located and "://" not in location
        if by_row and codec not in ("UNCOMPRESSED", "SNAPPY"):  # These unpack only whole pages.
            if has_small_pages is None:
                most = int(np.clip(32 * size // rows, *_PAGE_FOR_ONE_ROW))
                has_small_pages = pages.first_page_size(fetch, start, size) <= most
            by_row = has_small_pages
        for run in runs:
            yield (group, leaf, *run, codec if is_located else None, depth, by_row)


def _nulls(file: pq.ParquetFile, leaf: int) -> list[int]:
    """The rows without bytes. The footer tells, unless a row group has rows of both kinds."""
    rows, start = list[int](), 0
    for group in range(file.metadata.num_row_groups):
        chunk = file.metadata.row_group(group).column(leaf)
        count = chunk.statistics.null_count if chunk.is_stats_set else None
        # Without statistics, a size too small for any image shows that there may be none.
        if count or (count is None and chunk.total_uncompressed_size < 64 * (chunk.num_values + 1)):
            values = file.read_row_group(group, [chunk.path_in_schema], use_threads=False).flatten()
            rows += (start + np.flatnonzero(values.column(0).is_null())).tolist()
        start += chunk.num_values
    return rows
