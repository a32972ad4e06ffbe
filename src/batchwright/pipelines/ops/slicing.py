"""Take a few samples at a time, so that large decoded files do not pile up."""

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from batchwright import memory
from batchwright.data.batches import Rows
from batchwright.data.images import Images
from batchwright.pipelines.ops.chunk import Chunk

_FIRST_ROWS = 4
_MOST_DECODED_BYTES = 128 << 20


class Pace:
    """How many samples to take at once. It follows the sizes that it meets, growing by doubling."""

    def __init__(self, bytes_at_once: int) -> None:
        self._bytes_at_once, self._rows = bytes_at_once, _FIRST_ROWS

    def over[Result](
        self, chunk: Chunk, work: Callable[[Chunk], tuple[Result, int]], ends: Sequence[int] = ()
    ) -> Iterator[Result]:
        """`work` gives a result for a part of the chunk, and how many bytes it held on the way.

        A part stops only at one of `ends`, if there are any.
        """
        start, ends = 0, ends or range(1, len(chunk) + 1)
        while start < len(chunk):
            least = ends[bisect(ends, start)] - start
            count = max(ends[max(bisect(ends, start + self._rows) - 1, 0)] - start, least)
            part = chunk if count == len(chunk) else chunk.part(slice(start, start + count))
            done = None
            with (
                suppress(memory.AllowanceSpent),
                memory.allowing(_MOST_DECODED_BYTES if count > least else np.inf),
            ):
                done = work(part)
            if done is None:
                self._rows = max(count // 4, 1)
                continue
            fitting = self._bytes_at_once * count // max(done[1], 1)
            self._rows = max(min(max(self._rows, 2 * count), fitting), 1)
            start += count
            yield done[0]


def bytes_in(data: Rows) -> int:
    """Of the arrays among some samples."""
    columns = data.values() if isinstance(data, dict) else data
    return sum(map(_bytes_of, columns))


def _bytes_of(value: object) -> int:
    if isinstance(value, Images):
        return int((value.heights * value.widths) @ value.channels)
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return sum(getattr(part, "nbytes", 0) for part in parts)
    return getattr(value, "nbytes", 0)
