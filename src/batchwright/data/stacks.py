"""Columns in which each sample has several values: a class's examples, or an image's views."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import join, take, to_values
from batchwright.data.column import (
    Column,
    Cutter,
    Renderer,
    Selection,
    as_column,
    digest_of,
    joined_ranges,
)
from batchwright.data.images import Images
from batchwright.data.stacking import stack
from batchwright.errors import DataError


class Uneven(NamedTuple):
    """A field of an uneven episode, as a collate with the trait `takes_uneven` gets it."""

    examples: Any
    """Those of the first class, then those of the second, and so on: an array or a list."""
    sizes: NDArray[np.int64]
    """How many each class has."""


@dataclass(frozen=True, slots=True, eq=False)
class Stacks(Column):
    """Every `size` entries of `members` are one sample's value, stacked along a new first axis.

    `size` may also be an array, with a number for each sample.
    """

    members: Any
    size: int | NDArray[np.int64]
    field: str = ""
    names: Any = None
    """What to call each member if their shapes differ."""
    is_listed: bool = False
    """A sample's value is a list of its members, whatever their shapes."""

    def __len__(self) -> int:
        size = self.size
        return len(size) if isinstance(size, np.ndarray) else len(self.members) // size

    def take(self, rows: Selection) -> "Stacks":
        edges = self._edges()
        starts, sizes = edges[:-1][rows], np.diff(edges)[rows]
        chosen = joined_ranges(starts, sizes)
        names = None if self.names is None else take(self.names, chosen)
        size = sizes if isinstance(self.size, np.ndarray) else self.size
        return Stacks(take(self.members, chosen), size, self.field, names, self.is_listed)

    @classmethod
    def join(cls, parts: Any) -> Any:
        if any(np.ndim(part.size) or part.size != parts[0].size for part in parts):
            return Column.join(parts)
        return replace(parts[0], members=join([part.members for part in parts]), names=None)

    def values(self) -> list[Any]:
        # A sample that has no members still needs the shape of one.
        return [
            self._flat(start, stop) if stop > start else self._flat(0, 1)[:0]
            for start, stop in pairwise(self._edges().tolist())
        ]

    def settled(self) -> "Stacks":
        return replace(self, members=as_column(self.members).settled())

    def cutter(self, render: Renderer) -> Cutter:
        members, size = self.members, self.size
        are_alike = isinstance(members, Images) and members.is_uniform
        if are_alike and not isinstance(size, np.ndarray):
            return render(members, (size,))
        flat = as_column(members).cutter(render) if are_alike or _is_array(members) else self._flat
        if isinstance(size, np.ndarray):
            edges, sizes = self._edges().tolist(), size
            return lambda start, stop: Uneven(flat(edges[start], edges[stop]), sizes[start:stop])

        def cut(start: int, stop: int) -> Any:
            values = flat(start * size, stop * size)
            if isinstance(values, list):
                return [values[at : at + size] for at in range(0, len(values), size)]
            if isinstance(values, tuple | dict):
                raise DataError(
                    f"each {self.field!r} has several parts, which cannot be stacked here. Give "
                    "each part a field of its own, as the stage views does."
                )
            return values.reshape((stop - start, size, *values.shape[1:]))

        return cut

    def _edges(self) -> NDArray[np.int64]:
        return np.append(0, np.broadcast_to(self.size, len(self)).cumsum())

    def _flat(self, start: int, stop: int) -> Any:
        rows = slice(start, stop)
        if self.is_listed:
            return to_values(take(self.members, rows))
        names = None if self.names is None else to_values(take(self.names, rows))
        return stack(to_values(take(self.members, rows)), self.field, names)


@dataclass(frozen=True, slots=True, eq=False)
class ArrayRows(Column):
    """Rows of an array, which are copied once: straight into their batch."""

    array: NDArray[Any]
    rows: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Selection) -> "ArrayRows":
        return ArrayRows(self.array, self.rows[rows])

    def values(self) -> list[Any]:
        return to_values(self.settled())

    def settled(self) -> NDArray[Any]:
        # `take` is the quicker, but would first copy the whole of a strided array.
        return (
            self.array.take(self.rows, 0)
            if self.array.flags.c_contiguous
            else self.array[self.rows]
        )

    def digest(self) -> bytes:
        return digest_of(as_column(self.array).digest(), np.ascontiguousarray(self.rows))

    def cutter(self, render: Renderer) -> Cutter:
        gather, rows = self.array.take, self.rows
        return lambda start, stop: gather(rows[start:stop], 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.settled(),)


def _is_array(members: Any) -> bool:
    """Whether a run of them is already as `stack` would join it."""
    is_numeric = isinstance(members, np.ndarray) and members.dtype.kind in "biufc"
    return is_numeric or isinstance(members, ArrayRows)
