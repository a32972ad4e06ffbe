"""Files on a mounted file system."""

import glob
import os
from collections import deque
from contextlib import suppress
from itertools import filterfalse
from operator import attrgetter

from batchwright.storage.status import Status

_name = attrgetter("name")


def read(path: str, start: int = 0, size: int = -1) -> bytes:
    """Each system call gives up the GIL, and a file object would make twice as many."""
    file = os.open(path, os.O_RDONLY)
    try:
        if size < 0 and not (size := os.fstat(file).st_size):  # A pipe has no size.
            with open(file, "rb", closefd=False) as stream:
                return stream.read()
        data = os.pread(file, size, start)
        while len(data) < size and (more := os.pread(file, size - len(data), start + len(data))):
            data += more
        return data
    finally:
        os.close(file)


def read_end(path: str, size: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        file.seek(-size, os.SEEK_END)
        return file.read(size)


def status(path: str) -> Status:
    it = os.stat(path)
    attributes = hash((it.st_mode, it.st_uid, it.st_gid, it.st_nlink)) % 2**64
    return Status(it.st_size, str(it.st_mtime_ns), "", (it.st_ino, it.st_ctime_ns, attributes))


def is_file(path: str) -> bool:
    return os.path.isfile(path)


def is_folder(path: str) -> bool:
    return os.path.isdir(path)


def matching(pattern: str) -> list[str]:
    return [path for path in glob.glob(pattern, recursive=True) if not os.path.isdir(path)]


def names_in(folder: str) -> list[str]:
    with suppress(PermissionError), os.scandir(folder) as entries:
        return [entry.name for entry in entries if entry.is_file()]
    return []


def walk(root: str) -> dict[str, list[str]]:
    """The names of the files in each folder below `root`. A folder is entered only once."""
    found: dict[str, list[str]] = {}
    seen: set[tuple[int, int]] = set()
    pending, real_root = deque([""]), f"{os.path.realpath(root)}/"
    while pending:
        prefix = pending.popleft()
        status = os.stat(f"{root}/{prefix}")
        if (status.st_dev, status.st_ino) in seen:
            continue
        seen.add((status.st_dev, status.st_ino))
        with os.scandir(f"{root}/{prefix}") as listing:
            entries = list(listing)
        folders = sorted(filter(os.DirEntry.is_dir, entries), key=_name)
        # A broken link counts as a file, so that it fails rather than vanishes.
        found[prefix] = list(
            map(_name, filterfalse(os.DirEntry.is_dir, entries) if folders else entries)
        )
        for folder in (folder for folder in folders if not folder.name.startswith(".")):
            # Links wait until last, so that a folder is known by its own name where it has one.
            if not folder.is_symlink():
                pending.appendleft(f"{prefix}{folder.name}/")
            elif not real_root.startswith(os.path.join(os.path.realpath(folder), "")):
                pending.append(f"{prefix}{folder.name}/")
    return found
