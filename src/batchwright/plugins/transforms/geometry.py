"""Scaling, cropping and rotation by fixed amounts."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, ValidationInfo

import batchwright as bw
from batchwright.plugins.datasets.class_lists import class_rotation
from batchwright.plugins.transforms.decorators import pure_on_pixels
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
    others = [info.data.get(key, True) for key in ("factor", "longest", "sizes")]
    if [size, *others].count(None) != 3:
        raise ValueError("exactly one of `size`, `sizes`, `factor` and `longest` is required")
    return size


@pure_on_pixels(
    known_as=("resize", "Resize", "RandomShortestSize"),
    refine=lambda given: uses_named_fields(given) | {"pure": not given["sizes"]},
)
def scale(
    batch: bw.Batch,
    *,
    rng: bw.Draws | None = None,
    factor: Annotated[float, Field(gt=0, le=LARGEST_SIDE)] | None = None,
    longest: Side | None = None,
    sizes: Annotated[list[Size], Field(min_length=1)] | None = None,
    size: Annotated[Size | None, AfterValidator(_one_way), Field(validate_default=True)] = None,
    max_size: Side | None = None,
    enlarge: bool = True,
    interpolation: bw.Interpolation = "bilinear",
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Resize with antialiasing, to a `size`, by a `factor` or so that the `longest` side is given.

    A `size` of one number sets the shorter side, and two set height and width. With `sizes`,
    each sample draws one of several. `max_size` limits the longer side. With `enlarge: false`, an
    image that would grow stays as it is.
    """
    before = batch[field].shapes[:, :2]
    if sizes:
        assert rng is not None
        each = np.stack([_at_size(before, it) for it in sizes])
        scaled = each[rng.integers(len(sizes)), np.arange(len(before))]
    elif size is not None:
        scaled = _at_size(before, size)
    else:
        scaled = times(before, factor or longest / before.max(axis=1, keepdims=True))
    scaled = within(scaled, max_size)
    if not enlarge:
        scaled = np.where((scaled > before).any(axis=1, keepdims=True), before, scaled)
    if scaled.prod(axis=1).max() > LARGEST_SIDE**2:
        raise ValueError("the image would become huge. Give `size: [height, width]`, or `max_size`")
    return followers.move(batch, field, bw.Resize(scaled[:, 0], scaled[:, 1], interpolation))


def _at_size(sizes: Any, size: Size) -> Any:
    is_side = isinstance(size, int)
    return with_shorter_side(sizes, size) if is_side else np.broadcast_to(size, sizes.shape)


def times(sizes: Any, ratios: Any) -> Any:
    """Rounded to whole pixels, of which each side keeps one."""
    return np.maximum(np.rint(sizes * ratios), 1).astype(np.int64)


def with_shorter_side(sizes: Any, side: Any) -> Any:
    """Rounded down, as in torchvision."""
    return side * sizes // sizes.min(axis=1, keepdims=True)


def within(sizes: Any, max_size: int | None) -> Any:
    if max_size is None:
        return sizes
    longer = sizes.max(axis=1, keepdims=True)
    return np.where(longer > max_size, np.maximum(max_size * sizes // longer, 1), sizes)


@pure_on_pixels(cheap=True, name="pad", refine=uses_named_fields, known_as=("PadIfNeeded",))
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


@pure_on_pixels(refine=uses_named_fields)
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


@pure_on_pixels(refine=uses_named_fields, known_as=("LetterBox",))
def letterbox(
    batch: bw.Batch,
    *,
    size: Size,
    fill: Level = 114,
    enlarge: bool = True,
    interpolation: bw.Interpolation = "bilinear",
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Scale the image to fit within `size`, and pad it evenly with `fill`, as YOLO does.

    With `enlarge: false`, a small image is only padded.
    """
    before, frame = batch[field].shapes[:, :2], height_and_width(size)
    ratios = (frame / before).min(axis=1, keepdims=True)
    scaled = times(before, ratios if enlarge else np.minimum(ratios, 1))
    top, left = ((frame - scaled) // 2).T
    resize = bw.Resize(scaled[:, 0], scaled[:, 1], interpolation)
    return followers.move(batch, field, resize, bw.Crop(-top, -left, *frame, fill))


def _centred(spare: Any) -> Any:
    """Round as torchvision does: to even when cutting, and down when padding."""
    return np.where(spare < 0, -(-spare // 2), np.rint(spare / 2)).astype(np.int64)


@pure_on_pixels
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
