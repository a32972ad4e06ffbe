"""Put datasets end to end, with one numbering of their classes."""

from bisect import bisect_right
from collections.abc import Container, Mapping
from functools import partial
from itertools import accumulate
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

import batchwright as bw
from batchwright.plugins.datasets.combining.unifying import with_one_kind_of_image

Parts = list[bw.NestedDataset] | dict[str, bw.NestedDataset]


@bw.dataset
def concat(
    *,
    datasets: Annotated[Parts, Field(min_length=1)],
    classes: Literal["separate"] | None = None,
    keep: list[str] | None = None,
) -> Any:
    """Datasets end to end. Each sample's `source` is its part's name, or its place in a list.

    Classes of one name get one label; with `classes: separate` they become `source/name`.
    Samples of a part without labels get -1. Files, arrays and shards mix, and `load_images` loads
    them all. Where the parts' other fields differ, `keep` lists those to deliver.
    """
    openers = dict(datasets if isinstance(datasets, dict) else enumerate(datasets))
    parts: dict[Any, Any] = {
        name: bw.labelled(open_dataset()) for name, open_dataset in openers.items()
    }
    parts, names = _with_one_numbering(parts, classes == "separate")
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts.values()])
    source = bw.Texts.of(datasets)[owners] if isinstance(datasets, dict) else owners
    if not all(isinstance(part, bw.Table) for part in parts.values()):
        _require_one_scale(parts)
        return _Chain(parts, names, source)
    tables = with_one_kind_of_image({name: dict(part.columns) for name, part in parts.items()})
    if not any(isinstance(columns.get("image"), bw.Encoded) for columns in tables.values()):
        _require_one_scale(parts)
    has_class = [_names_its_classes(part) for part in parts.values()]
    for columns, is_derived in zip(tables.values(), has_class, strict=True):
        if is_derived:
            del columns["class"]
    joined = _joined(tables, keep)
    if any(has_class):
        joined["class"] = bw.Texts.of(["", *(names or ())])[joined["label"].astype(int) + 1]
    if "source" in joined and isinstance(datasets, dict):
        joined["source_column"] = joined.pop("source")
    joined.setdefault("source", source)
    return bw.Table(
        joined,
        names,
        find_column=partial(_found_in, parts),
        part_field="source",
        followers=_followers(parts, joined.keys()),
        notes=[note for part in parts.values() for note in part.notes],
        class_ids=_class_ids([part.class_ids for part in parts.values()]),
    )


def _class_ids(parts: list[dict[str, int]]) -> dict[str, int] | None:
    """The files' numbers, if all parts have them and they stand for the same classes in each."""
    pairs = {pair for ids in parts for pair in ids.items()}
    joined = dict(sorted(pairs))
    return joined if all(parts) and len(set(joined.values())) == len(pairs) else None


def _followers(parts: dict[Any, Any], fields: Container[str] | None = None) -> dict[str, Any]:
    """What the parts declare of the fields that are delivered."""
    found: dict[str, tuple[Any, Any]] = {}
    for at, part in parts.items():
        for name, kind in part.followers.items():
            if fields is not None and name not in fields:
                continue
            if fields is not None and isinstance(kind, bw.Boxes):
                kind = kind.model_copy(
                    update={"with_": tuple(it for it in kind.with_ if it in fields)}
                )
            found.setdefault(name, (at, kind))
            if kind != found[name][1]:
                raise _disagreement(name, *found[name], at, repr(kind))
    for name, (first, kind) in found.items():
        if isinstance(kind, bw.Boxes | bw.Keypoints):  # They may be stored in another form.
            for at in (at for at, part in parts.items() if name not in part.followers):
                raise _disagreement(name, first, kind, at, "not declared")
    return {name: kind for name, (_, kind) in found.items()}


def _disagreement(name: str, first: Any, kind: Any, other: Any, said: str) -> bw.DataError:
    return bw.DataError(
        f"{name!r} is {kind!r} in datasets[{first!r}], but {said} in datasets[{other!r}]. Store "
        "and declare it alike in all parts, or leave it out of `keep`."
    )


def _with_one_numbering(
    parts: dict[Any, Any], separate: bool
) -> tuple[dict[Any, Any], list[str] | None]:
    labelled = {name: part for name, part in parts.items() if part.classes is not None}
    if not labelled and not separate:
        return parts, None
    for name, part in parts.items():
        is_table = isinstance(part, bw.Table)
        has_targets = (
            "label" in part.columns if is_table else part.labels is not None or part.problem
        )
        if (separate and part.labels is None and name in labelled) or (
            name not in labelled and has_targets
        ):
            raise bw.DataError(
                f"the labels of datasets[{name!r}] are not one class for each sample, so they "
                "cannot be numbered with the others. Give it classes, or no labels."
            )
    if separate:
        own = {name: [f"{name}/{it}" for it in part.classes] for name, part in labelled.items()}
        classes = [it for names in own.values() for it in names]
        labelled = {name: it.with_labels(it.labels, own[name]) for name, it in labelled.items()}
    else:
        remedy = "set `classes: separate` if the parts' classes differ"
        bw.require_one_kind(list(labelled.values()), "part", remedy)
        classes = bw.merge_classes(list(labelled.values()))
    numbered = {name: part.relabelled(classes) for name, part in labelled.items()}
    for name, part in parts.items():
        if name not in labelled and isinstance(part, bw.Table):
            if any(it.labels is None for it in labelled.values()):
                raise bw.DataError(
                    f"datasets[{name!r}] has no labels, and a vector of labels cannot say so. "
                    "Give it labels, or a split of its own."
                )
            numbered[name] = part.with_labels(np.full(len(part), bw.UNLABELLED), classes)
    return parts | numbered, classes


