"""One field of any dataset, and some of its rows as a dataset."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import take, to_values
from batchwright.data.column import Column, Selection, as_column, digest_of
from batchwright.data.datasets.labelled import Labelled
from batchwright.data.datasets.table import Table
from batchwright.data.encoded import Encoded
from batchwright.data.numbers import exact_array
from batchwright.data.texts import Texts
from batchwright.data.times import ZonedTimes
from batchwright.errors import DataError, suggest

Integers = NDArray[np.int64]

_MOST_BYTES_COPIED = 256 << 20


def column_of(dataset: Table | Labelled, field: str, rows: Integers | None = None) -> Any:
    """A field as `Texts`, `ZonedTimes` or an array. A dataset object reads each sample."""
    if isinstance(dataset, Table):
        fields = dataset.columns
        if field not in fields and dataset.find_column:
            fields = Table({field: dataset.find_column(field)}).columns
    elif field not in (fields := getattr(dataset.dataset, "known_columns", {})):
        return _read_each(dataset, field, np.arange(len(dataset)) if rows is None else rows)
    _require_field(fields, field)
    if isinstance(fields[field], Encoded):
        raise DataError(f"the field {field!r} holds encoded bytes. Name a field of plain values.")
    column = fields[field] if rows is None else take(fields[field], rows)
    if isinstance(column, Column) and not isinstance(column, Texts):
        column = column.take(slice(None))
    if isinstance(column, Texts | ZonedTimes):
        return column
    return np.asarray(column) if hasattr(column, "dtype") else _packed(to_values(column))


def _read_each(dataset: Labelled, field: str, rows: Integers) -> Any:
    first = dataset[int(rows[0])]
    if not isinstance(first, Mapping):
        raise DataError(f"the dataset has no field {field!r}. Have it give its samples as dicts.")
    _require_field(first, field)
    return _packed([dataset[row][field] for row in rows.tolist()])


def _packed(values: list[Any]) -> Any:
    """What no plain array holds, such as text with gaps, becomes text."""
    with suppress(ValueError):  # Their shapes differ.
        if (
            not any(isinstance(it, str) for it in values)
            and (array := exact_array(values)).dtype != object
        ):
            return array
    return Texts.of("" if value is None else str(value) for value in values)


def _require_field(fields: Mapping[str, Any], field: str) -> None:
    if field not in fields:
        raise DataError(f"the dataset has no field {field!r}. {suggest(field, fields)}")


def subset(dataset: Table | Labelled, rows: Integers) -> Table | Labelled:
    """Some rows, with the same classes."""
    if len(rows) == len(dataset):
        return dataset
    if isinstance(dataset, Table):
        columns = {field: _some_of(column, rows) for field, column in dataset.columns.items()}
        find = dataset.find_column and partial(_found_rows, dataset.find_column, rows)
        return Table(columns, dataset.classes, dataset.class_order, find_column=find)
    some = Labelled(_Samples(dataset, rows))
    some.problem = dataset.problem
    return some


def _found_rows(find_column: Callable[[str], Any], rows: Integers, name: str) -> Any:
    return take(find_column(name), rows)


def _some_of(column: Any, rows: Integers) -> Any:
    is_wide = isinstance(column, np.ndarray) and column.ndim > 1
    if is_wide and column[0].nbytes * len(rows) > _MOST_BYTES_COPIED:
        return _RowsOfArray(column, rows)
    return take(column, rows)


class _RowsOfArray(Column):
    """The array may be a mapped file that is larger than memory."""

    def __init__(self, array: NDArray[Any], rows: Integers) -> None:
        self._array, self._rows = array, rows

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: Selection) -> NDArray[Any]:
        return self._array[self._rows[rows]]

    def values(self) -> list[Any]:
        return list(self.take(slice(None)))

    def digest(self) -> bytes:
        return digest_of(as_column(self._array).digest(), self._rows)


class _Samples:
    def __init__(self, dataset: Labelled, rows: Integers) -> None:
        self._dataset, self._rows = dataset, rows
        self.classes: Sequence[str] | None = dataset.classes
        self.class_order = dataset.class_order
        self.labels = None if dataset.labels is None else dataset.labels[rows]
        known = getattr(dataset.dataset, "known_columns", {})
        self.known_columns = {field: take(column, rows) for field, column in known.items()}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        return self._dataset[int(self._rows[index])]
