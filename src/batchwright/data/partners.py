"""How a stage asks for other samples, to combine them with its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import Batch, take
from batchwright.data.column import Column, Selection
from batchwright.data.draws import Draws

PARTNERS = "partner_pools"
"""The field in which the pipeline hands a stage with a `pool` what `partners` needs."""


@dataclass(frozen=True, eq=False)
class PoolColumn(Column):
    samples: NDArray[np.int64]
    """Each sample's number for `draw`, which nesting stages keep as they pass on some rows."""
    draw: Callable[[NDArray[np.int64], Draws, int], Batch]

    def __len__(self) -> int:
        return len(self.samples)

    def take(self, rows: Selection) -> "PoolColumn":
        return replace(self, samples=self.samples[rows])

    def values(self) -> list[Any]:
        return list(self.samples)


def partners(batch: Batch, rng: Draws, count: int) -> Batch:
    """`count` other samples for the first sample, then as many for the second, and so on.

    They come from the sample's pool, and have been through the earlier stages. Outside a pipeline
    a sample is its own partner.
    """
    if (pools := batch.get(PARTNERS)) is None:
        rows = np.arange(len(rng.keys)).repeat(count)
        return {field: take(column, rows) for field, column in batch.items()}
    drawn: Batch = pools.draw(pools.samples, rng, count)
    return drawn