def _names_its_classes(table: bw.Table) -> bool:
    """Whether its field `class` just repeats the label, as those of class lists do."""
    column = table.columns.get("class")
    if not isinstance(column, bw.Texts) or table.labels is None or not table.classes:
        return False
    return f"/{table.classes[table.labels[0]]}".endswith(f"/{column[:1].tolist()[0]}")


def _joined(tables: dict[Any, dict[str, Any]], keep: list[str] | None) -> dict[str, Any]:
    every = list(dict.fromkeys(field for columns in tables.values() for field in columns))
    if keep is not None:
        every = [*(field for field in every if field in ("path", "image", "label")), *keep]
    for name, columns in tables.items():
        if absent := [field for field in every if field not in columns]:
            raise bw.DataError(
                f"datasets[{name!r}] lacks the fields {bw.some_of(absent)}. Give all parts the "
                "same fields, or list in `keep` those that you need beside path, image and label, "
                "as in `keep: []`."
            )
    return {field: _join([columns[field] for columns in tables.values()]) for field in every}


def _found_in(parts: dict[Any, bw.Table], name: str) -> Any:
    """A column that every part has, though the joined samples do not."""
    columns = []
    for at, part in parts.items():
        if name in part.columns:
            columns.append(part.columns[name])
        elif part.find_column:
            columns.append(part.find_column(name))
        else:
            advice = bw.suggest(name, [*part.columns, "source"])
            raise bw.DataError(f"datasets[{at!r}] has no field {name!r}. {advice}")
    return _join(columns)


def _join(columns: list[Any]) -> Any:
    """Numbers of different widths take the wider type, so that any batch of them stacks."""
    if all(isinstance(column, bw.Encoded) for column in columns):
        return bw.Encoded.join(columns)
    if all(isinstance(it, np.ndarray) and it.dtype.kind in "biuf" for it in columns):
        wider = np.result_type(*(column.dtype for column in columns))
        integers = (column for column in columns if column.dtype.kind in "iu")
        if wider.kind != "f" or all((abs(column) <= 2**53).all() for column in integers):
            columns = [column.astype(wider, copy=False) for column in columns]
    return bw.join(columns)


def _require_one_scale(parts: dict[Any, Any]) -> None:
    """Pixels run to 255 as uint8, to 65535 as uint16, and usually to 1 as floats."""
    first_seen: dict[Any, tuple[Any, str]] = {}
    for at, part in parts.items():
        for field, kind in _picture_types(part).items():
            other, expected = first_seen.setdefault(field, (at, kind))
            if kind != expected and "uint8" in (kind, expected):
                raise bw.DataError(
                    f"{field!r} is {expected} in datasets[{other!r}] but {kind} in "
                    f"datasets[{at!r}], so their values have different scales. Convert them to one "
                    "type."
                )


def _first_sample(part: Any) -> Any:
    try:
        return part[0]
    except Exception:  # A broken sample is reported when it is drawn.
        return {}


def _picture_types(part: Any) -> dict[Any, str]:
    sample = _first_sample(part)
    named = sample if isinstance(sample, Mapping) else {"image": sample}
    fields = dict(enumerate(sample)) if isinstance(sample, tuple | list) else named
    arrays = {
        field: np.asarray(it) if hasattr(it, "getbands") else it for field, it in fields.items()
    }
    return {
        field: str(it.dtype).removeprefix("torch.")
        for field, it in arrays.items()
        if getattr(it, "ndim", 0) >= (1 if field == "image" else 2)
    }


class _Chain:
    """Joins datasets that can only be read one sample at a time."""

    part_field = "source"

    def __init__(self, parts: dict[Any, Any], classes: list[str] | None, source: Any) -> None:
        self._names, self._parts, self.classes = list(parts), list(parts.values()), classes
        self._starts = [0, *accumulate(map(len, self._parts))]
        self.known_columns, self.followers = {"source": source}, _followers(parts)
        labels = [
            np.full(len(part), bw.UNLABELLED) if classes and part.classes is None else part.labels
            for part in self._parts
        ]
        self.labels = None if any(it is None for it in labels) else np.concatenate(labels)
        first = _first_sample(self._parts[0])
        self._has_tuples = any(isinstance(_first_sample(it), tuple | list) for it in self._parts)
        if isinstance(first, Mapping) and "source" in first and not isinstance(source, bw.Texts):
            self.known_columns = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Any:
        at = bisect_right(self._starts, index) - 1
        sample = self._parts[at][index - self._starts[at]]
        if self.classes and self._parts[at].classes is None:
            sample = self._unlabelled(sample)
        if not (self.known_columns and isinstance(sample, Mapping)):
            return sample
        own = {"source_column": sample["source"]} if "source" in sample else {}
        return {**sample, **own, "source": self._names[at]}

    def _unlabelled(self, sample: Any) -> Any:
        """In the form of the other parts' samples."""
        if isinstance(sample, Mapping) and sample.get("label") is None:
            return {**sample, "label": bw.UNLABELLED}
        if isinstance(sample, tuple | list) and (len(sample) == 1 or sample[1] is None):
            return sample[0], bw.UNLABELLED
        if isinstance(sample, Mapping | tuple | list):
            raise bw.DataError(
                "this sample has a target, but its part of concat has no `labels`. Give it them."
            )
        return (
            (sample, bw.UNLABELLED)
            if self._has_tuples
            else {"image": sample, "label": bw.UNLABELLED}
        )
