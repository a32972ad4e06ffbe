"""Find each value in a Parquet column of bytes, so that one can be read without its row group.

pyarrow reads no less than a row group. Here a column chunk is seen as one run of plain bytes,
stored in pieces that decompress on their own. A value is a span of that run.
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Fetch = Callable[[int, int], Any]
"""Gives the stored bytes from a start in the file, up to a size."""
Integers = NDArray[np.int64]
Header = dict[int, Any]
"""By the field numbers of PageHeader in parquet.thrift: 1 type, 2 size, 3 stored size, 4 CRC."""

_CODECS = {"SNAPPY": "snappy", "ZSTD": "zstd", "GZIP": "gzip", "BROTLI": "brotli"}
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_SNAPPY_WINDOW = 1 << 16
_HEADER_BYTES = 1 << 10
_LENGTH = struct.Struct("<I")


class Piece(NamedTuple):
    offset: int
    stored_size: int
    size: int
    is_compressed: int


class ValueMap(NamedTuple):
    codec: str | None
    pieces: Integers
    """A row of `Piece` for each."""
    edges: Integers
    """Where each piece starts in the plain bytes."""
    spans: Integers
    """Each value's start in the plain bytes and its size, which is -1 for a null."""

    @classmethod
    def of(cls, compression: str, pieces: Integers, spans: Integers) -> "ValueMap":
        return cls(_CODECS.get(compression), pieces, pieces[:, 2].cumsum() - pieces[:, 2], spans)

    @classmethod
    def from_bytes(cls, data: bytes, compression: str, rows: int) -> "ValueMap":
        spans, pieces = np.split(np.frombuffer(data, np.int64), [2 * rows])
        return cls.of(compression, pieces.reshape(-1, len(Piece._fields)), spans.reshape(-1, 2))

    def to_bytes(self) -> bytes:
        return self.spans.tobytes() + self.pieces.tobytes()

    def read(self, rows: Integers, fetch: Fetch) -> list[bytes | None]:
        @lru_cache(maxsize=2)  # Neighbouring rows share pieces.
        def unpack(piece: Piece) -> memoryview:
            stored = fetch(piece.offset, piece.stored_size)
            if self.codec == "snappy":  # A piece has the elements, without the size before them.
                stored = _to_varint(piece.size) + stored
            return _decompress(stored, piece.size, self.codec)

        def value(start: int, size: int) -> bytes:
            parts, at = [], int(self.edges.searchsorted(start, "right")) - 1
            skip = start - int(self.edges[at])
            while size > 0:
                piece = Piece(*self.pieces[at].tolist())
                count = min(size, piece.size - skip)
                parts.append(
                    unpack(piece)[skip : skip + count]
                    if piece.is_compressed
                    else fetch(piece.offset + skip, count)
                )
                at, skip, size = at + 1, 0, size - count
            return b"".join(parts)

        return [value(*span) if span[1] >= 0 else None for span in self.spans[rows].tolist()]


def can_locate(compression: str, encodings: tuple[str, ...]) -> bool:
    return compression in (*_CODECS, "UNCOMPRESSED") and _ENCODINGS.issuperset(encodings)


def first_page_size(fetch: Fetch, start: int, size: int) -> int:
    return int(next(_headers(fetch, start, start + size))[0][2])


def has_usual_levels(fetch: Fetch, start: int, size: int, depth: int) -> bool:
    """Whether the first page of data marks its nulls in the way that `locate` reads."""
    header = next(it for it, _ in _headers(fetch, start, start + size) if it[1] != _DICTIONARY)
    return not depth or header[1] == _DATA_V2 or header[5][3] == _RLE


def divide(fetch: Fetch, start: int, size: int, least: int) -> list[tuple[int, int, int]]:
    """The start, size and row count of runs of pages that `locate` can take on their own."""
    runs = [[start, 0, 0]]
    for header, offset in _headers(fetch, start, start + size):
        count, encoding = _count_and_encoding(header) if header[1] != _DICTIONARY else (0, 1)
        if encoding and len(runs) > 1:  # It needs the dictionary, which comes first.
            runs = [[start, sum(run[1] for run in runs), sum(run[2] for run in runs)]]
        elif not encoding and runs[-1][1] >= least and runs[-1][2]:
            runs.append([sum(runs[-1][:2]), 0, 0])
        runs[-1][1:] = offset + header[3] - runs[-1][0], runs[-1][2] + count
    return [(first, length, rows) for first, length, rows in runs]


def locate(fetch: Fetch, start: int, size: int, compression: str, depth: int) -> ValueMap:
    """Go through a column chunk, a page at a time. `depth` is the definition level of a value."""
    codec, pieces, spans = _CODECS.get(compression), list[Piece](), list[Integers]()
    dictionary, plain_size = np.empty((0, 2), np.int64), 0
    for header, offset in _headers(fetch, start, start + size):
        stored = memoryview(fetch(offset, header[3]))
        if 4 in header and zlib.crc32(stored) != header[4] & 0xFFFFFFFF:
            raise ValueError("a page does not match its checksum")
        kind, page_size, page_codec = header[1], header[2], codec
        if kind == _DATA_V2:  # Its levels come first, and are never compressed.
            skip = header[8][5]
            _require(skip >= 0 and not header[8][6])
            levels, stored = stored[:skip], stored[skip:]
            offset, page_size = offset + skip, page_size - skip
            page_codec = codec if header[8].get(7, True) and page_size else None
        _require(page_codec != "snappy" or _varint(stored, 0)[0] == page_size)
        page, at = _decompress(stored, page_size, page_codec), 0
        _require(len(page) == page_size)
        if kind == _DICTIONARY:
            dictionary = _plain_spans(page, 0, header[7][1], plain_size)
        else:
            count, encoding = _count_and_encoding(header)
            if kind == _DATA:
                _require(not depth or header[5][3] == _RLE)
                at = 4 + _LENGTH.unpack_from(page)[0] if depth else 0
                levels = page[4:at]
            found = np.full((count, 2), -1)
            depths = _integers(levels, depth.bit_length(), count)
            _require(int(depths.max(initial=0)) <= depth)
            is_set = depths == depth
            present = int(is_set.sum())
            _require(kind == _DATA or header[8][2] == count - present)
            if encoding == _PLAIN:
                found[is_set] = _plain_spans(page, at, present, plain_size)
            elif present:
                found[is_set] = dictionary[_integers(page[at + 1 :], page[at], present)]
            spans.append(found)
        if page_codec == "snappy":
            pieces += _snappy_pieces(stored, offset)
        else:
            pieces.append(Piece(offset, len(stored), page_size, page_codec is not None))
        plain_size += page_size
    return ValueMap.of(compression, np.array(pieces, np.int64), np.concatenate(spans))


