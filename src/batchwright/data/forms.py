"""How a kind of column becomes plain bytes and comes back, which is all that a cache needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchwright.data.buffers import Allocator, Bytes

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
