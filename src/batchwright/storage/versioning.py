"""Tell whether a file is the one that was seen before, in this run or in an earlier one."""

import zlib
from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from batchwright.data.column import digest_of
from batchwright.errors import DataError
from batchwright.storage import disk, remote
from batchwright.storage.backends import reading, status_of, statuses_of
from batchwright.storage.files import versions
from batchwright.storage.index_store import index_store
from batchwright.storage.status import Status

_END_BYTES = 1 << 16
_FILES_AT_ONCE = 1 << 16
_MIRROR_LOOKS = 64
_UNKNOWN = "unknown "


class Version(NamedTuple):
    size: int
    mark: str
    """It changes with the contents. Where the server gives no mark, it is new each time."""

    @property
    def is_known(self) -> bool:
        return not self.mark.startswith(_UNKNOWN)


def version(location: str) -> Version:
    """Of a file that is not inside an archive."""
    return _version(location, status_of(location))


def file_versions(locations: Sequence[str]) -> list[Version]:
    return list(map(_version, locations, statuses_of(locations)))


def digest_of_files(locations: Iterable[str]) -> bytes:
    """Bytes that are the same in a later run only if all these files are known to be."""
    digest, inodes, remaining = b"", array("Q"), iter(locations)
    while some := list(islice(remaining, _FILES_AT_ONCE)):
        found = [status or Status(-1, "absent") for status in versions(some)]
        marks = [(status.size, status.mark, status.nonce) for status in found]
        digest = digest_of(digest, ascii((some, marks)).encode())
        inodes.extend(word for status in found for word in status.inode or ())
    return digest + (_last_rewrite(digest, np.reshape(inodes, (-1, 3))) if inodes else b"")


def require_unchanged(location: str, known: Version) -> None:
    status = status_of(location)
    old, new = known.mark.partition("|")[2], _mark(location, status)
    if status.size != known.size or (old != new and not _is_mirrored(location, old, new)):
        raise DataError(
            f"{location} has changed since it was opened. Build the pipeline again, and rewrite "
            "files only between runs."
        )


def _version(location: str, status: Status) -> Version:
    """The part of the mark before the bar only tells runs apart."""
    mark = _mark(location, status)
    if status.inode:
        history = _last_rewrite(ascii((location, status.size, mark)).encode(), [status.inode]).hex()
    else:
        history = status.nonce and _UNKNOWN + status.nonce
    return Version(status.size, f"{history}|{mark}")


@lru_cache(maxsize=4096)
def _mark(location: str, status: Status) -> str:
    """A program can set a file's time back. Parquet and zip files end in a list of their parts."""
    if not status.inode:
        return status.mark
    with reading(location):
        end = disk.read_end(location.removeprefix("file://"), min(status.size, _END_BYTES))
    return f"{status.mark} {zlib.crc32(end)}"


@lru_cache(maxsize=4096)
def _is_mirrored(location: str, old: str, new: str) -> bool:
    """Machines behind one HTTP name may each have a mark of their own: then `old` comes back."""
    marks = (status_of(location).mark for _ in range(_MIRROR_LOOKS))
    return remote.is_http(location) and old in marks


def _last_rewrite(name: bytes, inodes: Any) -> bytes:
    """Bytes that change if one of these files was rewritten and given its old size and time.

    That moves the inode's time of change. So does a new mode, owner or hard link, and only a note
    of the last look, kept under `name`, tells those apart. Without the note, all count as rewrites.
    """
    now, store, key = np.array(inodes, np.uint64), index_store(), b"inodes " + digest_of(name)
    result = digest_of(now[:, 1].tobytes())
    if store and (note := store.get([key])[0]):
        before = np.frombuffer(note[len(result) :], np.uint64).reshape(now.shape)
        if np.array_equal(before[:, 1], now[:, 1]):
            return note[: len(result)]
        if are_unwritten(before, now):
            result = note[: len(result)]
    if store:
        store.put([key], [result + now.tobytes()])
    return result


def are_unwritten(before: Any, now: Any) -> bool:
    """Whether these inodes, a row for each, have changed in nothing but mode, owner or links."""
    is_same_inode, is_untouched, has_same_attributes = (before == now).T
    return bool((is_untouched | (is_same_inode & ~has_same_attributes)).all())
