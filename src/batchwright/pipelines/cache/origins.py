"""The data, files and stages that a cache's rows come from."""

import os
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from batchwright import storage
from batchwright.data.batches import take, to_values
from batchwright.data.column import Ragged, as_column, digest_of
from batchwright.data.encoded import Encoded
from batchwright.data.texts import Texts
from batchwright.pipelines.cache.key import NoKey, stage_key, value_key
from batchwright.pipelines.sampling.index import Integers
from batchwright.specs.stages import Stage

Words = NDArray[np.uint64]

KEY_WORDS, INODE_WORDS = 2, 3

_FORMAT = 1
_MOST_BYTES_COMPARED = 4 << 30
_NO_INODE = (0, 0, 0)


@dataclass
class Origins:
    """A result is known by `name` and its row's key. Both raise `NoKey` if they cannot tell."""

    columns: dict[str, Any]
    stages: Sequence[Stage]
    written: Sequence[set[str]]
    """The fields that each stage changes into text."""
    forms: dict[str, Any]
    context: Any
    """Plain data for whatever else all the rows depend on."""

    @cached_property
    def name(self) -> bytes:
        """What all rows have in common. Adding or changing a file leaves it as it is."""
        keys = list(map(stage_key, self.stages))
        common = [field for field in self._used if field not in self._own]
        places = [_place_of(column, root) for column, root in self._paths]
        described = _FORMAT, self.forms, self._own, self._digests(common), places
        return digest_of(ascii(described).encode(), value_key(self.context), *keys)

    def name_in_order(self) -> bytes:
        """It also tells which row has which number. Only a look tells whether a file changed."""
        held = [it for field in self._used if not isinstance(it := self.columns[field], Encoded)]
        size = sum(len(it) * len(_pickled(_values(it, np.arange(1)))) for it in held)
        if size > _MOST_BYTES_COMPARED:
            raise NoKey("the dataset's columns are too large to compare at each start")
        first = self.look(np.arange(1))  # In two containers, one path may be two folders.
        return digest_of(
            self.name, ascii(self._digests(self._own)).encode(), first[:, :KEY_WORDS].copy()
        )

    @property
    def width(self) -> int:
        return KEY_WORDS + INODE_WORDS * len(self._paths)

    def look(self, rows: Integers) -> Words:
        """For each row as it is now, its key and then the inode of each of its files."""
        words = np.zeros((len(rows), self.width), np.uint64)
        if not self._paths:
            words[:, 0], words[:, 1] = 2 * rows + 1, 1
            return words
        parts: list[Any] = [_values(self.columns[field], rows) for field in self._own]
        if len(self._own) < len(self._used):
            parts.append(rows.tolist())
        for at, (column, root) in enumerate(self._paths):
            found = storage.versions(_locations(column, root, rows))
            parts.append([it and f"{it.size} {it.mark} {it.nonce}" for it in found])
            inodes = words[:, KEY_WORDS + INODE_WORDS * at :][:, :INODE_WORDS]
            inodes[:] = [(it and it.inode) or _NO_INODE for it in found]
        keys = b"".join([xxh3_128_digest(_pickled(row)) for row in zip(*parts, strict=True)])
        words[:, :KEY_WORDS] = np.frombuffer(keys, np.uint64).reshape(-1, KEY_WORDS) | 1
        return words

    @cached_property
    def _used(self) -> list[str]:
        """The columns that the results may depend on."""
        uses = [inner.traits.uses for stage in self.stages for inner in stage.walk()]
        fields = {*self.forms, *(it for it, _ in self._files_read())}
        fields = fields.union(*(self.columns if it is None else it for it in uses))
        return [field for field in self.columns if field in fields]

    @cached_property
    def _own(self) -> list[str]:
        """Those of them that count in each row's key. Rows without a file go by their number."""
        plain = [it for it in self._used if not isinstance(self.columns[it], Encoded)]
        return plain if self._paths else []

    @cached_property
    def _paths(self) -> list[tuple[Any, str]]:
        return [
            (column, root)
            for field, root in sorted(set(self._files_read()))
            if isinstance(column := self.columns.get(field), Texts | Ragged)
        ]

    def _files_read(self) -> Iterator[tuple[str, str]]:
        """Each field that names a file that a stage reads, and the folder that it starts at."""
        encoded = {field for field, it in self.columns.items() if isinstance(it, Encoded)}
        for at, outer in enumerate(self.stages):
            for stage in outer.walk():
                for field in _fields_read(stage, encoded):
                    if any(field in each for each in self.written[: at + (stage is not outer)]):
                        raise NoKey(
                            f"{stage.name} reads {field!r}, which an earlier stage derives. "
                            "Put that path in a column of the dataset."
                        )
                    yield field, stage.root

    def _digests(self, fields: list[str]) -> list[tuple[str, bytes]]:
        try:
            return [(field, as_column(self.columns[field]).digest()) for field in fields]
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise _no_key(error) from error


def _fields_read(stage: Stage, encoded: set[str]) -> Sequence[str]:
    """Beside encoded bytes, whose digest covers their files, `path` only names the sample."""
    if stage.traits.reads is not None:
        return stage.traits.reads
    if (source := stage.source) is None:
        return [] if encoded else ["path"]
    return [] if source == "path" and stage.field in encoded else [source]


def _values(column: Any, rows: Integers) -> list[Any]:
    return to_values(take(column, rows))


def _locations(column: Any, root: str, rows: Integers) -> list[str]:
    """A row that holds its bytes names no file."""
    names = ["" if isinstance(it, bytes) else str(it) for it in _values(column, rows)]
    return [name and storage.join(root, name) for name in names] if root else names


def _place_of(column: Any, root: str) -> str:
    """The folder at which a column's relative names start."""
    folder = os.path.join(root, column.prefix if isinstance(column, Texts) else "")
    first = _locations(column, root, np.arange(1))[0]
    return folder if "://" in first or os.path.isabs(first) else os.path.abspath(folder)


def _pickled(value: Any) -> bytes:
    """It is only hashed. Equal values that give other bytes cost a miss, and nothing more."""
    try:
        return pickle.dumps(value, 5)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise _no_key(error) from error


def _no_key(error: Exception) -> NoKey:
    return NoKey(f"the dataset has a column that no key can describe ({error})")
