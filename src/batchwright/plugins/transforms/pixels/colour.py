"""Stages that change colours."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

import batchwright as bw
from batchwright.plugins.transforms.decorators import on_pixels, pure_on_pixels
from batchwright.plugins.types import Level, Probability, Range, UnsignedRange

Strength = NonNegativeFloat | UnsignedRange


@on_pixels(moves_pixels=False)
def color_jitter(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    brightness: Strength = 0,
    contrast: Strength = 0,
    saturation: Strength = 0,
    hue: Annotated[float, Field(ge=0, le=0.5)] | Range = 0,
    p: Probability = 1,
    field: str = "image",
) -> bw.Batch:
    """Change brightness, contrast, saturation and hue by random amounts, in random order.

    A number `s` draws a factor from [1 - s, 1 + s], or for hue a shift from [-s, s] turns. Each
    image is changed with probability `p`.
    """
    from batchwright.plugins.transforms.pixels.loops.colour import jitter

    images = grey_or_rgb(batch[field])
    bounds = [
        (max(1 - spread, 0), 1 + spread) if isinstance(spread, int | float) else spread
        for spread in (brightness, contrast, saturation)
    ]
    bounds.append((-hue, hue) if isinstance(hue, int | float) else hue)
    amounts = np.column_stack([rng.uniform(low, high) for low, high in bounds]).astype(np.float32)
    orders, chosen = rng.choose(4, 4), rng.random() < p
    return {**batch, field: jitter(images, orders, amounts, where=chosen)}


@on_pixels(moves_pixels=False, known_as=("RandomPhotometricDistort",))
def photometric_distort(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    brightness: UnsignedRange = (0.875, 1.125),
    contrast: UnsignedRange = (0.5, 1.5),
    saturation: UnsignedRange = (0.5, 1.5),
    hue: Range = (-0.05, 0.05),
    p: Probability = 0.5,
    field: str = "image",
) -> bw.Batch:
    """Change brightness, contrast, saturation, hue and the order of the channels, as SSD does.

    Each of the five is changed with probability `p`. Contrast comes before saturation and hue in
    half of the images, and after them in the others.
    """
    from batchwright.plugins.transforms.pixels.loops.colour import distort

    drawn = np.column_stack([rng.uniform(*it) for it in (brightness, contrast, saturation, hue)])
    is_on = rng.random(5) < p
    amounts = np.where(is_on[:, :4], drawn, (1, 1, 1, 0)).astype(np.float32)
    orders = np.where(rng.random(1) < 0.5, (0, 1, 2, 3), (0, 2, 3, 1))
    channels = np.where(is_on[:, 4:], rng.choose(3, 3), (0, 1, 2))
    images = grey_or_rgb(batch[field])
    return {**batch, field: distort(images, orders, amounts, channels, where=is_on.any(axis=1))}


@on_pixels(moves_pixels=False, known_as=("RandomHSV",))
def random_hsv(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    hue: Probability = 0.015,
    saturation: Probability = 0.7,
    value: Probability = 0.4,
    field: str = "image",
) -> bw.Batch:
    """Add up to `hue` turns either way, and multiply saturation and value, as YOLO does.

    For those two, a number `s` draws a factor from [1 - s, 1 + s]. A grey image has only a value.
    """
    from batchwright.plugins.transforms.pixels.loops.colour import change_hsv

    amounts = (rng.uniform(-1, 1, 3) * (hue, saturation, value) + (0, 1, 1)).astype(np.float32)
    return {**batch, field: change_hsv(grey_or_rgb(batch[field]), amounts)}


@pure_on_pixels(moves_pixels=False)
def grayscale(batch: bw.Batch, *, channels: Literal[1, 3] = 1, field: str = "image") -> bw.Batch:
    """Keep only the luma (ITU-R 601), in one channel or in three equal ones."""
    from batchwright.plugins.transforms.pixels.loops.colour import grey

    images = grey_or_rgb(batch[field])
    shapes = images.shapes
    shapes[:, 2] = channels
    return {**batch, field: grey(images, shapes=shapes)}


@on_pixels(moves_pixels=False)
def random_grayscale(
    batch: bw.Batch, *, rng: bw.Draws, p: Probability = 0.1, field: str = "image"
) -> bw.Batch:
    """With probability `p`, put an image's luma in all of its channels."""
    from batchwright.plugins.transforms.pixels.loops.colour import grey

    return {**batch, field: grey(grey_or_rgb(batch[field]), where=rng.random() < p)}


@on_pixels(moves_pixels=False)
def random_solarize(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    threshold: Level = 128,
    p: Probability = 0.5,
    field: str = "image",
) -> bw.Batch:
    """With probability `p`, invert an image's levels from `threshold` (0 to 255) upwards."""
    from batchwright.plugins.transforms.pixels.loops.colour import solarize

    images = grey_or_rgb(batch[field])
    return {**batch, field: solarize(images, threshold, where=rng.random() < p)}


def grey_or_rgb(images: bw.Images) -> bw.Images:
    images.require_uint8()
    if not {1, 3}.issuperset(images.channels.tolist()):
        raise ValueError("the image must have 1 or 3 channels. Load it with `mode: RGB`")
    return images
