"""Random crops, flips and rotations, with torchvision's distributions."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeFloat

import batchwright as bw
from batchwright.plugins.transforms.decorators import on_pixels
from batchwright.plugins.transforms.pixels.warping import rotation
from batchwright.plugins.types import (
    Level,
    Padding,
    PositiveRange,
    Probability,
    Range,
    Size,
    UnsignedRange,
    height_and_width,
    margins,
)

_ATTEMPTS = 10


@on_pixels
def random_crop(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    size: Size,
    padding: Padding = 0,
    fill: Level = 0,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Pad with `fill`, then cut a box at a random place.

    `padding` is one number, [left and right, top and bottom] or [left, top, right, bottom].
    """
    images: bw.Images = batch[field]
    height, width = height_and_width(size)
    left, top, right, bottom = margins(padding)
    spare_rows = images.heights + (top + bottom - height)
    spare_columns = images.widths + (left + right - width)
    if min(spare_rows.min(), spare_columns.min()) < 0:
        raise ValueError(
            f"the image is smaller than {height} x {width}. Scale it up or add `padding`"
        )
    y, x = rng.integers(spare_rows + 1) - top, rng.integers(spare_columns + 1) - left
    return followers.move(batch, field, bw.Crop(y, x, height, width, fill))


@on_pixels
def random_resized_crop(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    size: Size,
    scale: UnsignedRange = (0.08, 1.0),
    ratio: PositiveRange = (3 / 4, 4 / 3),
    interpolation: bw.Interpolation = "bilinear",
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Cut a box of random area (`scale`) and aspect (`ratio`), and resize it to `size`."""
    box = _random_box(batch[field].heights, batch[field].widths, rng, scale, ratio)
    resize = bw.Resize(*height_and_width(size), interpolation)
    return followers.move(batch, field, bw.Crop(*box), resize)


def _random_box(
    heights: Any, widths: Any, rng: bw.Draws, scale: Range, ratio: Range
) -> tuple[Any, Any, Any, Any]:
    """Take the first of ten tries that fits, or else the largest central box of allowed aspect."""
    area = (heights * widths)[:, None] * rng.uniform(*scale, _ATTEMPTS)
    aspect = np.exp(rng.uniform(math.log(ratio[0]), math.log(ratio[1]), _ATTEMPTS))
    high, wide = np.rint(np.sqrt(area / aspect)), np.rint(np.sqrt(area * aspect))
    fits = (high >= 1) & (high <= heights[:, None]) & (wide >= 1) & (wide <= widths[:, None])
    found, first = fits.any(axis=1), (np.arange(len(fits)), fits.argmax(axis=1))
    height = np.where(found, high[first], np.clip(np.rint(widths / ratio[0]), 1, heights)).astype(
        int
    )
    width = np.where(found, wide[first], np.clip(np.rint(heights * ratio[1]), 1, widths)).astype(
        int
    )
    top = np.where(found, rng.integers(heights - height + 1), (heights - height) // 2)
    left = np.where(found, rng.integers(widths - width + 1), (widths - width) // 2)
    return top, left, height, width


@on_pixels(known_as=("flip", "horizontal_flip", "random_horizontal_flip", "RandomHorizontalFlip"))
def random_flip(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    p: Probability = 0.5,
    direction: Literal["horizontal", "vertical"] = "horizontal",
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Mirror each image with probability `p`."""
    chosen = rng.random() < p
    turns = [bw.Turn(2 * chosen)] if direction == "vertical" else []
    return followers.move(batch, field, bw.Mirror(chosen), *turns)


@on_pixels(known_as=("RandomRotate90",))
def random_quarter_turn(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    p: Probability = 1,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """With probability `p`, rotate by 0, 90, 180 or 270 degrees, each as often as the others."""
    return followers.move(batch, field, bw.Turn(rng.integers(4) * (rng.random() < p)))


@on_pixels
def random_rotation(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    degrees: NonNegativeFloat | Range,
    interpolation: bw.Sampling = "nearest",
    fill: Level = 0,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Rotate within the frame, by up to `degrees` either way or by an angle in a range."""
    low, high = (-degrees, degrees) if isinstance(degrees, int | float) else degrees
    return followers.move(
        batch, field, rotation(batch[field], rng.uniform(low, high), interpolation, fill)
    )
