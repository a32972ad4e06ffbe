"""Datasets that are already arrays."""

import io
import os
import zipfile
import zlib
from collections.abc import Container
from copy import deepcopy
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import SkipValidation

import batchwright as bw

Channels = Literal["first", "last"]


@bw.dataset
def arrays(
    *,
    path: bw.Location | dict[str, bw.Location] | None = None,
    tensors: Annotated[dict[str, Any] | None, SkipValidation] = None,
    rename: dict[str, str] | None = None,
    classes: list[str] | None = None,
    channels: Channels | None = None,
) -> bw.Table:
    """Arrays with one row per sample, as fields.

    `path` is an `.npz`, whose names become the fields, an `.npy`, which becomes `image`, or a
    mapping from field to `.npy`. From Python, `tensors` maps fields to tensors, arrays or lists,
    which are copied.
    `rename`, such as `{x: image, y: label}`, also chooses which arrays to use. A uint8 `image`
    is samples x height x width (x channels), or has its `channels` first. Pickled objects are
    refused.
    """
    if (path is None) == (tensors is None):
        raise bw.SpecError("give either `path` or `tensors`.")
    if isinstance(path, dict):
        found = {field: _load(file, None) for field, file in path.items()}
    elif path is not None:
        loaded = _load(path, rename)
        found = loaded if isinstance(loaded, dict) else {"image": loaded}
    else:
        found = dict(tensors or {})
    if rename:
        if unknown := [name for name in rename if name not in found]:
            raise bw.DataError(f"there is no array {unknown[0]!r}. {bw.suggest(unknown[0], found)}")
        found = {field: found[name] for name, field in rename.items()}
    if tensors is not None:
        found = {field: _snapshot(values) for field, values in found.items()}
    return table_of_arrays(found, classes, channels)


def table_of_arrays(
    found: dict[str, Any], classes: list[str] | None, channels: Channels | None = "last"
) -> bw.Table:
    columns = {field: _column(field, values) for field, values in found.items()}
    image, label = columns.get("image"), columns.get("label")
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim in (3, 4):
        if image.ndim == 4 and (channels or _channels_of(image.shape[1:])) == "first":
            image = image.transpose(0, 2, 3, 1)
        columns["image"] = np.ascontiguousarray(image if image.ndim == 4 else image[..., None])
    elif isinstance(image, list) and all(getattr(it, "dtype", None) == np.uint8 for it in image):
        columns["image"] = _of_several_sizes(image, channels)
    if isinstance(label, np.ndarray) and label.size == len(label) and label.dtype.kind in "iuU":
        columns["label"] = label.ravel().astype(str if label.dtype.kind == "U" else np.int64)
    return bw.Table(columns, classes)


def _of_several_sizes(images: list[Any], channels: Channels | None) -> list[Any]:
    """The channels are on the axis whose length never changes."""
    shapes = [image.shape for image in images if image.ndim == 3]
    if shapes and channels is None:
        first, last = (len({shape[axis] for shape in shapes}) == 1 for axis in (0, 2))
        channels = _channels_of(shapes[0]) if first == last else "first" if first else "last"
    return [
        np.moveaxis(it, 0, 2) if it.ndim == 3 and channels == "first" else np.atleast_3d(it)
        for it in images
    ]


def _channels_of(shape: tuple[int, ...]) -> Channels:
    first, middle, last = shape
    if first <= 4 < min(middle, last):
        return "first"
    if last in (1, 3) or (first not in (1, 3) and (last <= min(shape) or first == middle > 4)):
        return "last"
    raise bw.DataError(
        f"cannot tell whether images of shape {list(shape)} have their channels first or last. "
        "Set `channels: first` or `channels: last`."
    )


def _snapshot(values: Any) -> Any:
    """A later edit would reach some batches and not others, by way of the cache and workers."""
    if isinstance(values, np.memmap | bw.Column):
        return values
    if hasattr(values, "detach"):
        values = values.numpy(force=True)
    if isinstance(values, list | tuple):
        return [_snapshot(it) if hasattr(it, "shape") else deepcopy(it) for it in values]
    size = getattr(values, "nbytes", 0)
    bw.require_memory(2 * size, "`tensors` and their copy", "Save them as .npy and give `path`.")
    array = np.array(values, order="C")
    return deepcopy(array) if array.dtype.hasobject else array


def _column(field: str, values: Any) -> Any:
    """An array, or else a list of values that no one array holds as they are."""
    if isinstance(values, bw.Column):
        return values
    if isinstance(values, list) and field != "label" and any(type(it) is bytes for it in values):
        return values
    if hasattr(values, "detach"):
        values = values.numpy(force=True)
    try:
        array = bw.exact_array(values) if isinstance(values, list) else np.asarray(values)
    except ValueError:  # Their shapes differ.
        return list(values)
    if array.ndim == 0:
        raise bw.DataError("every array needs one row per sample. Choose the arrays with `rename`.")
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "surrogateescape")
    if array.dtype.hasobject:
        return array.tolist() if array.ndim > 1 else list(array)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _load(path: str, wanted: Container[str] | None) -> Any:
    """An array, or those of an archive by name. The ones that are not wanted stay packed."""
    try:
        if path.endswith(".npy") and os.path.isfile(path):
            return np.load(path, mmap_mode="r", allow_pickle=False)
        loaded = np.load(io.BytesIO(bw.storage.read_bytes(path)), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        sizes = {it.filename.removesuffix(".npy"): it.file_size for it in loaded.zip.infolist()}
        names = {name for name in sizes if not wanted or name in wanted}
        remedy = "Save each array as an .npy file, which is read as needed."
        bw.require_memory(sum(sizes[name] for name in names), f"unpacking {path}", remedy)
        return {name: loaded[name] if name in names else None for name in sizes}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise bw.DataError(
            f"cannot read {path} as plain arrays ({str(error).partition('. ')[0]}). Save "
            "numbers or text with numpy.savez; pickles are never loaded."
        ) from error
