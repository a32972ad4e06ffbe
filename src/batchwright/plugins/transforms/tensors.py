"""From arrays to pixels, and from pixels to the float tensors that a model takes."""

from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat

import batchwright as bw
from batchwright.plugins.transforms.decorators import pure_on_columns, pure_on_pixels
from batchwright.plugins.transforms.raw import in_pixel_type
from batchwright.plugins.types import uses_named_fields


def _apart(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("should be [lowest, highest]")
    return bounds


@pure_on_columns(gives="pixels", moves_pixels=False, refine=uses_named_fields)
def to_pixels(
    batch: bw.Batch, *, channels: Literal["first", "last"], field: str = "image"
) -> bw.Batch:
    """Take arrays or tensors as images, whose `channels` come first or last.

    uint8 and uint16 stay as they are, booleans become uint8, and other numbers become float32.
    """
    arrays = [np.asarray(value) for value in bw.to_values(batch[field])]
    if channels == "first":
        arrays = [np.moveaxis(it, 0, 2) if it.ndim == 3 else it for it in arrays]
    return {**batch, field: bw.Images.of(list(map(in_pixel_type, arrays)))}


@pure_on_pixels(cheap=True, gives="tensor", moves_pixels=False)
def to_tensor(
    batch: bw.Batch,
    *,
    range: Annotated[tuple[float, float], AfterValidator(_apart)] | None = None,
    invert: bool = False,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Give float32, channels first, with the levels of `range` as 0 to 1, or with `invert` 1 to 0.

    By default uint8 is divided by 255 and uint16 by 65535, and float32 stays as it is.

    A mask keeps its values and becomes int64, height x width, as loss functions take it. One of
    floats becomes float32. A paired image is converted too, by `range` if it has the image's type.
    """

    def convert(images: bw.Images) -> bw.Images:
        return images.to_float(invert, range if images.dtype == batch[field].dtype else None)

    return {**batch, field: convert(batch[field]), **followers.to_tensors(batch, convert)}


@pure_on_columns(
    cheap=True,
    needs="tensor",
    moves_pixels=False,
    refine=lambda given: {"normalizes": (given["mean"], given["std"])},
)
def normalize(
    batch: bw.Batch,
    *,
    mean: float | Annotated[list[float], Field(min_length=1)],
    std: PositiveFloat | Annotated[list[PositiveFloat], Field(min_length=1)],
    field: str = "image",
) -> bw.Batch:
    """Give (value - mean) / std, with one number for all channels or one for each."""
    import torch

    column = batch[field]
    means, deviations = np.atleast_1d(mean), np.atleast_1d(std)
    is_lazy = isinstance(column, bw.Images)
    for channels in set(column.channels.tolist() if is_lazy else map(len, column)):
        for name, numbers in (("mean", means), ("std", deviations)):
            if len(numbers) not in (1, channels):
                raise ValueError(
                    f"`{name}` has {len(numbers)} values, but the image has {channels} channel(s). "
                    "Give one value per channel, or load the images in another `mode`"
                )
    if is_lazy and (fused := column.normalize(means, deviations)) is not None:
        return {**batch, field: fused}

    def per_channel(numbers: object, like: torch.Tensor) -> torch.Tensor:
        return torch.tensor(numbers, dtype=like.dtype).view(-1, *[1] * (like.ndim - 1))

    values = map(torch.as_tensor, bw.to_values(column))
    return {
        **batch,
        field: [(x - per_channel(means, x)) / per_channel(deviations, x) for x in values],
    }
