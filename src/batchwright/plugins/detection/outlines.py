"""Instance masks that are stored as COCO's polygons or run lengths, and drawn when needed."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

import batchwright as bw


class RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


Outline = list[list[float]] | RunLengths
decode_outline = msgspec.json.Decoder(Outline, strict=False).decode

SMALLEST_POLYGON = 6
"""The numbers of three corners."""


class Outlines(bw.Mask):
    """A mask for each object, from the JSON of its `segmentation`."""

    def prepare(self, column: Any, name: str, sizes: Any) -> bw.InstanceMasks:
        if sizes is None:
            raise ValueError(f"{name!r} is drawn at its image's size. Load that first")
        samples = bw.to_values(column)
        planes = [
            _drawn(decode_outline(text), height, width)
            for texts, (height, width) in zip(samples, sizes.tolist(), strict=True)
            for text in texts
        ]
        return bw.InstanceMasks(bw.Images.of(planes), np.array(list(map(len, samples))), sizes)


def pycocotools_mask() -> Any:
    try:
        from pycocotools import mask
    except ImportError:
        raise bw.DataError("masks need pycocotools: pip install 'batchwright[coco]'") from None
    return mask


def _drawn(outline: Outline, height: int, width: int) -> NDArray[np.uint8]:
    tools, plane = pycocotools_mask(), np.zeros((height, width), np.uint8)
    if isinstance(outline, RunLengths):
        if outline.size != (height, width):
            raise ValueError(f"a mask's size is {outline.size}, but its image's {(height, width)}")
        runs = {"size": [height, width], "counts": outline.counts}
        if isinstance(outline.counts, list):
            runs = tools.frPyObjects(runs, height, width)
    elif polygons := [it for it in outline if len(it) >= SMALLEST_POLYGON]:
        runs = tools.merge(tools.frPyObjects(polygons, height, width))
    else:
        return plane
    by_column = tools.decode(runs)
    # Turning columns into rows is slow, so only the object's own box is copied.
    left, top, across, down = map(int, tools.toBbox(runs))
    box = slice(top, top + down), slice(left, left + across)
    plane[box] = by_column[box]
    return plane
