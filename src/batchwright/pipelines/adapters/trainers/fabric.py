"""Fabric tells `loader.sampler.set_epoch` how many passes it has started, from 0 in every run.

Loops that were written for a `DistributedSampler` call the same method with their epoch.
"""

from batchwright.pipelines.adapters.source import BatchSource
from batchwright.pipelines.execution.runtime import checked_count


class SamplerEpochs:
    """Stands where such callers look for a sampler.

    A count is an epoch. But its caller may know nothing of a restore, so a count never goes back
    from a chosen place: it stands for that place, and the next count goes on from there.
    """

    def __init__(self, pipeline: BatchSource) -> None:
        self._pipeline, self._next_count, self._next_epoch = pipeline, 0, 0

    def set_epoch(self, count: int) -> None:
        count, cursor = checked_count(count, "an epoch"), self._pipeline.runtime.cursor
        if cursor.placed_by == "trainer":
            return  # Lightning calls this too, but its callback has the last word.
        follows = count == self._next_count
        epoch = self._next_epoch if follows else count
        is_behind = cursor.placed_by and count <= cursor.next_epoch
        if is_behind or (follows and cursor.placed_by == "user"):
            epoch = cursor.next_epoch
        cursor.follow_loader(epoch)
        self._next_count, self._next_epoch = count + 1, epoch + 1
