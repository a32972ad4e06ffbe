"""Compile a loop over one image, and the functions that it calls, into a loop over a batch."""

from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

import numba
from numba.extending import intrinsic, overload

from batchwright.kernels import kernel
from batchwright.kernels.digest import digest_of, globals_read_by, is_plain_function
from batchwright.kernels.linking import for_callers_only

_dispatchers: dict[bytes, Any] = {}  # By digest: a function that many loops call compiles once.
_one_image: Any = None  # Each copy of `_map` has its own.


def compile_mapper(function: Any, is_checked: bool) -> Callable[..., None]:
    """Give a copy of `_map` that calls `function`."""
    compiled = _compiled(function, is_checked)
    mapper = FunctionType(_map.__code__, {**globals(), "_one_image": compiled}, function.__name__)
    # Its symbols are named after this, and those of two loops must not meet in one process.
    mapper.__qualname__ = f"{function.__name__}_{digest_of(compiled).hex()[:20]}"
    return kernel(mapper)


def _map(
    like: Any, addresses: Any, shapes: Any, targets: Any, target_shapes: Any, parameters: Any
) -> None:
    for row in range(len(addresses)):
        height, width, channels = shapes[row, 0], shapes[row, 1], shapes[row, 2]
        source = numba.carray(_levels_at(addresses[row], like), (height, width, channels))
        height, width, channels = (
            target_shapes[row, 0],
            target_shapes[row, 1],
            target_shapes[row, 2],
        )
        target = numba.carray(_levels_at(targets[row], like), (height, width, channels))
        _one_image(_read_only(source), target, *_row_of(parameters, row))


def _compiled(function: Any, is_checked: bool, callers: tuple[Any, ...] = ()) -> Any:
    """The function for Numba, with the plain functions that it calls made the same."""
    if function in callers:
        raise TypeError(f"{function.__name__} calls itself, which a compiled loop may not do")

    def converted(value: Any) -> Any:
        is_plain = is_plain_function(value)
        return _compiled(value, is_checked, (*callers, function)) if is_plain else value

    used = {name: converted(value) for name, value in globals_read_by(function).items()}
    cells = tuple(CellType(converted(cell.cell_contents)) for cell in function.__closure__ or ())
    scope = function.__globals__ | used
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    compiled = for_callers_only(copy, boundscheck=is_checked, forceinline=True)
    return _dispatchers.setdefault(digest_of(compiled), compiled)


@intrinsic  # type: ignore[untyped-decorator]
def _levels_at(_context: Any, address: Any, like: Any) -> Any:
    def generate(_target: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], _target.get_value_type(pointer))

    pointer = numba.types.CPointer(like)
    return pointer(numba.int64, like), generate


@intrinsic  # type: ignore[untyped-decorator]
def _read_only(_context: Any, array: Any) -> Any:
    return array.copy(readonly=True)(array), lambda _target, _builder, _types, values: values[0]


def _row_of(parameters: Any, row: int) -> Any:
    """The same row of each array in a tuple. It exists only in compiled code."""


@overload(_row_of)
def _row_of_for(parameters, row):  # type: ignore[no-untyped-def]
    if not len(parameters):
        return lambda parameters, row: ()
    return lambda parameters, row: (parameters[0][row],) + _row_of(parameters[1:], row)  # noqa: RUF005
