"""Refuse splits that share what they must keep apart."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from batchwright.data.batches import same
from batchwright.data.datasets.classes import own_classes
from batchwright.errors import DataError, some_of
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.specs.recipes import Recipe, may_share_rows
from batchwright.specs.spec import PipelineSpec


@dataclass(frozen=True, eq=False)
class Opened:
    """A dataset, after its own and the top-level `where`, `classes` and `limit`."""

    index: Index
    arguments: dict[str, Any] | None
    """The spec that gave it, without those keys."""
    kept: Integers | None
    """Which of the original rows are left, unless all are."""

    def is_like(self, other: "Opened") -> bool:
        return self is other or (
            self.arguments is not None and same(self.arguments, other.arguments)
        )


@dataclass(frozen=True, eq=False)
class Part:
    """A split's rows, before its `limit`."""

    name: str
    recipe: Recipe
    opened: Opened
    rows: Integers | None
    listed: list[str] | None = None
    """The classes that `classes` chose for it."""
    is_dealt: bool = False
    """Its rows come from fractions or folds, which cannot overlap."""

    @property
    def root(self) -> str:
        return self.recipe.settings.same_rows_as or self.name

    @cached_property
    def index(self) -> Index:
        whole = self.opened.index
        return whole if self.rows is None else Index(whole.dataset, self.rows)

    @cached_property
    def present(self) -> list[str]:
        """The classes that it has samples of."""
        labels = self.index.labels
        return [] if labels is None else own_classes(labels, self.index.classes)[1]


def require_apart(parts: list[Part], spec: PipelineSpec) -> None:
    split_by = str(spec.split_by)
    for one, other in combinations(parts, 2):
        are_dealt_apart = one.is_dealt and other.is_dealt and one.root != other.root
        if are_dealt_apart or may_share_rows(spec, one.name, other.name):
            continue
        shared, what = _shared_samples(one, other)
        remedy = (
            "Keep them apart with `fraction`, `where` or `classes`, or remove them from one. If "
            "both splits serve one purpose, give them the same `role`."
        )
        is_exempt = any(it.recipe.settings.may_share_groups for it in (one, other))
        if not shared and split_by != "sample" and not is_exempt:
            shared = _shared_values(one, other, split_by)
            what, remedy = (
                f"values of {split_by!r}",
                "Remove them from one. If that is meant, give one `may_share_groups: true`, or set "
                "`split_by: sample`.",
            )
        if shared:
            raise DataError(
                f"{other.recipe.place}: {one.name!r} and {other.name!r} share {what}: "
                f"{shared}. {remedy}"
            )


def _shared_samples(one: Part, other: Part) -> tuple[str, str]:
    first, second = one.opened.index, other.opened.index
    rows, theirs = one.index.all_rows(), other.index.all_rows()
    if first.paths is not None and first.files is not None and second.files is not None:
        shared = rows[np.isin(first.files[rows], second.files[theirs])]
        return _some(first.paths[shared[:3]].tolist(), len(shared)), "files"
    if not one.opened.is_like(other.opened):
        return "", "samples"
    rows, theirs = (
        own if part.opened.kept is None else part.opened.kept[own]
        for part, own in ((one, rows), (other, theirs))
    )
    shared = rows[np.isin(rows, theirs)]
    return _some([f"row {row}" for row in shared[:3]], len(shared)), "samples"


def _some(first: list[str], count: int) -> str:
    return some_of(first) + f" and {count - len(first)} more" * (count > len(first))


def _shared_values(one: Part, other: Part, split_by: str) -> str:
    if split_by != "class":
        if _is_only_to_predict(one, split_by) != _is_only_to_predict(other, split_by):
            return ""
        first, second = (
            set(map(str, it.index.read_column(split_by).tolist())) for it in (one, other)
        )
        return some_of(sorted(first & second), 3)
    shared = set(one.present) & set(other.present)
    if not one.opened.is_like(other.opened):
        # Numbered classes usually restart at 0 in each dataset, so equal numbers prove nothing.
        shared = {name for name in shared if not (name.isdecimal() and str(int(name)) == name)}
    return some_of(sorted(shared), 3)


def _is_only_to_predict(part: Part, split_by: str) -> bool:
    """Such as a competition's test folder, which has no labels and names no patients."""
    table = part.opened.index.table
    return table is not None and table.columns.keys().isdisjoint(("label", split_by))
