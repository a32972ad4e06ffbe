"""Memory that worker processes share. It needs no /dev/shm and goes when its last user does."""

import ctypes
import mmap
import os
import resource
import sys
import tempfile
import weakref
from multiprocessing.context import get_spawning_popen
from pickle import PickleBuffer
from typing import Any

import numpy as np
from numpy.typing import NDArray

# From the C library, because conda's Python is built without `os.memfd_create`.
_memfd_create = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
_MFD_CLOEXEC = 1
HAS_MEMORY_FILES = _memfd_create is not None


def is_spawning() -> bool:
    """Whether the pickle that is being made will start a child process."""
    return get_spawning_popen() is not None


def largest_file() -> int:
    """The bytes that `ulimit -f` allows, which count for a file in memory and for its holes too."""
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


class LargeBuffers(list[memoryview]):
    """A pickler's `buffer_callback` that takes out the buffers that are worth sharing."""

    def __init__(self, smallest: float) -> None:
        self._smallest = smallest

    def __call__(self, buffer: PickleBuffer) -> bool:
        if not (stays_in_pickle := buffer.raw().nbytes < self._smallest):
            self.append(buffer.raw())
        return stays_in_pickle


class SharedFile:
    """An open file, in memory unless it is given a path. It unpickles as the same file."""

    def __init__(self, path: str | None = None, name: str = "batchwright") -> None:
        temporary = None
        if path is not None:
            self.descriptor = os.open(path, os.O_RDWR)
        elif _memfd_create is not None:
            self.descriptor = _memfd_create(name.encode(), _MFD_CLOEXEC)
            if self.descriptor < 0:
                raise OSError(number := ctypes.get_errno(), os.strerror(number))
            os.fchmod(self.descriptor, 0o600)
        else:
            self.descriptor, temporary = tempfile.mkstemp(prefix="batchwright-")
        self._name = path or temporary
        self.close = weakref.finalize(self, _close, self.descriptor, temporary, os.getpid())

    @property
    def path(self) -> str:
        """A name under which other processes can open this very file."""
        through_process = f"/proc/{os.getpid()}/fd/{self.descriptor}"
        return through_process if HAS_MEMORY_FILES else str(self._name)

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def map(self, size: int) -> NDArray[np.uint8]:
        """Map the first `size` bytes, growing the file to that if need be."""
        if self.size < size:
            os.ftruncate(self.descriptor, size)
        return np.frombuffer(mmap.mmap(self.descriptor, size), np.uint8)

    def write(self, data: Any, offset: int) -> None:
        """Unlike a store through a mapping, this meets a full disk with an error, not a signal."""
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        while view:
            written = os.pwrite(self.descriptor, view, offset)
            view, offset = view[written:], offset + written

    def read_into(self, buffer: Any, offset: int) -> None:
        view = memoryview(buffer)
        while view and (count := os.preadv(self.descriptor, [view], offset)):
            view, offset = view[count:], offset + count

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return SharedFile, (self.path,)


class Counter:
    """A number that processes add to without a lock: the size of a file that they append to."""

    def __init__(self, unit: int, file: SharedFile | None = None) -> None:
        self._unit, self._file = unit, file or SharedFile()

    @property
    def value(self) -> int:
        return self._file.size * self._unit

    def add(self, amount: int) -> range:
        """Add at least this much, and give the numbers passed, which no other caller is given."""
        marks = bytes(-(-amount // self._unit))
        descriptor = os.open(self._file.path, os.O_WRONLY | os.O_APPEND)
        try:
            if os.write(descriptor, marks) < len(marks):
                raise OSError("out of memory")
            stop = os.lseek(descriptor, 0, os.SEEK_CUR) * self._unit
        finally:
            os.close(descriptor)
        return range(stop - len(marks) * self._unit, stop)


def _close(descriptor: int, temporary: str | None, owner: int) -> None:
    os.close(descriptor)
    if temporary and os.getpid() == owner:
        os.unlink(temporary)
