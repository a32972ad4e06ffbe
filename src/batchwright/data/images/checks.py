"""What a caller's arguments must pass before they reach a kernel, which checks no bounds."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from batchwright.data.buffers import Allocator, Buffers, Bytes
from batchwright.errors import DataError
from batchwright.memory import require_memory, total_memory

LONGEST = 1 << 24
"""The limit on a side or an offset in pixels, which keeps products of them within int64."""


PIXEL_TYPES = tuple(map(np.dtype, (np.uint8, np.uint16, np.float32)))


def is_pixels(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in PIXEL_TYPES and value.ndim in (2, 3)


def pixel_type(types: Iterable[DTypeLike]) -> np.dtype[Any]:
    """The one type that these all are."""
    dtype, *others = (
        sorted({np.dtype(it) for it in set(types)}, key=lambda it: it.str) or PIXEL_TYPES[:1]
    )
    if others:
        raise DataError(f"some images are {dtype} and others {others[0]}. Store them in one type")
    if dtype not in PIXEL_TYPES:
        raise ValueError(f"pixels must be uint8, uint16 or float32, not {dtype}")
    return dtype


def level(given: Any, name: str, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f":
        return dtype.type(float(given))
    return dtype.type(integers(given, name, 0, (1 << 8 * dtype.itemsize) - 1).item())


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether an image of this shape plainly has: they are fewer than its rows and its columns."""
    return len(shape) == 2 or shape[2] < min(shape[:2])


def as_pixels(image: Any) -> NDArray[Any]:
    if not is_pixels(image) or not image.size:
        found = (
            f"{getattr(image, 'dtype', type(image).__name__)} {list(getattr(image, 'shape', ''))}"
        )
        raise DataError(
            "expected a uint8, uint16 or float32 array of height x width x channels, "
            f"but found {found}"
        )
    return np.ascontiguousarray(image if image.ndim == 3 else image[..., None])


def as_bytes(memory: Any, name: str) -> Bytes:
    if not (
        isinstance(memory, np.ndarray) and memory.dtype == np.uint8 and memory.flags.c_contiguous
    ):
        raise ValueError(f"{name} must be a contiguous uint8 array; see numpy.ascontiguousarray")
    return memory


def integers(given: ArrayLike, name: str, low: int, high: int) -> NDArray[np.int64]:
    """A copy, so that the caller cannot change the values once they are checked."""
    values = np.array(given)
    if values.size:
        if values.dtype.kind not in "iu":
            raise ValueError(f"{name} must be integers, not {values.dtype}")
        least, most = (values.min(), values.max()) if values.ndim else (values.item(),) * 2
        if least < low or most > high:
            wrong = least if least < low else most
            raise ValueError(f"{name} must be from {low} to {high}, not {wrong}")
    return values.astype(np.int64, copy=False)


def per_image(given: ArrayLike, name: str, count: int, low: int, high: int = LONGEST) -> Any:
    """One integer for all of `count` images, or one for each."""
    values = integers(given, name, low, high)
    if values.shape not in ((), (1,), (count,)):
        raise ValueError(
            f"{name} must be one number or one for each of {count} images, "
            f"but has the shape {list(values.shape)}"
        )
    return values


def require_room(size: float) -> None:
    require_memory(size, "the images", "Use a smaller `size` or `batch_size`.")


def allocated(allocate: Allocator, size: int) -> Bytes:
    require_room(size)
    out = as_bytes(allocate(size), "what the allocator gives")
    if out.shape != (size,) or not out.flags.writeable:
        raise ValueError(f"the allocator must give {size} writable bytes in one dimension")
    return out


def guarded(allocate: Allocator, most: int) -> Allocator:
    """`allocated`, for many calls of up to `most` bytes. Our own allocator needs no checks."""
    is_safe = type(allocate) is Buffers and most <= total_memory()
    return allocate if is_safe else partial(allocated, allocate)
