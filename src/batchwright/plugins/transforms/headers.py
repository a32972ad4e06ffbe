"""Take the metadata out of an image file, so that no fault in it can stop the decoder."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_XMP_ORIENTATION = re.compile(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])\b""")
_MOST_TEXT_BYTES = 1 << 24

JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
_JPEG_SEGMENT = re.compile(rb"\xff([^\0\x01\xd0-\xd8\xff])(..)", re.DOTALL)
_JPEG_SCAN, _JPEG_JFIF, _JPEG_EXIF_OR_XMP, _JPEG_ADOBE = 0xDA, 0xE0, 0xE1, 0xEE
_PNG_CHUNK = struct.Struct(">I4s")
_PNG_DEPTH = 24  # The byte of the header with the bits per sample.
_PGM_HEADER = re.compile(rb"P[25](?:(?:\s|#.*+)++(\d++)){3}")  # Width, height, level of white.
_AVIF_EXIF_ITEM = re.compile(rb"(infe\x02.{7})Exif", re.DOTALL)

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEPTH, _PHOTOMETRIC, _ORIENTATION, _SAMPLE_FORMAT, _XMP = 258, 262, 274, 339, 700
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _SIGNED = 0, 1, 2
_TIFF_INTEGERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}
# The tags that say where the pixels are and how they are coded.
_PIXEL_TAGS = frozenset(
    {*range(254, 260), 262, 266, 273, 277, 278, 279, 284, 292, 293, 317, 320, *range(322, 326)}
    | {332, 338, 339, 347, *range(512, 533), 0xBC01}
)


class Bare(NamedTuple):
    """A file without its metadata, and what must be known to show its pixels."""

    data: bytes
    orientation: int | None = None
    depth: int | None = None
    """Bits per sample, where the decoder may widen them."""
    is_signed: bool = False
    is_inverted: bool = False


def strip(data: bytes) -> Bare:
    if data.startswith(JPEG_START):
        return _strip_jpeg(data)
    if data.startswith(PNG_START):
        return _strip_png(data)
    if data.startswith(TIFF_STARTS):
        with suppress(struct.error, OverflowError):
            return _strip_tiff(data)
    if data[4:8] == b"ftyp":  # AVIF has boxes of its own for orientation.
        return Bare(_AVIF_EXIF_ITEM.sub(rb"\1skip", data, count=1))
    return Bare(data)


def orientation(exif: bytes, xmp: bytes) -> int | None:
    """Pillow's reader gives up at the first bad tag, and this one looks at no other tag."""
    if exif:
        with suppress(struct.error, OverflowError):
            tags = _Tags(exif.removeprefix(b"Exif\0\0").removeprefix(b"Exif\0\0"))
            if (found := tags.integer(_ORIENTATION)) in range(1, 9):
                return found
    return int(match[1]) if xmp and (match := _XMP_ORIENTATION.search(xmp)) else None


def pgm_white(data: bytes) -> int | None:
    return int(header[1]) if (header := _PGM_HEADER.match(data)) else None


def jpeg_orientation(data: bytes) -> int | None:
    exif = xmp = b""
    for marker, start, end in _jpeg_segments(data):
        if marker == _JPEG_EXIF_OR_XMP:
            if data.startswith(b"Exif\0", start + 4):
                exif += data[start + 10 : end]
            else:
                xmp += data[start + 4 : end]
    return orientation(exif, xmp)


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment before the pixels."""
    end = len(JPEG_START)
    while (found := _JPEG_SEGMENT.search(data, end)) and found[1][0] != _JPEG_SCAN:
        end = found.end(1) + max(int.from_bytes(found[2]), 2)
        yield found[1][0], found.start(), end


def _strip_jpeg(data: bytes) -> Bare:
    kept, end = [JPEG_START], len(JPEG_START)
    for marker, start, end in _jpeg_segments(data):
        names_colours = marker in (_JPEG_JFIF, _JPEG_ADOBE) and end - start >= 16
        if marker < _JPEG_JFIF or names_colours:
            kept.append(data[start:end])
    return Bare(b"".join([*kept, data[end:]]), jpeg_orientation(data))


def png_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The kind of each chunk, and the start and end of its contents."""
    at, last = len(PNG_START), len(data) - _PNG_CHUNK.size
    while at <= last:
        size, kind = _PNG_CHUNK.unpack_from(data, at)
        if kind == b"IEND" or not kind.isalpha():
            return
        yield kind, at + 8, at + 8 + size
        at += size + 12


