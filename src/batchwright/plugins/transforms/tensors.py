"""From uint8 pixels to the float tensors that a model takes."""

from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

import batchwright as bw


@bw.transform(
    pure=True,
    version=1,
    reads=(),
    whole_batch=True,
    releases_gil=True,
    cheap=True,
    needs="pixels",
    gives="tensor",
    moves_pixels=False,
)
def to_tensor(
    batch: bw.Batch,
    *,
    invert: bool = False,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Give float32, channels first: pixel / 255, or with `invert` 1 - pixel / 255.

    A mask keeps its values and becomes int64, height x width, as loss functions take it. One of
    floats becomes float32. A paired image is converted as the image is.
    """
    convert = partial(bw.Images.to_float, invert=invert)
    return {**batch, field: convert(batch[field]), **followers.to_tensors(batch, convert)}


@bw.transform(
    pure=True,
    version=1,
    reads=(),
    whole_batch=True,
    releases_gil=True,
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
