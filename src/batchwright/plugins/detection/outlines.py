"""Instance masks that are stored as COCO's polygons or run lengths, and drawn when needed."""

from typing import Any

import msgspec
import numpy as np

import batchwright as bw
from batchwright import compiled


class RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


Outline = list[list[float]] | RunLengths
_decode = msgspec.json.Decoder(Outline | None, strict=False).decode

SMALLEST_POLYGON = 6
"""The numbers of three corners."""
_FARTHEST = 16
"""Times the image's size. Drawing a polygon takes memory in proportion to its length."""


class Outlines(bw.Mask):
    """A mask for each object, from the JSON of its `segmentation`."""

    def prepare(self, column: Any, name: str, sizes: Any) -> bw.InstanceMasks:
        if sizes is None:
            raise ValueError(f"{name!r} is drawn at its image's size. Load that first")
        samples = bw.to_values(column)
        counts = np.array(list(map(len, samples)))
        encoded = [
            _run_lengths(read_outline(text, height, width), height, width)
            for texts, (height, width) in zip(samples, sizes.tolist(), strict=True)
            for text in texts
        ]
        planes = bw.Images.of([np.frombuffer(it["counts"], np.uint8)[None] for it in encoded])
        if not encoded:
            return bw.InstanceMasks(planes, counts, sizes)
        planes = _draw_runs(planes, shapes=np.array([[*it["size"], 1] for it in encoded]))
        extents = np.array(list(map(pycocotools_mask().toBbox, encoded)), np.int64)
        extents[:, 2:] += extents[:, :2]
        return bw.InstanceMasks(planes, counts, sizes, extents)


def read_outline(text: Any, height: int, width: int) -> Outline:
    """pycocotools trusts its input, so it is checked here."""
    outline: Outline | None = _decode(text)
    if not outline:
        raise ValueError("it has no `segmentation`")
    if isinstance(outline, RunLengths):
        is_whole = isinstance(runs := outline.counts, str) or sum(runs) in (0, height * width)
        if outline.size != (height, width) or not is_whole:
            raise ValueError(f"its `segmentation` is not for an image of {height} x {width}")
    elif any(len(polygon) % 2 for polygon in outline):
        raise ValueError("a polygon of its `segmentation` has an x without a y")
    return outline


def pycocotools_mask() -> Any:
    try:
        from pycocotools import mask
    except ImportError:
        raise bw.DataError("masks need pycocotools: pip install 'batchwright[coco]'") from None
    return mask


def _run_lengths(outline: Outline, height: int, width: int) -> Any:
    """In COCO's compressed form."""
    tools = pycocotools_mask()
    runs: dict[str, Any] = {"size": [height, width], "counts": [height * width]}
    if isinstance(outline, RunLengths):
        if outline.counts and isinstance(outline.counts, str):
            return runs | {"counts": outline.counts.encode()}
        runs["counts"] = outline.counts or runs["counts"]
    elif polygons := [it for it in outline if len(it) >= SMALLEST_POLYGON]:
        if max(max(max(it), -min(it)) for it in polygons) > _FARTHEST * max(height, width):
            raise ValueError("a polygon of its `segmentation` lies far outside it. Correct that")
        return tools.merge(tools.frPyObjects(polygons, height, width))
    return tools.frPyObjects(runs, height, width)


@compiled.loop
def _draw_runs(text: Any, mask: Any) -> None:
    """pycocotools' `decode` holds the GIL, visits each pixel, and gives columns in place of rows.

    Runs of 0 and of 1 take turns down the columns. A length is a signed number in groups of five
    bits, lowest first. From the fourth on, it is the change from the last run but one.
    """
    height, width, _ = mask.shape
    mask.reshape(-1)[:] = 0
    place = runs = length = bits = last = last_but_one = 0
    for letter in text.reshape(-1):
        group = int(letter) - 48
        length, bits = length | (group & 31) << bits, bits + 5
        if group & 32:
            continue
        length += (-1 << bits if group & 16 else 0) + (last_but_one if runs > 2 else 0)
        if not 0 <= length <= height * width - place:
            raise ValueError("a mask's `counts` do not fit its size. Correct them")
        x, y = divmod(place, height)
        for _ in range(length if runs % 2 else 0):
            mask[y, x, 0] = 1
            x, y = (x, y + 1) if y + 1 < height else (x + 1, 0)
        place, runs, last_but_one, last = place + length, runs + 1, last, length
        length = bits = 0
