"""The labels of a dataset object: found in its attributes, and checked against its samples."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from batchwright.data.batches import take
from batchwright.data.datasets.classes import (
    Labels,
    merge_classes,
    number_labels,
    renumber,
    require_one_kind,
)
from batchwright.data.datasets.table import Table
from batchwright.errors import BatchwrightError, DataError, PluginError

_ATTRIBUTES = ("labels", "targets", "_labels")  # torchvision uses all three.
_FIELDS = ("label", "target", "labels", "y")
_SAMPLES_COMPARED, _SAMPLES_TRIED = 4, 32


class _Attribute(NamedTuple):
    """One that holds a label for each sample."""

    name: str
    stored: Any
    """An integer or a name for each sample, as the dataset has it."""
    labels: Labels
    classes: list[str] | None

    def subset(self, rows: Labels) -> "_Attribute":
        stored = self.stored[rows]
        labels = stored if self.labels is self.stored else self.labels[rows]
        return self._replace(stored=stored, labels=labels)


def labelled(dataset: Any) -> "Table | Labelled":
    """Any dataset, with `labels` and `classes` that describe its samples or else are None."""
    return dataset if isinstance(dataset, Table | Labelled) else Labelled(dataset)


class Labelled:
    """A dataset object whose samples carry the numbers in `labels`."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.labels: Labels | None = None
        self.classes = _names(dataset)
        self.class_order = getattr(dataset, "class_order", "natural")
        self.part_field: str | None = getattr(dataset, "part_field", None)
        followers = getattr(dataset, "followers", None)
        self.followers: Mapping[str, Any] = followers if isinstance(followers, Mapping) else {}
        self.known_columns: dict[str, Any] = getattr(dataset, "known_columns", {})
        """Fields that are known without reading the samples."""
        self._rows: Labels | None = None
        self.problem: str | None = None
        """Why the labels that the dataset offers are not used."""
        self.checks_samples = False
        """Whether every sample that is read must agree with its stored label."""
        self._slot: int | str | None = None
        self._has_target = self._gives_numbers = False
        problems: list[str] = []
        for source in _sources(dataset, problems):
            try:
                self._slot = self._find_slot(source)
            except DataError as error:
                problems.append(str(error))
                self.classes = None
            else:
                self._source, self.labels, self.classes = source, source.labels, source.classes
                return
        self.problem = problems[0] if problems else None

    def __len__(self) -> int:
        return len(self.dataset if self._rows is None else self._rows)

    def __getitem__(self, row: int) -> Any:
        sample = self.dataset[row if self._rows is None else int(self._rows[row])]
        slot = self._slot
        if slot is None or self.labels is None:
            return sample
        if self.labels is self._source.stored and not self.checks_samples and self._gives_numbers:
            return sample
        own = _scalar(_parts(sample).get(slot))
        if not _agrees(self._source, row, own):
            if self.checks_samples:
                raise PluginError(_disagreement(self._source, row, own))
            return sample
        label = int(self.labels[row])
        if own == label:
            return sample
        if isinstance(sample, Mapping):
            return {**sample, slot: _like(sample[slot], label)}
        parts = [_like(part, label) if at == slot else part for at, part in enumerate(sample)]
        return getattr(sample, "_make", type(sample))(parts)

    def subset(self, rows: Labels) -> "Labelled":
        """Some rows, with the same classes."""
        some = copy(self)
        some._rows = rows if self._rows is None else self._rows[rows]
        some.known_columns = {field: take(it, rows) for field, it in self.known_columns.items()}
        if self.labels is not None:
            some._source = self._source.subset(rows)
            is_as_found = self.labels is self._source.labels
            some.labels = some._source.labels if is_as_found else self.labels[rows]
        return some

    def with_labels(self, labels: Labels, classes: Sequence[str]) -> "Labelled":
        other = copy(self)
        other.labels, other.classes, other.checks_samples = labels, list(classes), True
        return other

    def relabelled(self, classes: Sequence[str]) -> "Labelled":
        """The same samples, labelled by a longer or reordered list of classes."""
        if self.classes is None or self.classes == list(classes[: len(self.classes)]):
            other = copy(self)
            other.classes = None if self.classes is None else list(classes)
            return other
        if self.labels is None or (self._slot is None and self._has_target):
            raise DataError(
                "the datasets' `classes` differ, and the labels of one cannot be renumbered. Give "
                "it `labels`, and samples with an integer label; or give all the same `classes`."
            )
        return self.with_labels(renumber(self.labels, self.classes, classes), classes)

    def _readable(self, rows: list[int]) -> Iterator[tuple[int, Mapping[Any, Any]]]:
        for row in rows:
            with suppress(Exception):  # A broken sample is reported when it is drawn.
                yield row, _parts(self.dataset[row])

    def _find_slot(self, source: _Attribute) -> int | str | None:
        """Where a sample keeps its label, if it has one."""
        samples = dict(self._readable(_rows_to_compare(source.labels)))
        if not samples:  # Only a sample shows where its label is, which may have to change.
            spread = np.linspace(0, len(source.labels) - 1, _SAMPLES_TRIED).astype(int)
            samples = dict(islice(self._readable(spread.tolist()), 1))
        first = next(iter(samples.values()), {})
        self._has_target = not samples or "label" in first or list(first) == [0, 1]
        slots = ["label"] if "label" in first else [*_FIELDS, 1, *range(len(first))[::-1]]
        mismatches = []
        for slot in (slot for slot in slots if _scalar(first.get(slot)) is not None):
            found = {row: _scalar(parts.get(slot)) for row, parts in samples.items()}
            wrong = [(row, own) for row, own in found.items() if not _agrees(source, row, own)]
            if not wrong:
                self._gives_numbers = not any(isinstance(own, str) for own in found.values())
                return slot  # type: ignore[return-value]
            if slot == "label" or (isinstance(slot, int) and isinstance(wrong[0][1], int)):
                mismatches.append(wrong[0])
        if mismatches:
            raise DataError(_disagreement(source, *mismatches[0]))
        if source.stored.dtype.kind == "U" and len(source.classes or ()) == len(source.stored):
            raise DataError(
                f"the dataset's `{source.name}` are not classes, since no two are alike. "
                "Give it `labels` with one class per sample."
            )
        return None


