"""A dataset kept as columns, which the planner can read a whole batch at a time."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import Batch, Sample, holds_pixels, take, to_samples
from batchwright.data.column import Column, Ragged
from batchwright.data.datasets.classes import (
    ClassOrder,
    Labels,
    number_labels,
    positions_in,
    renumber,
)
from batchwright.data.images import Images
from batchwright.data.lists import LabelLists
from batchwright.data.numbers import exact_array
from batchwright.data.stacks import ArrayRows
from batchwright.data.texts import Texts
from batchwright.errors import DataError

_MOST_BYTES_COPIED = 256 << 20


class Table:
    """Equally long columns: arrays, `Column`s such as `Texts`, or lists, which get packed.

    Reading a table has no side effect, so what is loaded from it can be cached. A column `path`
    names each sample's file. A column `label` of integers indexes `classes`; one of names is
    numbered. In both, -1 means that the sample has no class.

    `find_column` gives `where` and `split_by` a column that is no field, or raises a `DataError`.
    In a table that joins several datasets, `part_field` is the field that tells them apart.
    `followers` gives the kind of each field that follows the image, such as `Boxes()`. One on a
    column of files applies to the field that they are loaded into.

    `notes` say what was mended or left out in reading, for `check` to show. `class_ids` has the
    number that the files give each class, by its name.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        classes: Sequence[str] | None = None,
        class_order: ClassOrder = "natural",
        *,
        find_column: Callable[[str], Any] | None = None,
        part_field: str | None = None,
        followers: Mapping[str, Any] | None = None,
        notes: Sequence[str] = (),
        class_ids: Mapping[str, int] | None = None,
    ) -> None:
        self.find_column, self.part_field = find_column, part_field
        self.followers = dict(followers or {})
        self.notes, self.class_ids = list(notes), dict(class_ids or {})
        self.columns = {field: _pack(column) for field, column in columns.items()}
        self.classes = None if classes is None else list(classes)
        self.class_order = class_order
        lengths = {field: len(column) for field, column in self.columns.items()}
        if len(set(lengths.values())) != 1:
            raise DataError(f"every field needs one entry per sample, but the counts are {lengths}")
        self.labels: Labels | None = None
        label = self.columns.get("label")
        if isinstance(label, Texts):
            self.labels, self.classes = number_labels(label, classes, class_order)
            self.columns["label"] = self.labels
        elif isinstance(label, np.ndarray) and label.ndim == 1 and label.dtype.kind in "iu":
            self.labels, self.classes = number_labels(label, classes)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"find_column": None}  # It may hold all of the table's source.

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, index: int) -> Sample:
        sample: Sample = to_samples(self.take(np.array([range(len(self))[index]])))[0]
        return sample

    def take(self, rows: NDArray[Any]) -> Batch:
        return {field: take(column, rows) for field, column in self.columns.items()}

    def subset(self, rows: NDArray[Any]) -> "Table":
        """Some rows, with the same classes."""
        columns = {field: _rows_of(column, rows) for field, column in self.columns.items()}
        find = self.find_column and partial(_find_rows, self.find_column, rows)
        return self._with(columns, self.classes, find)

    def with_labels(self, labels: NDArray[Any], classes: Sequence[str]) -> "Table":
        if self._label_lists and self.classes != list(classes):
            raise DataError(
                "the table's samples and its objects share their classes, so these cannot be "
                "chosen for the samples alone. Keep the samples' labels in another field."
            )
        return self._with({**self.columns, "label": labels}, classes, self.find_column)

    @property
    def _label_lists(self) -> dict[str, LabelLists]:
        return {field: it for field, it in self.columns.items() if isinstance(it, LabelLists)}

    def _with(
        self, columns: Mapping[str, Any], classes: Sequence[str] | None, find: Any
    ) -> "Table":
        return Table(
            columns,
            classes,
            self.class_order,
            find_column=find,
            part_field=self.part_field,
            followers=self.followers,
            notes=self.notes,
            class_ids=self.class_ids,
        )

    def relabelled(self, classes: Sequence[str]) -> "Table":
        """The same samples, labelled by a longer or reordered list of classes."""
        if self.classes is None or self.classes == list(classes):
            return self
        changed: dict[str, Any] = {
            field: replace(it, entries=renumber(it.entries, self.classes, classes))
            for field, it in self._label_lists.items()
        }
        old = None if "label" in changed else self.columns.get("label")
        if old is not None and old.ndim == 1:
            new = renumber(old.astype(np.int64, copy=False), self.classes, classes)
            changed["label"] = new.astype(old.dtype) if self.labels is None else new
        elif old is not None:  # One column per class.
            changed["label"] = np.zeros((len(old), len(classes)), old.dtype)
            changed["label"][:, positions_in(classes, self.classes)] = old
        if not changed:
            raise DataError(
                "the datasets' classes differ, and the labels of their objects cannot be "
                "renumbered. Give them all the same classes."
            )
        return self._with(self.columns | changed, classes, self.find_column)


def _rows_of(column: Any, rows: NDArray[Any]) -> Any:
    """A large array is not copied: it may be a mapped file that is larger than memory."""
    is_wide = isinstance(column, np.ndarray) and column.ndim > 1
    if is_wide and column[0].nbytes * len(rows) > _MOST_BYTES_COPIED:
        return ArrayRows(column, rows)
    return take(column, rows)


def _find_rows(find_column: Callable[[str], Any], rows: NDArray[Any], name: str) -> Any:
    return take(find_column(name), rows)


def _pack(column: Any) -> Any:
    if isinstance(column, Column):
        return column
    if hasattr(column, "__array__"):
        column = np.asarray(column)
        if column.dtype.kind not in "OU" or column.ndim > 1:
            return column
    values = list(column)
    if values and all(isinstance(value, str) for value in values):
        return Texts.of(values)
    if not any(isinstance(value, bytes | str) for value in values):
        with suppress(ValueError):  # Their shapes differ.
            if (array := exact_array(values)).dtype != object:
                return array
    return Images.of(values) if holds_pixels(values) else Ragged(values)
