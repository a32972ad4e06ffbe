"""A batch of images whose crops, flips, scaling and conversion wait to be done in one pass."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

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
Integers = int | NDArray[np.int64]

_FILTERS = get_args(Interpolation)
_UINT8 = np.dtype(np.uint8)
_WHITE = {np.dtype(np.uint16): 65535, np.dtype(np.float32): 1}
_UNIT_RANGE = np.array([[0, 1]], np.float32)


class _Pending(NamedTuple):
    """What is the same for every image."""

    interpolation: int = g.BILINEAR
    fill: Any = np.uint8(0)
    """It has the type of the pixels."""
    span: tuple[np.float32, ...] = ()
    """The level that becomes 0.0 and the distance to 1.0, or nothing for all of uint8."""
    invert: bool = False
    levels: NDArray[np.float32] = np.zeros((0, 2), np.float32)
    """A mean and a deviation per channel, or nothing while the pixels keep their type."""


_NOTHING_PENDING = {dtype: _Pending(fill=dtype.type(0)) for dtype in checks.PIXEL_TYPES}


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
        """View uint8, uint16 or float32 arrays of height x width (x channels), or their stack."""
        if isinstance(images, Images):
            return images
        if isinstance(images, np.ndarray) and len(images):
            return cls.rows_of(np.ascontiguousarray(images), np.arange(len(images)))
        arrays = tuple(checks.as_pixels(image) for image in images)
        addresses = np.array([array.ctypes.data for array in arrays], np.int64)
        dtype = checks.pixel_type(array.dtype for array in arrays)
        return _plain(addresses, [array.shape for array in arrays], dtype, arrays)

    @classmethod
    def rows_of(cls, stacked: NDArray[Any], rows: NDArray[np.int64]) -> "Images":
        """View some rows of a contiguous stack of images."""
        first = checks.as_pixels(stacked[0])
        if not stacked.flags.c_contiguous:
            raise ValueError("the stack must be contiguous; see numpy.ascontiguousarray")
        rows = checks.integers(rows, "rows", 0, len(stacked) - 1).reshape(-1)
        addresses = rows * first.nbytes + stacked.ctypes.data
        return _plain(addresses, first.shape, first.dtype, (stacked,))

    @classmethod
    def within(
        cls, memory: Bytes, offsets: NDArray[np.int64], shapes: ArrayLike, dtype: DTypeLike = _UINT8
    ) -> "Images":
        """View packed images in `memory`: one (height, width, channels) for all, or one each."""
        size = checks.as_bytes(memory, "memory").size
        dtype = checks.pixel_type([dtype])
        shapes = checks.integers(shapes, "shapes", 1, size)
        if shapes.shape in ((3,), (1, 3)):
            last = size - math.prod(shapes.reshape(3).tolist()) * dtype.itemsize
            offsets = checks.integers(offsets, "the offsets of these images", 0, last).reshape(-1)
        else:
            offsets = checks.integers(offsets, "offsets", 0, size).reshape(-1)
            if shapes.shape != (len(offsets), 3):
                raise ValueError("give one (height, width, channels), or one for each offset")
            # As floats, because a product of integers may wrap around.
            if (offsets + shapes.prod(axis=1, dtype=np.float64) * dtype.itemsize > size).any():
                raise ValueError(f"the images must lie within the {size} bytes of memory")
        return _plain(offsets + memory.ctypes.data, shapes, dtype, (memory,))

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
        if chosen.shape != (len(others),) or others.is_float or others.dtype != self.dtype:
            raise ValueError(f"give one {self.dtype} image for each row")
        return self._replaced(chosen, others)

    def _replaced(self, chosen: Selection, others: "Images") -> "Images":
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
        return coded.codec_of(self._table, self._owners) or _Pixels(self.dtype)

    def cutter(self, render: Renderer) -> Cutter:
        if self.is_uniform:
            return render(self, ())
        return lambda start, stop: self.take(slice(start, stop)).values()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored levels, whether or not they will come out as floats."""
        return self._pending.fill.dtype  # type: ignore[no-any-return]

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
        packed = geometry.packed(self._table[:, g.SHAPE], self.dtype.itemsize)
        return not self.is_float and bool((packed == self._table).all())

    @property
    def addresses(self) -> NDArray[np.int64]:
        """Where each plain image starts in memory, for as long as this `Images` lives."""
        if not self.is_plain:
            raise ValueError("only plain images have addresses; call settled() before to_float()")
        fetch_shown(self._addresses, self._table, self._owners, self.dtype.itemsize)
        return self._addresses.copy()

    @property
    def conversion(self) -> tuple[bool, bytes]:
        """A value that is equal for images whose levels become the same floats."""
        _, fill, span, invert, levels = self._pending
        reading = f"{fill.dtype} {span}" if span or fill.dtype != _UINT8 else ""
        return invert, levels.tobytes() + reading.encode()

    def require_uint8(self) -> None:
        """For a stage that has no meaning for other levels."""
        if self.dtype != _UINT8:
            raise ValueError(
                f"it is made for levels of 0 to 255, and these images are {self.dtype}. Remove it, "
                "or give it uint8 images"
            )

    def crop(
        self, top: Integers, left: Integers, height: Integers, width: Integers, fill: int = 0
    ) -> "Images":
        """Cut a box from each image. What lies outside the image is `fill`."""
        top, left = self._each(top, "top", -LONGEST), self._each(left, "left", -LONGEST)
        height, width = self._each(height, "height", 1), self._each(width, "width", 1)
        fill = checks.level(fill, "fill", self.dtype)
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
        halfway = np.maximum(rows * width, columns * height) * channels
        checks.require_room(halfway.max(initial=0) * self.dtype.itemsize)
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

    def to_float(self, invert: bool = False, range: tuple[float, float] | None = None) -> "Images":
        """Come out as float32, channels first, with `range` as 0 to 1, or with `invert` as 1 to 0.

        By default it is 0 to 255 for uint8, 0 to 65535 for uint16, and 0 to 1 for float32.
        """
        self._require_unerased()
        span: tuple[np.float32, ...] = ()
        if range is not None or self.dtype != _UINT8:
            low, high = (0, _WHITE[self.dtype]) if range is None else range
            span = np.float32(low), np.float32(high - low)
        return self._with(span=span, invert=bool(invert), levels=_UNIT_RANGE)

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
        checks.require_room(self._sizes().sum() * self._out_type.itemsize)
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
        dtype = self._out_type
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
        """Render the levels, back to back. Give the bytes and each image's offset in them."""
        sizes = self._sizes() * self.dtype.itemsize
        out = checks.allocated(allocate, int(sizes.sum()))
        as_bytes = _trusted(
            self._addresses, self._table, self._owners, _Pending(*self._pending[:2])
        )
        as_bytes._drawer()(out, 0, len(self))
        return out, (np.cumsum(sizes) - sizes).astype(np.int64)

    def settled(self) -> "Images":
        """Do the pending geometry now, which lets go of the source pixels."""
        return _unpack(*self.packed(), self.shapes, self.dtype, self._pending[2:], self._erased)

    def level_table(self) -> NDArray[np.float32]:
        """What each level of uint8 or uint16 becomes in each channel, as [channels, levels]."""
        levels = np.arange(np.iinfo(self.dtype).max + 1, dtype=self.dtype)
        ramp = levels.reshape(1, 1, -1, 1).repeat(self.channels[0], axis=3)
        return Images.of(ramp)._with(**self._pending._asdict()).array()[0, :, 0]

    def erase_from(self, tensor: Any) -> None:
        """Do the pending erasing to a tensor that was made from `packed` and `level_table`."""
        boxes.erase_tensors(tensor, self._erased)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (*self.packed(), self.shapes, self.dtype, self._pending[2:], self._erased)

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
        return bool(np.count_nonzero(self._table[:, g.CODE]))

    def _drawer(self) -> Callable[[Bytes, int, int], None]:
        """Give a function that writes the images from a start to a stop, back to back."""
        if self._is_coded:
            return lambda out, start, stop: self[start:stop]._draw_coded(out)
        render, arguments = _render(), self._kernel_arguments()

        def draw(out: Bytes, start: int, stop: int, _kept_alive: object = self._owners) -> None:
            render(out, start, stop, *arguments)

        return draw

    def _draw_coded(self, out: Bytes) -> None:
        sizes = self.shapes.prod(axis=1)
        offsets = (sizes.cumsum() - sizes) * (len(out) // max(int(sizes.sum()), 1))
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
            if (
                shown._out_type != _UINT8
                or shown._is_coded
                or not np.array_equal(shown.shapes, due)
            ):
                raise PluginError(f"{owner.codec} must decode just the box of each image.")
            strides = shown._table[:, g.STRIDES]
            table[rows], offsets = coded.redirected(addresses[rows], table[rows], box, strides)
            addresses[rows] = shown._addresses + offsets
            owners.append(shown._owners)
        return _trusted(addresses, table, tuple(owners), self._pending, self._erased)

    def _kernel_arguments(self) -> tuple[Any, ...]:
        fetch_shown(self._addresses, self._table, self._owners, self.dtype.itemsize)
        erasing = self._erased, boxes.quantiles_for(self._erased)
        return self._addresses, self._table, *self._pending, *erasing

    def _reshaped(self, table: NDArray[np.int64]) -> "Images":
        self._require_unerased()
        return _trusted(self._addresses, table, self._owners, self._pending)

    def _each(self, given: ArrayLike, name: str, low: int) -> Any:
        return per_image(given, name, len(self), low)

    @property
    def _out_type(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.is_float else self.dtype

    def _sizes(self) -> NDArray[np.float64]:
        """Each image's levels: exact for any that can fit in memory, and never wrapped around."""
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
        if not (are_views := geometry.are_views(self._table)).any():
            return self.settled()
        if not are_views.all():
            return self._replaced(~are_views, self[~are_views].settled())._unscaled()
        table = self._own_table()
        addresses = self._addresses + geometry.make_views(table)
        return _trusted(addresses, table, self._owners, self._pending)


@dataclass(frozen=True)
class _Pixels(Form):
    dtype: np.dtype[Any]
    reads_late = True

    @property
    def has_floats(self) -> bool:
        return self.dtype.kind == "f"

    def sizes(self, shapes: NDArray[np.int64]) -> Any:
        return shapes.prod(axis=-1) * self.dtype.itemsize

    def pack(self, column: Images, allocate: Allocator) -> Packed:
        return Packed(*column.packed(allocate), column.shapes)

    def unpack(self, packed: Packed) -> Images:
        images = Images.within(packed.memory, packed.starts, packed.shapes, self.dtype)
        if packed.fetch:
            images._owners = (Unread(packed.memory, packed.fetch),)
        return images


def _trusted(
    addresses: NDArray[np.int64],
    table: NDArray[np.int64],
    owners: tuple[object, ...],
    pending: _Pending = _NOTHING_PENDING[_UINT8],
    erased: Erased = NOTHING_ERASED,
) -> Images:
    images = object.__new__(Images)
    images._addresses, images._table = addresses, table
    images._owners, images._pending, images._erased = owners, pending, erased
    return images


def _plain(addresses: Any, shapes: ArrayLike, dtype: np.dtype[Any], owners: Any) -> Images:
    table = geometry.packed(shapes, dtype.itemsize)
    return _trusted(addresses, table, owners, _NOTHING_PENDING[dtype])


@cache
def _render() -> Callable[..., None]:
    from batchwright.kernels.render import render

    return render


def _unpack(
    memory: Bytes, offsets: Any, shapes: Any, dtype: Any, conversion: Any, erased: Erased
) -> Images:
    images, (span, invert, levels) = Images.within(memory, offsets, shapes, dtype), conversion
    return images._with(span=span, invert=invert, levels=levels.copy())._erasing(erased.copy())
