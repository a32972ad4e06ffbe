"""Where a loop's sources and targets lie in memory."""

import math
import threading

import numpy as np
from numpy.typing import NDArray

from batchwright.data.buffers import Buffers, Bytes, fresh
from batchwright.data.images import Images
from batchwright.data.images.checks import require_room


class _Recycled(threading.local):
    """Each thread's own blocks, which are freed when it ends."""

    def __init__(self) -> None:
        self.buffers = Buffers(24)


_recycled = _Recycled()


def laid_out(
    sources: Images, shapes: NDArray[np.int64], share: float
) -> tuple[Images, Images, Bytes]:
    """Give the sources with nothing pending, targets of these shapes, and the targets' memory.

    `share` is the part of their batch that the sources are.
    """
    dtype = sources.dtype
    sizes = shapes.prod(axis=1) * dtype.itemsize
    ends = sizes.cumsum()
    if sources.is_plain:
        memory = recycled(int(ends[-1]), share)
    else:
        # Each source is rendered just after its own target. So a target overwrites only sources
        # that are done with, and still in the CPU's cache.
        source_sizes = sources.shapes.prod(axis=1) * dtype.itemsize
        gap = (ends - source_sizes.cumsum() + source_sizes).max()
        memory = recycled(int(gap + source_sizes.sum()), share)
        offsets = sources.packed(lambda _: memory[gap:])[1]
        sources = Images.within(memory, offsets + gap, sources.shapes, dtype)
    return sources, Images.within(memory, ends - sizes, shapes, dtype), memory


def recycled(size: int, share: float = 1) -> Bytes:
    require_room(size)
    if threading.current_thread() is threading.main_thread():  # It would keep blocks for ever.
        return fresh(size)
    # With the share rounded up to quarters, the block suits later batches too.
    return _recycled.buffers(max(size, round(size / share * math.ceil(4 * share) / 4)))[:size]
