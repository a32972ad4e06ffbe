"""Times in a zone, for which NumPy has no type."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.column import Column, Selection, as_column, digest_of


@dataclass(frozen=True, slots=True, eq=False)
class ZonedTimes(Column):
    """A batch holds each as a `datetime` in the zone, or None. As an array they are in UTC."""

    instants: NDArray[np.datetime64]
    """In UTC, with NaT for no time."""
    zone: tzinfo

    def __len__(self) -> int:
        return len(self.instants)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.instants, dtype, copy=copy)

    def take(self, rows: Selection) -> "ZonedTimes":
        return ZonedTimes(self.instants[rows], self.zone)

    def values(self) -> list[Any]:
        return [None if np.isnat(it) else self._in_zone(it) for it in self.instants]

    def _in_zone(self, instant: Any) -> Any:
        if (rounded := instant.astype("M8[us]")) == instant:
            return rounded.item().replace(tzinfo=UTC).astimezone(self.zone)
        # A `datetime` has no nanoseconds, but pandas' subclass of it has.
        return import_module("pandas").Timestamp(instant, tz=UTC).astimezone(self.zone)

    @classmethod
    def join(cls, parts: Sequence["ZonedTimes"]) -> Any:
        if any(part.zone != parts[0].zone for part in parts):
            return [value for part in parts for value in part.values()]
        return cls(np.concatenate([part.instants for part in parts]), parts[0].zone)

    def digest(self) -> bytes:
        return digest_of(as_column(self.instants).digest(), str(self.zone).encode())
