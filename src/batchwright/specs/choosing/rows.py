"""Apply `where`, `classes` and `limit` to a dataset."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from batchwright.data.column import Integers
from batchwright.data.datasets.classes import UNLABELLED, labels_among, own_classes
from batchwright.data.datasets.columns import column_of
from batchwright.data.datasets.labelled import Labelled, labelled
from batchwright.data.datasets.table import Table
from batchwright.data.texts import Texts
from batchwright.errors import DataError, explain, some_of, suggest
from batchwright.specs.catalog import catalog
from batchwright.specs.choosing.conditions import Flags, meeting
from batchwright.specs.documents.document import Document, KeyPath
from batchwright.specs.randomness import stream_key
from batchwright.specs.spec import ChoiceSpec, PerClassSpec, fields_of
from batchwright.specs.stages import Stage
from batchwright.storage.split_files import read_class_names

Dataset = Table | Labelled


class PlacedError(DataError):
    """Its message starts with the place in the spec."""


class Chosen(NamedTuple):
    rows: Integers
    classes: list[str] | None
    """Those that `classes` stands for, in its order."""


@dataclass(frozen=True)
class RowChooser:
    """The keys that choose rows, in one part of a spec."""

    spec: ChoiceSpec
    places: dict[KeyPath, str]
    seed: Any

    @classmethod
    def at(cls, given: ChoiceSpec, document: Document, at: KeyPath) -> "RowChooser":
        spec = ChoiceSpec.model_construct(
            where=given.where, classes=given.classes, limit=given.limit
        )
        paths: list[KeyPath] = [(), ("classes",), ("limit",), *(("where", it) for it in spec.where)]
        places = {path: document.place((*at, *path)) for path in paths}
        return cls(spec, places, document.data.get("split_seed", 0))

    def __bool__(self) -> bool:
        return bool(self.spec.where or self.spec.classes or self.spec.limit)

    def matching(self, dataset: Dataset) -> Chosen:
        """The rows that `where` and `classes` allow."""
        kept, classes = np.ones(len(dataset), bool), None
        for field, condition in self.spec.where.items():
            with self._blaming("where", field):
                kept &= _meeting(dataset, field, condition)
                _require_some(kept)
        if (given := self.spec.classes) is not None:
            with self._blaming("classes"):
                labels, names = _labels_and_names(dataset)
                wanted = read_class_names(given) if isinstance(given, str) else given
                chosen = _labels_for(names, wanted, catalog.class_facts(names).groups)
                kept &= np.isin(labels, chosen)
                _require_some(kept)
                classes = [names[label] for label in chosen]
        return Chosen(np.flatnonzero(kept), classes)

    def limited(self, dataset: Dataset, rows: Integers) -> Integers:
        """A seeded sample of the rows. A higher limit keeps all that a lower one does."""
        if (limit := self.spec.limit) is None:
            return rows
        keys = random_keys(rows, self.seed, "limit")
        if isinstance(limit, PerClassSpec):
            with self._blaming("limit"):
                labels = _labels_and_names(dataset)[0][rows]
            return rows.compress(
                (_ranks(labels, keys)[0] < limit.per_class) | (labels == UNLABELLED)
            )
        labels = np.zeros_like(rows) if dataset.labels is None else dataset.labels[rows]
        ranks, sizes = _ranks(labels, keys)
        # Each class's turns are evenly spaced, so that any number of them is in proportion.
        turns = (ranks + random_keys(labels, self.seed, "limit by class") / 2.0**64) / sizes
        return rows[np.sort(np.argsort(turns)[:limit])]

    def apply(self, dataset: Dataset) -> tuple[Dataset, Integers]:
        """The chosen rows as a dataset, and where they were."""
        rows, classes = self.matching(dataset)
        rows = self.limited(dataset, rows)
        some = dataset if len(rows) == len(dataset) else dataset.subset(rows)
        if classes is not None and some.labels is not None:
            some = some.with_labels(labels_among(classes, some.labels, some.classes), classes)
        return some, rows

    @contextmanager
    def _blaming(self, *path: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A dataset object's own code may have run.
            raise PlacedError(f"{self.places[path]}: {explain(error)}") from error


class DatasetStage(Stage):
    """A dataset's component, with the keys that the spec gives beside its arguments."""

    choice: RowChooser
    classes_file: str | None = None
    """Holds the list for the component's own argument `classes`."""

    def __call__(self, /, **arguments: Any) -> Any:
        whole = self.whole(**arguments)
        return self.choice.apply(labelled(whole))[0] if self.choice else whole

    def with_arguments(self, **arguments: Any) -> "DatasetStage":
        changed = DatasetStage(self.func, **self.keywords | arguments)
        vars(changed).update(vars(self))
        return changed

    def whole(self, **arguments: Any) -> Any:
        if self.classes_file:
            arguments.setdefault("classes", read_class_names(self.classes_file))
        return super().__call__(**arguments)