def _sources(dataset: Any, problems: list[str]) -> Iterator[_Attribute]:
    """Everything that could be the labels, the likeliest first."""
    from torch.utils.data import ConcatDataset, Subset

    for attribute in _ATTRIBUTES:
        if (stored := _integers_or_names(getattr(dataset, attribute, None))) is None:
            continue
        try:
            if len(stored) != len(dataset):
                raise DataError(
                    f"there are {len(dataset)} samples but {len(stored)} labels. Give one for each."
                )
            yield _Attribute(attribute, stored, *number_labels(stored, _names(dataset)))
        except BatchwrightError as error:
            problems.append(f"the dataset's `{attribute}`: {error}")
    if isinstance(dataset, Subset):
        rows = np.asarray(dataset.indices, np.int64)
        for whole in _sources(dataset.dataset, problems):
            yield whole.subset(rows)
    elif isinstance(dataset, ConcatDataset):
        parts = [next(_sources(part, problems), None) for part in dataset.datasets]
        if None not in parts:
            yield _joined([part for part in parts if part is not None])


def _joined(parts: list[_Attribute]) -> _Attribute:
    if len({part.stored.dtype.kind == "U" for part in parts}) > 1:
        require_one_kind(parts, "part", "use the dataset `concat` with `classes: separate`")
    stored = np.concatenate([part.stored for part in parts])
    are_named = [not all(map(str.isdecimal, part.classes or ())) for part in parts]
    if any(part.classes is None for part in parts) or any(are_named) != all(are_named):
        return _Attribute(parts[0].name, stored, *number_labels(stored))
    classes = merge_classes(parts)
    labels = [renumber(part.labels, part.classes or [], classes) for part in parts]
    return _Attribute(parts[0].name, stored, np.concatenate(labels), classes)


def _names(dataset: Any) -> list[str] | None:
    """`classes` as a list of names, or as a mapping between names and labels either way round."""
    named = getattr(dataset, "classes", None)
    if isinstance(named, Mapping):
        for by_label in (named, {_scalar(label): name for name, label in named.items()}):
            if set(by_label) == set(range(len(named))):
                return [str(by_label[label]) for label in range(len(named))] or None
        return None
    is_list = hasattr(named, "__len__") and not isinstance(named, str | set | frozenset)
    return [str(_scalar(name) or name) for name in named] or None if is_list else None  # type: ignore[union-attr]


def _integers_or_names(given: Any) -> Any:
    try:
        stored = np.array(given.numpy(force=True) if hasattr(given, "detach") else given)
        stored = np.array(stored.tolist()) if stored.dtype.hasobject else stored
    except (ValueError, TypeError, RuntimeError):  # Ragged targets, such as boxes.
        return None
    stored = stored[:, 0] if stored.shape[1:] == (1,) else stored
    return stored if stored.ndim == 1 and stored.size and stored.dtype.kind in "iuU" else None


def _rows_to_compare(labels: Labels) -> list[int]:
    """The last sample of each of a few classes: late rows show a reordered dataset best."""
    from_end = np.unique(labels[::-1], return_index=True)[1]
    spread = np.linspace(0, len(from_end) - 1, _SAMPLES_COMPARED).astype(int)
    return sorted({len(labels) - 1 - int(back) for back in from_end[spread]})


def _parts(sample: Any) -> Mapping[Any, Any]:
    if isinstance(sample, Mapping):
        return sample
    return dict(enumerate(sample)) if isinstance(sample, tuple | list) else {}


def _scalar(value: Any) -> Any:
    if hasattr(value, "item") and getattr(value, "shape", None) in ((), (1,)):
        value = value.item()
    return value if isinstance(value, int | float | str) else None


def _like(old: Any, label: int) -> Any:
    """A label held as the old one was, such as in a tensor."""
    if hasattr(old, "new_full"):
        return old.new_full(old.shape, label)
    return np.full(old.shape, label) if isinstance(old, np.ndarray) else label


def _agrees(source: _Attribute, row: int, own: Any) -> bool:
    """A sample may give the stored value, or the name of that class, or a stored name's number."""
    stored, label = source.stored[row].item(), int(source.labels[row])
    if isinstance(own, str) and own != stored:
        return label >= 0 and source.classes is not None and source.classes[label] == own
    return bool(own == stored or (isinstance(stored, str) and own == label))


def _disagreement(source: _Attribute, row: int, own: Any) -> str:
    return (
        f"sample {row} has the label {own!r:.80}, and the dataset's `{source.name}` say "
        f"{source.stored[row].item()!r:.80}. Set `labels` to what the samples give."
    )
