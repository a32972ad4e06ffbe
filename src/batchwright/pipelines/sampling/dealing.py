"""Deal rows to splits: at random in fractions or folds, or by a column of split names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.datasets.classes import UNLABELLED
from batchwright.data.datasets.columns import column_of
from batchwright.data.texts import Texts
from batchwright.errors import DataError, some_of
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.pipelines.sampling.stratifying import evened
from batchwright.specs.choosing.rows import random_keys
from batchwright.specs.split_names import SPLIT_WORDS


class Dealer:
    """Keeps together the rows of one file, and those with one value of `split_by`."""

    def __init__(self, index: Index, split_by: str, seed: int, stratify: bool) -> None:
        self._index, self._split_by, self._seed = index, split_by, seed
        self._stratify = stratify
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

    def in_fractions(self, rows: Integers, fractions: list[float]) -> Integers:
        """For each row, the number of its fraction. What is left over gets the next number."""
        rest = 1 - sum(fractions)
        return self._deal(rows, [*fractions, rest] if rest > 1e-9 else fractions)

    def in_folds(self, rows: Integers, k: int) -> Integers:
        """For each row, the number of its fold."""
        return self._deal(rows, [1 / k] * k, folds=k)

    def _deal(self, rows: Integers, shares: list[float], folds: int = 0) -> Integers:
        """The splits take turns at the groups, in a random order that keeps each class in a run."""
        ties = [tie[rows] for tie in (self._index.files, self._tie) if tie is not None]
        firsts = _first_rows(len(rows), ties)
        is_first = firsts == np.arange(len(rows))
        leaders, groups = rows[is_first], (np.cumsum(is_first) - 1)[firsts]
        if len(leaders) < folds:
            raise DataError(
                f"{len(leaders)} groups cannot make {folds} `folds`. Lower `k`, or change "
                "`split_by`."
            )
        keys = random_keys(leaders, self._seed, "split")
        order, labels = np.argsort(keys), self._index.labels if self._stratify else None
        if labels is not None:
            labels = labels == UNLABELLED if self._split_by == "class" else labels
            order = order[np.argsort(labels[leaders[order]], kind="stable")]
        owners = np.empty(len(leaders), np.int64)
        owners[order] = _turns(shares, len(leaders))
        if labels is not None and self._split_by != "class":
            labels = labels[rows]
            if (labels != labels[firsts]).any():
                owners = evened(owners, np.array(shares), groups, labels, keys / 2.0**64)
        dealt: Integers = owners[groups]
        return dealt


def _turns(shares: list[float], count: int) -> Integers:
    """Give each of `count` turns to a split, so that every run of turns is in proportion.

    Each split's turns are evenly spaced (the Sainte-Laguë method), so the totals and every class,
    which is one run, come out exact together.
    """
    times = [(np.arange(int(share * count) + 2) + 0.5) / share for share in shares]
    owners = np.repeat(np.arange(len(shares)), [len(own) for own in times])
    return owners[np.argsort(np.concatenate(times).round(4), kind="stable")[:count]]


def _first_rows(count: int, ties: list[NDArray[Any]]) -> Integers:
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
