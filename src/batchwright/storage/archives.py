"""Random access to the members of zip and uncompressed tar files."""

import io
import posixpath
import struct
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import IO, Any, NamedTuple

from batchwright.errors import DataError
from batchwright.memory import require_memory
from batchwright.storage.backends import status_of
from batchwright.storage.ranges import RangedFile

LARGEST_MEMBER = 1 << 31

_ZIP_HEADER = struct.Struct("<26xHH")
_ZIP_ENCRYPTED, _ZIP_UTF8 = 1, 1 << 11
_LIKELY_HEADER_BYTES = 512
_TAR_END = 2 * tarfile.BLOCKSIZE
_MOST_ZEROS = _TAR_END + 2 * tarfile.RECORDSIZE  # `tar -A` pads a tar that was padded already.
_SMALL_MEMBER = 1 << 20
_WALKED_AT_ONCE = 8 << 20


class _ZipMember(NamedTuple):
    offset: int
    stored_size: int
    size: int
    method: int
    checksum: int


class _TarMember(NamedTuple):
    offset: int
    header_size: int
    size: int
    header_checksum: int
    runs: list[tuple[int, int]] | None
    """The start and size of each stored part of a sparse file. The rest of it is zeros."""


class Archive:
    """An index of the members. It keeps no file open, so threads and forks can share it.

    Each read is checked against the index, so a repacked file cannot give another member's bytes.
    """

    def __init__(self, location: str, backend: ModuleType) -> None:
        self.location, self._backend = location, backend
        self.status = status_of(location)
        raw = RangedFile(location, self.status.size)
        try:
            with io.BufferedReader(raw, 1 << 20 if "://" in location else 1 << 13) as file:
                is_zip = location.lower().endswith(".zip")
                found = _index_zip(file) if is_zip else _index_tar(file)
        except (zipfile.BadZipFile, tarfile.TarError, ValueError, NotImplementedError) as error:
            raise DataError(
                f"{location} is not a whole zip or uncompressed tar file: {error}. "
                "Fetch it again, or unpack it."
            ) from error
        self.members = {
            posixpath.normpath(name.replace("\\", "/")).lstrip("/"): member
            for name, member in found.items()
        }

    def is_current(self, same_run: bool) -> bool:
        """An archive that has no real mark can pass only within the run that indexed it."""
        now = status_of(self.location)
        return self.status == (now._replace(nonce=self.status.nonce) if same_run else now)

    def find(self, name: str) -> _ZipMember | _TarMember | None:
        """macOS stores an accent apart from its letter, where a typed name has them as one."""
        return (
            self.members.get(name)
            or self.members.get(unicodedata.normalize("NFD", name))
            or self.members.get(unicodedata.normalize("NFC", name))
        )

    def read(self, name: str) -> bytes:
        if (member := self.find(name)) is None:
            raise FileNotFoundError("no such file in the archive")
        if member.size > LARGEST_MEMBER:
            raise OSError(f"it unpacks to {member.size:,} bytes; the limit is {LARGEST_MEMBER:,}")
        if member.size > _SMALL_MEMBER:  # Its pieces are held while they are joined.
            what = f"unpacking {self.location}/{name}"
            require_memory(2 * member.size, what, "Remove that file from the archive.")
        data = self._unzip(member) if isinstance(member, _ZipMember) else self._untar(member)
        if data is not None:
            return data
        if not self.is_current(same_run=True):
            raise DataError(
                f"cannot read {self.location}/{name}: the archive has changed since it was "
                "opened. Build the pipeline again, and repack only between runs."
            )
        raise OSError("the archive is damaged (wrong checksum)")

    def _unzip(self, member: _ZipMember) -> bytes | None:
        block = self._range(member.offset, _LIKELY_HEADER_BYTES + member.stored_size)
        try:
            start = _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(block))
            data = block[start : start + member.stored_size]
            if start > _LIKELY_HEADER_BYTES:
                data = self._range(member.offset + start, member.stored_size)
            if member.method == zipfile.ZIP_DEFLATED:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, member.size + 1)
        except (struct.error, zlib.error):
            return None
        return data if zlib.crc32(data) == member.checksum else None

    def _untar(self, member: _TarMember) -> bytes | None:
        at, runs = member.header_size, member.runs
        size = at + (member.size if runs is None else sum(length for _, length in runs))
        block = self._range(member.offset, size)
        if len(block) != size or zlib.crc32(block[:at]) != member.header_checksum:
            return None
        if runs is None:
            return block[at:]
        whole = bytearray(member.size)
        for start, length in runs:
            whole[start : start + length] = block[at : at + length]
            at += length
        return bytes(whole)

    def _range(self, start: int, size: int) -> bytes:
        size = max(min(size, self.status.size - start), 0)
        data: bytes = self._backend.read(self.location, start, size)
        return data


