"""Random erasing (Zhong et al. 2017)."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

import batchwright as bw
from batchwright.plugins.transforms.decorators import on_columns
from batchwright.plugins.types import Probability, Range, UnsignedRange

_ATTEMPTS = 10


@on_columns(needs="tensor", moves_pixels=False)
def random_erasing(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    p: Probability = 0.5,
    scale: UnsignedRange = (0.02, 0.33),
    ratio: Range = (0.3, 3.3),
    value: float | Annotated[list[float], Field(min_length=1)] | Literal["random"] = 0.0,
    field: str = "image",
) -> bw.Batch:
    """With probability `p`, fill a box of random area (`scale`) and height to width (`ratio`).

    `value` is one number, one for each channel, or `random` for standard normal noise in every
    pixel. It is written as it is, so this stage usually follows `normalize`.
    """
    if scale[1] > 1 or ratio[0] <= 0:
        raise ValueError("`scale` must lie between 0 and 1, and `ratio` must be above 0")
    column = batch[field]
    heights, widths = _sides(column)
    box = _random_box(heights, widths, rng, p, scale, ratio)
    if value == "random":
        return {**batch, field: bw.erase(column, box, seeds=rng.integers(2**53))}
    return {**batch, field: bw.erase(column, box, value)}


def _sides(column: Any) -> Any:
    if isinstance(column, bw.Images):
        return column.heights, column.widths
    if any(image.ndim < 3 for image in column):
        raise ValueError("it needs images of channels x height x width")
    return np.array([image.shape[-2:] for image in column]).T


def _random_box(
    heights: Any, widths: Any, rng: bw.Draws, p: float, scale: Range, ratio: Range
) -> bw.Box:
    """Take the first of ten tries that is smaller than the image both ways, or else no box."""
    chosen = rng.random() < p
    area = (heights * widths)[:, None] * rng.uniform(*scale, _ATTEMPTS)
    aspect = np.exp(rng.uniform(math.log(ratio[0]), math.log(ratio[1]), _ATTEMPTS))
    high, wide = np.rint(np.sqrt(area * aspect)), np.rint(np.sqrt(area / aspect))
    fits = (high < heights[:, None]) & (wide < widths[:, None]) & chosen[:, None]
    first = np.arange(len(fits)), fits.argmax(axis=1)
    height, width = (np.where(fits[first], it[first], 0).astype(np.int64) for it in (high, wide))
    top, left = rng.integers(heights - height + 1), rng.integers(widths - width + 1)
    return bw.Box(top, left, height, width)
