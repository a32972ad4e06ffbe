"""Join the values of one field into what a batch holds."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from numbers import Number
from typing import Any

import numpy as np

from batchwright.data.batches import describe, to_batch
from batchwright.data.numbers import exact_array
from batchwright.errors import DataError


@cache
def _torch() -> Any:
    import torch

    return torch


def stack(values: Any, field: str = "", names: Sequence[Any] | None = None) -> Any:
    """Stack numbers and arrays into a tensor, and mappings and tuples of arrays part by part.

    Anything else, text, bytes, times and lists included, stays a list with one entry per sample.
    `names` says which sample is which when shapes differ.
    """
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "biufc":
            return _torch().from_numpy(values)
        # `tolist` would turn a time in nanoseconds into a bare integer.
        return list(values) if values.dtype.kind in "MmV" else values.tolist()
    if not isinstance(values, list):
        return values
    first = values[0]
    if isinstance(first, (str, bytes)):
        return values
    torch = _torch()
    if isinstance(first, torch.Tensor):
        with suppress(RuntimeError, TypeError):  # They differ, and the slower way says how.
            return torch.stack(values)
    if isinstance(first, Mapping) and isinstance(batch := to_batch(values), dict):
        return {key: stack(column, key, names) for key, column in batch.items()}
    if isinstance(first, tuple) and (not field or _are_tuples_of_arrays(values)):
        parts = enumerate(zip(*values, strict=True))
        return tuple(
            stack(list(part), f"{field}[{at}]" if field else str(at), names) for at, part in parts
        )
    if all(isinstance(value, Number | np.bool_) for value in values):
        return stack(exact_array(values))
    if not all(isinstance(value, np.ndarray | torch.Tensor) for value in values):
        return values
    for at, value in enumerate(values):
        if value.shape != first.shape:
            one, other = (names[0], names[at]) if names else ("sample 0", f"sample {at}")
            raise DataError(
                f"{field!r} differs in size within one batch: {one} is {describe(first)} and "
                f"{other} is {describe(value)}. {_remedy(first, value)}; or use `collate: pad`."
            )
    if all(isinstance(value, np.ndarray) for value in values):
        are_alike = all(value.dtype == first.dtype for value in values)
        return stack(np.stack(values) if are_alike else exact_array(values))
    return torch.stack([torch.as_tensor(value) for value in values])


def _remedy(*values: Any) -> str:
    """No crop helps with a sequence, or with rows of x, y and visibility."""
    shapes = [value.shape for value in values if 0 not in value.shape]
    if all(shape[1:] == (3,) for shape in shapes):
        return (
            "If these are key points, give each missing one as a row of NaN, or declare them with "
            "`per_object: true`"
        )
    if all(len(shape) < 2 for shape in shapes):
        return "Give them one length"
    return (
        "Give them one size, by a crop such as center_crop or by two numbers, as in "
        "{type: scale, size: [224, 224]}"
    )


def _are_tuples_of_arrays(values: list[Any]) -> bool:
    """Such as the crops that a user's transform gives of each image."""
    kinds = np.ndarray | _torch().Tensor
    return all(
        isinstance(value, tuple)
        and len(value) == len(values[0]) > 0
        and all(isinstance(part, kinds) for part in value)
        for value in values
    )
