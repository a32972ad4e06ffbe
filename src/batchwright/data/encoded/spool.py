"""Temporary files that hold the blocks in use, so that workers fetch each only once among them."""

import fcntl
import glob
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

Value = bytes | None
Fetch = Callable[[], Sequence[Value]]

MOST_BLOCKS = 256
_SHARE_OF_FREE_SPACE = 4
_PREFIX = "batchwright-blocks-"
_SPAN = 16  # A row's start and size. The size is -1 for None.
_WHOLE = b"complete"


class Spool:
    """A file for each of the blocks that were read last. If files fail, reads go to the source.

    It is no `FolderStore`: it is private to one job, so it needs no checksums, and it drops its
    oldest blocks as it goes. A file has a mark that is written last, then each row's span, then
    the bytes.
    """

    def __init__(self, folder: str | None = None) -> None:
        """A copy shares the `folder` of the original, unless that is on another machine."""
        self._folder = folder if folder and os.path.isdir(folder) else None
        if self._folder:
            return
        with suppress(OSError):
            _remove_abandoned()
            folder = tempfile.mkdtemp(prefix=f".{_PREFIX}")
            lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_SH)
            self._folder = folder.replace(f".{_PREFIX}", _PREFIX)
            os.rename(folder, self._folder)  # Only now that it is locked may others see it.
            weakref.finalize(self, _remove, self._folder, lock, os.getpid())

    def __reduce__(self) -> tuple[type, tuple[str | None]]:
        return Spool, (self._folder,)

    def has(self, block: int) -> bool:
        return self._folder is not None and os.path.exists(f"{self._folder}/{block}")

    def expect(self, block: int) -> bool:
        """Have the first reader of any of this block's rows fetch them all, if that can be done."""
        with suppress(OSError):
            os.close(self._open(block))
            return True
        return False

    def read(self, block: int, rows: NDArray[np.int64], fetch: Fetch) -> Sequence[Value]:
        values = None
        with suppress(OSError), self._locked(block) as file:
            if os.pread(file, len(_WHOLE), 0) == _WHOLE:
                fcntl.flock(file, fcntl.LOCK_UN)
                os.utime(file)
                return [_read_row(file, row) for row in rows.tolist()]
            values = fetch()
            self._make_room()
            _write(file, values)
        values = fetch() if values is None else values
        return [values[row] for row in rows.tolist()]

    def _open(self, block: int) -> int:
        if self._folder is None:
            raise FileNotFoundError
        return os.open(f"{self._folder}/{block}", os.O_RDWR | os.O_CREAT, 0o600)

    @contextmanager
    def _locked(self, block: int) -> Iterator[int]:
        file = self._open(block)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough if a fork has copied it.
            os.close(file)

    def _make_room(self) -> None:
        assert self._folder is not None
        files = []
        for entry in list(os.scandir(self._folder)):
            with suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        files.sort(reverse=True)
        totals = list(accumulate(size for _, size, _ in files))
        room = (shutil.disk_usage(self._folder).free + sum(totals[-1:])) // _SHARE_OF_FREE_SPACE
        for at, (_, _, path) in enumerate(files):
            if at >= MOST_BLOCKS or totals[at] > room:
                with suppress(FileNotFoundError):
                    os.unlink(path)


def _write(file: int, values: Sequence[Value]) -> None:
    sizes = np.array([-1 if value is None else len(value) for value in values], np.int64)
    stored = np.maximum(sizes, 0)
    starts = len(_WHOLE) + _SPAN * len(values) + np.cumsum(stored) - stored
    with open(file, "wb", closefd=False) as stream:
        stream.seek(len(_WHOLE))
        stream.write(np.stack([starts, sizes], axis=1).tobytes())
        stream.writelines(filter(None, values))
    os.pwrite(file, _WHOLE, 0)


def _read_row(file: int, row: int) -> Value:
    start, size = memoryview(os.pread(file, _SPAN, len(_WHOLE) + _SPAN * row)).cast("q")
    return None if size < 0 else os.pread(file, size, start)


def _remove(folder: str, lock: int, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)


def _remove_abandoned() -> None:
    """A job that was killed left its folder, but no lock on it."""
    for folder in glob.glob(f"{glob.escape(tempfile.gettempdir())}/{_PREFIX}*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(lock)
