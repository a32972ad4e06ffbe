"""YOLO's mosaic. No canvas is made: only what shows of each image is scaled, and only once."""

from dataclasses import replace
from itertools import chain, pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

import batchwright as bw
from batchwright.plugins.transforms.geometry import times
from batchwright.plugins.types import Level, Probability, Range, Side, between

_ENDS_AT_CENTRE = np.array([[1, 1], [1, 0], [0, 1], [0, 0]])
"""Whether the image in each corner lies above the meeting point, and to the left of it."""
_LEAST_SIDE, _MOST_ASPECT, _LEAST_SHARE = 2, 100, 0.1


@bw.transform(
    whole_batch=True,
    releases_gil=True,
    needs="pixels",
    known_as=("Mosaic",),
    refine=lambda given: {"pool": given["pool"]},
)
def mosaic(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    size: Side,
    scale: Annotated[Range, AfterValidator(between(1 / 64, 64))] = (0.5, 1.5),
    translate: Probability = 0.1,
    fill: Level = 114,
    pool: Annotated[int, Field(ge=4, le=4096)] = 8,
    interpolation: bw.Interpolation = "bilinear",
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Join the image and three others at a random point, then zoom and shift, as YOLO does.

    Each gets a longer side of `size`, on a canvas of twice that. The result is a square of `size`,
    which shows the canvas zoomed by a factor in `scale` and shifted by up to `translate` of `size`.
    A box stays if both sides exceed 2 pixels, its aspect is under 100 and a tenth of its area
    shows. The others come from a `pool` of neighbours in the epoch's order.
    """
    count, per_object = len(rng.keys), followers.per_object(batch)
    pictures = [field, *(name for name in followers if name not in {field, *per_object})]
    for name in pictures[1:]:
        if not isinstance(followers[name], bw.Mask | bw.Paired):
            raise ValueError(
                f"a sample has one set of the {followers[name].noun} {name!r}, but a mosaic shows "
                "four. If they belong to objects, declare them with `per_object: true`"
            )
    # The samples come first, and then their partners.
    others, owners = bw.partners(batch, rng, 3), np.r_[:count, np.arange(count).repeat(3)]
    tiles = {it: bw.join([batch[it], others[it]]) for it in {field, *followers.fields}}
    order, owners = np.argsort(owners, kind="stable"), np.sort(owners)
    tiles = {name: bw.take(column, order) for name, column in tiles.items()}

    zoom = rng.uniform(*scale, 1)[owners]
    middle = size * rng.uniform(0.5 - translate, 0.5 + translate, 2)[owners]
    centre = np.rint(middle + zoom * size * rng.uniform(-0.5, 0.5, 2)[owners]).astype(np.int64)
    before = tiles[field].shapes[:, :2]
    sizes = times(before, zoom * size / before.max(axis=1, keepdims=True))
    corner = centre - sizes * np.tile(_ENDS_AT_CENTRE, (count, 1))
    canvas = np.rint([middle - zoom * size, middle + zoom * size]).astype(np.int64)
    on_canvas = np.clip([corner, corner + sizes], canvas[0], canvas[1])
    start, stop = on_canvas.clip(0, size)
    shows = (stop > start).all(axis=1)

    tiles = followers.move(tiles, field, bw.Resize(sizes[:, 0], sizes[:, 1], interpolation))
    for name in followers.of_kind(bw.Boxes):
        kept = _worth_keeping(tiles[name], on_canvas - corner, np.stack((start, stop)) - corner)
        tiles = followers.keeping(tiles, name, kept)
    # A tile that does not show keeps one pixel, which is never pasted.
    (top, left), (height, width) = np.where(
        shows, [(start - corner).T, (stop - start).T], [[[0]], [[1]]]
    )
    tiles = followers.move(tiles, field, bw.Crop(top, left, height, width))

    made, before = {}, tiles[field].shapes[:, :2]
    for name in pictures:
        kind = followers.get(name)
        level = kind.fill if isinstance(kind, bw.Mask) else fill
        made[name] = _pasted(tiles[name], before, start, shows, size, level)
    into_frame = bw.Crop(-start[:, 0], -start[:, 1], size, size)
    for name in per_object:
        column = tiles[name]
        if name in followers:
            change = bw.Change(name, field, into_frame, before, np.full_like(before, size))
            column = followers[name].follow(column, change)
        made[name] = _gathered(column, shows)
    return batch | made


def _worth_keeping(column: Any, on_canvas: Any, shown: Any) -> list[Any]:
    """The two regions are the corners, as `y, x`, of a part of each tile."""
    boxes = bw.to_values(column)
    counts = [len(it) for it in boxes]
    corners = np.concatenate(boxes).reshape(-1, 2, 2).swapaxes(0, 1)[..., ::-1]
    whole, left = (
        np.diff(corners.clip(*region.repeat(counts, axis=1)), axis=0)[0]
        for region in (on_canvas, shown)
    )
    short, long = np.sort(left, axis=1).T
    kept = (short > _LEAST_SIDE) & (long < _MOST_ASPECT * short)
    kept &= short * long > _LEAST_SHARE * whole.prod(axis=1)
    return [kept[first:last] for first, last in pairwise(np.cumsum([0, *counts]).tolist())]


def _pasted(column: Any, sizes: Any, starts: Any, shows: Any, side: int, fill: int) -> Any:
    """Each four tiles in one square. They may be a whole multiple of their `sizes`."""
    squares = []
    for first in range(0, len(sizes), 4):
        tiles = bw.to_values(bw.take(column, slice(first, first + 4)))
        factor = len(tiles[0]) // sizes[first, 0]
        if (
            len({(len(it) // sizes[first + at, 0], it.shape[2:]) for at, it in enumerate(tiles)})
            > 1
        ):
            raise ValueError("the four images differ in channels or scale. Load them in one `mode`")
        square = np.full((factor * side, factor * side, *tiles[0].shape[2:]), fill, tiles[0].dtype)
        for at, tile in enumerate(tiles, first):
            if shows[at]:
                top, left = factor * starts[at]
                square[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        squares.append(square)
    return bw.Images.of(squares) if isinstance(column, bw.Images) else squares


def _gathered(column: Any, shows: Any) -> Any:
    """The objects of each four tiles, as those of one sample."""
    if isinstance(column, bw.InstanceMasks):
        column = column.keeping([np.full(*it) for it in zip(column.counts, shows, strict=True)])
        return replace(column, counts=column.counts.reshape(-1, 4).sum(1), sizes=column.sizes[::4])
    tiles = [it if shown else it[:0] for it, shown in zip(bw.to_values(column), shows, strict=True)]
    return [_end_to_end(tiles[first : first + 4]) for first in range(0, len(tiles), 4)]


def _end_to_end(entries: list[Any]) -> Any:
    """An empty entry may lack the shape and the type of the others."""
    filled = [it for it in entries if len(it)] or entries[:1]
    return list(chain(*filled)) if isinstance(filled[0], list) else bw.join(filled)
