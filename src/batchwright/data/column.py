"""The one protocol for a field's values, whatever holds them."""

import hashlib
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from batchwright.data.forms import Form

Integers = NDArray[np.int64]
Selection = slice | NDArray[Any]
Cutter = Callable[[int, int], Any]
"""Gives the rows from a start to a stop as a collate gets them, in memory of their own."""
Renderer = Callable[[Any, tuple[int, ...]], Cutter]
"""Makes the cutter for `Images` of one shape, counted singly or in groups."""


class Column(ABC):
    """A value for each sample. Subclass it to keep values packed, or to read them late."""

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Selection) -> Any:
        """Some of the rows, as a batch holds them."""

    @abstractmethod
    def values(self) -> list[Any]:
        """Each sample's value, which the caller may change."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Any:
        """The parts end to end, as a batch holds them."""
        return [value for part in parts for value in part.values()]

    def digest(self) -> bytes:
        """Bytes that change when a value does."""
        return digest_of(pickle.dumps(self.values()))

    def form(self) -> Form | None:
        """How the cache may keep this column. Without a form it is not cached."""
        return None

    def settled(self) -> Any:
        """The same values, holding on to no larger thing that they were cut from."""
        return self

    def cutter(self, render: Renderer) -> Cutter:
        values = self.values()
        return lambda start, stop: values[start:stop]

    def row_numbers(self, rows: Selection) -> NDArray[Any]:
        """What `take` is given, as an array of integers."""
        if isinstance(rows, slice):
            return np.arange(*rows.indices(len(self)))
        return np.flatnonzero(rows) if rows.dtype == bool else rows

    def __getitem__(self, rows: Selection) -> Any:
        return self.take(rows)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())


def digest_of(*parts: Any) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        digest.update(b"%d:" % memoryview(part).nbytes)
        digest.update(part)
    return digest.digest()


def joined_ranges(starts: Integers, lengths: Integers, spacing: int = 1) -> Integers:
    """`length` numbers from `start`, `spacing` apart, for one pair after the other."""
    joined: Integers = (starts - (lengths.cumsum() - lengths) * spacing).repeat(lengths)
    return joined + np.arange(0, len(joined) * spacing, spacing)


def as_column(values: Any) -> Column:
    """Batches hold arrays, tensors and lists as they are. This gives them the protocol too."""
    if isinstance(values, np.ndarray):
        return _Array(values)
    if isinstance(values, Column):
        return values
    return _Tensor(values) if hasattr(values, "clone") else _List(values)


class _Wrapper(Column):
    __slots__ = ("_held",)

    def __init__(self, held: Any) -> None:
        self._held = held

    def __len__(self) -> int:
        return len(self._held)

    def take(self, rows: Selection) -> Any:
        return self._held[rows]

    def values(self) -> list[Any]:
        return list(self._held)

    def settled(self) -> Any:
        return self._held


class _List(_Wrapper):
    def take(self, rows: Selection) -> Any:
        if isinstance(rows, slice):
            return self._held[rows]
        return [self._held[row] for row in self.row_numbers(rows).tolist()]


class Ragged(_List):
    """A table's values that fit no one array: bytes, lists, or arrays of several shapes."""

    def take(self, rows: Selection) -> list[Any]:
        return [deepcopy(value) for value in super().take(rows)]

    def values(self) -> list[Any]:
        return self.take(slice(None))


class _Array(_Wrapper):
    def values(self) -> list[Any]:
        array = self._held
        # Narrower numbers stay NumPy scalars, so that they keep their type in the batch.
        is_plain = array.dtype in (np.int64, np.float64, np.bool_) or array.dtype.kind in "US"
        return array.tolist() if array.ndim == 1 and is_plain else list(array.copy())

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Any:
        arrays = [part._held for part in parts]
        are_alike = len({(array.dtype, array.shape[1:]) for array in arrays}) == 1
        return np.concatenate(arrays) if are_alike else super().join(parts)

    def digest(self) -> bytes:
        if self._held.dtype.hasobject:
            return super().digest()
        form = f"{self._held.dtype.str} {self._held.shape}".encode()
        return digest_of(form, np.ascontiguousarray(self._held).reshape(-1).view(np.uint8))

    def cutter(self, render: Renderer) -> Cutter:
        array = self._held
        return lambda start, stop: array[start:stop].copy()


class _Tensor(_Wrapper):
    def values(self) -> list[Any]:
        return list(self._held.clone())

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Any:
        import torch

        tensors = [part._held for part in parts]
        are_alike = len({(tensor.dtype, tensor.shape[1:]) for tensor in tensors}) == 1
        return torch.cat(tensors) if are_alike else super().join(parts)

    def cutter(self, render: Renderer) -> Cutter:
        return lambda start, stop: self._held[start:stop].clone()