def _index_zip(file: Any) -> dict[str, _ZipMember]:
    members = {}
    for info in zipfile.ZipFile(file).infolist():
        name, method = info.filename, info.compress_type
        if not name.isascii() and not info.flag_bits & _ZIP_UTF8:
            with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without saying so.
                name = name.encode("cp437").decode()
        if info.flag_bits & _ZIP_ENCRYPTED or method not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            raise zipfile.BadZipFile(f"{name} is encrypted, or neither stored nor deflated")
        if not name.endswith(("/", "\\")):
            members[name] = _ZipMember(
                info.header_offset, info.compress_size, info.file_size, method, info.CRC
            )
    return members


def _index_tar(file: Any) -> dict[str, _TarMember]:
    members = {}
    for name, info in _tar_files(file):
        file.seek(info.offset)
        header = file.read(info.offset_data - info.offset)
        runs: Any = info.sparse
        members[name] = _TarMember(info.offset, len(header), info.size, zlib.crc32(header), runs)
    return members


def walk_tar(location: str, size: int) -> Iterator[tuple[str, tarfile.TarInfo, IO[bytes]]]:
    """Each file in an uncompressed tar: its name, where it lies, and the tar to read it from."""
    try:
        with io.BufferedReader(RangedFile(location, size), _WALKED_AT_ONCE) as file:
            for name, info in _tar_files(file):
                yield name, info, file
    except (tarfile.TarError, ValueError) as error:
        raise DataError(
            f"{location} is not a whole, uncompressed tar file: {error}. Fetch it again, or "
            "decompress it."
        ) from error


def _tar_files(file: Any) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """A hard link comes with the entry of the file that it names."""
    earlier: dict[str, tarfile.TarInfo] = {}
    start: int | None = 0
    while start is not None:
        file.seek(start)
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for info in archive:
                if info.isfile() or (info.islnk() and info.linkname in earlier):
                    earlier[info.name] = info if info.isfile() else earlier[info.linkname]
                    yield info.name, earlier[info.name]
                elif not info.isdir():
                    raise tarfile.TarError(f"{info.name} is a link; pack with `tar --dereference`")
            start = _next_tar(file, archive.offset)


def _next_tar(file: Any, end: int) -> int | None:
    """Where a tar starts that was joined to the one that stops at `end`.

    tarfile stops at any header that it cannot read, which would lose the rest.
    """
    file.seek(end)
    rest = file.read(_MOST_ZEROS)
    zeros = len(rest) - len(rest.lstrip(b"\0"))
    if zeros == _MOST_ZEROS:
        raise tarfile.TarError(f"it has more zeros from byte {end:,} than tar ends a file with")
    if zeros == len(rest) < _TAR_END:
        raise tarfile.TarError(f"it is cut short at byte {end + len(rest):,}")
    if zeros < _TAR_END:
        raise tarfile.TarError(f"the header at byte {end:,} is damaged")
    return end + zeros - zeros % tarfile.BLOCKSIZE if zeros < len(rest) else None
