"""Erase and mix float images. The bits are the same for `Images` and for tensors on any device."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchwright import image_table as g
from batchwright.data.buffers import Allocator, fresh
from batchwright.data.column import as_column
from batchwright.data.images import boxes, checks
from batchwright.data.images.boxes import Box
from batchwright.data.images.column import Images

_NEEDS_FLOATS = "it needs float images. Add the stage to_tensor"


def erase(column: Any, box: Box, value: ArrayLike = 0, *, seeds: ArrayLike | None = None) -> Any:
    """Fill a box of each image in a column of float images. An empty box changes nothing.

    `value` is a number, one for each channel, or [images, channels]. With `seeds`, an integer up to
    2**53 for each image, every pixel gets standard normal noise instead.
    """
    if isinstance(column, Images) and column.is_float:
        return column._erasing(boxes.to_erase(column.shapes, box, value, seeds))
    import torch

    images = [torch.as_tensor(image) for image in as_column(column).values()]
    if not all(image.is_floating_point() and image.ndim >= 3 for image in images):
        raise ValueError(_NEEDS_FLOATS)
    shapes = np.array([(*it.shape[-2:], it.shape[-3]) for it in images], np.int64).reshape(-1, 3)
    erased = boxes.to_erase(shapes, box, value, seeds)
    images = [it.clone() if erased[row, 0, g.BOX_HEIGHT] else it for row, it in enumerate(images)]
    boxes.erase_tensors(images, erased)
    return images


def mix(images: Any, partners: ArrayLike, share: ArrayLike, box: Box | None = None) -> Any:
    """Give `share * image + (1 - share) * images[partner]`, or do so only within a box.

    `images` is a step's float tensor, which gives a new tensor, or its `Images`, which gives a
    `Mixed` for the collate to return. `share` is one number, or one for each image.
    """
    if not (images.is_float if isinstance(images, Images) else images.is_floating_point()):
        raise ValueError(_NEEDS_FLOATS)
    if isinstance(images, Images):
        return Mixed(images, partners, share, box)
    count, within = len(images), None
    if box is not None:
        within = boxes.checked(box, *(np.full(count, side) for side in images.shape[-2:]))
    return _mix_tensor(images, *_pairs(count, partners, share), within)


class Mixed:
    """A `mix` that waits for the pass that writes the batch."""

    def __init__(
        self, images: Images, partners: ArrayLike, share: ArrayLike, box: Box | None
    ) -> None:
        if not (images.is_float and images.is_uniform):
            raise ValueError("only float images of one size can be mixed")
        heights, widths = images.heights, images.widths
        within = boxes.checked(box or Box(0, 0, heights, widths), heights, widths)
        images = images.settled() if images._is_coded else images
        self._images, self._how = images, (*_pairs(len(images), partners, share), within)

    def array(self, allocate: Allocator = fresh) -> NDArray[np.float32]:
        from batchwright.kernels.mixing import render_mixed

        count, (height, width, channels) = len(self._images), self._images.shapes[0].tolist()
        out = checks.allocated(allocate, 4 * count * channels * height * width)
        render_mixed(out, *self._how, *self._images._kernel_arguments())
        return np.ndarray((count, channels, height, width), np.float32, out)

    def tensor(self, convert: Callable[[Images], Any]) -> Any:
        """The bits of `array`, on the device to which `convert` takes the unmixed images."""
        return _mix_tensor(convert(self._images), *self._how)


def _pairs(count: int, partners: ArrayLike, share: ArrayLike) -> tuple[Any, Any]:
    """Each image's partner and share."""
    rows, shares = np.empty(count, np.int64), np.empty(count)
    rows[:], shares[:] = checks.per_image(partners, "partners", count, 0, count - 1), share
    return rows, shares


def _mix_tensor(images: Any, partners: Any, shares: Any, within: Any) -> Any:
    mixed = images.clone()
    is_alike = (shares == shares[0]).all() and (within is None or (within == within[0]).all())
    for row in range(1 if is_alike else len(images)):
        rows, share = slice(None) if is_alike else slice(row, row + 1), shares[row].item()
        region: tuple[Any, ...] = (...,)
        if within is not None:
            top, left, height, width = within[row].tolist()
            region = (..., slice(top, top + height), slice(left, left + width))
        own, other = mixed[rows][region], images[region][partners[rows].tolist()]
        if share == 0:
            own.copy_(other)
        else:
            own.mul_(share).add_(other.mul_(1 - share))
    return mixed
