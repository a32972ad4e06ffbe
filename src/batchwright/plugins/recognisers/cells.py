"""The columns of a text table that no spec describes yet."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import batchwright as bw
from batchwright.plugins.datasets.tables.headers import is_file_name, split_text
from batchwright.plugins.datasets.tables.text import CellFormat, CsvFile, ListFile
from batchwright.storage.lines import plain_name

Heading = str | int
Columns = dict[Heading, list[str]]
"""By heading, or by number if there is no header. A null is empty, and a list is JSON."""


def read_columns(
    path: str, names_file: Callable[[str], bool] = is_file_name
) -> tuple[dict[str, Any], Columns]:
    """The start of a spec for the dataset that reads the table, and the table's columns."""
    if path.lower().endswith(".jsonl"):
        from batchwright.plugins.datasets.tables.arrow.json_lines import JsonLines

        lines = JsonLines([path], None)
        texts: Columns = {name: list(map(_as_text, lines.values(name))) for name in lines.headings}
        return {"type": "jsonl", "path": path}, texts
    dataset: dict[str, Any] = {"type": "csv", "path": path}
    top = [cells for _, cells in split_text(path, None, None).top]
    if not path.lower().endswith((".csv", ".tsv")) and all(len(cells) == 1 for cells in top):
        with suppress(bw.DataError):  # Its lines have more than a path and a label.
            files, labels = ListFile(path, None).cells()
            if any(map(names_file, files[: len(top)])) and not _are_numbered(top):
                return dataset | {"type": "list_file"}, {0: files, 1: labels}
        dataset["delimiter"] = " "
        top = [cells for _, cells in split_text(path, " ", None).top]
    if not (header := _header(top, names_file)):
        dataset["header"] = False
    known: list[Heading] = [*filter(None, header)]
    table = CsvFile(path, known, bool(header), dataset.get("delimiter"), None, CellFormat())
    names = {at: it or at for at, it in enumerate(table.headings) if it or not header}
    table.load(None, [], names)
    return dataset, {name: table.field(at, None).tolist() for at, name in names.items()}


def find_heading(name: object, headings: Iterable[Heading]) -> Heading | None:
    """The heading that is spelled like this, or else the first that differs only in form."""
    alike = [it for it in headings if plain_name(str(it)) == plain_name(str(name))]
    return next((it for it in alike if it == name), alike[0] if alike else None)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _are_numbered(top: list[list[str]]) -> bool:
    """Whether each line's number comes before its path, as in CUB's `images.txt`."""
    return len(top) > 1 and all(it.startswith(f"{at} ") for at, (it,) in enumerate(top, 1))


def _header(top: list[list[str]], names_file: Callable[[str], bool]) -> list[str]:
    """The fullest row above the first file, unless it is a title, or a sample without a file."""
    first = next((at for at, cells in enumerate(top) if any(map(names_file, cells))), None)
    if first is None:
        return top[0]
    row: list[str] = max(top[:first], key=_filled, default=[])
    recurs = any(
        cell and cell == below
        for other in top[first:]
        for cell, below in zip(row, other, strict=False)
    )
    is_title = not any(row[1:]) and _filled(top[first]) > 1
    return [] if is_title or recurs or any(map(is_file_name, row)) else row


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))
