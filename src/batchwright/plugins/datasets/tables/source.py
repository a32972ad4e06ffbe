"""What the table reader needs from a format, and how a column is found by its name."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import batchwright as bw
from batchwright.storage.lines import plain_name

Integers = NDArray[np.int64]

PATH_NAMES = (
    *("path", "filepath", "image_path", "img_path"),
    *("filename", "file", "image_name", "image", "img"),
)


class StoredLabels(NamedTuple):
    """The labels in a column, before they are numbered."""

    values: list[Any]
    """As text, in the order in which they first occur, and mostly once each."""
    codes: Integers
    """Which of those each label is."""
    rows: Integers | None = None
    """The row that each label is in, where a row has a list of them."""
    classes: list[str] | None = None
    """The names, in order, that the format stores."""
    are_numbered: bool = False
    """Whether `values` are instead places in `classes`."""


class TableSource(ABC):
    """Rows in one part, or in one for each file. A column is known by its position."""

    headings: list[str]
    """Empty text for a column that has none."""
    parts: Sequence[str]
    """Their names."""
    edges: Integers
    """The row at which each part starts, and the count of rows. Set by `load` at the latest."""
    numbers: Integers
    """Each row's number in its part, as an error gives it. Set with `edges`."""
    has_files = True
    """Whether the parts are files, from whose folders relative paths start."""
    image_option = "image_column"

    @abstractmethod
    def usual_image(self) -> int | None:
        """The column of images or their paths, if the spec names none."""

    @abstractmethod
    def usual_label(self, image: int | None) -> int | None:
        """The column of labels, if the spec names none."""

    def object_classes(self, columns: Iterable[int]) -> list[str] | None:
        """The stored names for the labels of each sample's objects."""
        return None

    @abstractmethod
    def fields(self, keep: list[str] | None, used: Container[int | None]) -> dict[str, int]:
        """The other columns to deliver, by the name that each gets."""

    @abstractmethod
    def load(self, image: int | None, labels: list[int], others: Iterable[int]) -> None:
        """Read these columns. It is called once, before the methods below."""

    @abstractmethod
    def images(self, at: int, root: str | None) -> dict[str, Any]:
        """The field `path`, and `image` if the table holds the bytes."""

    @abstractmethod
    def labels(self, at: int, are_lists: bool) -> StoredLabels: ...

    @abstractmethod
    def targets(self, at: int) -> NDArray[np.float32]:
        """A column of labels as numbers."""

    @abstractmethod
    def field(self, at: int, root: str | None) -> Any:
        """A column as `bw.Table` takes it."""

    def close(self) -> None:  # noqa: B027  Most have nothing to release.
        """Release what `load` took, beyond the columns that were given out."""

    def find(self, choices: Iterable[str], among: Container[int] | None = None) -> int | None:
        """The first of these columns that exists. Letter case and punctuation need not match."""
        for choice in choices:
            alike = self._by_plain_name.get(plain_name(choice), [])
            alike = [at for at in alike if among is None or at in among]
            found = [at for at in alike if self.headings[at] == choice] or alike
            if len(found) > 1:
                raise bw.DataError(f"{self.parts[0]} has two columns named {choice!r}. Rename one.")
            if found:
                return found[0]
        return None

    def require(self, choice: str | int, option: str) -> int:
        positions = range(len(self.headings))
        found = self.find([choice]) if isinstance(choice, str) else choice
        if found is None or found not in positions:
            advice = bw.suggest(choice, self.headings if any(self.headings) else positions)
            raise bw.DataError(f"{self.parts[0]} has no column {choice!r} for `{option}`. {advice}")
        return found

    def unclear(self, columns: list[int], what: str, option: str) -> bw.DataError:
        choices = [self.headings[at] or at for at in columns]
        return bw.DataError(
            f"{self.parts[0]}: cannot tell which column holds the {what}. Set `{option}` to one "
            f"of {bw.some_of(choices, 20)}, or to false."
        )

    def place(self, row: int) -> str:
        return f"{self.parts[int(self.edges.searchsorted(row, 'right')) - 1]}:{self.numbers[row]}"

    def identities(self, name: str) -> tuple[Sequence[str], Integers]:
        """A name for each part and a number for each row, which together name a column's value."""
        return self.parts, self.numbers

    @cached_property
    def _by_plain_name(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, heading in enumerate(self.headings):
            positions.setdefault(plain_name(heading), []).append(at)
        return positions
