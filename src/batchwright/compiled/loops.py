"""A loop over one image, and what is checked before it runs on a batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchwright.compiled.layout import laid_out
from batchwright.data.buffers import Bytes
from batchwright.data.images import Images
from batchwright.errors import PluginError
from batchwright.memory import require_memory

_LONGEST_AXIS = 1 << 20  # So that no product of three overflows.

_is_checked = ContextVar("is_checked", default=False)


@contextmanager
def checked() -> Iterator[None]:
    """Within this block, a loop that indexes out of bounds or leaves a gap raises `PluginError`."""
    token = _is_checked.set(True)
    try:
        yield
    finally:
        _is_checked.reset(token)


def loop(function: Callable[..., None], *, any_type: bool = False) -> "Loop":
    """Compile `function(source, target, *parameters)` with Numba when it is first called.

    `source` is read-only, and all of `target` must be written. Both are contiguous uint8 arrays
    of height x width x channels, or with `any_type` arrays of the images' own type. Plain
    functions that it calls by name are compiled with it.
    """
    return Loop(function, any_type)


class Loop:
    """What `loop` makes. Call it with a batch of images."""

    def __init__(self, function: Callable[..., None], any_type: bool = False) -> None:
        self.__wrapped__, self._any_type = function, any_type
        self._name = f"the loop {function.__name__}"
        code = function.__code__  # A signature would evaluate the annotations, from Python 3.14 on.
        self._parameters = list(code.co_varnames[2 : code.co_argcount])
        self._compiled: dict[bool, Callable[..., None]] = {}

    def __call__(
        self,
        images: Images,
        *parameters: ArrayLike,
        where: ArrayLike | None = None,
        shapes: ArrayLike | None = None,
    ) -> Images:
        """Run the loop on each image, and give the targets.

        A parameter is a NumPy array with a row for each image, or a number, tuple or list for
        them all. Images whose `where` is false are passed on untouched. `shapes` is the height,
        width and channels of all targets or of each, if they differ from the sources'.
        """
        images = Images.of(images)
        if images.is_float:
            raise PluginError(f"{self._name} needs uint8 pixels. Put its stage before to_tensor.")
        if not self._any_type:
            images.require_uint8()
        like, rows = images.dtype.type(0), self._rows(where, len(images))
        given = self._per_image(parameters, len(images), rows)
        shapes = images.shapes if shapes is None else self._shapes(shapes, len(images))
        if not len(rows):  # It is compiled all the same, so that `build` finds a mistake in it.
            self._mapper(_is_checked.get())(like, rows, shapes[:0], rows, shapes[:0], given)
            return images
        sources = images if len(rows) == len(images) else images.take(rows)
        sources = sources.settled() if _is_checked.get() else sources
        sources, targets, memory = laid_out(sources, shapes[rows], len(rows) / len(images))
        places = sources.addresses, sources.shapes, targets.addresses, targets.shapes
        arguments = (like, *places, given)
        if _is_checked.get():
            self._run_checked(memory, arguments)
        else:
            self._mapper(False)(*arguments)
        return targets if len(rows) == len(images) else images.replaced(rows, targets)

    def _rows(self, where: ArrayLike | None, count: int) -> NDArray[np.intp]:
        if where is None:
            return np.arange(count)
        where = np.asarray(where)
        if where.dtype != bool or where.shape != (count,):
            raise PluginError(
                f"{self._name} needs a `where` of {count} booleans, one for each image, "
                f"but got {where.dtype} {list(where.shape)}."
            )
        return np.flatnonzero(where)

    def _per_image(
        self, parameters: tuple[ArrayLike, ...], count: int, rows: NDArray[np.intp]
    ) -> tuple[NDArray[Any], ...]:
        if len(parameters) != len(self._parameters):
            names = ", ".join(["images", *self._parameters])
            raise PluginError(f"{self._name} takes ({names}), but got {len(parameters) + 1}.")
        given = []
        for name, parameter in zip(self._parameters, parameters, strict=True):
            array = np.asarray(parameter)
            if array.dtype.kind not in "biuf":
                raise PluginError(f"{self._name} needs numbers for `{name}`, not {array.dtype}.")
            if array is not parameter or not array.ndim:
                given.append(array[None].repeat(len(rows), axis=0))
            elif len(array) == count:
                given.append(array.take(rows, axis=0))
            else:
                raise PluginError(
                    f"{self._name} got {len(array)} rows of `{name}` for {count} images. "
                    "Give an array with a row for each image, or a number or list for them all."
                )
        return tuple(given)

    def _shapes(self, shapes: ArrayLike, count: int) -> NDArray[np.int64]:
        shapes = np.asarray(shapes)
        if (
            shapes.dtype.kind not in "iu"
            or shapes.shape not in ((3,), (count, 3))
            or ((shapes < 1) | (shapes > _LONGEST_AXIS)).any()
        ):
            raise PluginError(
                f"{self._name} needs `shapes` to be a height, a width and channels from 1 to "
                f"{_LONGEST_AXIS}, for all {count} images or for each."
            )
        each = np.broadcast_to(shapes, (count, 3)).astype(np.int64)
        size = each.prod(axis=1, dtype=float).sum()
        require_memory(size, f"the targets of {self._name}", "Make the images or batches smaller.")
        return each

    def _mapper(self, is_checked: bool) -> Callable[..., None]:
        if is_checked not in self._compiled:
            from batchwright.compiled.compiler import compile_mapper

            self._compiled[is_checked] = compile_mapper(self.__wrapped__, is_checked)
        return self._compiled[is_checked]

    def _run_checked(self, memory: Bytes, arguments: tuple[Any, ...]) -> None:
        results = []
        for before in (0, 255):
            memory[:] = before
            try:
                self._mapper(True)(*arguments[:-1], tuple(it.copy() for it in arguments[-1]))
            except IndexError as error:
                raise PluginError(f"{self._name} uses an index that is out of bounds.") from error
            results.append(memory.copy())
        if not np.array_equal(results[0], results[1]):
            raise PluginError(f"{self._name} must write all of its target, and before reading it.")
