"""One set of operations over disks, object stores and archives."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray

from batchwright.data import activity
from batchwright.data.texts import Texts
from batchwright.errors import DataError
from batchwright.storage import disk, remote
from batchwright.storage.archives import Archive
from batchwright.storage.backends import backend_of, map_over, reading, unreadable
from batchwright.storage.status import Status

_ARCHIVE = re.compile(r"\.(?:zip|tar)(?=/|$)", re.IGNORECASE)
_HIDDEN = re.compile(r"/(?:\.|__MACOSX/|@eaDir/|(?i:thumbs\.db|desktop\.ini)$)")

_archives: dict[str, Archive | None] = {}  # None marks a folder that is named like an archive.
_checked: set[str] = set()  # Those compared with their files since `recheck_archives`.


def join(root: str, name: str) -> str:
    return name if name.startswith("/") or "://" in name else f"{root.rstrip('/')}/{name}"


def parent(location: str) -> str:
    return location.rpartition("/")[0] or "/"


def _is_hidden(relative_path: str) -> bool:
    """Whether this is litter from an operating system or an editor."""
    return _HIDDEN.search(f"/{relative_path}") is not None


def is_archive(location: str) -> bool:
    """Whether the name is that of a zip or tar file."""
    return location.lower().endswith((".zip", ".tar"))


def recheck_archives() -> None:
    """Have each archive indexed again at its next use, if its file has changed."""
    _checked.clear()


def _archive_of(location: str, recheck: bool = False) -> tuple[Archive, str] | None:
    """Find the archive that a location leads into, and the rest of the way."""
    for match in _ARCHIVE.finditer(location):
        file = location[: match.end()]
        if recheck or file not in _checked:
            known, backend = _archives.get(file), backend_of(location)
            if not backend.is_file(file):
                _archives[file] = None
            elif known is None or not known.is_current(same_run=file in _checked):
                _archives[file] = Archive(file, backend)
            _checked.add(file)
        if archive := _archives[file]:
            return archive, location[match.end() + 1 :].strip("/")
    return None


def read_bytes(location: str) -> bytes:
    activity.note_sample(location)
    try:
        if inside := _archive_of(location):
            return inside[0].read(inside[1])
        return backend_of(location).read(location)  # type: ignore[no-any-return]
    except OSError as error:
        raise unreadable(location, error) from error


def read_each(locations: Sequence[str]) -> Iterator[bytes]:
    """Read files in order, many at a time where they are remote."""
    return map_over(read_bytes, locations)


def read_text(location: str, encoding: str | None = None) -> str:
    """Read UTF-8, UTF-16 with a byte-order mark, or else Windows-1252, unless told the encoding."""
    data = read_bytes(location)
    try:
        text = data.decode(encoding) if encoding else _decode_usual(data)
    except LookupError:
        raise DataError(
            f"cannot read {location}: {encoding!r} is not a text encoding. Set `encoding` to the "
            "name of a Python codec, such as utf-8, shift_jis or gb18030."
        ) from None
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise DataError(
            f"{location} is not {encoding or 'readable'} text. Save it as UTF-8, or, for a list or "
            "a table, set `encoding` to the one that it has."
        )
    return text.removeprefix("\ufeff")


def _decode_usual(data: bytes) -> str | None:
    from bs4 import UnicodeDammit

    if data in (b"", BOM_UTF8):  # It would take an empty result for a failure.
        return ""
    usual = ["utf-8", "windows-1252"]
    found = UnicodeDammit(data, user_encodings=usual)
    # Past those it goes on to guess, and a guess could mislabel the data.
    allowed = [mark] if (mark := found.detector.sniffed_encoding) else usual
    is_sure = found.original_encoding in allowed and not found.contains_replacement_characters
    return found.unicode_markup if is_sure else None


def exists(location: str) -> bool:
    """Whether there is a file or a folder."""
    with reading(location):
        if inside := _archive_of(location, recheck=True):
            archive, name = inside
            return (
                not name
                or archive.find(name) is not None
                or any(member.startswith(f"{name}/") for member in archive.members)
            )
        return bool(
            backend_of(location).is_folder(location) or backend_of(location).is_file(location)
        )


def list_folders(root: str, endings: tuple[str, ...] = ("",)) -> dict[str, list[str]]:
    """The visible files below a folder or in an archive, by folder, all in sorted order.

    A folder is relative to `root`, and ends in a slash unless it is "". `endings` are lower-case.
    """
    if remote.is_http(root) and not _ARCHIVE.search(root):
        raise DataError(
            f"cannot list {root}: HTTP has no dependable listing of a folder. Name the files in a "
            "`list_file` or `csv` dataset, or serve them as one .zip or .tar."
        )
    if not exists(root):
        raise DataError(f"{root} does not exist. Check the path.")
    with reading(root):
        if inside := _archive_of(root):
            prefix = f"{inside[1]}/".lstrip("/")
            folders = _by_folder(
                n[len(prefix) :] for n in inside[0].members if n.startswith(prefix)
            )
        elif backend_of(root).is_folder(root):
            folders = _by_folder(remote.walk(root)) if "://" in root else disk.walk(root)
        else:
            raise DataError(
                f"{root} is not a folder, a .zip or an uncompressed .tar. If it is another kind "
                "of archive, unpack it."
            )
    wanted = ((f, _wanted(folders[f], endings)) for f in sorted(folders) if not _is_hidden(f))
    return {folder: sorted(names) for folder, names in wanted if names}


def _by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for path in paths:
        cut = path.rfind("/") + 1
        folders.setdefault(path[:cut], []).append(path[cut:])
    return folders


def _wanted(names: list[str], endings: tuple[str, ...]) -> list[str]:
    """Most folders hold one kind of file and no litter, which one search over them all shows."""
    joined = f"/{'/'.join(names)}/"
    ending = os.path.splitext(names[0])[1] if names else ""
    is_one_kind = ending.lower() in endings and joined.count(f"{ending}/") == len(names)
    if is_one_kind and "/." not in joined and ending.lower() not in (".db", ".ini"):
        return names
    return [name for name in names if name.lower().endswith(endings) and not _is_hidden(name)]


def missing(paths: Texts) -> NDArray[np.int64]:
    """The rows whose file does not exist. Lists each folder once rather than asking per file."""
    folders: set[str] = set()

    def hashed(path: str) -> int:
        folders.add(path[: path.rfind("/") + 1])
        return hash(path)

    wanted = np.fromiter(map(hashed, paths), np.int64, len(paths))
    homes = {_home(folder) for folder in folders}
    present = [
        np.fromiter(map(hash, files), np.int64) for files in map_over(_files_in, sorted(homes))
    ]
    known = np.sort(np.concatenate([[0], *present]))
    absent = np.flatnonzero(known[np.searchsorted(known, wanted) % len(known)] != wanted)
    is_there = np.fromiter(map_over(_is_unlisted_file, list(paths[absent])), bool, len(absent))
    return np.asarray(absent[~is_there], np.int64)


def _is_unlisted_file(location: str) -> bool:
    """A file may answer to another case or Unicode form, or lie in a folder that has no listing."""
    with reading(location):
        if inside := _archive_of(location):
            return inside[0].find(inside[1]) is not None
        is_listed_in_full = "://" in location and not remote.is_http(location)
        return not is_listed_in_full and bool(backend_of(location).is_file(location))


def _home(folder: str) -> str:
    """The archive that holds a folder, or else the folder."""
    with reading(folder):
        inside = _archive_of(folder)
    return folder.rstrip("/").removesuffix(inside[1]).rstrip("/") + "/" if inside else folder


def _files_in(home: str) -> list[str]:
    with reading(home), suppress(FileNotFoundError, NotADirectoryError, UnicodeEncodeError):
        inside = _archive_of(home, recheck=True)
        return [
            home + name
            for name in (inside[0].members if inside else backend_of(home).names_in(home))
        ]
    return []


def identities(paths: Texts, hard_links: bool = False) -> NDArray[np.int64]:
    """A number per row, equal where rows name one file, even through symbolic links."""
    inodes: list[int] = []

    @cache
    def resolve(folder: str) -> tuple[str, dict[str, str]]:
        if "://" in folder:
            return folder, {}
        links = {}
        with suppress(OSError), os.scandir(folder) as listing:
            entries = list(listing)
            links = {entry.name: os.path.realpath(entry) for entry in entries if entry.is_symlink()}
            inodes.extend(map(os.DirEntry.inode, entries) if hard_links else ())
        return os.path.realpath(folder), links

    def identity(path: str) -> int:
        folder, _, name = path.rpartition("/")
        real, links = resolve(folder)
        return hash(links.get(name) or f"{real}/{name}")

    found = np.fromiter(map(identity, paths), np.int64, len(paths))
    if len(set(inodes)) < len(inodes):  # A listing gives them for nothing; a `stat` makes sure.
        for row, path in enumerate(paths):
            with suppress(OSError):
                if (status := os.stat(path)).st_nlink > 1 and status.st_ino:
                    found[row] = hash((status.st_dev, status.st_ino))
    return found


def versions(locations: Sequence[str]) -> list[Status | None]:
    """For each file, a mark that changes when it or its archive does; None if it is absent."""

    def holder(location: str) -> str:
        try:
            inside = _archive_of(location)
        except OSError as error:
            raise unreadable(location, error) from error
        return inside[0].location if inside else location

    def mark(file: str) -> Status | None:
        try:
            return backend_of(file).status(file)  # type: ignore[no-any-return]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise unreadable(file, error) from error

    holders = list(map(holder, locations))
    files = list(dict.fromkeys(holders))
    marks = dict(zip(files, map_over(mark, files), strict=True))
    return [marks[file] for file in holders]
