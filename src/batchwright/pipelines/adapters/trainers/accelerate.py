"""Accelerate's `prepare` builds its own loader around a loader's dataset.

That loader deals batches to the ranks and reads one batch ahead. It makes itself known by calling
the dataset's `set_epoch` before each pass.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

from batchwright.errors import SpecError
from batchwright.pipelines.execution.runtime import Runtime
from batchwright.pipelines.sampling.order import Schedule


class Prepared:
    """What a dataset knows of the prepared loader around it."""

    def __init__(self) -> None:
        self._count: int | None = None
        self._unreported: Iterator[Any] | None = None

    def __bool__(self) -> bool:
        return self._count is not None

    def set_epoch(self, runtime: Runtime, count: int) -> None:
        if runtime.placement().world_size > 1:
            raise SpecError(
                "this pipeline already gives each rank its own share, and accelerator.prepare() "
                "would shard it again. Iterate the pipeline or its loader without preparing it."
            )
        # The count stands still after a `break`, and knows nothing of a restore.
        has_jumped = self._count is None or count - self._count not in (0, 1)
        if has_jumped and not (runtime.cursor.placed_by and count <= runtime.cursor.next_epoch):
            runtime.set_epoch(count)
        self._count = count

    def counting(
        self, runtime: Runtime, schedule: Schedule, batches: Iterable[Any]
    ) -> Generator[Any, None, None]:
        """Count a batch when the next is asked for, which is when the user is about to get it."""
        with closing(runtime.counting(schedule, range(len(schedule)))) as steps:
            for batch in batches:
                self._unreported = steps
                yield batch
                self.catch_up()
            next(steps, None)  # A resumed epoch may have had no step left.

    def catch_up(self) -> None:
        """Count the batch that the loader holds. It saves state just before it hands that over."""
        steps, self._unreported = self._unreported, None
        if steps is not None:
            next(steps, None)
