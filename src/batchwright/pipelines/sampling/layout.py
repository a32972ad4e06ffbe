"""How an epoch's units (items, or a sampler's own batches) are dealt to steps and ranks."""

from typing import Any

import numpy as np

from batchwright.errors import SpecError
from batchwright.pipelines.system.machine import Placement
from batchwright.specs.spec import Remainder


class Layout:
    """Each step takes the next run of units, and each rank a slice of that run.

    What all ranks have consumed is therefore a prefix of the order, and one number resumes it on
    any world size. Laying out the rest from a step's edge gives the same steps again. With
    `can_draw_more`, a last step that cannot be balanced is filled with `extra` units. Without it,
    the rest of a resumed epoch is padded instead, so that every saved place can be resumed.
    `in_turn` deals a run one unit at a time, so that neighbours go to different ranks.
    """

    def __init__(
        self,
        total: int,
        start: int,
        batch_size: int,
        placement: Placement,
        remainder: Remainder,
        drop_last: bool,
        can_draw_more: bool = False,
        in_turn: bool = False,
    ) -> None:
        self._start, self._placement, self.batch_size = start, placement, min(batch_size, total)
        ranks = placement.world_size
        self.spacing = ranks if in_turn else 1
        """How far apart this rank's units are within a step."""
        self._stride = stride = batch_size * ranks
        count = max(total - start, 0)
        self.extra = 0
        if drop_last:
            count -= count % stride
        elif remainder == "drop":
            count -= count % ranks
        elif remainder == "pad":
            count += -count % ranks
        elif remainder == "balance" and (batch_size == 1 or count < ranks):
            self.extra = -count % ranks if can_draw_more else 0
            count += -count % ranks if can_draw_more or start else 0
        if count == start == 0:
            raise SpecError(
                f"an epoch of {total} items would be empty with batch_size {batch_size} on {ranks} "
                "rank(s). Lower `batch_size`, or stop dropping the remainder (`drop_last`)."
            )
        self._count, self._steps = count, -(-count // stride)
        self._last_edge = max(self._steps - 1, 0) * stride
        last = count - self._last_edge
        if remainder == "balance" and 0 < last < ranks:
            if batch_size == 1 or self._steps == 1:
                raise SpecError(
                    f"{count} items, at {batch_size} per batch, cannot give {ranks} ranks equal "
                    "steps with each item once. Set `distributed: {remainder: ...}` to pad (repeat "
                    "a few), drop (leave a few out) or uneven (some ranks stop a step early)."
                )
            last = (stride + last) // 2
            self._last_edge = count - last
        turn = (placement.rank - start - self._last_edge) % ranks if in_turn else placement.rank
        self.steps = self._steps - (0 < last <= turn)
        """Steps on this rank."""

    def spans(self, steps: Any) -> tuple[Any, Any]:
        """This rank's first unit in each step, and their number. Padding runs past the total."""
        edge, end = self._start + self._edge(steps), self._start + self._edge(steps + 1)
        rank, ranks = self._placement
        if self.spacing > 1:
            first = edge + (rank - edge) % ranks
            return first, -((first - end) // ranks)
        each, spare = np.divmod(end - edge, ranks)
        return edge + rank * each + np.minimum(rank, spare), each + (rank < spare)

    def consumed(self, step: int) -> int | None:
        """How many units all ranks have had after a step, or None once the epoch is over."""
        if step + 2 < self._steps:
            return self._start + (step + 1) * self._stride
        return self._start + self._last_edge if step + 2 == self._steps else None

    def _edge(self, steps: Any) -> Any:
        regular = np.minimum(steps * self._stride, self._last_edge)
        return np.where(steps >= self._steps, self._count, regular)
