"""JSON Lines as typed columns."""

import json
from array import array
from bisect import bisect_left
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

import batchwright as bw
from batchwright.plugins.datasets.tables.arrow.fields import NOT_CONVERTIBLE, array_of
from batchwright.plugins.datasets.tables.arrow.source import ArrowSource
from batchwright.storage.lines import lines_of


class JsonLines(ArrowSource):
    """Python parses the lines: pyarrow's reader cannot name one, and turns some text into times."""

    def __init__(self, files: list[str], encoding: str | None) -> None:
        self._values: dict[str, dict[int, Any]] = {}
        numbers, edges = array("q"), [0]
        for file in files:
            for number, line in enumerate(lines_of(bw.storage.read_text(file, encoding)), 1):
                if line.isspace():
                    continue
                for key, value in _parse(line, file, number).items():
                    self._values.setdefault(key, {})[len(numbers)] = value
                numbers.append(number)
            edges.append(len(numbers))
        self.edges, self.numbers = np.array(edges), np.array(numbers, np.int64)
        bw.require_memory(
            16 * len(numbers) * len(self._values),
            f"{len(numbers):,} lines with {len(self._values):,} different keys",
            "Give the lines the same keys.",
        )
        # Only what holds text needs telling apart before the columns are chosen.
        schema = pa.schema(
            (name, pa.string() if str in map(type, values.values()) else pa.null())
            for name, values in self._values.items()
        )
        super().__init__(files, schema)

    def read(self, names: list[str], late: list[str], label: list[str]) -> dict[str, Any]:
        return {name: self._column(name, name in label) for name in names}

    def values(self, name: str) -> list[Any]:
        return list(map(self._values[name].get, range(len(self.numbers))))

    def _column(self, name: str, is_label: bool) -> pa.ChunkedArray:
        by_row, values = self._values[name], self.values(name)
        if is_label and len(by_row) < len(values):
            row = next(row for row in range(len(values)) if row not in by_row)
            raise bw.DataError(
                f"{self.place(row)}: this line has no {name!r}. Add it (null means no class), or "
                "set `label_column: false`."
            )
        if is_label and str in map(type, values):  # Such as -1 among names.
            values = [str(it) if type(it) is int else it for it in values]
        if (column := _converted(values)) is not None:
            return column
        row = bisect_left(
            range(len(values)), True, key=lambda at: _converted(values[: at + 1]) is None
        )
        first = next(at for at, value in enumerate(values) if value is not None)
        other = f" with {json.dumps(values[first]):.80} at {self.place(first)}" * (first < row)
        raise bw.DataError(
            f"{self.place(row)}: {name!r} is {json.dumps(values[row]):.80}, which does not fit in "
            f"one column{other}. Give it one type, with null for no value, or leave it out with "
            "`keep`."
        )


def _converted(values: list[Any]) -> pa.ChunkedArray | None:
    try:
        column = array_of(values)
    except NOT_CONVERTIBLE:
        return None
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"it has {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_to_object)


def _parse(line: str, file: str, number: int) -> dict[str, Any]:
    try:
        if isinstance(row := _DECODER.decode(line), dict):
            return row
        problem = "this line is not an object"
    except json.JSONDecodeError as error:
        problem = (
            f"this line is not JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1})"
        )
    except (ValueError, RecursionError) as error:
        problem = f"this line cannot be read ({error})"
    raise bw.DataError(
        f'{file}:{number}: {problem}. Write one whole object on each line, as in {{"file_name": '
        '"a.jpg", "label": "cat"}.'
    )
