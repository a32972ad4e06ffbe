"""How a kind of column becomes plain bytes and comes back, which is all that a cache needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchwright.data.buffers import Allocator, Bytes, fresh

Fetch = Callable[[NDArray[np.int64], NDArray[np.int64]], None]
"""Makes the bytes from each start to its stop readable. A range lies within one value."""


class Packed(NamedTuple):
    """Values that lie somewhere in a block of memory."""

    memory: Bytes
    starts: NDArray[np.int64]
    shapes: NDArray[np.int64]
    """A row of numbers for each value. `unpack` may also get one shape for them all."""
    fetch: Fetch | None = None
    """If set, the bytes are still on disk. Only a form that `reads_late` is given one."""

    @classmethod
    def of(cls, values: Sequence[Any], shapes: ArrayLike, allocate: Allocator = fresh) -> "Packed":
        """Put values back to back. Each is `bytes`, or a flat array of uint8."""
        sizes = np.array([len(value) for value in values])
        parts = [np.frombuffer(value, np.uint8) for value in values]
        memory = np.concatenate(parts, out=allocate(int(sizes.sum())))
        return cls(memory, sizes.cumsum() - sizes, np.asarray(shapes))


class Form(ABC):
    """What the values of a cached field have in common. Subclass it as a frozen dataclass.

    Columns that are stored alike have equal forms, and the `repr` is part of a cache's key.
    """

    reads_late = False
    """Its columns call `Packed.fetch` for the bytes that they need, just before they read them."""

    @property
    def has_floats(self) -> bool:
        return False

    @abstractmethod
    def sizes(self, shapes: NDArray[np.int64]) -> Any:
        """The bytes that a value takes, for each row of `shapes`."""

    @abstractmethod
    def pack(self, column: Any, allocate: Allocator) -> Packed:
        """Put the values back to back, from the start of memory that `allocate` gives."""

    @abstractmethod
    def unpack(self, packed: Packed) -> Any:
        """The column again. It may view the memory, and must never change it."""
