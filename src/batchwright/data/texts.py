"""Many strings in two flat arrays: small, and shared with worker processes instead of copied."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.column import Column, Selection, digest_of

_BLOCK = 1 << 16
_FEW = 256
_LONGEST_VECTORISED = 64
_ERRORS = "surrogatepass"  # File names need not be valid Unicode.


@dataclass(frozen=True, slots=True, eq=False)
class Texts(Column):
    """A column of strings. Slicing and indexing by an array decode nothing."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    prefix: str = ""
    """Put before every string that is not an absolute path or a URL."""
    selections: tuple[NDArray[Any], ...] = ()
    """Indexing that has yet to be done, since most of it is never needed."""

    @classmethod
    def of(cls, strings: Iterable[str], prefix: str = "") -> "Texts":
        builder = TextsBuilder()
        remaining = iter(strings)
        while block := list(islice(remaining, _BLOCK)):
            builder.extend(block)
        return builder.build(prefix)

    @classmethod
    def concatenate(cls, parts: Sequence["Texts"]) -> "Texts":
        """Join columns. The folder that their prefixes share stays the prefix."""
        shared = shared_folder(part.prefix for part in parts)
        # Rows that share a stored string, as the rotations of a file do, go on sharing it.
        stored = [
            replace(part, selections=()) if len(part) >= len(part.offsets) else part
            for part in parts
        ]
        joined = cls.of((text.removeprefix(shared) for part in stored for text in part), shared)
        if len(joined) == sum(map(len, parts)):
            return joined
        starts = accumulate(map(len, stored), initial=0)
        rows = (
            start + (np.arange(len(part)) if kept is part else np.asarray(part.entries))
            for part, kept, start in zip(parts, stored, starts, strict=False)
        )
        return joined.take(np.concatenate(list(rows)))

    @property
    def entries(self) -> NDArray[Any] | None:
        """Which stored string each row is, unless they are simply all, in order."""
        return (
            reduce(lambda inner, outer: outer[inner], reversed(self.selections))
            if self.selections
            else None
        )

    def __len__(self) -> int:
        return len(self.selections[-1]) if self.selections else len(self.offsets) - 1

    def take(self, rows: Selection) -> "Texts":
        if isinstance(rows, slice) and self.selections:
            return Texts(
                self.data,
                self.offsets,
                self.prefix,
                (*self.selections[:-1], self.selections[-1][rows]),
            )
        return Texts(
            self.data, self.offsets, self.prefix, (*self.selections, self.row_numbers(rows))
        )

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _BLOCK):
            yield from self[start : start + _BLOCK].tolist()

    @classmethod
    def join(cls, parts: Sequence["Texts"]) -> "Texts":
        return cls.concatenate(parts)

    def digest(self) -> bytes:
        packed = Texts.of(replace(self, prefix="")) if self.selections else self
        return digest_of(self.prefix.encode("utf-8", _ERRORS), packed.data, packed.offsets)

    def values(self) -> list[str]:
        return self.tolist()

    def distinct(self) -> tuple[NDArray[np.int64], list[str]]:
        """The different strings, in no set order, and which of them each row has."""
        if (entries := self.entries) is not None and len(entries) >= len(self.offsets):
            used, places = _numbered(entries)
            codes, strings = replace(self, selections=(used,)).distinct()
            return codes[places], strings
        rows = np.arange(len(self)) if entries is None else entries
        starts = self.offsets[rows]
        sizes = self.offsets[rows + 1] - starts
        if (longest := int(sizes.max(initial=0))) > _LONGEST_VECTORISED:
            code_of: dict[str, int] = {}
            found = (code_of.setdefault(text, len(code_of)) for text in self)
            return np.fromiter(found, np.int64, len(self)), list(code_of)
        # Seven bytes at a time, with their count in the eighth, tell more and more rows apart.
        padded = np.concatenate([self.data, np.zeros(longest + 8, np.uint8)])
        words = np.ndarray(len(padded) - 7, "<i8", padded, strides=(1,))
        codes = np.zeros(len(self), np.int64)
        for at in range(0, longest, 7):
            counts = np.clip(sizes - at, 0, 7)
            kinds, more = _numbered(words[starts + at] & ((1 << 8 * counts) - 1) | counts << 56)
            codes = _numbered(codes * len(kinds) + more)[1] if at else more
        examples = np.empty(codes.max(initial=-1) + 1, np.int64)
        examples[codes] = np.arange(len(codes))
        return codes, self.take(examples).tolist()

    def tolist(self) -> list[str]:
        rows = np.arange(len(self)) if (entries := self.entries) is None else entries
        if self.selections and len(rows) > _FEW:  # A class's name, or a file, may be in many rows.
            kinds, places = _numbered(rows)
            if 2 * len(kinds) <= len(rows):
                decoded = np.array(self._decoded(kinds), object)
                return list(decoded[places])
        return self._decoded(rows)

    def _decoded(self, rows: NDArray[Any]) -> list[str]:
        data, prefix = self.data.data, self.prefix
        spans = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        texts = [str(data[start:stop], "utf-8", _ERRORS) for start, stop in spans]
        if not prefix:
            return texts
        return [text if text[:1] == "/" or "://" in text else prefix + text for text in texts]


def shared_folder(paths: Iterable[str]) -> str:
    """The deepest folder that holds them all. It ends in a slash unless it is ""."""
    start = os.path.commonprefix(list(paths))  # noqa: RUF071  `commonpath` would mangle a URL.
    return start[: start.rfind("/") + 1]


def _numbered(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """As `np.unique` with its inverse, but several times as fast where few values differ."""
    ordered = np.sort(values)
    kinds = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
    if len(kinds) > _BLOCK:
        return np.unique(values, return_inverse=True)
    return kinds, np.searchsorted(kinds, values)


class TextsBuilder:
    """Packs strings as they come, so that a long list never exists as Python objects."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._lengths = [np.zeros(1, np.int32)]

    def extend(self, strings: Sequence[str], start: str = "") -> None:
        """Add the strings, each with `start` before it."""
        text = start.join(["", *strings])
        sizes = map(
            len, strings if text.isascii() else (s.encode("utf-8", _ERRORS) for s in strings)
        )
        self._data += text.encode("utf-8", _ERRORS)
        self._lengths.append(np.fromiter(sizes, np.int32) + len(start.encode("utf-8", _ERRORS)))

    def build(self, prefix: str = "") -> Texts:
        offsets = np.cumsum(np.concatenate(self._lengths), dtype=np.int64)
        return Texts(np.frombuffer(self._data, np.uint8), offsets, prefix)
