"""What a cache holds, and how often it has helped."""

import os
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchwright.pipelines.system.shared_memory import Counter, SharedFile

_SLOTS = 1 << 14


class CacheInfo(NamedTuple):
    samples: int = 0
    """How many of the split's samples it holds. Of a larger set in a folder, 4,096 are sampled."""
    bytes: int = 0
    """What they take: in the folder if there is one, and else in memory."""
    hits: int = 0
    """How often it has given a sample to this pipeline or its workers."""
    misses: int = 0
    """How often they have had to run the cached stages on a sample, at `build` too."""


class Tally:
    """Hits and misses. Each process adds to a slot of its own, so none waits for another."""

    def __init__(self) -> None:
        self._file, self._taken = SharedFile(), Counter(1)
        self._own: _Slot | None = None

    def add(self, hits: int = 0, misses: int = 0) -> None:
        own = self._own
        if own is None or own.process != os.getpid():
            try:
                at = self._taken.add(1).start % _SLOTS
                own = self._own = _Slot(os.getpid(), self._slots()[at].data, threading.Lock())
            except OSError:  # No batch fails for want of a count.
                return
        with own.lock:
            own.counts[0] += hits
            own.counts[1] += misses

    def totals(self) -> list[int]:
        return list(self._slots()[: self._taken.value].sum(axis=0).tolist())

    def _slots(self) -> NDArray[np.int64]:
        return self._file.map(16 * _SLOTS).view(np.int64).reshape(_SLOTS, 2)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own": None}


class _Slot(NamedTuple):
    process: int
    counts: Any
    lock: threading.Lock