def random_keys(numbers: Integers, seed: Any, stream: str) -> NDArray[np.uint64]:
    """A random key for each number, which does not depend on the others."""
    from batchwright.kernels.hashing import keys_for

    key = np.array([stream_key(seed, 0, stream)], np.uint64)
    keys: NDArray[np.uint64] = keys_for(key, numbers, np.zeros_like(numbers))
    return keys


def _ranks(labels: Integers, keys: NDArray[np.uint64]) -> tuple[Integers, Integers]:
    """Each row's place within its class in order of the keys, and the size of that class."""
    order = np.argsort(keys)
    # Narrow integers take NumPy's radix sort.
    narrow = labels.astype(np.int16) if np.abs(labels).max() < 1 << 15 else labels
    order = order[np.argsort(narrow[order], kind="stable")]
    starts = np.flatnonzero(np.diff(labels[order], prepend=labels.min() - 1))
    counts = np.diff(starts, append=len(order))
    ranks, sizes = np.empty_like(order), np.empty_like(order)
    ranks[order], sizes[order] = (
        np.arange(len(order)) - starts.repeat(counts),
        counts.repeat(counts),
    )
    return ranks, sizes


def _require_some(kept: Flags) -> None:
    if not kept.any():
        raise DataError("no row is left that meets this and the other conditions. Widen them.")


def _labels_and_names(dataset: Dataset) -> tuple[Integers, list[str]]:
    if dataset.labels is None:
        problem = getattr(dataset, "problem", None) or "the dataset has no such `labels`."
        raise DataError(f"this needs one class per sample, but {problem}")
    if isinstance(dataset, Labelled):
        dataset.checks_samples = True  # A wrong label would choose a wrong row, and say nothing.
    if dataset.classes is None:
        return own_classes(dataset.labels, None)
    return dataset.labels, dataset.classes


def _meeting(dataset: Dataset, field: str, condition: Any) -> Flags:
    if field != "label" or dataset.labels is None:
        return meeting(column_of(dataset, field), condition)
    labels, names = _labels_and_names(dataset)
    if not any(map(str.isdecimal, names)) and not _has_text(condition):
        return meeting(dataset.labels, condition)
    return meeting(Texts.of([str(UNLABELLED), *names])[labels + 1], condition, is_checked=True)


def _has_text(condition: Any) -> bool:
    parts = list(fields_of(condition).values()) if isinstance(condition, BaseModel) else condition
    return any(map(_has_text, parts)) if isinstance(parts, list) else isinstance(parts, str)


def _labels_for(
    classes: Sequence[str], wanted: Sequence[str], groups: Mapping[str, Sequence[str]]
) -> list[int]:
    """A name stands for its class, or else for a group, or for the classes below it."""
    own = {normalize("NFC", name): label for label, name in enumerate(classes)}
    found: dict[str, list[int]] = {}
    for name, label in own.items():
        while name := name.rpartition("/")[0]:
            found.setdefault(name, []).append(label)
    for name, members in groups.items():
        found[normalize("NFC", name)] = [own[normalize("NFC", member)] for member in members]
    if not any(map(str.isdecimal, own)):
        found = {str(label): [label] for label in own.values()} | found
    found |= {name: [label] for name, label in own.items()}
    wanted = [normalize("NFC", name) for name in wanted]
    if unknown := [name for name in wanted if name not in found]:
        raise DataError(
            f"the dataset has no class {some_of(list(map(repr, unknown)), 3)}. "
            f"{suggest(unknown[0], classes)}"
        )
    return list(dict.fromkeys(label for name in wanted for label in found[name]))
