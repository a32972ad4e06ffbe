"""Scaling, cropping and rotation by fixed amounts."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

import batchwright as bw
from batchwright.plugins.datasets.class_lists import class_rotation
from batchwright.plugins.transforms.pixels.warping import Sampling, rotate_in_frame
from batchwright.plugins.types import LARGEST_SIDE, Level, Size, height_and_width, uses_named_fields

Move = Callable[[bw.Images, int | None], bw.Images]
"""Changes an image, or a mask that comes with the value that pads it."""


@bw.transform(
    pure=True,
    version=1,
    reads=(),
    whole_batch=True,
    releases_gil=True,
    needs="pixels",
    known_as=("resize", "Resize"),
    refine=uses_named_fields,
)
def scale(
    batch: bw.Batch,
    *,
    size: Size,
    interpolation: bw.Interpolation = "bilinear",
    field: str = "image",
    masks: bw.Masks = None,
) -> bw.Batch:
    """Resize with antialiasing. One number sets the shorter side; two set height and width."""
    images: bw.Images = batch[field]
    heights: Any
    widths: Any
    if isinstance(size, int):
        shorter = np.minimum(images.heights, images.widths)
        heights, widths = size * images.heights // shorter, size * images.widths // shorter
        if (heights * widths).max() > LARGEST_SIDE**2:
            raise ValueError(
                "the image is so thin that it would become huge. Give `size: [height, width]`"
            )
    else:
        heights, widths = size
    return bw.with_masks(batch, field, masks, resizer(heights, widths, interpolation))


@bw.transform(
    pure=True,
    version=1,
    reads=(),
    whole_batch=True,
    releases_gil=True,
    needs="pixels",
    refine=uses_named_fields,
)
def center_crop(
    batch: bw.Batch, *, size: Size, fill: Level = 0, field: str = "image", masks: bw.Masks = None
) -> bw.Batch:
    """Cut out the middle. An image that is too small is padded with `fill`."""
    images: bw.Images = batch[field]
    height, width = height_and_width(size)
    top, left = _centred(images.heights - height), _centred(images.widths - width)
    return bw.with_masks(batch, field, masks, cropper(top, left, height, width, fill))


def _centred(spare: Any) -> Any:
    """Round as torchvision does: to even when cutting, and down when padding."""
    return np.where(spare < 0, -(-spare // 2), np.rint(spare / 2)).astype(np.int64)


@bw.transform(pure=True, version=1, reads=(), whole_batch=True, releases_gil=True, needs="pixels")
def rotate(
    batch: bw.Batch,
    *,
    degrees: float | Literal["from_class"],
    interpolation: Sampling = "nearest",
    fill: Level = 0,
    field: str = "image",
    masks: bw.Masks = None,
) -> bw.Batch:
    """Rotate counter-clockwise. `from_class` reads the angle from a class name's `/rotNNN`.

    A right angle turns the whole picture. Any other keeps the frame and fills its corners.
    """
    images: bw.Images = batch[field]
    if degrees != "from_class":
        angles = np.full(len(images), degrees)
    elif "class" in batch:
        angles = np.array([class_rotation(name) for name in batch["class"]])
    else:
        raise ValueError("`from_class` needs a field `class`, as class_list and omniglot give")
    askew = angles % 90 != 0
    quarters = np.where(askew, 0, angles // 90).astype(np.int64)
    batch = bw.with_masks(batch, field, masks, lambda it, _: it.turn(quarters))
    if not askew.any():
        return batch
    return bw.with_masks(
        batch, field, masks, rotator(np.where(askew, angles, 0), interpolation, fill)
    )


def resizer(height: Any, width: Any, interpolation: bw.Interpolation) -> Move:
    return lambda it, pad: it.resize(height, width, interpolation if pad is None else "nearest")


def cropper(top: Any, left: Any, height: Any, width: Any, fill: int) -> Move:
    return lambda it, pad: it.crop(top, left, height, width, fill if pad is None else pad)


def rotator(angles: Any, interpolation: Sampling, fill: int) -> Move:
    def move(images: bw.Images, pad: int | None) -> bw.Images:
        if pad is None:
            return rotate_in_frame(images, angles, interpolation, fill)
        return rotate_in_frame(images, angles, "nearest", pad)

    return move
