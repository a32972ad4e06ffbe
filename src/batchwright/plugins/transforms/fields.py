"""Stages that name and recode the fields of a sample."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

import batchwright as bw
from batchwright.plugins.transforms.decorators import pure_on_columns

_on_fields = partial(pure_on_columns, cheap=True)
_USUAL_PARTS = ["image", "label"]


def _names_of_parts(arguments: Mapping[str, Any]) -> dict[str, Any]:
    names = [] if arguments["key"] else arguments["keys"] or _USUAL_PARTS
    return {"renames": {at: [name] for at, name in enumerate(names)}}


@_on_fields(refine=_names_of_parts)
def convert_dict(
    batch: bw.Batch | list[Any], *, key: str | None = None, keys: list[str] | None = None
) -> bw.Batch:
    """Name an item (`key`), or the parts of a tuple (`keys`, by default `[image, label]`).

    A sample that already has those fields passes unchanged.
    """
    if key and keys:
        raise ValueError("give `key` or `keys`, not both")
    names = [key] if key else keys or _USUAL_PARTS
    if isinstance(batch, dict):
        if absent := [name for name in names if name not in batch]:
            raise ValueError(f"the samples already have the fields {list(batch)}, but not {absent}")
        return batch
    if key:
        return {key: batch}
    for item in batch:
        if not isinstance(item, tuple | list) or len(item) != len(names):
            found = f"{len(item)} parts" if isinstance(item, tuple | list) else "no parts"
            raise ValueError(f"an item has {found}, but `keys` is {names}. Name each part")
    return {name: [item[at] for item in batch] for at, name in enumerate(names)}


def _new_names(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {"renames": {old: [new] for old, new in arguments["fields"].items()}}


@_on_fields(refine=_new_names)
def rename(batch: bw.Batch, *, fields: dict[str, str]) -> bw.Batch:
    """Give fields new names, such as `{image: pixel_values, label: labels}`."""
    if absent := [name for name in fields if name not in batch]:
        raise ValueError(f"there is no field {absent[0]!r}. {bw.suggest(absent[0], batch)}")
    renamed = {fields.get(name, name): column for name, column in batch.items()}
    if len(renamed) < len(batch):
        raise ValueError("two fields would have the same name. Give each its own")
    return renamed


@_on_fields(relabels=True, refine=lambda given: {"cheap": given["field"] == "label"})
def map_label(
    batch: bw.Batch, *, mapping: dict[str, int], default: int | None = None, field: str = "label"
) -> bw.Batch:
    """Replace each value of a field by an integer. Values not in `mapping` become `default`.

    The label -1 stays as it is, unless `mapping` has it. `pipeline.classes` follows the new labels.
    In a mask each pixel is replaced. Do that before any stage moves it, so that its `fill` is one
    of the new numbers.
    """
    column = batch[field]
    values = bw.to_values(column)
    if np.ndim(values[0]) > 1 and (isinstance(column, bw.Images) or np.size(values[0]) > 1):
        files = bw.to_values(batch.get(f"{field}_path", [f"the mask {field!r}"] * len(values)))
        recode = partial(_recoded, mapping=mapping, default=default)
        return {**batch, field: list(map(recode, values, files))}
    if field == "label":
        mapping = {str(bw.UNLABELLED): bw.UNLABELLED, **mapping}
    found = [str(np.asarray(value).item()) for value in values]
    if default is None and (unknown := sorted(set(found) - mapping.keys())):
        raise ValueError(f"`mapping` lacks {bw.some_of(unknown)}. Add it, or give a `default`")
    return {**batch, field: np.array([mapping.get(value, default) for value in found], np.int64)}


def _recoded(mask: Any, file: str, mapping: Mapping[str, int], default: int | None) -> Any:
    """It stays uint8 if all the new numbers fit, since those masks are the fastest to move."""
    mask = np.atleast_3d(np.asarray(mask))
    if mask.shape[2:] != (1,):
        raise ValueError(
            f"{file} has {mask.shape[2]} channels. Load it with `mode: index`, and with `palette` "
            "if it is drawn in colours"
        )
    if mask.dtype in (np.uint8, np.uint16, np.bool_):
        at = np.flatnonzero(np.bincount(mask.ravel()))
        levels, places = at, mask
    else:
        levels, places = np.unique(mask, return_inverse=True)
        at = np.arange(len(levels))
    found = [str(level).removesuffix(".0") for level in levels.tolist()]
    if default is None and (unknown := [level for level in found if level not in mapping]):
        raise ValueError(
            f"{file} holds {bw.some_of(unknown)}, which `mapping` lacks. Add it, or set `default`"
        )
    fits = all(0 <= number <= 255 for number in (*mapping.values(), default or 0))
    table = np.zeros(at[-1] + 1, np.uint8 if fits else np.int32)
    table[at] = [mapping.get(level, default) for level in found]
    return table.take(places).reshape(mask.shape)


@_on_fields()
def one_hot(
    batch: bw.Batch, *, num_classes: Annotated[int, Field(gt=0, le=1 << 24)], field: str = "label"
) -> bw.Batch:
    """Turn an integer label into a float32 vector. That of an unlabelled sample is all zeros."""
    return {**batch, field: one_hot_rows(np.asarray(batch[field]), num_classes)}


def one_hot_rows(labels: Any, num_classes: int) -> Any:
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise ValueError("the labels must be integers")
    if len(wrong := labels[(labels < bw.UNLABELLED) | (labels >= num_classes)]):
        raise ValueError(f"the label {wrong[0]} does not fit num_classes: {num_classes}. Raise it")
    what = f"{len(labels)} labels of {num_classes:,} classes"
    bw.require_memory(4 * len(labels) * num_classes, what, "Lower `num_classes`.")
    rows = np.zeros((len(labels), num_classes), np.float32)
    rows[np.arange(len(labels)), labels] = labels != bw.UNLABELLED
    return rows
