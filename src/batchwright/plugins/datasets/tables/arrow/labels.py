"""Labels and class names from a typed column."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import batchwright as bw
from batchwright.plugins.datasets.tables.arrow import fields
from batchwright.plugins.datasets.tables.arrow.schemas import class_names, is_categorical
from batchwright.plugins.datasets.tables.source import StoredLabels, TableSource


def stored_labels(
    source: TableSource, schema: pa.Schema, name: str, column: Any, are_lists: bool
) -> StoredLabels:
    """Each different value is written as a CSV file would have it."""
    if isinstance(column, list):
        raise _unfit(source, name, "are not all numbers, nor all text")
    if fields.is_list(column.type) != are_lists:
        if are_lists:
            raise _unfit(source, name, "are not lists. Remove `target: multi_label`")
        raise _unfit(source, name, "are lists. Set `target: multi_label` or `target: number`")
    rows = None
    if are_lists:
        rows = np.arange(len(column)).repeat(pc.list_value_length(column).fill_null(0).to_numpy())
        column = pc.list_flatten(column)
    stored, categories = class_names(schema, name), _categories(schema, name, column)
    column = fields.plain(column)
    if pa.types.is_null(column.type) or pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    elif pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    elif fields.is_bytes(column.type) or fields.is_fixed_bytes(column.type):
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.large_binary()).cast(pa.large_string())
    if not (fields.is_number(column.type) or fields.is_text(column.type)):
        raise _unfit(source, name, "are neither numbers nor text. Convert them")
    distinct = column.unique()
    codes = pc.index_in(column, distinct).to_numpy()
    values = [-1 if it in (None, "") or it != it else it for it in distinct.to_pylist()]
    for code, value in enumerate(values):
        if problem := _problem(value, stored):
            first = int(np.argmax(codes == code))
            place = source.place(first if rows is None else rows[first])
            raise bw.DataError(f"{place}: the label {value} {problem}")
    if stored:
        return StoredLabels(values, codes, rows, stored, are_numbered=True)
    return StoredLabels(list(map(_written, values)), codes, rows, categories or None)


def _problem(value: Any, stored: list[str] | None) -> str | None:
    if isinstance(value, float) and not value.is_integer():
        return "is not a class. Set `target: number`."
    if stored and not -1 <= value < len(stored):
        return (
            f"is not one of the {len(stored)} stored classes, numbered from 0. Correct it; -1 "
            "means no class."
        )
    return None


def targets(source: TableSource, name: str, column: Any) -> NDArray[np.float32]:
    numbers = column if isinstance(column, list) else fields.to_field(column)
    if not (isinstance(numbers, np.ndarray) and numbers.dtype.kind in "biuf"):
        raise _unfit(source, name, "are not numbers, nor lists of them of one length. Convert them")
    numbers = numbers.astype(np.float32)
    if len(bad := np.argwhere(~np.isfinite(numbers))):
        raise bw.DataError(
            f"{source.place(bad[0, 0])}: {name!r} is not a finite number. Fill it in, or remove "
            "the row."
        )
    return numbers


def _unfit(source: TableSource, name: str, problem: str) -> bw.DataError:
    return bw.DataError(
        f"{source.parts[0]}: the labels in {name!r} {problem}. Or set `label_column` to another "
        "column, or to false."
    )


def _written(value: Any) -> str:
    return value.strip() or "-1" if isinstance(value, str) else str(int(value))


def _categories(schema: pa.Schema, name: str, column: pa.ChunkedArray) -> list[str] | None:
    """The names in a categorical column, in their order, if all its files agree on them."""
    kind = column.type
    if not (pa.types.is_dictionary(kind) and fields.is_text(kind)):
        return None
    first = column.chunk(0).dictionary
    agree = all(chunk.dictionary.equals(first) for chunk in column.chunks)
    if not (agree and is_categorical(schema, name)):
        return None
    return [it for it in dict.fromkeys(map(_written, first.to_pylist())) if it != "-1"]
