"""What passes between the scheduler and a sampler of episodes, beside the classes' numbers."""

import zlib
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.episodes import ByClass, Episode
from batchwright.errors import PluginError
from batchwright.pipelines.sampling.index import Index, Integers


def by_class_of(index: Index) -> ByClass:
    classes, fields = index.by_class, list(index.table.columns) if index.table else []
    read = partial(_read, index)
    names, part_field = classes.names.tolist(), index.dataset.part_field
    return ByClass(names, classes.sizes, classes.rows, read, fields, index.paths, part_field)


def _read(index: Index, field: str, rows: Integers) -> NDArray[Any]:
    own = index.all_rows()
    order = np.argsort(own, kind="stable")
    return index.read_column(field)[order[np.searchsorted(own, rows, sorter=order)]]


def listed_in(drawn: Any, where: str) -> NDArray[np.object_] | None:
    """The examples of each item, if the sampler gave `Episode`s."""
    if not isinstance(drawn[0], Episode):
        return None
    if not all(isinstance(it, Episode) and len(it.listed) == len(it) for it in drawn):
        raise PluginError(f"{where} must list examples for every class of every episode.")
    return np.fromiter((listed for episode in drawn for listed in episode.listed), object)


def checksum_with(listed: NDArray[np.object_] | None, checksum: int) -> int:
    for roles in () if listed is None else listed:
        as_lists = {role: np.asarray(members).tolist() for role, members in roles.items()}
        checksum = zlib.crc32(repr(as_lists).encode(), checksum)
    return checksum
