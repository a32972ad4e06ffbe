"""Recognise a state of format 1, whose checksums were computed differently.

Its release numbered some labels differently, and `concat` added no `source`. A state resumes if
its checksums are those that the release would have computed for this pipeline.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from batchwright.data.datasets.classes import UNLABELLED, own_classes
from batchwright.data.texts import Texts
from batchwright.pipelines.sampling.index import Index, checksum, contents
from batchwright.pipelines.sampling.order import Scheduler


def with_current_checksums(
    state: Any, identity: Mapping[str, Any], index: Index, scheduler: Scheduler
) -> Any:
    if not isinstance(state, Mapping) or state.get("version") != 1:
        return state
    index, state = index.origin, dict(state)
    if state.get("data") != identity["data"] and state.get("data") in _released(index):
        state["data"] = identity["data"]
    # In format 1, samplers drew -1 as a class. Resume at the same place, in an order without it.
    is_partly_labelled = index.labels is not None and UNLABELLED in index.labels
    if is_partly_labelled and state.get("order") == scheduler.on(_ranked(index)).first_digest:
        state["order"] = identity["order"]
    return state


def _ranked(index: Index) -> Index:
    assert index.dataset.labels is not None
    values, ranks = np.unique(index.dataset.labels, return_inverse=True)
    return Index(index.dataset.with_labels(ranks, list(map(str, values))), index.rows)


def _released(index: Index) -> Iterator[str]:
    for labels, values in product(_labels(index), _values(index)):
        own = None if labels is None else labels[index.all_rows()]
        yield checksum(index.rows, own, values)


def _labels(index: Index) -> Iterator[Any]:
    labels = index.dataset.labels
    source = getattr(index.dataset, "dataset", None)
    if labels is None or not hasattr(source, "labels"):
        yield None  # Names in a table were no labels, and nor were those inside a `Subset`.
    if labels is not None:
        yield labels
        yield np.unique(labels, return_inverse=True)[1]  # With -1 among them, they were ranked.
        yield np.unique(_names(index), return_inverse=True)[1]  # So were names, as text.
    for attribute in ("labels", "targets"):  # Even if the samples disagreed with them.
        stored = getattr(source, attribute, None)
        if labels is None and (numbers := _integers(stored, len(index.dataset))) is not None:
            yield numbers


def _integers(stored: Any, count: int) -> Any:
    try:
        numbers = np.asarray(stored)
    except (ValueError, TypeError, RuntimeError):  # Ragged targets, such as boxes.
        return None
    return numbers if numbers.shape == (count,) and numbers.dtype.kind in "iu" else None


def _names(index: Index) -> Any:
    labels, names = own_classes(index.dataset.labels, index.classes)  # type: ignore[arg-type]
    return np.array([*names, str(UNLABELLED)])[labels]


def _values(index: Index) -> Iterator[list[Any]]:
    yield []  # Some tables, such as Hugging Face's and joined arrays, were dataset objects.
    if (table := index.table) is None:
        return
    for columns in (table.columns, {k: it for k, it in table.columns.items() if k != "source"}):
        yield list(contents(columns))
        if table.labels is not None and index.paths is None:
            yield list(contents({**columns, "label": Texts.of(_names(index).tolist())}))