def _strip_png(data: bytes) -> Bare:
    kept, rest, exif, xmp = [PNG_START], len(PNG_START), b"", b""
    for kind, start, end in png_chunks(data):
        rest = end + 4
        if kind[:1].isupper() or kind == b"tRNS":
            kept.append(data[start - 8 : rest])
        elif kind == b"eXIf":
            exif = data[start:end]
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            keyword, _, text = data[start:end].partition(b"\0")
            with suppress(ValueError, IndexError, zlib.error):
                if keyword == b"XML:com.adobe.xmp":
                    xmp = _png_text(kind, text)
                elif keyword == b"Raw profile type exif":  # ImageMagick's: a name, a size, hex.
                    exif = bytes.fromhex(_png_text(kind, text).split(None, 2)[2].decode())
    depth = int.from_bytes(data[_PNG_DEPTH : _PNG_DEPTH + 1])
    return Bare(b"".join([*kept, data[rest:]]), orientation(exif, xmp), depth)


def _png_text(kind: bytes, text: bytes) -> bytes:
    is_deflated = kind == b"zTXt" or (kind == b"iTXt" and text[0] != 0)
    if kind != b"tEXt":
        text = text[1:] if kind == b"zTXt" else text[2:].split(b"\0", 2)[2]
    return zlib.decompressobj().decompress(text, _MOST_TEXT_BYTES) if is_deflated else text


def _strip_tiff(data: bytes) -> Bare:
    """Also leaves turning and inverting to us: Pillow turns unasked, and inverts only to 8 bits."""
    tags = _Tags(data)
    kept = {tag: entry for tag, entry in tags.entries.items() if tag in _PIXEL_TAGS}
    if is_inverted := tags.integer(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        kept[_PHOTOMETRIC] = tags.short_entry(_PHOTOMETRIC, _BLACK_IS_ZERO)
    turn = tags.integer(_ORIENTATION)
    return Bare(
        tags.file_with(list(kept.values())),
        turn if turn in range(1, 9) else orientation(b"", tags.text(_XMP)),
        tags.integer(_DEPTH),
        tags.integer(_SAMPLE_FORMAT) == _SIGNED,
        is_inverted,
    )


class _Tags:
    """The first directory of a TIFF or BigTIFF file, which is also the form of an EXIF block."""

    def __init__(self, data: bytes) -> None:
        self._data, self._order = data, "<" if data.startswith(b"II") else ">"
        count, word = "QQ" if b"+" in data[2:4] else "HI"
        self._count, self._word = (struct.Struct(self._order + code) for code in (count, word))
        self._entry = struct.Struct(f"{self._order}HH{word}{self._word.size}s")
        (self._start,) = self._word.unpack_from(data, self._word.size)
        (length,) = self._count.unpack_from(data, self._start)
        first, size = self._start + self._count.size, self._entry.size
        table = data[first : first + size * min(length, 0xFFFF, (len(data) - first) // size)]
        self.entries = {entry[0]: entry for entry in self._entry.iter_unpack(table)}

    def integer(self, tag: int) -> int | None:
        """The value of a tag that holds one integer."""
        _, kind, count, value = self.entries.get(tag, (tag, 0, 0, b""))
        if count != 1 or kind not in _TIFF_INTEGERS:
            return None
        return int(struct.unpack_from(self._order + _TIFF_INTEGERS[kind], value)[0])

    def text(self, tag: int) -> bytes:
        if tag not in self.entries:
            return b""
        _, _, count, value = self.entries[tag]
        (start,) = self._word.unpack(value)
        return self._data[start : start + count]

    def short_entry(self, tag: int, value: int) -> tuple[int, int, int, bytes]:
        return tag, 3, 1, struct.pack(f"{self._order}H", value)

    def file_with(self, entries: list[tuple[int, int, int, bytes]]) -> bytes:
        """The file with a shorter directory in the same place, and none after it."""
        rows = b"".join(self._entry.pack(*entry) for entry in entries)
        table = self._count.pack(len(entries)) + rows + self._word.pack(0)
        whole = memoryview(self._data)
        return b"".join([whole[: self._start], table, whole[self._start + len(table) :]])
