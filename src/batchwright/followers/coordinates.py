"""Boxes and key points: the fields that are coordinates in their image."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, field_validator

from batchwright.data.batches import describe, take, to_values
from batchwright.data.stacks import Stacks, Uneven
from batchwright.followers.kind import Change, Follower
from batchwright.followers.moves import Sizes

Floats = NDArray[np.float32]

_CORNERS = [[0, 1], [2, 1], [0, 3], [2, 3]]
_FARTHEST_NORMALIZED = 2


class Boxes(Follower):
    """Rows of four numbers. Stages get them as float32 `xyxy` in pixels, clipped to the image."""

    noun, version = "boxes", 1

    per_object: Literal[True] = True
    format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy"
    normalized: bool | None = None
    """Whether they are stored as shares of the width and height. By default they are pixels."""
    with_: tuple[str, ...] = Field((), alias="with")
    """Fields that have an entry for each box, and lose it when the box leaves the picture."""

    def prepare(self, column: Any, name: str, sizes: Sizes | None) -> list[Floats]:
        arrays = [_numbers(value, name) for value in to_values(column)]
        for array in arrays:
            if array.size and (array.shape[-1:] != (4,) or array.ndim > 2):
                raise ValueError(f"{name!r} must be rows of four numbers, but is {describe(array)}")
        boxes, owners, edges = _joined([array.reshape(-1, 4) for array in arrays])
        if self.format == "cxcywh":
            boxes[:, :2] -= boxes[:, 2:] / 2
        if self.format != "xyxy":
            boxes[:, 2:] += boxes[:, :2]
        if (boxes[:, 2:] < boxes[:, :2]).any():
            raise ValueError(
                f"a box of {name!r} ends before it starts, read as {self.format}. Set its `format`"
            )
        if self.normalized is None and sizes is not None:
            _refuse_shares(boxes, owners, sizes, name)
        if self.normalized:
            boxes *= np.tile(_scales(boxes, name, sizes)[owners], 2)
        return _divided(boxes if sizes is None else _clipped(boxes, sizes[owners]), edges)

    def follow(self, column: Any, change: Change) -> list[Floats]:
        boxes, owners, edges = _joined([np.asarray(it).reshape(-1, 4) for it in to_values(column)])
        corners = change.move.take(owners).points(boxes[:, _CORNERS], change.before[owners])
        corners = np.ascontiguousarray(corners.swapaxes(0, 1))  # NumPy is slow along a short axis.
        boxes = np.concatenate((corners.min(axis=0), corners.max(axis=0)), axis=1)
        return _divided(_clipped(boxes, change.after[owners]), edges)

    @property
    def companions(self) -> tuple[str, ...]:
        return self.with_

    def remaining(self, column: Any) -> list[NDArray[np.bool_]]:
        if not len(column):
            return []
        boxes, _, edges = _joined(list(column))
        has_area = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        return [has_area[start:stop] for start, stop in pairwise(edges)]

    def renamed(self, names: Mapping[str, str]) -> Self:
        return self.model_copy(update={"with_": tuple(names.get(it, it) for it in self.with_)})


class Keypoints(Follower):
    """Rows of `x, y` and perhaps visibility, or such rows for each object.

    Stages get them as float32 `x, y, visibility`. One that has left the picture has visibility 0.
    """

    noun, version = "key points", 1

    flip: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    """The pairs of points, such as the left eye and the right, that swap in a mirror."""
    normalized: bool = False
    """Whether they are stored as shares of the width and height."""

    @field_validator("flip")
    @classmethod
    def _each_once(cls, pairs: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
        if len({point for pair in pairs for point in pair}) < 2 * len(pairs):
            raise ValueError("should name each point once")
        return pairs

    def prepare(self, column: Any, name: str, sizes: Sizes | None) -> list[Floats]:
        prepared = []
        for row, value in enumerate(to_values(column)):
            points = _numbers(value, name, allow_missing=True)
            points = points.reshape(0, 0, 3) if points.shape == (0,) else points
            if points.ndim not in (2, 3) or points.shape[-1] not in (2, 3):
                raise ValueError(
                    f"{name!r} must be rows of x, y and perhaps visibility, not {describe(points)}"
                )
            if points.size and (last := np.max(self.flip, initial=0)) >= points.shape[-2]:
                raise ValueError(
                    f"`flip` names point {last}, but {name!r} has {points.shape[-2]}, from 0 on"
                )
            if points.shape[-1] == 2:
                points = np.concatenate((points, np.ones_like(points[..., :1])), axis=-1)
            points[np.isnan(points).any(axis=-1)] = 0  # A point that nobody has marked.
            if self.normalized:
                points[..., :2] *= _scales(points[..., :2], name, sizes)[row]
            prepared.append(_shown(points, None if sizes is None else sizes[row]))
        return prepared

    def follow(self, column: Any, change: Change) -> list[Floats]:
        arrays = [np.asarray(it) for it in to_values(column)]
        points, owners, edges = _joined([it.reshape(-1, 3) for it in arrays])
        moved = change.move.take(owners).points(points[:, None, :2], change.before[owners])
        points[:, :2] = moved[:, 0]
        parts = _divided(_shown(points, change.after[owners]), edges)
        results = [part.reshape(it.shape) for part, it in zip(parts, arrays, strict=True)]
        if self.flip:
            pairs = np.array(self.flip)
            for row in np.flatnonzero(_mirrors(change)):
                if results[row].size:
                    results[row][..., pairs, :] = results[row][..., pairs[:, ::-1], :]
        return results

    def is_per_object(self, column: Any) -> bool:
        return self.per_object or _has_objects(column)


def _has_objects(column: Any) -> bool:
    """Whether an image has several sets of points. An axis of views or examples does not count."""
    import torch

    if isinstance(column, Stacks):
        return column.is_listed
    column = column.examples if isinstance(column, Uneven) else column
    if isinstance(column, torch.Tensor):
        return False
    if not len(first := to_values(take(column, slice(1)))[0]):  # No points fit either kind.
        first = next(filter(len, to_values(column)), first)
    is_group = isinstance(first, list) and first and np.ndim(first[0]) > 1
    return bool(is_group or np.ndim(first) > 2)


def _mirrors(change: Change) -> NDArray[np.bool_]:
    """Whether each sample's move turns clockwise into counter-clockwise."""
    axes = change.before[:, None, ::-1] / 2 + np.array([[0, 0], [1, 0], [0, 1]])
    moved = change.move.points(axes, change.before)
    across, down = moved[:, 1] - moved[:, 0], moved[:, 2] - moved[:, 0]
    return np.asarray(across[:, 0] * down[:, 1] < across[:, 1] * down[:, 0])


