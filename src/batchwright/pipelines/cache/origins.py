"""The data, files and stages that a cache's rows come from."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from batchwright import storage
from batchwright.data.batches import take, to_values
from batchwright.data.column import Ragged, as_column, digest_of
from batchwright.data.datasets.table import Table
from batchwright.data.encoded import Encoded
from batchwright.data.texts import Texts
from batchwright.errors import DataError
from batchwright.pipelines.cache.key import NoKey, stage_key
from batchwright.pipelines.sampling.index import Integers
from batchwright.registry.stages import Stage

_ROWS_AT_ONCE = 1 << 16


class Origins:
    """`key` changes whenever a result would. It raises `NoKey` where it could not promise that."""

    def __init__(
        self, table: Table, stages: Sequence[Stage], written: Sequence[set[str]], forms: Any
    ) -> None:
        """`written` has the fields that each stage changes."""
        keys = list(map(stage_key, stages))
        self._paths = [
            (column, root)
            for field, root in sorted(set(_files_read(table, stages, written)))
            if isinstance(column := table.columns.get(field), Texts | Ragged)
        ]
        blocks = np.array_split(np.arange(len(table)), len(table) // _ROWS_AT_ONCE + 1)
        self._snapshots = [
            storage.Snapshot(chain.from_iterable(_locations(*it, rows) for rows in blocks))
            for it in self._paths
        ]
        try:
            columns = [(field, as_column(it).digest()) for field, it in table.columns.items()]
        except Exception as error:  # A column of objects is pickled.
            raise NoKey(f"the dataset has a column that no key can describe ({error})") from error
        files = [snapshot.digest for snapshot in self._snapshots]
        self.key = digest_of(ascii((table.classes, columns, forms)).encode(), *files, *keys)

    def are_unchanged(self, rows: Integers) -> bool:
        """Whether what was just made for these rows came from the files that the key describes."""
        pairs = zip(self._snapshots, self._paths, strict=True)
        try:
            return all(snapshot.matches(rows, _locations(*it, rows)) for snapshot, it in pairs)
        except DataError:
            return False


def _locations(column: Any, root: str, rows: Integers) -> list[str]:
    """A row that holds its bytes names no file."""
    names = ["" if isinstance(it, bytes) else str(it) for it in to_values(take(column, rows))]
    return [name and storage.join(root, name) for name in names] if root else names


def _files_read(
    table: Table, stages: Sequence[Stage], written: Sequence[set[str]]
) -> Iterator[tuple[str, str]]:
    """Each field that names a file that a stage reads, and the folder that it starts at."""
    encoded = {field for field, it in table.columns.items() if isinstance(it, Encoded)}
    for at, outer in enumerate(stages):
        for stage in outer.walk():
            for field in _fields_read(stage, encoded):
                if any(field in each for each in written[: at + (stage is not outer)]):
                    raise NoKey(
                        f"{stage.name} reads {field!r}, which an earlier stage derives. "
                        "Put that path in a column of the dataset."
                    )
                yield field, str(stage.traits.reads_under or stage.keywords.get("root") or "")


def _fields_read(stage: Stage, encoded: set[str]) -> Sequence[str]:
    """Beside encoded bytes, whose digest covers their files, `path` only names the sample."""
    if stage.traits.reads is not None:
        return stage.traits.reads
    if not isinstance(source := stage.keywords.get("source"), str):
        return [] if encoded else ["path"]
    return [] if source == "path" and stage.field in encoded else [source]
