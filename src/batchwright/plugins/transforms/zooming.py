"""The two stages by which SSD and RT-DETR show objects smaller and larger."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field

import batchwright as bw
from batchwright.plugins.transforms.decorators import on_pixels
from batchwright.plugins.types import Level, Probability, Range, UnsignedRange, between

_MOST_ROUNDS = 64  # A sample for which no crop has been found by then stays whole.


@on_pixels(known_as=("RandomZoomOut",))
def random_zoom_out(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    scale: Annotated[Range, AfterValidator(between(1, 16))] = (1, 4),
    p: Probability = 0.5,
    fill: Level = 0,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """With probability `p`, put the image anywhere on a canvas with sides `scale` times its own."""
    sizes = batch[field].shapes[:, :2]
    canvas = (sizes * np.where(rng.random(1) < p, rng.uniform(*scale, 1), 1)).astype(np.int64)
    top, left = ((canvas - sizes) * rng.random(2)).astype(np.int64).T
    return followers.move(batch, field, bw.Crop(-top, -left, canvas[:, 0], canvas[:, 1], fill))


@on_pixels(known_as=("RandomIoUCrop",))
def random_iou_crop(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    scale: Annotated[Range, AfterValidator(between(0, 1))] = (0.3, 1),
    ratio: UnsignedRange = (0.5, 2),
    overlaps: Annotated[list[Probability], Field(min_length=1)] = [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1],  # noqa: B006
    trials: Annotated[int, Field(gt=0, le=1024)] = 40,
    p: Probability = 1,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """With probability `p`, cut a part that overlaps a box enough, as `RandomIoUCrop` does.

    It draws the least IoU from `overlaps`, where 1 keeps the whole image, and draws again if no
    part of `trials` reaches it. Each side is a share in `scale` of the image's, and width over
    height lies in `ratio`. The boxes whose centres are outside the part go.
    """
    names = list(followers.of_kind(bw.Boxes))
    if not names:
        raise ValueError("it needs boxes. Declare them at the top of the spec: `boxes: [boxes]`")
    sizes, boxes = batch[field].shapes[:, 1::-1], bw.to_values(batch[names[0]])
    crops = np.hstack((np.zeros_like(sizes), sizes))
    is_cut = np.zeros(len(sizes), bool)
    rows = np.flatnonzero((rng.random() < p) & np.array([len(it) > 0 for it in boxes]))
    for attempt in range(_MOST_ROUNDS):
        if not len(rows):
            break
        draws = rng[rows].stream(attempt)
        least = np.take(overlaps, draws.integers(len(overlaps)))
        tried = _parts(sizes[rows], draws, scale, trials)
        width, height = np.moveaxis(tried[..., 2:] - tried[..., :2], -1, 0)
        suits = (width >= ratio[0] * height) & (width <= ratio[1] * height) & (least[:, None] < 1)
        suits &= _best_overlaps([boxes[row] for row in rows], tried) >= least[:, None]
        found = suits.any(axis=1)
        crops[rows[found]], is_cut[rows[found]] = tried[found, suits[found].argmax(axis=1)], True
        rows = rows[~found & (least < 1)]
    for name in names:
        each = zip(bw.to_values(batch[name]), crops, is_cut, strict=True)
        batch = followers.keeping(batch, name, [_holds(crop, it) | ~cut for it, crop, cut in each])
    left, top, right, bottom = crops.T
    return followers.move(batch, field, bw.Crop(top, left, bottom - top, right - left))


def _parts(sizes: Any, rng: bw.Draws, scale: Range, trials: int) -> NDArray[np.int64]:
    """Random `xyxy` boxes within images of these widths and heights, as [images, trials, 4]."""
    shape = (len(sizes), trials, 2)
    sides = (sizes[:, None] * rng.uniform(*scale, 2 * trials).reshape(shape)).astype(np.int64)
    corners = ((sizes[:, None] - sides) * rng.random(2 * trials).reshape(shape)).astype(np.int64)
    return np.concatenate((corners, corners + sides), axis=-1)


def _holds(parts: Any, boxes: Any) -> Any:
    """Whether each box's centre is inside its part."""
    x, y = (boxes[..., 0] + boxes[..., 2]) / 2, (boxes[..., 1] + boxes[..., 3]) / 2
    return (parts[..., 0] < x) & (x < parts[..., 2]) & (parts[..., 1] < y) & (y < parts[..., 3])


def _best_overlaps(boxes: list[Any], tried: Any) -> Any:
    """For each part, the highest IoU of a box whose centre it holds, or -1."""
    counts = np.array([len(it) for it in boxes])
    parts, every = tried.repeat(counts, axis=0), np.concatenate(boxes, dtype=np.float64)[:, None]
    near, far = np.maximum(parts, every)[..., :2], np.minimum(parts, every)[..., 2:]
    shared = _area(near, far)
    areas = _area(parts[..., :2], parts[..., 2:]) + _area(every[..., :2], every[..., 2:])
    holds = _holds(parts, every)
    overlaps = np.divide(shared, areas - shared, out=np.full_like(shared, -1), where=holds)
    return np.maximum.reduceat(overlaps, counts.cumsum() - counts)


def _area(near: Any, far: Any) -> Any:
    return (far[..., 0] - near[..., 0]) * (far[..., 1] - near[..., 1])
