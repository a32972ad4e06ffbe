"""The versions of many files at one moment, in a few bytes for each."""

from array import array
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from batchwright.data.column import digest_of
from batchwright.storage.files import versions
from batchwright.storage.status import Status
from batchwright.storage.versioning import last_rewrite

_FILES_AT_ONCE = 1 << 16
_ABSENT = Status(-1, "")


class Snapshot:
    def __init__(self, locations: Iterable[str]) -> None:
        marks, inodes, nonce = bytearray(), array("Q"), ""
        for mark, status in _looked_at(locations):
            marks += mark
            inodes.extend(status.inode or ())
            nonce = nonce or status.nonce
        self._marks = np.frombuffer(marks, np.int64)
        history = last_rewrite(bytes(marks), np.reshape(inodes, (-1, 3))) if inodes else b""
        self.digest = digest_of(marks, history, nonce.encode())
        """It is the same in a later run only if the files are known to be."""

    def matches(self, rows: NDArray[np.int64], locations: Iterable[str]) -> bool:
        """Whether these rows' files, which are at `locations`, are still as they were."""
        return b"".join(mark for mark, _ in _looked_at(locations)) == self._marks[rows].tobytes()


def _looked_at(locations: Iterable[str]) -> Iterator[tuple[bytes, Status]]:
    remaining = iter(locations)
    while some := list(islice(remaining, _FILES_AT_ONCE)):
        for location, found in zip(some, versions(some), strict=True):
            status = found or _ABSENT
            text = ascii((location, status.size, status.mark))
            yield blake2b(text.encode(), digest_size=8).digest(), status
