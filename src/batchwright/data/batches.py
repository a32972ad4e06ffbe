"""Samples one by one, samples as columns, and the conversions between the two."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchwright.data.column import Column, Selection, as_column
from batchwright.data.encoded import Encoded
from batchwright.data.images import Images, is_pixels
from batchwright.errors import DataError

Sample = dict[str, Any]
Batch = dict[str, Any]
"""Each field is a column with one entry per sample: an array, a list or a `Column`."""

Rows = Batch | list[Any]

EXAMPLES = "examples"
"""The field in which a class item keeps the list of its samples."""

ROLE = "episode_role"
"""The field in which a stage with the trait `by_role` finds the role of an example's `Pick`."""


class Pick(NamedTuple):
    """Examples that a picking stage takes from each class."""

    members: NDArray[np.int64] | list[NDArray[np.int64]]
    """Places within the class, as [classes, examples]. A list of arrays makes episodes uneven."""
    fields: Mapping[str, str]
    """For each field to give the class, the examples' field that is stacked into it."""
    role: str = ""
    """What these examples are in the episode, such as "support" or "query"."""


def to_samples(rows: Rows) -> list[Any]:
    """Give samples that the caller may change freely."""
    if isinstance(rows, list):
        return rows
    columns = [to_values(column) for column in rows.values()]
    return [dict(zip(rows, values, strict=True)) for values in zip(*columns, strict=True)]


def to_values(column: Any) -> list[Any]:
    return as_column(column).values()


def to_batch(rows: Rows) -> Rows:
    """Give columns, unless the samples are not mappings and so have no field names."""
    if not isinstance(rows, list) or not all(isinstance(sample, Mapping) for sample in rows):
        return rows
    for sample in rows:
        if sample.keys() != rows[0].keys():
            raise DataError(
                f"one sample has the fields {list(rows[0])} and another has {list(sample)}. "
                "Give every sample the same fields."
            )
    return {field: [sample[field] for sample in rows] for field in rows[0]}


def with_images(rows: Rows) -> Rows:
    """Columns as a whole-batch component gets them: pixels are `Images`, whoever made them."""
    batch = to_batch(rows)
    if isinstance(batch, list):
        return batch
    return {field: Images.of(it) if holds_pixels(it) else it for field, it in batch.items()}


def holds_pixels(column: Any) -> bool:
    """Whether a list or an array has uint8 height x width x channels for every sample."""
    if isinstance(column, np.ndarray):
        return column.ndim == 4 and column.dtype == np.uint8 and column.size > 0
    is_list = isinstance(column, list) and len(column) > 0
    return is_list and all(
        is_pixels(it) and it.dtype == np.uint8 and it.ndim == 3 and it.size for it in column
    )


def without(batch: Batch, *fields: str) -> Batch:
    return {field: column for field, column in batch.items() if field not in fields}


def take(column: Any, rows: Selection) -> Any:
    return as_column(column).take(rows)


def take_rows(data: Rows, rows: Selection) -> Rows:
    if isinstance(data, list):
        return take(data, rows)  # type: ignore[no-any-return]
    return {field: take(column, rows) for field, column in data.items()}


def join(parts: Sequence[Any]) -> Any:
    """Put columns end to end. Those of different kinds give a list."""
    columns = [as_column(part) for part in parts]
    kinds = {Encoded if isinstance(it, Encoded) else type(it) for it in columns}
    return (kinds.pop() if len(kinds) == 1 else Column).join(columns)


def join_rows(parts: Sequence[Rows]) -> Rows:
    batches = [part for part in parts if isinstance(part, dict)]
    if len(batches) < len(parts) or any(it.keys() != batches[0].keys() for it in batches):
        return [sample for part in parts for sample in to_samples(part)]
    return {field: join([batch[field] for batch in batches]) for field in batches[0]}


def change_where(
    chosen: NDArray[np.bool_], batch: Batch, change: Callable[[Batch], Batch]
) -> Batch:
    """Change the chosen samples of a batch, and leave the others as they are."""
    if not chosen.any():
        return batch
    is_all = chosen.all()
    given = batch if is_all else {field: take(it, chosen) for field, it in batch.items()}
    changed = change(given)
    if differing := changed.keys() ^ batch.keys():
        raise DataError(
            f"it adds or removes {sorted(differing)} for some samples only. Give every sample the "
            "same fields"
        )
    if is_all:
        return changed
    order = np.argsort(np.argsort(~chosen, kind="stable"))
    return {
        field: column
        if changed[field] is given[field]
        else take(join([changed[field], take(column, ~chosen)]), order)
        for field, column in batch.items()
    }


def kind_of(value: object) -> str | None:
    """Say whether a value is "pixels" or a float "tensor", the kinds that stages need and give."""
    import torch

    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return "tensor"
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return "tensor"
    return "pixels" if is_pixels(value) else None


def describe(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    if isinstance(value, list):
        return f"list of {len(value)}"
    return type(value).__name__


def same(one: Any, other: Any) -> bool:
    """Whether two values, samples or batches are equal in type and in every bit."""
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if hasattr(one, "shape") and hasattr(one, "dtype"):
        if one.shape != other.shape or one.dtype != other.dtype:
            return False
        return bool(((one == other) | ((one != one) & (other != other))).all())
    return (one == other) is True or (one != one and other != other)
