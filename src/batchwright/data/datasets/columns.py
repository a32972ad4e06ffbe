"""One field of any dataset."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from batchwright.data.batches import take, to_values
from batchwright.data.column import Column, Integers
from batchwright.data.datasets.labelled import Labelled
from batchwright.data.datasets.table import Table
from batchwright.data.encoded import Encoded
from batchwright.data.numbers import exact_array
from batchwright.data.texts import Texts
from batchwright.data.times import ZonedTimes
from batchwright.errors import DataError, suggest


def column_of(dataset: Table | Labelled, field: str, rows: Integers | None = None) -> Any:
    """A field as `Texts`, `ZonedTimes` or an array. A dataset object reads each sample."""
    if isinstance(dataset, Table):
        fields = dataset.columns
        if field not in fields and dataset.find_column:
            fields = Table({field: dataset.find_column(field)}).columns
    elif field not in (fields := dataset.known_columns):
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
    if {isinstance(it, datetime) for it in values if it is not None} == {True}:
        return _times([it if it == it else None for it in values])  # pandas' NaT is a datetime.
    with suppress(ValueError):  # Their shapes differ.
        if (
            not any(isinstance(it, str) for it in values)
            and (array := exact_array(values)).dtype != object
        ):
            return array
    return Texts.of("" if value is None else str(value) for value in values)


def _times(times: list[Any]) -> Any:
    zones = {str(it.tzinfo): it.tzinfo for it in times if it}
    if not any(zones.values()):
        return np.array(times, "M8[us]")
    if None in zones.values():
        raise DataError("some of its times have a zone and others have none. Give them all one.")
    instants = np.array([it and it.astimezone(UTC).replace(tzinfo=None) for it in times], "M8[us]")
    return ZonedTimes(instants, zones.popitem()[1] if len(zones) == 1 else UTC)


def _require_field(fields: Mapping[str, Any], field: str) -> None:
    if field not in fields:
        raise DataError(f"the dataset has no field {field!r}. {suggest(field, fields)}")
