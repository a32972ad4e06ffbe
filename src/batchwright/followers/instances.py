"""A column with a mask for each object, whose moves wait as an image's do."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import describe, to_values
from batchwright.data.column import Column, Selection
from batchwright.data.images import Images
from batchwright.followers.moves import Move, Sizes


@dataclass(frozen=True, eq=False)
class InstanceMasks(Column):
    """Each sample's value is uint8 [objects, height, width]."""

    planes: Images
    """Those of the first sample, then those of the second, and so on."""
    counts: NDArray[np.int64]
    sizes: Sizes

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
        planes = move.take(owners).pixels(self.planes, 0) if len(owners) else self.planes
        return InstanceMasks(planes, self.counts, sizes)

    def keeping(self, kept: Sequence[NDArray[np.bool_]]) -> "InstanceMasks":
        counts = np.array([it.sum() for it in kept])
        return InstanceMasks(self.planes[np.concatenate(kept)], counts, self.sizes)

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, rows: Selection) -> "InstanceMasks":
        starts, counts = (self.counts.cumsum() - self.counts)[rows], self.counts[rows]
        chosen = (starts + counts - counts.cumsum()).repeat(counts) + np.arange(counts.sum())
        return InstanceMasks(self.planes[chosen], counts, self.sizes[rows])

    @classmethod
    def join(cls, parts: Sequence["InstanceMasks"]) -> "InstanceMasks":
        planes = Images.join([it.planes for it in parts if len(it.planes)] or [parts[0].planes])
        counts = np.concatenate([it.counts for it in parts])
        return cls(planes, counts, np.concatenate([it.sizes for it in parts]))

    def values(self) -> list[NDArray[np.uint8]]:
        edges = pairwise([0, *self.counts.cumsum().tolist()])
        return [
            self.planes[start:stop].array()[..., 0] if stop > start else np.zeros((0, *size), "u1")
            for (start, stop), size in zip(edges, self.sizes.tolist(), strict=True)
        ]
