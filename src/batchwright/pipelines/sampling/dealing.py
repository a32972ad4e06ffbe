"""Deal rows to splits: by luck in fractions or folds, or by a column of split names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.datasets.classes import UNLABELLED
from batchwright.data.datasets.subsets import column_of
from batchwright.data.texts import Texts
from batchwright.errors import DataError, some_of
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.registry.choosing.rows import luck_of
from batchwright.registry.split_names import SPLIT_WORDS


class Dealer:
    """Keeps together the rows of one file, and those with one value of `split_by`."""

    def __init__(self, index: Index, split_by: str, seed: int) -> None:
        self._index, self._split_by, self._seed = index, split_by, seed
        self._texts: list[str] | None = None
        self._tie = None if split_by == "sample" else self._read_tie()

    def _read_tie(self) -> NDArray[Any]:
        """A value for each row, equal where `split_by` keeps rows together."""
        index = self._index
        if self._split_by != "class":
            column = column_of(index.dataset, self._split_by)
            if isinstance(column, Texts):
                column, self._texts = column.distinct()
            return np.asarray(column)
        if index.labels is None:
            raise DataError(
                getattr(index.dataset, "problem", None) or "the dataset has no `labels`."
            )
        alone = index.labels.max() + 1 + np.arange(len(index))
        return np.where(index.labels == UNLABELLED, alone, index.labels)

    def by_name(self, needed: Sequence[str], optional: Sequence[str]) -> dict[str, Integers]:
        """The rows that name each split, if the column holds the names of splits."""
        texts = [text.lower() for text in self._texts or ()]
        found, wanted = set(texts), {name.lower() for name in (*needed, *optional)}
        if not (found & wanted or (found and needed and found <= SPLIT_WORDS.keys())):
            return {}
        if absent := [name for name in needed if name.lower() not in found]:
            raise DataError(
                f"its values are names of splits ({some_of(sorted(found))}), but no row has "
                f"{absent[0]!r}. Name each split after one of them."
            )
        if strays := sorted(found - wanted - SPLIT_WORDS.keys()):
            raise DataError(
                f"its values are names of splits, except {some_of(list(map(repr, strays)))}. "
                "Correct those rows, or add a split of that name."
            )
        return {
            name: np.flatnonzero((np.array(texts) == name.lower())[self._tie])
            for name in (*needed, *optional)
            if name.lower() in found
        }

    def seats(self, rows: Integers, stratified: bool) -> Integers:
        """For each row, its group's place in a random order that keeps each class in one run."""
        ties = [tie[rows] for tie in (self._index.files, self._tie) if tie is not None]
        groups = _groups(len(rows), ties)
        leaders = np.flatnonzero(groups == np.arange(len(groups)))
        labels = self._index.labels
        strata = (
            np.zeros_like(leaders) if labels is None or not stratified else labels[rows[leaders]]
        )
        order = np.argsort(luck_of(rows[leaders], self._seed, "split"))
        strata = strata == UNLABELLED if self._split_by == "class" else strata
        seats = np.empty(len(groups), np.int64)
        seats[leaders[order[np.argsort(strata[order], kind="stable")]]] = np.arange(len(leaders))
        return seats[groups]


def deal(fractions: list[float], count: int) -> Integers:
    """Give each of `count` seats to a split, so that every run of seats is in proportion.

    Each split's turns are evenly spaced (the Sainte-Laguë method), so the totals and every class,
    which is one run, come out exact together. The share that is left over goes to no split.
    """
    shares = [*fractions, rest] if (rest := 1 - sum(fractions)) > 1e-9 else fractions
    turns = [(np.arange(int(share * count) + 2) + 0.5) / share for share in shares]
    owners = np.repeat(np.arange(len(shares)), [len(times) for times in turns])
    return owners[np.argsort(np.concatenate(turns).round(4), kind="stable")[:count]]


def _groups(count: int, ties: list[NDArray[Any]]) -> Integers:
    """For each row, the first row that it must stay with, directly or through others."""
    if not count:
        return np.arange(0)
    codes = [
        np.unique(tie, return_inverse=True, axis=0 if tie.ndim > 1 else None)[1] for tie in ties
    ]
    groups = np.arange(count)
    while True:
        before = groups
        for code in codes:
            first = np.full(code.max() + 1, count)
            np.minimum.at(first, code, groups)
            groups = first[code]
        if np.array_equal(groups, before):
            return groups
