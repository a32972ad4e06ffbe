"""Any table's columns as text, for `init` to judge what they hold."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import batchwright as bw
from batchwright.plugins.datasets.tables import components
from batchwright.plugins.datasets.tables.headers import is_file_name, split_text
from batchwright.plugins.datasets.tables.source import TableSource
from batchwright.plugins.datasets.tables.text import CellFormat, CsvFile, ListFile


class TextColumns(NamedTuple):
    dataset: dict[str, Any]
    """The start of a spec for the dataset that reads the table."""
    columns: dict[str | int, list[str]]
    """By heading, or by number if there is no header. A null is empty, and a list is JSON."""
    image: str | int | None
    label: str | int | None
    """The columns that the dataset would take if the spec named none."""
    bytes_columns: list[str]
    """These are not in `columns`."""


def read_columns(path: str, names_file: Callable[[str], bool] | None = None) -> TextColumns:
    """`names_file` says whether a cell names an image. By default, its extension does."""
    source, dataset = _open(path, names_file or is_file_name)
    has_header = any(source.headings)
    names = {at: it or at for at, it in enumerate(source.headings) if it or not has_header}
    image = label = None
    with suppress(bw.DataError):
        image = source.usual_image()
    with suppress(bw.DataError):
        label = source.usual_label(image)
    if dataset["type"] == "list_file" and label is None:
        del names[1]
    with_bytes = [at for at in names if source.has_bytes(at)]
    plain = [at for at in names if at not in with_bytes]
    source.load(None, [], plain)
    return TextColumns(
        {"type": dataset.pop("type"), "path": path, **dataset},
        {names[at]: source.texts(at) for at in plain},
        None if image is None else names.get(image),
        None if label is None else names.get(label),
        [source.headings[at] for at in with_bytes],
    )


def _open(path: str, names_file: Callable[[str], bool]) -> tuple[TableSource, dict[str, Any]]:
    if path.lower().endswith(components.PARQUET_ENDINGS):
        return components.open_parquet(path), {"type": "parquet"}
    if path.lower().endswith(components.JSONL_ENDINGS):
        return components.open_jsonl(path, None), {"type": "jsonl"}
    dataset: dict[str, Any] = {"type": "csv"}
    top = [cells for _, cells in split_text(path, None, None).top]
    if not path.lower().endswith((".csv", ".tsv")) and all(len(cells) == 1 for cells in top):
        with suppress(bw.DataError):  # Its lines have more than a path and a label.
            (listed := ListFile(path, None)).load(0, [], [])
            if any(map(names_file, listed.texts(0)[: len(top)])) and not _are_numbered(top):
                return listed, {"type": "list_file"}
        dataset["delimiter"] = " "
        top = [cells for _, cells in split_text(path, " ", None).top]
    if not (header := _header(top, names_file)):
        dataset["header"] = False
    names: list[str | int] = [*filter(None, header)]
    return CsvFile(path, names, bool(header), dataset.get("delimiter"), None, CellFormat()), dataset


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
