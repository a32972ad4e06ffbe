"""A shuffle whose batches hold samples of like aspect or length, so that they need less padding."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.random import Generator
from pydantic import Field

import batchwright as bw
from batchwright.plugins.samplers.items import Count
from batchwright.plugins.transforms.loading import upright_size


@bw.sampler(known_as=("GroupedBatchSampler", "LengthGroupedSampler", "group_by_length"))
def bucketed(
    size: int,
    *,
    read_column: Callable[[str], Any],
    pipeline_batch_size: int,
    rng: Generator,
    by: str,
    buckets: Annotated[int, Field(gt=0, le=2**16)] = 16,
    group: Count | None = None,
) -> Any:
    """Every item once, in shuffled batches that are alike in a numeric field, or `by: aspect`.

    The items are divided by that value into `buckets` of like size, and shuffled within each. They
    then come in runs of `group`, which is `batch_size` by default. The aspect is the field `width`
    over the field `height`. Without them, it is read from each sample's file.
    """
    values = _aspects(read_column) if by == "aspect" else _numbers(read_column, by)
    edges = np.sort(values)[np.arange(1, buckets) * size // buckets]
    if by == "aspect":  # An upright picture beside a wide one would need the most padding.
        edges = np.sort([*edges, 1])
    # Counting the edges both ways gives a value that many items share a bucket of its own.
    bucket = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    group = group or pipeline_batch_size
    items, rest = np.split(rng.permutation(size), [size - size % group])
    runs = items[np.argsort(bucket[items], kind="stable")].reshape(-1, group)
    return np.concatenate((rng.permutation(runs).ravel(), rest))


def _numbers(read_column: Callable[[str], Any], field: str) -> Any:
    values = read_column(field)
    if values.ndim != 1 or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise bw.DataError(f"`by` needs one finite number for each sample, which {field!r} is not")
    return values


_of_files: WeakKeyDictionary[Callable[[str], Any], Any] = WeakKeyDictionary()
"""The aspects of each pipeline's files, which would take too long to read in every epoch."""


def _aspects(read_column: Callable[[str], Any]) -> Any:
    with suppress(bw.DataError):
        return _numbers(read_column, "width") / np.maximum(_numbers(read_column, "height"), 1)
    try:
        if read_column not in _of_files:
            _of_files[read_column] = _aspects_of_files(read_column("path").tolist())
        return _of_files[read_column]
    except bw.DataError as error:
        raise bw.DataError(
            f"`by: aspect` needs the fields `width` and `height`, or files in `path`: {error}"
        ) from error


def _aspects_of_files(paths: list[str]) -> Any:
    aspects = np.ones(len(paths))
    for at, data in enumerate(bw.storage.read_each(paths)):
        with suppress(bw.DataError):  # A broken file is reported, or skipped, when it is loaded.
            height, width = upright_size(paths[at], data)
            aspects[at] = width / height
    return aspects
