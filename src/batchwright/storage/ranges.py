"""Read parts of a large file on a disk or a server."""

import io
from collections.abc import Sequence
from typing import Any

from batchwright.data.reading_pool import reading_pool
from batchwright.errors import DataError
from batchwright.storage import remote
from batchwright.storage.backends import backend_of, reading, reads_side_by_side, status_of

_LARGEST_GAP = 8 << 10  # Enough for the headers and labels between two images.
_LARGEST_READ = 64 << 20


def read_range(location: str, start: int, size: int) -> bytes:
    """Exactly `size` bytes from `start`."""
    with reading(location):
        data: bytes = backend_of(location).read(location, start, size)
    if len(data) != size:
        raise DataError(
            f"{location} ends before byte {start + size:,}: it is cut short, or has changed. "
            "Fetch it again, and build the pipeline anew."
        )
    return data


def read_ranges(location: str, starts: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
    """Several ranges. Those that follow each other closely are fetched with one read."""
    reads: list[list[int]] = []
    places = []
    for start, size in zip(starts, sizes, strict=True):
        begin, end = reads[-1] if reads else (-1, -1)
        if not (0 <= begin <= start <= end + _LARGEST_GAP and end - begin < _LARGEST_READ):
            reads.append([begin := start, start])
        reads[-1][1] = max(reads[-1][1], start + size)
        places.append((len(reads) - 1, start - begin, size))

    def read(span: list[int]) -> memoryview:
        return memoryview(read_range(location, span[0], span[1] - span[0]))

    if len(reads) > 1 and reads_side_by_side(location):
        with reading_pool(remote.CONCURRENT_READS) as pool:
            found = list(pool.map(read, reads))
    else:
        found = list(map(read, reads))
    return [found[at][start : start + size] for at, start, size in places]


def open_file(location: str, size: int | None = None) -> io.RawIOBase:
    """A seekable file, in which each read is one request. Giving its `size` saves another."""
    return RangedFile(location, status_of(location).size if size is None else size)


class RangedFile(io.RawIOBase):
    def __init__(self, location: str, size: int) -> None:
        self._location, self._size, self._at = location, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max((0, self._at, self._size)[whence] + offset, 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._at, 0)
        data = read_range(self._location, self._at, left if size < 0 else min(size, left))
        self._at += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
