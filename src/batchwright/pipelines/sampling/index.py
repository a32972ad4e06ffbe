"""One split's view of a dataset: its rows, labels and classes, known without decoding anything."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright import storage
from batchwright.data.batches import take, to_values
from batchwright.data.datasets.classes import UNLABELLED, own_classes, renumber
from batchwright.data.datasets.columns import column_of
from batchwright.data.datasets.labelled import labelled
from batchwright.data.datasets.table import Table
from batchwright.data.encoded import Encoded
from batchwright.data.texts import Texts
from batchwright.data.times import ZonedTimes
from batchwright.errors import DataError, some_of
from batchwright.specs.catalog import catalog

Integers = NDArray[np.int64]

_ROWS_IN_DIGEST = 64


class Index:
    """Items are numbered within the split; rows are numbered within the whole dataset."""

    def __init__(self, dataset: Any, rows: Integers | None = None) -> None:
        self.dataset, self.rows = labelled(dataset), rows
        self.classes, self.class_order = self.dataset.classes, self.dataset.class_order
        labels = self.dataset.labels
        self.labels = labels if labels is None or rows is None else labels[rows]
        self._origin: Index | None = None

    def with_own_classes(self, classes: list[str] | None = None) -> "Index":
        """The same samples, numbered by a list that has their classes; by default just those."""
        assert self.labels is not None
        labels, present = own_classes(self.labels, self.classes)
        if (classes := classes or present) == self.classes:
            return self
        labels = renumber(labels, present, classes)
        every = np.full(len(self.dataset), UNLABELLED)
        every[self.all_rows()] = labels
        index = Index(self.dataset.with_labels(every, classes), self.rows)
        index._origin = self
        return index

    def __len__(self) -> int:
        return len(self.dataset if self.rows is None else self.rows)

    @property
    def table(self) -> Table | None:
        return self.dataset if isinstance(self.dataset, Table) else None

    @property
    def paths(self) -> Texts | None:
        """The file of every row of the dataset."""
        column = self.table.columns.get("path") if self.table else None
        return column if isinstance(column, Texts) else None

    @cached_property
    def files(self) -> Integers | None:
        """A number for every row of the dataset, equal where rows name one file."""
        return None if self.paths is None else _identities(self.paths)

    @cached_property
    def is_remote(self) -> bool:
        return "://" in self.name_of(0) or any(it.is_remote for it in self.encoded)

    @property
    def encoded(self) -> list[Encoded]:
        """The columns whose bytes are read late, with `image` first."""
        columns = self.table.columns if self.table else {}
        fields = sorted(columns, key=lambda field: field != "image")
        return [columns[field] for field in fields if isinstance(columns[field], Encoded)]

    def blocks(self) -> Integers | None:
        """The block, such as a row group or a part of a shard, that each item lies in."""
        return self.encoded[0].blocks_of(self.all_rows()) if self.encoded else None

    def rows_of(self, items: Integers) -> Integers:
        return items if self.rows is None else self.rows[items]

    def all_rows(self) -> Integers:
        return np.arange(len(self)) if self.rows is None else self.rows

    def name_of(self, row: int) -> str:
        paths = self.paths
        return f"sample {row}" if paths is None else paths[row : row + 1].tolist()[0]

    @cached_property
    def read_column(self) -> Callable[[str], NDArray[Any]]:
        """Gives one field of every item. It is one object, by which a sampler may keep results."""
        return partial(_as_array, self.dataset, self.rows)

    @cached_property
    def by_class(self) -> "Classes":
        assert self.labels is not None
        return Classes(self.all_rows(), *own_classes(self.labels, self.classes))

    def listings(self, hard_links: bool = False) -> Integers:
        """A number for each item, equal where one file is listed again for the same variant."""
        assert self.paths is not None
        files = _identities(self.paths, hard_links) if hard_links else self.files
        assert files is not None
        numbers: Integers = np.unique(files[self.all_rows()], return_inverse=True)[1]
        if self.labels is None or not self.classes:
            return numbers
        variants = catalog.class_facts(self.classes).variants
        names = [*(variants.get(name, "") for name in self.classes), ""]  # The last is for -1.
        return numbers + len(self) * np.unique(names, return_inverse=True)[1][self.labels]

    def keep_each_file_once(self) -> None:
        """Leave a file in `by_class` only where it is first listed, once for each variant."""
        if self.paths is None or self.labels is None or self.classes is None:
            return
        items = np.flatnonzero(self.labels != UNLABELLED)
        firsts = np.unique(self.listings(hard_links=True)[items], return_index=True)[1]
        items = items[np.sort(firsts)]
        self.by_class = Classes(self.rows_of(items), self.labels[items], self.classes)
        if emptied := self.by_class.names[self.by_class.sizes == 0].tolist():
            raise DataError(
                f"every file of the class {some_of(emptied)} is also in another class, so support "
                "and query could share one. List each file under one class."
            )

    @property
    def origin(self) -> "Index":
        """This index before it was given its own classes."""
        return self if self._origin is None else self._origin.origin

    def digest(self) -> str:
        """Tells other data apart, yet is the same wherever the data's folder is.

        Saved states hold it, so a change to what goes into it needs a migration.
        """
        origin = self.origin
        return checksum(
            self.rows, origin.labels, contents(origin.table.columns) if origin.table else []
        )


class Classes:
    """The classes that have samples, as the items of an episode."""

    def __init__(self, rows: Integers, labels: Integers, classes: list[str]) -> None:
        known = labels != UNLABELLED
        self.rows = rows[known][np.argsort(labels[known], kind="stable")]
        self.sizes = np.bincount(labels[known], minlength=len(classes))
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.names = np.array(classes, object)
        self.packed_names = Texts.of(classes)

    def __len__(self) -> int:
        return len(self.sizes)


def _as_array(dataset: Any, rows: Integers | None, field: str) -> NDArray[Any]:
    if not isinstance(column := column_of(dataset, field, rows), Texts):
        return np.array(column)
    codes, texts = column.distinct()
    return np.array(texts)[codes]


def _identities(paths: Texts, hard_links: bool = False) -> Integers:
    files, entries = storage.identities(replace(paths, selections=()), hard_links), paths.entries
    return files if entries is None else files[entries]


def contents(columns: Mapping[str, Any]) -> Iterator[Any]:
    """What stands for a table in its checksum: its paths, or else some of its rows."""
    late = [
        np.frombuffer(it.checksum(), np.uint8) for it in columns.values() if isinstance(it, Encoded)
    ]
    if isinstance(paths := columns.get("path"), Texts):
        if paths.selections:
            paths = Texts.of(replace(paths, prefix=""))
        yield from (paths.data, paths.offsets.astype("<i8", copy=False))
    else:
        for _, column in sorted(columns.items()):
            if not isinstance(column, Encoded):
                yield from _some_rows(column.instants if isinstance(column, ZonedTimes) else column)
    yield from late


def _some_rows(column: Any) -> Iterator[NDArray[Any]]:
    spread = np.linspace(0, len(column) - 1, _ROWS_IN_DIGEST).astype(int)
    # Arrays go one at a time, since each may be as large as a batch.
    are_arrays = isinstance(to_values(take(column, spread[:1]))[0], np.ndarray)
    for rows in spread[:, None] if are_arrays else [spread]:
        yield from _arrays_in(to_values(take(column, rows)))


def checksum(rows: Integers | None, labels: Integers | None, values: Iterable[Any]) -> str:
    numbers = [it.astype("<i8", copy=False) for it in (rows, labels) if it is not None]
    total = 0
    for part in chain(numbers, values):
        total = zlib.crc32(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def _arrays_in(value: Any) -> Iterator[NDArray[Any]]:
    """The numbers and text in a value. Other objects differ from one process to the next."""
    try:
        array = np.array(value) if isinstance(value, list) else np.asarray(value)
    except ValueError:  # Its parts differ in shape.
        array = np.array(None)
    if not array.dtype.hasobject:
        yield array
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays_in(part)