def _numbers(value: Any, name: str, allow_missing: bool = False) -> NDArray[np.float64]:
    try:
        rows = [] if value is None else value
        # An array goes as it is, so that an empty one keeps its axes.
        is_plain = isinstance(rows, np.ndarray) and rows.dtype != object
        array = np.array(rows if is_plain or not hasattr(rows, "tolist") else rows.tolist(), float)
    except (TypeError, ValueError):
        raise ValueError(f"{name!r} must be rows of numbers, but is {describe(value)}") from None
    if np.isinf(array).any() or (np.isnan(array).any() and not allow_missing):
        raise ValueError(f"{name!r} has a number that is missing or infinite. Correct it")
    return array


def _refuse_shares(boxes: Any, owners: Any, sizes: Sizes, name: str) -> None:
    is_beyond_first_pixel = np.bincount(owners, boxes.max(axis=1, initial=0) > 1, len(sizes)) > 0
    has_shares = np.bincount(owners, (boxes % 1).any(axis=1), len(sizes)) > 0
    if (has_shares & ~is_beyond_first_pixel).any():
        raise ValueError(
            f"all of {name!r} lie within the first pixel. Set `normalized: true` if they are "
            "shares of the width and height, or else `normalized: false`"
        )


def _scales(shares: Any, name: str, sizes: Sizes | None) -> Sizes:
    if sizes is None:
        raise ValueError(f"{name!r} is `normalized`, so it needs its image. Load that first")
    if (largest := np.abs(shares).max(initial=0)) > _FARTHEST_NORMALIZED:
        raise ValueError(f"{name!r} has {largest:g}, which is no share. Remove `normalized`")
    return sizes[:, ::-1]


def _joined(arrays: Sequence[NDArray[Any]]) -> tuple[Any, NDArray[np.int64], list[int]]:
    """All the rows, the sample of each, and where each sample's rows start."""
    counts = np.array(list(map(len, arrays)))
    rows = np.concatenate(arrays, dtype=np.float64)
    return rows, np.arange(len(arrays)).repeat(counts), [0, *counts.cumsum().tolist()]


def _divided(rows: NDArray[Any], edges: list[int]) -> list[Floats]:
    rows = rows.astype(np.float32)
    return [rows[start:stop] for start, stop in pairwise(edges)]


def _clipped(boxes: NDArray[np.float64], sizes: Sizes) -> NDArray[np.float64]:
    return boxes.clip(0, np.tile(sizes[:, ::-1], 2))


def _shown(points: NDArray[np.float64], sizes: Sizes | None) -> Floats:
    if sizes is not None:
        places = points[..., :2]
        points[..., 2] *= ((places >= 0) & (places <= sizes[..., ::-1])).all(axis=-1)
    return points.astype(np.float32)
