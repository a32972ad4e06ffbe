"""A file's levels as they are stored, where Pillow would narrow them or cannot read them."""

import io
import math
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

import batchwright as bw

MOST_BYTES = 1 << 30

_LARGEST_EXACT_FLOAT = 1 << 24


def in_pixel_type(levels: NDArray[Any]) -> NDArray[Any]:
    """uint8 and uint16 stay, booleans become uint8, and other numbers float32."""
    kind, size = levels.dtype.kind, levels.dtype.itemsize
    if kind not in "biuf":
        raise ValueError(f"its levels are {levels.dtype}, and not real numbers")
    if kind in "bu" and size <= 2:
        return levels.astype(f"u{size}", copy=False)
    if kind != "f" and max(-int(levels.min()), int(levels.max())) > _LARGEST_EXACT_FLOAT:
        raise ValueError(f"its {levels.dtype} levels are too large for float32 to hold exactly")
    return levels.astype(np.float32, copy=False)


def require_small(shape: tuple[int, ...], itemsize: int) -> None:
    if math.prod(shape) * itemsize > MOST_BYTES:
        raise ValueError(f"{' x '.join(map(str, shape))} levels take over {MOST_BYTES >> 30} GiB")


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise bw.PluginError(f"`mode: raw` needs {name}: pip install 'batchwright[raw]'") from error


def tiff_levels(data: bytes) -> NDArray[Any]:
    """The first image at its full size. Its bands may be samples, planes or pages."""
    library("imagecodecs")  # Without it, tifffile would fail on compressed files alone.
    with library("tifffile").TiffFile(io.BytesIO(data)) as file:
        series = file.series[0]
        kept = [
            it for it in zip(series.shape, series.axes, strict=True) if it[0] > 1 or it[1] in "YX"
        ]
        shape, axes = tuple(size for size, _ in kept), "".join(axis for _, axis in kept)
        if len(shape) > 3:
            raise ValueError(f"it has the axes {axes}, of {list(shape)}. Save each image by itself")
        require_small(shape, series.dtype.itemsize)
        levels: NDArray[Any] = series.asarray(maxworkers=1).reshape(shape)
    if len(shape) < 3:
        return np.atleast_3d(levels)
    # Given height x width x bands and nothing else, tifffile writes a page for each row.
    is_rows = axes == "QYX" and shape[2] < min(shape[:2])
    return levels if is_rows or axes.startswith("YX") else np.moveaxis(levels, 0, 2)
