"""The versions of many files at one moment."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from batchwright.data.column import digest_of
from batchwright.storage.files import versions

_FILES_AT_ONCE = 1 << 16


class Snapshot:
    def __init__(self, locations: Iterable[str]) -> None:
        self._stamps = _stamps(locations)
        self.digest = digest_of(self._stamps)
        """It is the same in a later run only if the files are."""

    def matches(self, rows: NDArray[np.int64], locations: Iterable[str]) -> bool:
        """Whether these rows' files, which are at `locations`, are still as they were."""
        return np.array_equal(_stamps(locations), self._stamps[rows])


def _stamps(locations: Iterable[str]) -> NDArray[np.int64]:
    remaining, stamps = iter(locations), bytearray()
    while some := list(islice(remaining, _FILES_AT_ONCE)):
        stamps += b"".join(digest_of(ascii(it).encode())[:8] for it in versions(some))
    return np.frombuffer(stamps, np.int64)