def _require(holds: bool) -> None:
    """No checksum covers a page's header, so all that it says is compared with the page."""
    if not holds:
        raise ValueError("a page does not match its header")


def _count_and_encoding(header: Header) -> tuple[int, int]:
    """Values that are not `_PLAIN` are places in the dictionary."""
    _require(header[1] in (_DATA, _DATA_V2))
    inner, key = (header[5], 2) if header[1] == _DATA else (header[8], 4)
    _require(inner[key] in (_PLAIN, _PLAIN_DICTIONARY, _RLE_DICTIONARY))
    return inner[1], inner[key]


def _headers(fetch: Fetch, at: int, end: int) -> Iterator[tuple[Header, int]]:
    """Each page's header, and where its contents start."""
    while at < end:
        window = _HEADER_BYTES
        while True:
            try:
                header, length = _thrift_struct(fetch(at, min(window, end - at)), 0)
                break
            except IndexError:  # Its statistics may hold two whole values.
                if window >= end - at:
                    raise
                window *= 8
        at += length
        if not 0 <= header[3] <= end - at:
            raise ValueError("a page runs past its column")
        yield header, at
        at += header[3]


def _decompress(stored: Any, size: int, codec: str | None) -> memoryview:
    return memoryview(pa.decompress(stored, size, codec) if codec else stored).cast("B")


def _plain_spans(page: memoryview, at: int, count: int, page_start: int) -> Integers:
    spans = []
    for _ in range(count):
        (size,) = _LENGTH.unpack_from(page, at)
        spans.append((page_start + at + 4, size))
        at += 4 + size
    _require(at <= len(page) and not any(page[at:]))  # fastparquet pads a page with zeros.
    return np.array(spans, np.int64).reshape(-1, 2)


def _integers(data: memoryview, width: int, count: int) -> Integers:
    """Parquet's mix of repeated and bit-packed runs."""
    values: Any
    numbers, at, done = np.zeros(count, np.int64), 0, 0
    while width and done < count:
        header, at = _varint(data, at)
        if header & 1:
            size, run = (header >> 1) * width, min((header >> 1) * 8, count - done)
            bits = np.unpackbits(np.frombuffer(data[at : at + size], np.uint8), bitorder="little")
            values = bits[: run * width].reshape(run, width) @ (1 << np.arange(width))
        else:
            size, run = (width + 7) // 8, header >> 1
            values = int.from_bytes(data[at : at + size], "little")
        numbers[done : done + run] = values
        at, done = at + size, done + run
    _require(not width or not any(data[at:]))
    return numbers


def _snappy_pieces(data: memoryview, offset: int) -> list[Piece]:
    """Cut a valid stream wherever no later copy reaches back, which is usually every 64 KiB."""
    at, made, end = _varint(data, 0)[1], 0, len(data)
    cuts, last = [(at, 0)], 0
    while at < end:
        if made - last >= _SNAPPY_WINDOW:
            cuts.append((at, last := made))
        tag = data[at]
        kind, size = tag & 3, (tag >> 2) + 1
        if kind == 0:
            if size > 60:
                extra = size - 60
                at, size = at + extra, int.from_bytes(data[at + 1 : at + 1 + extra], "little") + 1
            at += 1 + size
        else:
            if kind == 1:
                at, size, back = at + 2, (tag >> 2 & 7) + 4, tag >> 5 << 8 | data[at + 1]
            elif kind == 2:
                at, back = at + 3, data[at + 1] | data[at + 2] << 8
            else:
                at, back = at + 5, _LENGTH.unpack_from(data, at + 1)[0]
            while made - back < last:
                cuts.pop()
                last = cuts[-1][1]
        made += size
    return [
        Piece(offset + start, stop - start, after - before, True)
        for (start, before), (stop, after) in zip(cuts, [*cuts[1:], (end, made)], strict=True)
    ]


def _thrift_struct(data: Any, at: int) -> tuple[dict[int, Any], int]:
    """A struct in Thrift's compact form, of the types that page headers have."""
    fields: dict[int, Any] = {}
    number = 0
    while tag := data[at]:
        number, kind, at = number + (tag >> 4), tag & 15, at + 1
        _require(tag >> 4 > 0)
        if kind in (1, 2):
            fields[number] = kind == 1
        elif kind in (4, 5, 6):
            zigzag, at = _varint(data, at)
            fields[number] = zigzag >> 1 ^ -(zigzag & 1)
        elif kind == 8:
            size, at = _varint(data, at)
            at += size
        elif kind == 12:
            fields[number], at = _thrift_struct(data, at)
        else:
            raise ValueError("a page has no valid header")
    return fields, at + 1


def _varint(data: Any, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, at
    raise ValueError("a number has no end")


def _to_varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _to_varint(number >> 7)
    )
