"""What each row's files were like when they were first looked at, by whichever process."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.errors import DataError
from batchwright.pipelines.cache.key import NoKey
from batchwright.pipelines.cache.origins import KEY_WORDS, Origins, Words
from batchwright.pipelines.sampling.index import Integers
from batchwright.pipelines.system.shared_memory import SharedFile

IN_DOUBT = 2
"""In place of a key, whose words are odd. 0 means that nobody has looked."""

_ROWS_AT_ONCE = 1 << 14


class Marks:
    """A row is marked before its files are read. So while its mark holds, no result is stale."""

    def __init__(self, origins: Origins, rows: int, file: SharedFile) -> None:
        self._origins, self._file, self._shape = origins, file, (rows, origins.width)
        self._words  # noqa: B018  It may fail, and should do so now.

    def of(self, rows: Integers) -> Words:
        if len(new := rows[self._words[rows, 0] == 0]):
            found = self._look(new)
            is_first = self._words[new, 0] == 0  # Or another process looked meanwhile.
            self._words[new[is_first], 1:] = found[is_first, 1:]
            self._words[new[is_first], 0] = found[is_first, 0]
            self._confirm(new, found)
        return self._words[rows]

    def look_again(self, rows: Integers) -> None:
        """Put in doubt those rows whose files have changed since they were marked."""
        self._confirm(rows, self._look(rows))

    def are_current(self) -> bool:
        """Whether every row that anybody has marked is still the same."""
        marked = np.flatnonzero(self._words[:, 0])
        blocks = np.array_split(marked, len(marked) // _ROWS_AT_ONCE + 1) if len(marked) else ()
        return all(
            (self._look(rows) == (known := self._words[rows])).all() and are_sure(known).all()
            for rows in blocks
        )

    def _confirm(self, rows: Integers, found: Words) -> None:
        differs = (self._words[rows, :KEY_WORDS] != found[:, :KEY_WORDS]).any(axis=1)
        self._words[rows[differs], 0] = IN_DOUBT

    def _look(self, rows: Integers) -> Words:
        with suppress(DataError, NoKey):  # The stage that reads the file will say what is wrong.
            return self._origins.look(rows)
        return np.full((len(rows), self._shape[1]), IN_DOUBT, np.uint64)

    @cached_property
    def _words(self) -> Words:
        rows, width = self._shape
        return self._file.map(8 * rows * width).view(np.uint64).reshape(rows, width)

    def __getstate__(self) -> dict[str, Any]:
        return {name: it for name, it in vars(self).items() if name != "_words"}


def are_sure(marks: Words) -> NDArray[np.bool_]:
    return np.asarray(marks[:, 0] != IN_DOUBT)
