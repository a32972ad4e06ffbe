"""Bytes by key in a folder that other ranks, hosts and later runs share. It is not trusted.

Each writer appends records to a data file of its own, and one index says where a key's record may
be. A record is a checksum for each page of its value, and then the value. The checksums are seeded
with the store's name, the key and the size. Nothing is mapped: a page is copied into memory, and
counts only if its checksum holds. So whatever happens to the files, the worst result is a miss.

The index is a series of hash tables, each four times as large as the one before. A key is in the
first of them in which its bucket was not full. So the index grows, and no entry ever moves.
"""

import fcntl
import hashlib
import os
import re
import shutil
import struct
import time
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest

DISK_SHARE = 0.5
PAGE = 16 << 10

_FILE = re.compile(r"batchwright-([0-9a-f]{32})(?:-[0-9a-f]{16})?\.(?:index|cache|lock)")
_ENTRY = struct.Struct("<QQQQ")  # The key's tag, the data file's number, the offset and the size.
_BUCKET = struct.Struct("<" + "Q24x" * 16)  # The tags of its entries. 0 is a free one.
_GROWTH = 4
_CHECKSUM = 8
_WRITERS = 64  # Each counts the folder again once it has written this part of the room.
_RECOUNT_SECONDS = 1
_INDEX_PATIENCE_SECONDS = 1


