"""A column with a mask for each object, whose moves wait as an image's do."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import describe, to_values
from batchwright.data.buffers import Allocator
from batchwright.data.column import Column, Selection, joined_ranges
from batchwright.data.forms import Form, Packed
from batchwright.data.images import Images
from batchwright.followers.moves import Crop, Mirror, Move, Resize, Sizes, Turn, Warp

_AFFINE = (Crop, Mirror, Resize, Turn, Warp)
"""The moves after which all of a box still lies between its corners."""


@dataclass(frozen=True, eq=False)
class InstanceMasks(Column):
    """Each sample's value is uint8 [objects, height, width]."""

    planes: Images
    """Those of the first sample, then those of the second, and so on."""
    counts: NDArray[np.int64]
    sizes: Sizes
    extents: NDArray[np.int64] | None = None
    """For each plane, an `xyxy` box outside which it is 0. Only that much is then drawn."""

    @classmethod
    def of(cls, column: Any, name: str, sizes: Sizes) -> "InstanceMasks":
        """A sample with no objects gets its image's size."""
        if isinstance(column, InstanceMasks):
            return column
        stacks = [np.asarray(value) for value in to_values(column)]
        for stack in stacks:
            if len(stack) and (stack.ndim != 3 or stack.dtype.kind not in "biu"):
                raise ValueError(
                    f"{name!r} must have a mask for each object, as [objects, height, width], but "
                    f"it is {describe(stack)}"
                )
        planes = Images.of([it for stack in stacks for it in stack.astype(np.uint8, copy=False)])
        own = [it.shape[1:] if len(it) else size for it, size in zip(stacks, sizes, strict=True)]
        return cls(planes, np.array([len(it) for it in stacks]), np.array(own))

    def moved(self, move: Move, sizes: Sizes) -> "InstanceMasks":
        owners = np.arange(len(self)).repeat(self.counts)
        if not len(owners):
            return replace(self, sizes=sizes)
        move, extents = move.take(owners), None
        if type(move) in _AFFINE:
            corners = self._boxes()[:, [[0, 1], [2, 1], [0, 3], [2, 3]]].astype(np.float64)
            corners = move.points(corners, self.sizes[owners])
            extents = np.hstack((corners.min(axis=1) - 1, corners.max(axis=1) + 2)).astype(np.int64)
        return InstanceMasks(move.pixels(self.planes, 0), self.counts, sizes, extents)

    def keeping(self, kept: Sequence[NDArray[np.bool_]]) -> "InstanceMasks":
        counts = np.array([it.sum() for it in kept])
        chosen = np.concatenate(kept)
        return InstanceMasks(self.planes[chosen], counts, self.sizes, self._boxes()[chosen])

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, rows: Selection) -> "InstanceMasks":
        starts, counts = (self.counts.cumsum() - self.counts)[rows], self.counts[rows]
        chosen = joined_ranges(starts, counts)
        return InstanceMasks(self.planes[chosen], counts, self.sizes[rows], self._boxes()[chosen])

    @classmethod
    def join(cls, parts: Sequence["InstanceMasks"]) -> "InstanceMasks":
        planes = Images.join([it.planes for it in parts if len(it.planes)] or [parts[0].planes])
        rest = zip(*((it.counts, it.sizes, it._boxes()) for it in parts), strict=True)
        return cls(planes, *map(np.concatenate, rest))

    def values(self) -> list[NDArray[np.uint8]]:
        counts, sizes = self.counts.tolist(), self.sizes.tolist()
        stacks = [np.zeros((it, *size), np.uint8) for it, size in zip(counts, sizes, strict=True)]
        memory, starts = self._cut_out().packed()
        planes, boxes = chain.from_iterable(stacks), self._boxes().tolist()
        for plane, (left, top, right, bottom), at in zip(planes, boxes, starts, strict=True):
            part = plane[top:bottom, left:right]
            part[:] = memory[at : at + part.size].reshape(part.shape)
        return stacks

    def form(self) -> Form:
        return _Deflated()

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_parts, (self._cut_out(), self.counts, self.sizes, self._boxes())

    def _boxes(self) -> NDArray[np.int64]:
        """Within the planes, and never empty."""
        sides = self.sizes[:, ::-1].repeat(self.counts, axis=0)
        if self.extents is None:
            return np.hstack((0 * sides, sides))
        near = self.extents[:, :2].clip(0, sides - 1)
        return np.hstack((near, self.extents[:, 2:].clip(near + 1, sides)))

    def _cut_out(self) -> Images:
        left, top, right, bottom = self._boxes().T
        return self.planes.crop(top, left, bottom - top, right - left) if len(top) else self.planes


@dataclass(frozen=True)
class _Deflated(Form):
    """A sample's boxes, and then what lies in each, through zlib.

    A shape is the number of objects, the height, the width and the length in bytes.
    """

    def sizes(self, shapes: NDArray[np.int64]) -> Any:
        return shapes[..., 3]

    def pack(self, column: InstanceMasks, allocate: Allocator) -> Packed:
        (levels, starts), boxes = column._cut_out().packed(), column._boxes().astype(np.int64)
        edges = np.append(starts, len(levels))
        values = [
            zlib.compress(boxes[first:last].tobytes() + levels[edges[first] : edges[last]].data, 1)
            for first, last in pairwise([0, *column.counts.cumsum().tolist()])
        ]
        shapes = np.column_stack((column.counts, column.sizes, list(map(len, values))))
        return Packed.of(values, shapes, allocate)

    def unpack(self, packed: Packed) -> InstanceMasks:
        shapes = np.broadcast_to(packed.shapes, (len(packed.starts), 4))
        boxes, planes = [], []
        for start, (count, _, _, length) in zip(packed.starts, shapes.tolist(), strict=True):
            value = zlib.decompress(packed.memory[start : start + length].data)
            boxes.append(own := np.frombuffer(value, np.int64, 4 * count).reshape(-1, 4))
            at = own.nbytes
            for width, height in (own[:, 2:] - own[:, :2]).tolist():
                planes.append(np.ndarray((height, width), np.uint8, value, at))
                at += height * width
        counts, sizes = shapes[:, 0].copy(), shapes[:, 1:3].copy()
        return _from_parts(Images.of(planes), counts, sizes, np.concatenate(boxes))


def _from_parts(parts: Images, counts: Any, sizes: Sizes, boxes: Any) -> InstanceMasks:
    heights, widths = sizes.repeat(counts, axis=0).T
    planes = parts.crop(-boxes[:, 1], -boxes[:, 0], heights, widths) if len(parts) else parts
    return InstanceMasks(planes, counts, sizes, boxes)
