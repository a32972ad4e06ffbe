"""YOLO's mosaic. No canvas is made: only what shows of each image is scaled, and only once."""

from dataclasses import replace
from itertools import chain, compress, pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

import batchwright as bw
from batchwright import compiled
from batchwright.plugins.transforms.decorators import on_pixels
from batchwright.plugins.transforms.geometry import times
from batchwright.plugins.types import Level, Probability, Range, Side, between

_ENDS_AT_CENTRE = np.array([[1, 1], [1, 0], [0, 1], [0, 0]])
"""Whether the image in each corner lies above the meeting point, and to the left of it."""
_LEAST_SIDE, _MOST_ASPECT, _LEAST_SHARE = 2, 100, 0.1


@on_pixels(known_as=("Mosaic",), refine=lambda given: {"pool": given["pool"]})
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
    per_object = followers.per_object(batch)
    fills = {field: fill} | {
        name: _fill_of(kind, name, fill)
        for name, kind in followers.items()
        if name not in per_object
    }
    partners = bw.partners(batch, rng, 3)
    partners[field] = bw.Images.of(partners[field])
    tiles = _in_fours(batch, partners, [*fills, *per_object])
    sizes, corner, on_canvas = _layout(tiles[field].shapes[:, :2], rng, size, scale, translate)
    start, stop = shown = on_canvas.clip(0, size)
    shows = (stop > start).all(axis=1, keepdims=True)

    tiles = followers.move(tiles, field, bw.Resize(sizes[:, 0], sizes[:, 1], interpolation))
    for name in followers.of_kind(bw.Boxes):
        kept = _worth_keeping(tiles[name], on_canvas - corner, shown - corner)
        tiles = followers.keeping(tiles, name, kept)
    # A tile that does not show keeps one pixel, which is never pasted.
    within, sizes = np.where(shows, start - corner, 0), np.where(shows, stop - start, 1)
    tiles = followers.move(tiles, field, bw.Crop(*within.T, *sizes.T))

    made = {
        name: _pasted(tiles[name], sizes, start, shows[:, 0], size, it)
        for name, it in fills.items()
    }
    into_frame = bw.Crop(-start[:, 0], -start[:, 1], size, size)
    for name in per_object:
        column = tiles[name]
        if name in followers:
            change = bw.Change(name, field, into_frame, sizes, np.full_like(sizes, size))
            column = followers[name].follow(column, change)
        made[name] = _gathered(column, shows[:, 0])
    return batch | made


def _fill_of(kind: bw.Follower, name: str, fill: int) -> int:
    if not isinstance(kind, bw.Mask | bw.Paired):
        raise ValueError(
            f"a sample has one set of the {kind.noun} {name!r}, but a mosaic shows four. If they "
            "belong to objects, declare them with `per_object: true`"
        )
    return kind.fill if isinstance(kind, bw.Mask) else fill


def _in_fours(batch: bw.Batch, partners: bw.Batch, names: list[str]) -> bw.Batch:
    """Each sample, followed by its three partners."""
    own = np.arange(len(batch[names[0]]))
    order = np.argsort(np.concatenate((own, own.repeat(3))), kind="stable")
    return {it: bw.take(bw.join([batch[it], partners[it]]), order) for it in names}


def _layout(before: Any, rng: bw.Draws, size: int, scale: Range, translate: float) -> Any:
    """Each tile's size, its top left corner, and the two corners of what lies on the canvas.

    All are `y, x` in the pixels of the result.
    """
    zoom = size * rng.uniform(*scale, 1).repeat(4, axis=0)
    middle = size * rng.uniform(0.5 - translate, 0.5 + translate, 2).repeat(4, axis=0)
    centre = np.rint(middle + zoom * rng.uniform(-0.5, 0.5, 2).repeat(4, axis=0)).astype(np.int64)
    sizes = times(before, zoom / before.max(axis=1, keepdims=True))
    corner = centre - sizes * np.tile(_ENDS_AT_CENTRE, (len(rng.keys), 1))
    canvas = np.rint([middle - zoom, middle + zoom]).astype(np.int64)
    return sizes, corner, np.clip([corner, corner + sizes], *canvas)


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


def _pasted(column: Any, sizes: Any, start: Any, shows: Any, side: int, fill: int) -> Any:
    """Each four tiles in one square. They may be a whole multiple of their `sizes`."""
    is_images = isinstance(column, bw.Images)
    tiles = column if is_images else bw.to_values(column)
    shapes = column.shapes if is_images else np.array([np.atleast_3d(it).shape for it in tiles])
    factors, channels = shapes[:, 0] // sizes[:, 0], shapes[:, 2]
    if np.ptp(factors.reshape(-1, 4), 1).any() or np.ptp(channels.reshape(-1, 4), 1).any():
        raise ValueError("the four images differ in channels or scale. Load them in one `mode`")
    places = np.column_stack((np.arange(len(sizes)) // 4, start * factors[:, None]))[shows]
    sides = (side * factors[::4]).tolist()
    if is_images and shows.any() and not (np.ptp(factors) or np.ptp(channels)):
        return compiled.paste(column[shows], places, (len(sides), sides[0], sides[0]), fill)
    tiles = bw.to_values(tiles)
    squares = [
        np.full((each, each, *tile.shape[2:]), fill, tile.dtype)
        for each, tile in zip(sides, tiles[::4], strict=True)
    ]
    for tile, (square, top, left) in zip(compress(tiles, shows), places.tolist(), strict=True):
        squares[square][top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return bw.Images.of(squares) if is_images else squares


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
