"""Rotations and other affine warps within the frame."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeFloat

import batchwright as bw
from batchwright.plugins.transforms.decorators import on_pixels
from batchwright.plugins.types import Level, PositiveRange, Probability, Range

Fill = Level | tuple[Level, Level, Level]
Slant = Annotated[float, Field(gt=-90, lt=90)]


def _in_order(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if any(low > high for low, high in zip(bounds[::2], bounds[1::2], strict=True)):
        raise ValueError("should have each lowest angle before its highest")
    return bounds


Shear = (
    Annotated[float, Field(ge=0, lt=90)]
    | Annotated[tuple[Slant, Slant] | tuple[Slant, Slant, Slant, Slant], AfterValidator(_in_order)]
)


@on_pixels
def random_affine(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    degrees: NonNegativeFloat | Range = 0,
    translate: tuple[Probability, Probability] = (0, 0),
    scale: PositiveRange = (1, 1),
    shear: Shear = 0,
    interpolation: bw.Sampling = "nearest",
    fill: Fill = 0,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Shear, scale and rotate about the centre, then shift, as torchvision's `RandomAffine` does.

    `degrees` (clockwise) and `shear` are the largest angle either way, or a range. A `shear` of
    four numbers has a second range, for the vertical. `translate` is the largest shift, as
    fractions of [width, height].
    """
    angle = np.radians(rng.uniform(*_range(degrees)))
    sides = batch[field].shapes[:, 1::-1]
    right, down = np.rint(rng.uniform(-1, 1, 2) * translate * sides).T
    zoom, slants = rng.uniform(*scale), (*_range(shear), 0, 0)
    lean, rise = (np.tan(np.radians(rng.uniform(*it))) for it in (slants[:2], slants[2:4]))
    # Undo each in turn: the shift, the rotation and zoom, the vertical shear, the horizontal.
    cos, sin = np.cos(angle) / zoom, np.sin(angle) / zoom
    x = np.stack((cos, sin, -cos * right - sin * down))
    y = np.stack((-sin, cos, sin * right - cos * down)) + rise * x
    matrices = np.concatenate((x + lean * y, y)).T
    matrices[:, 2::3] += sides / 2
    return followers.move(batch, field, bw.Warp(matrices, interpolation, fill))


def rotation(images: bw.Images, angles: Any, interpolation: bw.Sampling, fill: Fill) -> bw.Warp:
    """Counter-clockwise about each image's centre, by an angle in degrees."""
    # NumPy's own sine and cosine may differ between CPUs.
    cos, sin = np.array([(math.cos(it), math.sin(it)) for it in np.radians(angles).tolist()]).T
    matrices = np.column_stack((cos, -sin, images.widths / 2, sin, cos, images.heights / 2))
    return bw.Warp(matrices, interpolation, fill)


def _range(bounds: float | tuple[float, ...]) -> tuple[Any, ...]:
    return (-bounds, bounds) if isinstance(bounds, int | float) else bounds
