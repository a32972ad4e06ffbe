"""A run of entries for each sample, in flat arrays that worker processes share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import join, take, to_values
from batchwright.data.column import Column, Selection, as_column, digest_of, joined_ranges


@dataclass(frozen=True, eq=False)
class Lists(Column):
    """Each sample's value is some rows of `entries`, such as the boxes of its objects."""

    entries: Any
    """An array, whose runs are arrays, or a `Column`, whose runs are lists."""
    starts: NDArray[np.int64]
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, entries: Any, counts: NDArray[np.int64]) -> Self:
        """From the entries of the first sample, then those of the second, and so on."""
        return cls(entries, counts.cumsum() - counts, counts)

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, rows: Selection) -> Self:
        return replace(self, starts=self.starts[rows], counts=self.counts[rows])

    def values(self) -> list[Any]:
        own = np.array if isinstance(self.entries, np.ndarray) else to_values
        runs = zip(self.starts.tolist(), self.counts.tolist(), strict=True)
        return [own(self.entries[start : start + count]) for start, count in runs]

    def flat(self) -> Any:
        """The entries of these samples, end to end."""
        return take(self.entries, joined_ranges(self.starts, self.counts))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        counts = np.concatenate([it.counts for it in parts])
        return cls.of(join([it.flat() for it in parts]), counts)

    def digest(self) -> bytes:
        return digest_of(as_column(self.flat()).digest(), np.ascontiguousarray(self.counts))


class LabelLists(Lists):
    """Lists of labels. A `Table` renumbers them when its `classes` change."""
