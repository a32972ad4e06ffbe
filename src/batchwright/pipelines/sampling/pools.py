"""The runs of an epoch's order from which a stage draws a sample's partners."""

from dataclasses import dataclass

import numpy as np

from batchwright.data.draws import Draws
from batchwright.pipelines.sampling.index import Integers


@dataclass(frozen=True)
class Pools:
    """Each `size` neighbouring positions are a pool, and the last pool takes in the remainder.

    A step mostly holds whole pools, so its partners are loaded already.
    """

    size: int
    total: int
    positions: Integers
    """Those of the pools that a job touches, in order."""
    items: Integers

    @classmethod
    def around(cls, positions: Integers, order: Integers, size: int) -> "Pools":
        starts, stops = _bounds(positions, size, len(order))
        spans = sorted(set(zip(starts.tolist(), stops.tolist(), strict=True)))
        covered = np.concatenate([np.arange(*span) for span in spans])
        return cls(size, len(order), covered, order[covered])

    def starts(self, positions: Integers) -> Integers:
        return _bounds(positions, self.size, self.total)[0]

    def draw(self, positions: Integers, rng: Draws, count: int) -> tuple[Integers, Integers]:
        """The positions and items of `count` others for each. Only a small pool repeats some."""
        starts, stops = _bounds(positions, self.size, self.total)
        others = np.maximum(stops - starts - 1, 1)
        ahead = rng.choose(np.maximum(others, count), count).T % others + 1
        drawn = (starts + (positions - starts + ahead) % (stops - starts)).T.ravel()
        return drawn, self.items[np.searchsorted(self.positions, drawn)]


def _bounds(positions: Integers, size: int, total: int) -> tuple[Integers, Integers]:
    last = max(total // size - 1, 0) * size
    starts = np.minimum(positions - positions % size, last)
    return starts, np.where(starts == last, total, starts + size)
