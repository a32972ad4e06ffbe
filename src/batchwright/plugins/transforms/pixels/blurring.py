"""Gaussian blur."""

from typing import Annotated

from pydantic import AfterValidator, Field

import batchwright as bw
from batchwright.plugins.transforms.decorators import on_pixels
from batchwright.plugins.types import LARGEST_SIDE, Probability, Range, Side


def _odd(side: int) -> int:
    if side % 2 == 0:
        raise ValueError("should be odd")
    return side


def _sigmas(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] <= 0 or bounds[1] > _WIDEST:
        raise ValueError(f"should be above 0 and at most {_WIDEST}")
    return bounds


_WIDEST = 1000
Sigma = Annotated[float, Field(gt=0, le=_WIDEST)] | Annotated[Range, AfterValidator(_sigmas)]
OddSide = Annotated[Side, AfterValidator(_odd)]


@on_pixels(moves_pixels=False)
def gaussian_blur(
    batch: bw.Batch,
    *,
    rng: bw.Draws,
    sigma: Sigma = (0.1, 2.0),
    kernel_size: OddSide | tuple[OddSide, OddSide] | None = None,
    p: Probability = 1,
    field: str = "image",
) -> bw.Batch:
    """With probability `p`, blur by a `sigma` in pixels, or by one drawn from a range.

    `kernel_size`, one number or [width, height], cuts the Gaussian short. Edges are mirrored.
    """
    from batchwright.plugins.transforms.pixels.loops.filters import blur

    sides = kernel_size or 2 * LARGEST_SIDE
    radii = [side // 2 for side in ((sides, sides) if isinstance(sides, int) else sides)]
    sigmas = rng.uniform(*((sigma, sigma) if isinstance(sigma, int | float) else sigma))
    return {**batch, field: blur(batch[field], sigmas, radii, where=rng.random() < p)}
