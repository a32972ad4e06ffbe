"""Masks and paired images: the fields that have pixels of their own."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from batchwright.data.batches import describe, to_values
from batchwright.data.images import Images, is_pixels
from batchwright.errors import DataError
from batchwright.followers.instances import InstanceMasks
from batchwright.followers.kind import Change, Follower
from batchwright.followers.moves import Move, Sizes
from batchwright.followers.widening import WideMasks


class Mask(Follower):
    """A class number for each pixel. For each object, it is [objects, height, width] of 0 and 1."""

    noun, version = "mask", 1

    fill: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 0
    """The mask's value where a stage pads the image."""

    def follow(self, column: Any, change: Change) -> Any:
        if self.per_object:
            instances = InstanceMasks.of(column, change.name, change.before)
            _require_size(instances.sizes, change)
            return instances.moved(change.move, change.after)
        masks = as_masks(column, change.name)
        if isinstance(masks, Images):
            _require_size(masks.shapes[:, :2], change)
            if masks.dtype.kind == "f" or 0 <= self.fill <= np.iinfo(masks.dtype).max:
                return change.move.pixels(masks, self.fill)
        else:
            _require_size(np.array([it.shape[:2] for it in masks]), change)
        return _byte_by_byte(to_values(masks), self.fill, change.move)

    def size(self, value: Any) -> tuple[int, int] | None:
        shape: Any = getattr(value, "shape", ())[self.per_object :]
        return shape[:2] if len(shape) > 1 else None

    def to_tensor(self, column: Any, name: str, convert: Callable[[Images], Images]) -> Any:
        if self.per_object:
            return column
        masks = as_masks(column, name)
        if isinstance(masks, Images) and masks.is_uniform and masks.channels[0] == 1:
            return masks.array()[..., 0] if masks.dtype.kind == "f" else WideMasks(masks)
        return [as_target(it, name) for it in to_values(masks)]


class Paired(Follower):
    """A further image, of the image's size or a whole multiple of it."""

    noun, version = "paired image", 1

    def follow(self, column: Any, change: Change) -> Images:
        images = _as_images(column, change.name)
        sizes = images.shapes[:, :2]
        factors = np.maximum(sizes[:, 0] // change.before[:, 0], 1)
        remedy = " or a whole multiple of it. The smaller of two is the image"
        _require_size(sizes, change._replace(before=change.before * factors[:, None]), remedy)
        move = change.move if (factors == 1).all() else change.move.magnified(factors)
        return move.pixels(images, None)

    def size(self, value: Any) -> tuple[int, int] | None:
        return value.shape[:2] if isinstance(value, np.ndarray) and value.ndim > 1 else None

    def to_tensor(self, column: Any, name: str, convert: Callable[[Images], Images]) -> Images:
        return convert(_as_images(column, name))


def _as_images(column: Any, name: str) -> Images:
    try:
        images = Images.of(column if isinstance(column, Images | np.ndarray) else to_values(column))
    except DataError:
        if is_pixels(first := to_values(column)[0]):
            raise
        remedy = (
            f"Convert it first: {{type: to_pixels, field: {name}, channels: last}}"
            if hasattr(first, "shape")
            else f"If it is a file or bytes, load it first: {{type: load_images, field: {name}}}"
        )
        raise ValueError(f"the paired image {name!r} is {describe(first)}. {remedy}") from None
    if images.is_float:
        raise ValueError(f"{name!r} is a tensor already. to_tensor converts it with the image")
    return images


def _require_size(sizes: Sizes, change: Change, remedy: str = "") -> None:
    if not np.array_equal(sizes, change.before):
        row = (sizes != change.before).any(axis=1).argmax()
        raise ValueError(
            "{!r} is {} x {}, against {} x {}. ".format(
                change.name, *sizes[row], *change.before[row]
            )
            + f"It must have the same size as {change.image!r}{remedy}"
        )


def as_masks(column: Any, name: str) -> Images | list[NDArray[Any]]:
    """Loaded and uint8 masks as `Images`, and any others as an array for each sample."""
    if isinstance(column, Images):
        if column.is_float:
            raise ValueError(f"the mask {name!r} has been scaled like an image. Remove that stage")
        return column
    masks = [np.asarray(value) for value in to_values(column)]
    for mask in masks:
        if mask.dtype.kind not in "biuf" or mask.ndim not in (2, 3):
            raise ValueError(
                f"the mask {name!r} must be numbers of height x width. If it is a file or bytes, "
                f"load it first: {{type: load_images, field: {name}, mode: index}}"
            )
    return Images.of(masks) if all(mask.dtype == np.uint8 for mask in masks) else masks


def as_target(mask: Any, name: str) -> NDArray[Any]:
    """One mask as loss functions take it."""
    planes = np.atleast_3d(np.asarray(mask))
    if planes.shape[2] != 1:
        raise ValueError(f"the mask {name!r} must have one channel. Load it with `mode: index`")
    return planes[..., 0].astype(np.float32 if planes.dtype.kind == "f" else np.int64)


def _byte_by_byte(masks: list[NDArray[Any]], fill: int, move: Move) -> list[NDArray[Any]]:
    """Nearest neighbour only copies, so wider values can be moved as several uint8 images."""
    dtype = np.result_type(*{mask.dtype for mask in masks})
    if np.array(fill).astype(dtype) != fill:
        dtype = np.result_type(dtype, np.min_scalar_type(fill))
    split = [np.ascontiguousarray(mask, dtype)[..., None].view(np.uint8) for mask in masks]
    planes = [
        move.pixels(Images.of([mask[..., at] for mask in split]), pad).arrays()
        for at, pad in enumerate(np.array(fill, dtype).tobytes())
    ]
    return [
        np.stack(parts, axis=-1).view(dtype).reshape(*parts[0].shape[:2], *mask.shape[2:])
        for mask, *parts in zip(masks, *planes, strict=True)
    ]
