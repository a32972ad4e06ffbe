"""A batch of images whose crops, flips, scaling and conversion wait to be done in one pass."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchwright import image_table as g
from batchwright.data.buffers import Allocator, Bytes, fresh
from batchwright.data.column import Column, Cutter, Renderer, Selection, digest_of
from batchwright.data.forms import Form, Packed
from batchwright.data.images import boxes, checks, coded, geometry
from batchwright.data.images.boxes import NOTHING_ERASED, Erased
from batchwright.data.images.checks import LONGEST, per_image
from batchwright.data.images.unread import Unread, fetch_shown
from batchwright.errors import DataError, PluginError

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Pixels = NDArray[np.uint8]
Integers = int | NDArray[np.int64]

_FILTERS = get_args(Interpolation)
_UNIT_RANGE = np.array([[0, 1]], np.float32)


class _Pending(NamedTuple):
    """What is the same for every image."""

    interpolation: int = g.BILINEAR
    fill: int = 0
    invert: bool = False
    levels: NDArray[np.float32] = np.zeros((0, 2), np.float32)
    """A mean and a deviation per channel, or nothing while the pixels stay uint8."""


_NOTHING_PENDING = _Pending()


class Images(Column):
    """What a whole-batch stage finds in an image field. The images may differ in size.

    Methods return a new `Images` and touch no pixel, unless the pending work cannot express the
    next step; then it is carried out first. The bits are those of doing each step in turn.
    Kernels trust an `Images`, so each public method checks all that it is given.
    """

    __slots__ = ("_addresses", "_erased", "_owners", "_pending", "_table")

    _addresses: NDArray[np.int64]
    _table: NDArray[np.int64]  # A row of geometry for each image, or one row for them all.
    _owners: tuple[object, ...]  # Keep the memory at those addresses alive.
    _pending: _Pending
    _erased: Erased  # A row of boxes for each image, or NOTHING_ERASED.

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make an Images with Images.of, Images.rows_of or Images.within")

    @classmethod
    def of(cls, images: "Images | NDArray[Any] | Sequence[NDArray[Any]]") -> "Images":
        """View uint8 arrays of height x width (x channels), stacked or in a list."""
        if isinstance(images, Images):
            return images
        if isinstance(images, np.ndarray) and len(images):
            return cls.rows_of(np.ascontiguousarray(images), np.arange(len(images)))
        arrays = tuple(checks.as_pixels(image) for image in images)
        addresses = np.array([array.ctypes.data for array in arrays], np.int64)
        return _trusted(addresses, geometry.packed([array.shape for array in arrays]), arrays)

    @classmethod
    def rows_of(cls, stacked: Pixels, rows: NDArray[np.int64]) -> "Images":
        """View some rows of a contiguous stack of images."""
        first = checks.as_pixels(stacked[0])
        stacked = checks.as_bytes(stacked, "the stack")
        rows = checks.integers(rows, "rows", 0, len(stacked) - 1).reshape(-1)
        addresses = rows * first.nbytes + stacked.ctypes.data
        return _trusted(addresses, geometry.packed(first.shape), (stacked,))

    @classmethod
    def within(cls, memory: Bytes, offsets: NDArray[np.int64], shapes: ArrayLike) -> "Images":
        """View packed images in `memory`: one (height, width, channels) for all, or one each."""
        size = checks.as_bytes(memory, "memory").size
        shapes = checks.integers(shapes, "shapes", 1, size)
        if shapes.shape in ((3,), (1, 3)):
            last = size - math.prod(shapes.reshape(3).tolist())
            offsets = checks.integers(offsets, "the offsets of these images", 0, last).reshape(-1)
        else:
            offsets = checks.integers(offsets, "offsets", 0, size).reshape(-1)
            if shapes.shape != (len(offsets), 3):
                raise ValueError("give one (height, width, channels), or one for each offset")
            # As floats, because a product of integers may wrap around.
            if (offsets + shapes.prod(axis=1, dtype=np.float64) > size).any():
                raise ValueError(f"the images must lie within the {size} bytes of memory")
        return _trusted(offsets + memory.ctypes.data, geometry.packed(shapes), (memory,))

    @classmethod
    def join(cls, parts: Sequence["Images"]) -> Any:
        """Put batches end to end. Those that are to become different floats give a list."""
        parts = [cls.of(part) for part in parts]
        if len({(part.conversion, part._erased.shape[1:]) for part in parts}) > 1:
            return [value for part in parts for value in part.values()]
        if len({part._pending[:2] for part in parts}) > 1:
            parts = [part.settled() for part in parts]
        addresses = np.concatenate([part._addresses for part in parts])
        table = np.concatenate([part._own_table() for part in parts])
        erased, owners = parts[0]._erased, tuple(part._owners for part in parts)
        if erased.shape[1]:
            erased = np.concatenate([part._erased for part in parts])
        return _trusted(addresses, table, owners, parts[0]._pending, erased)

    def __len__(self) -> int:
        return len(self._addresses)

    def __getitem__(self, rows: int | np.integer[Any] | Selection) -> Any:
        """An integer gives that image's pixels, or its tensor; anything else gives `Images`."""
        if isinstance(rows, int | np.integer):
            return self.take(np.array([rows])).values()[0]
        return self.take(rows)

    def take(self, rows: Selection) -> "Images":
        if not isinstance(rows, slice):
            rows = np.array(rows) if np.size(rows) else np.empty(0, np.int64)
            if rows.ndim != 1:
                raise ValueError("choose images by a slice, or by a row of integers or booleans")
        table = self._table if len(self._table) == 1 else np.ascontiguousarray(self._table[rows])
        addresses = np.ascontiguousarray(self._addresses[rows])
        erased = np.ascontiguousarray(self._erased[rows]) if self._erased.size else self._erased
        return _trusted(addresses, table, self._owners, self._pending, erased)

    def replaced(self, rows: Selection, others: "Images") -> "Images":
        """These images with `others` in some rows. The other rows keep their pending work."""
        self._require_unerased()
        others = Images.of(others)
        others = others if others.is_plain else others.settled()
        chosen = np.arange(len(self))[rows]
        if chosen.shape != (len(others),) or others.is_float:
            raise ValueError("give one uint8 image for each row")
        addresses, table = self._addresses.copy(), self._own_table()
        addresses[chosen], table[chosen] = others._addresses, others._table
        return _trusted(addresses, table, (self._owners, others._owners), self._pending)

    def values(self) -> list[Any]:
        if not self.is_float:
            return self.arrays()
        import torch

        return [torch.from_numpy(image) for image in self.arrays()]

    def digest(self) -> bytes:
        floats = repr(self.conversion).encode() + self._erased.tobytes()
        return digest_of(self.packed()[0], self.shapes, floats)

    def form(self) -> Form | None:
        if self.is_float:
            return None
        return coded.codec_of(self._table, self._owners) or _Pixels()

    def cutter(self, render: Renderer) -> Cutter:
        if self.is_uniform:
            return render(self, ())
        return lambda start, stop: self.take(slice(start, stop)).values()

    @property
    def heights(self) -> NDArray[np.int64]:
        return self._column(g.OUT_HEIGHT)

    @property
    def widths(self) -> NDArray[np.int64]:
        return self._column(g.OUT_WIDTH)

    @property
    def channels(self) -> NDArray[np.int64]:
        return self._column(g.CHANNELS)

    @property
    def shapes(self) -> NDArray[np.int64]:
        """Height, width and channels of each image."""
        shapes = self._table.take(g.OUT_SHAPE, axis=1)
        return shapes.repeat(len(self), axis=0) if len(shapes) == 1 else shapes

    @property
    def is_uniform(self) -> bool:
        if len(self._table) == 1:
            return len(self) > 0
        shapes = self._table[:, g.OUT_SHAPE]
        return len(self) > 0 and bool((shapes == shapes[0]).all())

    @property
    def is_float(self) -> bool:
        """Whether the images will come out as float32, channels first."""
        return len(self._pending.levels) > 0

    @property
    def is_plain(self) -> bool:
        """Whether nothing is pending, and each image lies packed in memory."""
        table = self._table
        return not self.is_float and bool((geometry.packed(table[:, g.SHAPE]) == table).all())

    @property
    def addresses(self) -> NDArray[np.int64]:
        """Where each plain image starts in memory, for as long as this `Images` lives."""
        if not self.is_plain:
            raise ValueError("only plain images have addresses; call settled() on uint8 images")
        fetch_shown(self._addresses, self._table, self._owners)
        return self._addresses.copy()

    @property
    def conversion(self) -> tuple[bool, bytes]:
        """A value that is equal for images whose levels become the same floats."""
        return self._pending.invert, self._pending.levels.tobytes()

    def crop(
        self, top: Integers, left: Integers, height: Integers, width: Integers, fill: int = 0
    ) -> "Images":
        """Cut a box from each image. What lies outside the image is `fill`."""
        top, left = self._each(top, "top", -LONGEST), self._each(left, "left", -LONGEST)
        height, width = self._each(height, "height", 1), self._each(width, "width", 1)
        fill = checks.integers(fill, "fill", 0, 255).item()
        images = self
        if np.any(
            (top < 0) | (left < 0) | (top + height > self.heights) | (left + width > self.widths)
        ):
            is_windowed = geometry.is_windowed(self._table)
            images = (self._unscaled() if is_windowed else self)._with(fill=fill)
        table = images._own_table()
        table[:, g.TOP] += top
        table[:, g.LEFT] += np.where(table[:, g.MIRROR], images.widths - left - width, left)
        table[:, g.OUT_HEIGHT], table[:, g.OUT_WIDTH] = height, width
        return images._reshaped(table)

    def resize(
        self, height: Integers, width: Integers, interpolation: Interpolation = "bilinear"
    ) -> "Images":
        height, width = self._each(height, "height", 1), self._each(width, "width", 1)
        if interpolation not in _FILTERS:
            raise ValueError(f"interpolation must be one of {_FILTERS}, not {interpolation!r}")
        images = self._unscaled()
        rows, columns, channels = images._table[:, g.SHAPE].T.astype(np.float64)
        checks.require_room((np.maximum(rows * width, columns * height) * channels).max(initial=0))
        images._table[:, g.SCALED_HEIGHT] = images._table[:, g.OUT_HEIGHT] = height
        images._table[:, g.SCALED_WIDTH] = images._table[:, g.OUT_WIDTH] = width
        return images._with(interpolation=_FILTERS.index(interpolation))

    def mirror(self, where: bool | NDArray[np.bool_] = True) -> "Images":
        """Swap left and right in the chosen images."""
        table = self._own_table()
        table[:, g.MIRROR] ^= np.asarray(where, bool)
        return self._reshaped(table)

    def turn(self, quarters: Integers) -> "Images":
        """Rotate counter-clockwise by a number of right angles."""
        quarters = self._each(quarters % 4, "quarters", 0)
        images = self._unscaled()
        images._addresses += geometry.turn_views(images._table, quarters)
        return images

    def to_float(self, invert: bool = False) -> "Images":
        """Come out as float32, channels first: pixel / 255, or 1 minus that."""
        self._require_unerased()
        return self._with(invert=bool(invert), levels=_UNIT_RANGE)

    def normalize(self, mean: ArrayLike, std: ArrayLike) -> "Images | None":
        """Follow `to_float` by (value - mean) / std, or give None if that cannot be fused."""
        if not np.array_equal(self._pending.levels, _UNIT_RANGE) or boxes.has_noise(self._erased):
            return None
        means, deviations = np.broadcast_arrays(np.ravel(mean), np.ravel(std))
        if len(means) != 1 and (not len(means) or (self._table[:, g.CHANNELS] != len(means)).any()):
            raise ValueError("give one mean and deviation for all channels, or one for each")
        levels = np.column_stack((means, deviations)).astype(np.float32)
        images = self._with(levels=levels)
        if self._erased.size:
            images._erased = self._erased[..., : g.BOX_VALUES + self.channels.max()].copy()
            values = images._erased[..., g.BOX_VALUES :]
            values[:] = (values.astype(np.float32) - levels[:, 0]) / levels[:, 1]
        return images

    def array(self) -> NDArray[Any]:
        """Carry out the pending work into one new array; the images must share a shape."""
        return self.stacker(fresh)(0, len(self))

    def arrays(self) -> list[NDArray[Any]]:
        """Carry out the pending work into a new array for each image."""
        if self.is_uniform:
            return list(self.array())
        checks.require_room(self._sizes().sum() * (4 if self.is_float else 1))
        return [self[row : row + 1].array()[0] for row in range(len(self))]

    def stacker(
        self, allocate: Allocator, group: tuple[int, ...] = ()
    ) -> Callable[[int, int], NDArray[Any]]:
        """Give a function that renders a run of these images, which must share a shape.

        With a `group`, it counts in groups of that many images, which get an axis of their own.
        """
        if not self.is_uniform:
            raise DataError("the images differ in size; put a scale or crop stage before this one")
        group = tuple(map(operator.index, group))
        if min(group, default=1) < 1:
            raise ValueError("a group must have at least one image")
        height, width, channels = self._table[0, g.OUT_SHAPE].tolist()
        shape = (
            (*group, channels, height, width)
            if self.is_float
            else (*group, height, width, channels)
        )
        dtype = np.dtype(np.float32 if self.is_float else np.uint8)
        size, each = math.prod(shape) * dtype.itemsize, math.prod(group)
        draw, count, index = self._drawer(), len(self) // each, operator.index
        allocate = checks.guarded(allocate, count * size)

        def stack(start: int, stop: int) -> NDArray[Any]:
            start, stop = index(start), index(stop)
            if not 0 <= start <= stop <= count:
                raise IndexError(f"cannot render from {start} to {stop} of {count}")
            out = allocate((stop - start) * size)
            draw(out, start * each, stop * each)
            return np.ndarray((stop - start, *shape), dtype, out)

        return stack

    def packed(self, allocate: Allocator = fresh) -> tuple[Bytes, NDArray[np.int64]]:
        """Render as uint8, back to back. Give the bytes and each image's offset in them."""
        sizes = self._sizes()
        out = checks.allocated(allocate, int(sizes.sum()))
        as_bytes = _trusted(
            self._addresses, self._table, self._owners, _Pending(*self._pending[:2])
        )
        as_bytes._drawer()(out, 0, len(self))
        return out, (np.cumsum(sizes) - sizes).astype(np.int64)

    def settled(self) -> "Images":
        """Do the pending geometry now, which lets go of the source pixels."""
        return _unpack(*self.packed(), self.shapes, *self._pending[2:], self._erased)

    def level_table(self) -> NDArray[np.float32]:
        """What each of the 256 levels becomes in each channel, as [channels, 256]."""
        ramp = np.arange(256, dtype=np.uint8).reshape(1, 1, 256, 1).repeat(self.channels[0], axis=3)
        return Images.of(ramp)._with(**self._pending._asdict()).array()[0, :, 0]

    def erase_from(self, tensor: Any) -> None:
        """Do the pending erasing to a tensor that was made from `packed` and `level_table`."""
        boxes.erase_tensors(tensor, self._erased)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (*self.packed(), self.shapes, *self._pending[2:], self._erased)

    def _with(self, **changes: Any) -> "Images":
        pending = self._pending._replace(**changes)
        return _trusted(self._addresses, self._table, self._owners, pending, self._erased)

    def _erasing(self, more: Erased) -> "Images":
        erased = more
        if self._erased.size:  # Rows with more channels may have been left out since.
            erased = np.concatenate((self._erased[..., : more.shape[2]], more), axis=1)
        return _trusted(self._addresses, self._table, self._owners, self._pending, erased)

    def _require_unerased(self) -> None:
        if self._erased.size:
            raise ValueError("erased images are finished floats; do this before erasing them")

    @property
    def _is_coded(self) -> bool:
        return np.count_nonzero(self._table[:, g.CODE]) > 0

    def _drawer(self) -> Callable[[Bytes, int, int], None]:
        """Give a function that writes the images from a start to a stop, back to back."""
        if self._is_coded:
            return lambda out, start, stop: self[start:stop]._draw_coded(out)
        render, arguments = _render(), self._kernel_arguments()
        return lambda out, start, stop: render(out, start, stop, *arguments)

    def _draw_coded(self, out: Bytes) -> None:
        sizes = self.shapes.prod(axis=1)
        offsets = (sizes.cumsum() - sizes) * (len(out) // max(sizes.sum(), 1))
        for run in coded.runs(self._own_table()):
            part = self[run]._decoded()
            _render()(out[offsets[run.start] :], 0, len(part), *part._kernel_arguments())

    def _decoded(self) -> "Images":
        """The same images, with what shows of the encoded ones in memory."""
        addresses, table, owners = self._addresses.copy(), self._own_table(), [self._owners]
        for owner, rows, places in coded.sources(table, self._owners):
            box = coded.shown_boxes(addresses[rows], table[rows])
            shown = owner.codec.decode(owner.part(places), box)._unscaled()
            due = np.column_stack((box.height, box.width, table[rows, g.CHANNELS]))
            if shown.is_float or shown._is_coded or not np.array_equal(shown.shapes, due):
                raise PluginError(f"{owner.codec} must decode just the box of each image.")
            strides = shown._table[:, g.STRIDES]
            table[rows], offsets = coded.redirected(addresses[rows], table[rows], box, strides)
            addresses[rows] = shown._addresses + offsets
            owners.append(shown._owners)
        return _trusted(addresses, table, tuple(owners), self._pending, self._erased)

    def _kernel_arguments(self) -> tuple[Any, ...]:
        fetch_shown(self._addresses, self._table, self._owners)
        erasing = self._erased, boxes.quantiles_for(self._erased)
        return self._addresses, self._table, *self._pending, *erasing

    def _reshaped(self, table: NDArray[np.int64]) -> "Images":
        self._require_unerased()
        return _trusted(self._addresses, table, self._owners, self._pending)

    def _each(self, given: ArrayLike, name: str, low: int) -> Any:
        return per_image(given, name, len(self), low)

    def _sizes(self) -> NDArray[np.float64]:
        """Each image's bytes: exact for any that can fit in memory, and never wrapped around."""
        return self.heights.astype(np.float64) * self.widths * self.channels

    def _column(self, column: int) -> NDArray[np.int64]:
        return self._table[:, column].repeat(len(self) if len(self._table) == 1 else 1)

    def _own_table(self) -> NDArray[np.int64]:
        """A row for each image, in a copy that the caller may change."""
        return (
            self._table.repeat(len(self), axis=0) if len(self._table) == 1 else self._table.copy()
        )

    def _unscaled(self) -> "Images":
        """The same images as plain strided views, in arrays that the caller may change."""
        self._require_unerased()
        if not geometry.is_view(self._table):
            return self.settled()
        table = self._own_table()
        addresses = self._addresses + geometry.make_views(table)
        return _trusted(addresses, table, self._owners, self._pending)


@dataclass(frozen=True)
class _Pixels(Form):
    reads_late = True

    def sizes(self, shapes: NDArray[np.int64]) -> Any:
        return shapes.prod(axis=-1)

    def pack(self, column: Images, allocate: Allocator) -> Packed:
        return Packed(*column.packed(allocate), column.shapes)

    def unpack(self, packed: Packed) -> Images:
        images = Images.within(packed.memory, packed.starts, packed.shapes)
        if packed.fetch:
            images._owners = (Unread(packed.memory, packed.fetch),)
        return images


def _trusted(
    addresses: NDArray[np.int64],
    table: NDArray[np.int64],
    owners: tuple[object, ...],
    pending: _Pending = _NOTHING_PENDING,
    erased: Erased = NOTHING_ERASED,
) -> Images:
    images = object.__new__(Images)
    images._addresses, images._table = addresses, table
    images._owners, images._pending, images._erased = owners, pending, erased
    return images


@cache
def _render() -> Callable[..., None]:
    from batchwright.kernels.render import render

    return render


def _unpack(
    memory: Bytes, offsets: Any, shapes: Any, invert: bool, levels: Any, erased: Erased
) -> Images:
    images = Images.within(memory, offsets, shapes)._with(invert=invert, levels=levels.copy())
    return images._erasing(erased.copy())