class Record(NamedTuple):
    """Where the index says that a value is."""

    path: str
    offset: int
    size: int
    seed: int

    def read_into(self, value: Any, start: int, stop: int) -> bool:
        """Fill the pages that cover a range, in a buffer of the value's size. False on damage."""
        pages = range(start // PAGE, _pages(stop))
        wanted = memoryview(value)[pages.start * PAGE : pages.stop * PAGE]
        at, rest = self.offset + _CHECKSUM * _pages(self.size) + pages.start * PAGE, wanted
        try:
            file = _open(self.path, os.O_RDONLY)
            try:
                sums = os.pread(file, _CHECKSUM * len(pages), self.offset + _CHECKSUM * pages.start)
                while rest and (count := os.preadv(file, [rest], at)):
                    at, rest = at + count, rest[count:]
            finally:
                os.close(file)
        except OSError:
            return False
        return sums == _checksums(wanted, self.seed + pages.start)


class FolderStore:
    """One of a folder's stores. `limit` is for them all, and by default half the free disk."""

    def __init__(self, folder: str, name: bytes, limit: int | None = None) -> None:
        os.makedirs(folder, exist_ok=True)
        self.folder = os.path.abspath(folder)
        self.limit = default_limit(folder) if limit is None else limit
        self.key = hashlib.blake2b(name, digest_size=16).hexdigest()
        self.failure: OSError | None = None
        """What stopped the filling, such as a full disk."""
        self._stem, self._salt = f"{self.folder}/batchwright-{self.key}", bytes.fromhex(self.key)
        self._index, self._number = f"{self._stem}.index", _new_number()
        self._room, self._spare, self._counted = 0, 0, -np.inf
        self._claim: int | None = None
        self._mark_in_use()

    @property
    def size(self) -> int:
        return sum(store.size for store in stores_in(self.folder) if store.key == self.key)

    def entries(self) -> int:
        return sum(store.entries() for store in stores_in(self.folder) if store.key == self.key)

    def clear(self) -> None:
        for store in stores_in(self.folder):
            if store.key == self.key:
                store.delete()
        self._counted = -np.inf
        self._mark_in_use()

    def room(self) -> int:
        if self._spare < 0 or time.monotonic() > self._counted + _RECOUNT_SECONDS:
            self._room = self.limit - _used(self.folder)
            self._spare, self._counted = max(self._room, 0) // _WRITERS, time.monotonic()
        return 0 if self.failure else self._room

    def holds(self, keys: Sequence[bytes]) -> NDArray[np.bool_]:
        """An estimate, since a record may prove damaged."""
        return np.array([record is not None for record in self.find(keys)], bool)

    def find(self, keys: Sequence[bytes]) -> list[Record | None]:
        records: list[Record | None] = [None] * len(keys)
        data_file = cache(lambda number: (path := self._data(number), _size_of(path)))
        with suppress(OSError), _opened(self._index) as index:
            for at, key in enumerate(keys):
                if entry := _look_up(index, self._tag(key))[1]:
                    _, number, offset, size = entry
                    path, end = data_file(number)
                    if offset + size < end:
                        records[at] = Record(path, offset, size, self._seed(key, size))
        return records

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """The value of each key that is here and intact."""

        def whole(record: Record) -> bytes | None:
            value = bytearray(record.size)
            return bytes(value) if record.read_into(value, 0, record.size) else None

        return [record and whole(record) for record in self.find(keys)]

    def put(self, keys: Sequence[bytes], values: Sequence[Any]) -> bool:
        """Store as many as fit, and say whether that was all. A value is any buffer of bytes."""
        if self.room() <= 0:
            return False
        entries = []
        try:
            os.makedirs(self.folder, exist_ok=True)  # It may have been deleted.
            with _opened(self._data(self._number), os.O_WRONLY | os.O_APPEND | os.O_CREAT) as data:
                for key, value in zip(keys, values, strict=True):
                    sums = _checksums(memoryview(value), self._seed(key, len(value)))
                    if (size := len(sums) + len(value)) + _ENTRY.size > self.room():
                        continue
                    if os.writev(data, [sums, value]) < size:
                        raise OSError("the disk is full")
                    self._room -= size + _ENTRY.size
                    self._spare -= size + _ENTRY.size
                    offset = os.lseek(data, 0, os.SEEK_CUR) - size
                    entries.append((self._tag(key), self._number, offset, len(value)))
            self._enter(entries)
        except FileNotFoundError:
            return False
        except OSError as error:
            self.failure = error
            return False
        return len(entries) == len(keys)

    @contextmanager
    def turn(self, key: bytes, waits: bool = True) -> Iterator[bool]:
        """Have one process at a time work on a key. False if it is another's turn."""
        with _locked(path := f"{self._stem}-{self._tag(key):016x}.lock", waits) as has_turn:
            yield has_turn
            if has_turn:
                with suppress(OSError):
                    os.unlink(path)

    def make_room(self, size: int) -> None:
        """Delete other stores, least recently used first. The lock only spares those in use."""
        others = [store for store in stores_in(self.folder) if store.key != self.key]
        used = sum(store.size for store in others)
        for store in sorted(others, key=lambda store: store.last_used):
            if used + size <= self.limit:
                break
            with suppress(OSError), ExitStack() as stack:
                with suppress(FileNotFoundError):
                    index = stack.enter_context(_opened(store.index_path, os.O_RDWR))
                    fcntl.flock(index, fcntl.LOCK_EX | fcntl.LOCK_NB)
                store.delete()
                used -= store.size
        self._counted = -np.inf

    def close(self) -> None:
        if self._claim is not None:
            with suppress(OSError):  # Forked workers of other pipelines have the file open too.
                fcntl.flock(self._claim, fcntl.LOCK_UN)
        self._claim = None

    def _mark_in_use(self) -> None:
        with suppress(OSError):  # A folder that cannot be written can still be read.
            self._claim = _open(self._index, os.O_RDWR | os.O_CREAT)
            weakref.finalize(self, os.close, self._claim)
            os.utime(self._claim)
            fcntl.flock(self._claim, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def _enter(self, entries: list[tuple[int, int, int, int]]) -> None:
        """Writers take turns so as not to pick the same free entry, which would only be a miss."""
        deadline = time.monotonic() + _INDEX_PATIENCE_SECONDS
        while entries:
            with _locked(f"{self._stem}.lock", waits=False) as has_turn:
                if has_turn or time.monotonic() > deadline:
                    with _opened(self._index, os.O_RDWR | os.O_CREAT) as index:
                        for entry in entries:
                            os.pwrite(index, _ENTRY.pack(*entry), _look_up(index, entry[0])[0])
                    return
            time.sleep(0.001)

    def _tag(self, key: bytes) -> int:
        return xxh3_64_intdigest(self._salt + key) or 1

    def _seed(self, key: bytes, size: int) -> int:
        return xxh3_64_intdigest(self._salt + key, size + 1) >> 1

    def _data(self, number: int) -> str:
        return f"{self._stem}-{number:016x}.cache"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_number": _new_number(), "_counted": -np.inf, "_claim": None}


class StoreFiles(NamedTuple):
    """The files of one store."""

    key: str
    index_path: str
    paths: list[str]
    size: int
    last_used: float

    def entries(self) -> int:
        """How many keys the index lists."""
        with suppress(FileNotFoundError):
            return int(np.count_nonzero(np.fromfile(self.index_path, "<u8")[:: _ENTRY.size // 8]))
        return 0

    def delete(self) -> None:
        for path in self.paths:
            with suppress(FileNotFoundError):
                os.unlink(path)


def stores_in(folder: str) -> list[StoreFiles]:
    """What Batchwright wrote in a folder, and nothing else."""
    found: defaultdict[str, dict[str, os.stat_result]] = defaultdict(dict)
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if (name := _FILE.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    found[name[1]][entry.path] = status
    return [
        StoreFiles(
            key,
            f"{folder}/batchwright-{key}.index",
            list(files),
            sum(status.st_size for status in files.values()),
            max(status.st_mtime for status in files.values()),
        )
        for key, files in sorted(found.items())
    ]


def default_limit(folder: str) -> int:
    os.makedirs(folder, exist_ok=True)
    return int(DISK_SHARE * (shutil.disk_usage(folder).free + _used(folder)))


def _look_up(index: int, tag: int) -> tuple[int, tuple[int, ...] | None]:
    """The place of a tag's entry and that entry, or else the free place where it belongs."""
    first, buckets = 0, _GROWTH
    while True:
        at = (first + tag % buckets) * _BUCKET.size
        bucket = os.pread(index, _BUCKET.size, at).ljust(_BUCKET.size, b"\0")
        tags = _BUCKET.unpack(bucket)
        if tag in tags:
            within = tags.index(tag) * _ENTRY.size
            return at + within, _ENTRY.unpack_from(bucket, within)
        if 0 in tags:
            return at + tags.index(0) * _ENTRY.size, None
        first, buckets = first + buckets, buckets * _GROWTH


def _pages(size: int) -> int:
    """An empty value has a page too, so that it has a checksum."""
    return -(-size // PAGE) or 1


def _checksums(pages: memoryview, first_seed: int) -> bytes:
    starts = enumerate(range(0, len(pages) or 1, PAGE), first_seed)
    return b"".join([xxh3_64_digest(pages[at : at + PAGE], seed) for seed, at in starts])


def _new_number() -> int:
    return int.from_bytes(os.urandom(8))


def _size_of(path: str) -> int:
    with suppress(OSError):
        return os.lstat(path).st_size
    return 0


def _used(folder: str) -> int:
    return sum(store.size for store in stores_in(folder))


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)


@contextmanager
def _opened(path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = _open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _locked(path: str, waits: bool) -> Iterator[bool]:
    """A lock only saves work, so where there are none it is everybody's turn."""
    with ExitStack() as stack:
        has_turn = True
        try:
            file = stack.enter_context(_opened(path, os.O_RDWR | os.O_CREAT))
            fcntl.flock(file, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A fork may have copied the file.
        except OSError as error:
            has_turn = not isinstance(error, BlockingIOError)
        yield has_turn
