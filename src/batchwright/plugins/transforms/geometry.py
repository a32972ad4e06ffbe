"""Scaling, cropping and rotation by fixed amounts."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, ValidationInfo

import batchwright as bw
from batchwright.plugins.datasets.class_lists import class_rotation
from batchwright.plugins.transforms.pixels.warping import rotation
from batchwright.plugins.types import (
    LARGEST_SIDE,
    Level,
    Padding,
    Side,
    Size,
    height_and_width,
    margins,
    uses_named_fields,
)


def _one_way(size: Size | None, info: ValidationInfo) -> Size | None:
    others = [info.data.get(key, True) for key in ("factor", "longest")]
    if [size, *others].count(None) != 2:
        raise ValueError("exactly one of `size`, `factor` and `longest` is required")
    return size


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
    factor: Annotated[float, Field(gt=0, le=LARGEST_SIDE)] | None = None,
    longest: Side | None = None,
    size: Annotated[Size | None, AfterValidator(_one_way), Field(validate_default=True)] = None,
    max_size: Side | None = None,
    enlarge: bool = True,
    interpolation: bw.Interpolation = "bilinear",
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Resize with antialiasing, to a `size`, by a `factor` or so that the `longest` side is given.

    A `size` of one number sets the shorter side, and two set height and width. `max_size` limits
    the longer side. With `enlarge: false`, an image that would grow stays as it is.
    """
    sizes = batch[field].shapes[:, :2]
    if size is not None:
        scaled = with_shorter_side(sizes, size) if isinstance(size, int) else np.array([size])
    else:
        ratios = factor or longest / sizes.max(axis=1, keepdims=True)
        scaled = np.maximum(np.rint(sizes * ratios), 1).astype(np.int64)
    scaled = within(np.broadcast_to(scaled, sizes.shape), max_size)
    if not enlarge:
        scaled = np.where((scaled > sizes).any(axis=1, keepdims=True), sizes, scaled)
    if scaled.prod(axis=1).max() > LARGEST_SIDE**2:
        raise ValueError("the image would become huge. Give `size: [height, width]`, or `max_size`")
    return followers.move(batch, field, bw.Resize(scaled[:, 0], scaled[:, 1], interpolation))


def with_shorter_side(sizes: Any, side: Any) -> Any:
    """Rounded down, as in torchvision."""
    return side * sizes // sizes.min(axis=1, keepdims=True)


def within(sizes: Any, max_size: int | None) -> Any:
    if max_size is None:
        return sizes
    longer = sizes.max(axis=1, keepdims=True)
    return np.where(longer > max_size, np.maximum(max_size * sizes // longer, 1), sizes)


@bw.transform(
    pure=True,
    version=1,
    reads=(),
    whole_batch=True,
    releases_gil=True,
    cheap=True,
    needs="pixels",
    name="pad",
    refine=uses_named_fields,
    known_as=("PadIfNeeded",),
)
def pad_image(
    batch: bw.Batch,
    *,
    padding: Padding = 0,
    size: Size = 1,
    multiple: Side = 1,
    centre: bool = False,
    fill: Level = 0,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Add `padding`, and then enough to reach at least `size` and a `multiple` of pixels.

    `padding` is one number, [left and right, top and bottom] or [left, top, right, bottom]. The
    rest goes on the right and at the bottom, or with `centre` on all sides.
    """
    left, top, right, bottom = margins(padding)
    padded = batch[field].shapes[:, :2] + (top + bottom, left + right)
    sizes = -(-np.maximum(padded, height_and_width(size)) // multiple) * multiple
    (top, left), (height, width) = ((top, left) + (sizes - padded) // 2 * centre).T, sizes.T
    return followers.move(batch, field, bw.Crop(-top, -left, height, width, fill))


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
    batch: bw.Batch,
    *,
    size: Size,
    fill: Level = 0,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Cut out the middle. An image that is too small is padded with `fill`."""
    images: bw.Images = batch[field]
    height, width = height_and_width(size)
    top, left = _centred(images.heights - height), _centred(images.widths - width)
    return followers.move(batch, field, bw.Crop(top, left, height, width, fill))


def _centred(spare: Any) -> Any:
    """Round as torchvision does: to even when cutting, and down when padding."""
    return np.where(spare < 0, -(-spare // 2), np.rint(spare / 2)).astype(np.int64)


@bw.transform(pure=True, version=1, reads=(), whole_batch=True, releases_gil=True, needs="pixels")
def rotate(
    batch: bw.Batch,
    *,
    degrees: float | Literal["from_class"],
    interpolation: bw.Sampling = "nearest",
    fill: Level = 0,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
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
    batch = followers.move(batch, field, bw.Turn(quarters))
    if not askew.any():
        return batch
    turned = rotation(batch[field], np.where(askew, angles, 0), interpolation, fill)
    return followers.move(batch, field, turned)
