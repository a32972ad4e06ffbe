"""What a geometric stage does to each sample, as data that pixels and coordinates can both follow.

Coordinates are continuous, as `x, y` from the top left corner: pixel `i` covers `i` to `i + 1`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from batchwright.data.images import Images, Interpolation

Sizes = NDArray[np.int64]
"""The height and width of each sample's image, as [samples, 2]."""
Points = NDArray[np.float64]
"""As [samples, points, 2]."""
Integers = int | NDArray[np.int64]
Sampling = Literal["nearest", "bilinear", "bicubic"]


@dataclass(frozen=True, eq=False)
class Move(ABC):
    """Subclass it as a frozen dataclass, in which each array has a row for each sample."""

    @abstractmethod
    def pixels(self, images: Images, mask_fill: int | None) -> Images:
        """Move images. With a `mask_fill` they are masks, to sample by nearest and pad with it."""

    @abstractmethod
    def points(self, points: Points, sizes: Sizes) -> Points:
        """Where points go, in images that had these sizes."""

    def magnified(self, factors: NDArray[np.int64]) -> Self:
        """The same move for images that are so many times as large."""
        raise ValueError(f"{type(self).__name__} can move only images of one size together")

    def take(self, rows: NDArray[Any]) -> Self:
        """The moves of some samples, which may repeat."""
        values = {it.name: getattr(self, it.name) for it in fields(self)}
        arrays = {name: it for name, it in values.items() if isinstance(it, np.ndarray) and it.ndim}
        return replace(self, **{name: it[rows] for name, it in arrays.items()})


@dataclass(frozen=True, eq=False)
class Crop(Move):
    """Cut out a box. What lies outside the image is `fill`, so this pads too."""

    top: Integers
    left: Integers
    height: Integers
    width: Integers
    fill: int = 0

    def pixels(self, images: Images, mask_fill: int | None) -> Images:
        fill = self.fill if mask_fill is None else mask_fill
        return images.crop(self.top, self.left, self.height, self.width, fill)

    def points(self, points: Points, sizes: Sizes) -> Points:
        return points - _pairs(self.left, self.top)

    def magnified(self, factors: NDArray[np.int64]) -> "Crop":
        top, left, height, width = self.top, self.left, self.height, self.width
        return Crop(top * factors, left * factors, height * factors, width * factors, self.fill)


@dataclass(frozen=True, eq=False)
class Resize(Move):
    height: Integers
    width: Integers
    interpolation: Interpolation = "bilinear"

    def pixels(self, images: Images, mask_fill: int | None) -> Images:
        interpolation = self.interpolation if mask_fill is None else "nearest"
        return images.resize(self.height, self.width, interpolation)

    def points(self, points: Points, sizes: Sizes) -> Points:
        return points * _pairs(self.width, self.height) / sizes[:, None, ::-1]

    def magnified(self, factors: NDArray[np.int64]) -> "Resize":
        return Resize(self.height * factors, self.width * factors, self.interpolation)


@dataclass(frozen=True, eq=False)
class Mirror(Move):
    """Swap left and right in the chosen samples."""

    where: bool | NDArray[np.bool_] = True

    def pixels(self, images: Images, mask_fill: int | None) -> Images:
        return images.mirror(self.where)

    def points(self, points: Points, sizes: Sizes) -> Points:
        x, y = points[..., 0], points[..., 1]
        return np.stack((np.where(np.reshape(self.where, (-1, 1)), sizes[:, 1:] - x, x), y), -1)

    def magnified(self, factors: NDArray[np.int64]) -> "Mirror":
        return self


@dataclass(frozen=True, eq=False)
class Turn(Move):
    """Rotate the whole picture counter-clockwise by right angles."""

    quarters: Integers

    def pixels(self, images: Images, mask_fill: int | None) -> Images:
        return images.turn(self.quarters)

    def points(self, points: Points, sizes: Sizes) -> Points:
        x, y = points[..., 0], points[..., 1]
        right, below = sizes[:, 1:] - x, sizes[:, :1] - y
        quarters = np.reshape(self.quarters, (-1, 1)) % 4
        turned = (x, y, right, below), (y, right, below, x)
        return np.stack([np.choose(quarters, choices) for choices in turned], -1)

    def magnified(self, factors: NDArray[np.int64]) -> "Turn":
        return self


@dataclass(frozen=True, eq=False)
class Warp(Move):
    """An affine warp within the frame. `Warp.of` makes one from matrices that map coordinates."""

    sources: NDArray[np.float64]
    """Rows `(a, b, c, d, e, f)`: the place `x` right of the frame's centre and `y` below it shows
    the point `(a x + b y + c, d x + e y + f)`."""
    interpolation: Sampling = "bilinear"
    fill: int | tuple[int, ...] = 0

    @classmethod
    def of(cls, matrices: Any, images: Images, **options: Any) -> "Warp":
        """`matrices` is [samples, 2, 3], and takes `(x, y, 1)` to where that point goes."""
        matrices = np.broadcast_to(np.asarray(matrices, np.float64), (len(images), 2, 3))
        centred = matrices[..., 2] - images.shapes[:, 1::-1] / 2
        back = _inverse(matrices)
        shift = -(back * centred[:, None]).sum(-1, keepdims=True)
        return cls(np.concatenate((back, shift), -1).reshape(-1, 6), **options)

    def pixels(self, images: Images, mask_fill: int | None) -> Images:
        from batchwright.compiled.warping import warp_loop

        if mask_fill is not None:
            return warp_loop("nearest", images.dtype.name)(images, self.sources, [mask_fill])
        warp = warp_loop(self.interpolation, images.dtype.name)
        return warp(images, self.sources, fill_levels(self.fill, images))

    def points(self, points: Points, sizes: Sizes) -> Points:
        sources = self.sources.reshape(-1, 2, 3)
        shifted = points - sources[:, None, :, 2]
        centred: Points = (_inverse(sources)[:, None] * shifted[:, :, None]).sum(-1)
        return centred + sizes[:, None, ::-1] / 2

    def magnified(self, factors: NDArray[np.int64]) -> "Warp":
        sources = self.sources.copy()
        sources[:, 2::3] *= factors[:, None]
        return replace(self, sources=sources)


def fill_levels(fill: int | tuple[int, ...], images: Images) -> list[int]:
    """A level for each channel, or one for them all."""
    if isinstance(fill, int):
        return [fill]
    if (images.channels != len(fill)).any():
        raise ValueError("`fill` is a colour, but the image is not RGB. Give one level instead")
    return list(fill)


def _pairs(x: Integers, y: Integers) -> Points:
    return np.stack(np.broadcast_arrays(x, y), -1).reshape(-1, 1, 2)


def _inverse(matrices: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of the first two columns. Spelled out, since LAPACK's last bits differ between CPUs."""
    (a, b), (c, d) = matrices[:, 0, :2].T, matrices[:, 1, :2].T
    inverse: NDArray[np.float64] = np.stack((d, -b, -c, a), -1) / (a * d - b * c)[:, None]
    return inverse.reshape(-1, 2, 2)
