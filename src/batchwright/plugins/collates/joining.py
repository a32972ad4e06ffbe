"""Collates: each joins one step's samples into what the training loop receives."""

from functools import cache, lru_cache, reduce
from itertools import chain
from typing import Any

import numpy as np

import batchwright as bw
from batchwright.plugins.transforms.padding import widened

_EPISODE_LABELS = {"xs": "ys", "xq": "yq"}


@cache
def _from_numpy() -> Any:
    import torch

    return torch.from_numpy


@lru_cache(maxsize=32)
def _ways(classes: int, examples: int) -> Any:
    return np.arange(classes).repeat(examples).reshape(classes, examples)


@bw.collate(pure=True, whole_batch=True, releases_gil=True)
def default(batch: bw.Batch | list[Any], *, followers: bw.Followers = bw.Followers()) -> Any:
    """A dict in which numbers and arrays are stacked into tensors, and the rest are lists.

    Boxes, and other fields with an entry for each object, are a list with a tensor for each sample.
    An episode also gets `ys` and `yq`, its labels from 0 to n_way - 1.
    """
    if isinstance(batch, list):
        return bw.stack(batch)
    from_numpy, joined = _from_numpy(), {}
    listed = followers.per_object(batch) if followers.kinds else ()
    for field, column in batch.items():
        # A small episode takes microseconds, in which each call of `stack` would show.
        if field in listed:
            joined[field] = _tensors(bw.to_values(column))
        elif type(column) is np.ndarray and column.dtype.kind in "biufc":
            joined[field] = from_numpy(column)
        else:
            joined[field] = bw.stack(column, field, batch.get("path") or batch.get("class"))
    if "class" in batch:
        for examples, labels in _EPISODE_LABELS.items():
            if examples in batch and labels not in batch:
                column = batch[examples]
                each = len(column[0]) if isinstance(column, list) else column.shape[1]
                joined[labels] = from_numpy(_ways(len(column), each).copy())
    return joined


def _tensors(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_tensors, value))
    return bw.stack(value) if isinstance(value, np.ndarray) else value


@bw.collate(name="tuple", pure=True, whole_batch=True, releases_gil=True)
def to_tuple(
    batch: bw.Batch | list[Any],
    *,
    fields: list[str] | None = None,
    followers: bw.Followers = bw.Followers(),
) -> Any:
    """The chosen fields as a tuple: by default `(image, label)`, or `(xs, ys, xq, yq)`."""
    joined = default.function(batch, followers=followers)
    if not isinstance(joined, dict):
        return joined
    chosen = fields or (["xs", "ys", "xq", "yq"] if "xs" in joined else ["image", "label"])
    require_fields(joined, chosen, "fields")
    return tuple(joined[field] for field in chosen)


@bw.collate(pure=True, whole_batch=True, releases_gil=True, takes_uneven=True)
def flat_episode(batch: bw.Batch, *, followers: bw.Followers = bw.Followers()) -> bw.Batch:
    """An episode made flat: `xs` is every support example, class by class, and `ys` their labels.

    So are `xq` and `yq`. The classes may have different numbers of examples.
    """
    if "xs" not in batch:
        raise ValueError("it needs episodes. Add the stage extract_episode")
    names, listed, joined = batch.get("class"), followers.per_object(batch), {}
    for field, column in batch.items():
        if field in listed:
            is_flat = isinstance(column, bw.Uneven)
            joined[field] = _tensors(column.examples if is_flat else list(chain(*column)))
        else:
            joined[field] = bw.stack(column) if field == "class" else _flat(column, field, names)
    for examples, labels in _EPISODE_LABELS.items():
        if examples in batch and labels not in batch:
            sizes = _sizes(batch[examples])
            joined[labels] = bw.stack(np.arange(len(sizes)).repeat(sizes))
    return joined


def _sizes(column: Any) -> Any:
    if isinstance(column, bw.Uneven):
        return column.sizes
    return list(map(len, column)) if isinstance(column, list) else [column.shape[1]] * len(column)


def _flat(column: Any, field: str, names: Any) -> Any:
    if isinstance(column, bw.Uneven):
        return bw.stack(column.examples, field)
    if not isinstance(column, list):
        return bw.stack(column.reshape((-1, *column.shape[2:])))
    examples = [example for group in column for example in group]
    if isinstance(column[0], list):
        return examples
    return bw.stack(examples, field, names and np.repeat(names, _sizes(column)).tolist())


@bw.collate(pure=True, whole_batch=True)
def pad(
    batch: bw.Batch,
    *,
    fields: list[str] | None = None,
    value: float = 0,
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Pad sequences and arrays at their ends to the batch's largest.

    Each padded field `x` gets `x_lengths`: lengths for sequences, and whole shapes for arrays of
    more axes. By default that is every field of arrays or of lists of numbers. A mask is padded
    with its own `fill`, in place of `value`.
    """
    import torch

    require_fields(batch, fields or [], "fields")
    joined, fills = {}, {name: it.fill for name, it in followers.of_kind(bw.Mask).items()}
    for field, column in batch.items():
        if not (field in fields if fields else _is_numeric_sequence(column)):
            joined[field] = bw.stack(column, field, batch.get("path"))
            continue
        fill = fills.get(field, value)
        items = [
            torch.as_tensor(widened(it, fills[field]) if field in fills else it) for it in column
        ]
        shapes = torch.tensor([item.shape for item in items])
        filled = [item.dtype for item in items if item.numel()] or [torch.int64]
        dtype = reduce(torch.promote_types, filled)
        if not dtype.is_floating_point and fill != int(fill):
            raise ValueError(f"{field!r} holds integers, which cannot be padded with {fill}")
        joined[field] = torch.full(
            (len(items), *shapes.amax(0).tolist()), fill, dtype=dtype, device=items[0].device
        )
        for row, item in zip(joined[field], items, strict=True):
            row[tuple(map(slice, item.shape))] = item
        joined[f"{field}_lengths"] = shapes.squeeze(1)
    return joined


def _is_numeric_sequence(column: Any) -> bool:
    return all(
        all(isinstance(part, int | float) for part in item)
        if isinstance(item, list)
        else getattr(item, "ndim", 0) > 0
        for item in column
    )


def require_fields(batch: bw.Batch, fields: list[str], option: str) -> None:
    if absent := [field for field in fields if field not in batch]:
        remedy = f" Set `{option}`." if option else ""
        raise ValueError(f"there is no field {absent[0]!r}.{remedy} {bw.suggest(absent[0], batch)}")
