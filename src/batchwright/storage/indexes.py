"""Keep what is worked out from large or many files, for the other ranks and for later runs."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache

from batchwright.data.column import digest_of
from batchwright.data.reading_pool import reading_pool
from batchwright.storage.backends import reads_side_by_side
from batchwright.storage.files import versions
from batchwright.storage.index_store import index_folder, index_store
from batchwright.storage.versioning import Version, file_versions, require_unchanged

_log = logging.getLogger("batchwright")

_REMOTE_FILES_AT_ONCE = 8
_PROGRESS_SECONDS = 2.0

Make = Callable[[str, Version], bytes]


def kept_indexes(
    locations: Sequence[str], kind: str, make: Make
) -> Iterator[tuple[Version, bytes]]:
    """Each file's version, and what `make` gives for it. That is called once for each version.

    `kind` must change with the format, and with any argument that `make` depends on. Processes
    that share the folder share the work. `make` may be called on several threads. Nothing is kept
    for a file whose version is not known.
    """
    indexes = [
        _KeptIndex(location, version, kind, make)
        for location, version in zip(locations, file_versions(locations), strict=True)
    ]
    if len(absent := [index for index in indexes if not index.is_kept()]) > 1:
        _make_all(absent)
    for index in indexes:
        data = index.load()
        yield index.version, index.make(waits=True) or b"" if data is None else data


def kept_summary(locations: Sequence[str], kind: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. It is called again only once one of the files changes, comes or goes.

    `kind` must change with the format, and with any argument that `make` depends on. The files may
    lie inside archives.
    """
    statuses, store = versions(locations), index_store()
    if store is None or any(it and it.nonce for it in statuses):
        return make()
    key = digest_of(ascii((kind, locations, statuses)).encode())
    if (data := store.get([key])[0]) is None:
        with store.turn(key):
            if (data := store.get([key])[0]) is None:
                store.put([key], [data := make()])
    return data


class _KeptIndex:
    def __init__(self, location: str, version: Version, kind: str, make: Make) -> None:
        self.location, self.version, self._make = location, version, make
        self._key = ascii((location, kind, *version)).encode()
        self._store = index_store() if version.is_known else None
        self._unsaved: bytes | None = None

    def is_kept(self) -> bool:
        return bool(self._store and self._store.holds([self._key])[0])

    def load(self) -> bytes | None:
        if self._store and self._unsaved is None:
            return self._store.get([self._key])[0]
        return self._unsaved

    def make(self, waits: bool) -> bytes | None:
        """None if another process is at it."""
        with self._store.turn(self._key, waits) if self._store else nullcontext(True) as has_turn:
            if not has_turn:
                return None
            if (data := self.load()) is None:
                data = self._make(self.location, self.version)
                require_unchanged(self.location, self.version)
                if not (self._store and self._store.put([self._key], [data])):
                    self._unsaved = data
                    _warn_once(index_folder() if self.version.is_known else None)
            return data


def _make_all(absent: list[_KeptIndex]) -> None:
    """Those that another process is making are passed over, and waited for when they are read."""
    threads = _REMOTE_FILES_AT_ONCE if reads_side_by_side(absent[0].location) else 1
    shown = time.monotonic()
    with reading_pool(threads) as pool:
        for done, _ in enumerate(pool.map(lambda it: it.make(waits=False) is None, absent), 1):
            if time.monotonic() - shown > _PROGRESS_SECONDS:
                shown = time.monotonic()
                print(f"batchwright: indexed {done:,} of {len(absent):,} files", file=sys.stderr)


@cache
def _warn_once(folder: str | None) -> None:
    if folder is None:
        _log.warning(
            "a server gives no ETag or settled time for its files, so each run indexes them anew."
        )
    else:
        _log.warning(
            "cannot keep indexes in %s, so each run makes them anew. Set BATCHWRIGHT_INDEX_DIR to "
            "a folder that can be written.",
            folder,
        )
