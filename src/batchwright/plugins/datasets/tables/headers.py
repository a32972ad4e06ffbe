"""Find the separator, the header and the rows of a text table, however it was saved."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import batchwright as bw
from batchwright.plugins.datasets.folders import IMAGE_EXTENSIONS
from batchwright.storage.lines import (
    LINES_EXAMINED,
    Row,
    delimiter_of,
    lines_of,
    plain_name,
    table_rows,
)

_ENDINGS = (*IMAGE_EXTENSIONS, ".npy")
_AFTER_FILE_NAME = re.compile(rf'(?:{"|".join(map(re.escape, _ENDINGS))})"? *([,;\t|])', re.I)


class SplitText(NamedTuple):
    delimiter: str
    top: list[Row]
    """The first rows that are not empty, among which the header is looked for."""
    rest: Iterator[Row]

    def rows_from(self, start: int) -> Iterator[Row]:
        return chain(self.top[start:], self.rest)


def split_text(path: str, delimiter: str | None, encoding: str | None) -> SplitText:
    text = bw.storage.read_text(path, encoding)
    delimiter = delimiter or _delimiter(path, text)
    rows = table_rows(path, text, delimiter)
    if not (top := list(islice(rows, LINES_EXAMINED))):
        raise bw.DataError(f"{path} is empty. Check the path.")
    return SplitText(delimiter, top, rows)


def _delimiter(path: str, text: str) -> str:
    """Without a header, labels such as `tench, Tinca tinca` divide as evenly as the columns do."""
    lines = list(islice(filter(str.strip, lines_of(text)), LINES_EXAMINED))
    if path.lower().endswith(".tsv") and 2 * sum("\t" in line for line in lines) > len(lines):
        return "\t"
    after_names = {match and match[1] for match in map(_AFTER_FILE_NAME.search, lines)}
    return (after_names.pop() if len(after_names) == 1 else None) or delimiter_of(text)


def find_header(
    path: str, top: list[Row], path_names: Iterable[str | int], header: bool | None
) -> tuple[list[str] | None, int]:
    """The headings, if there are any, and the place in `top` of the first sample."""
    names = {plain_name(name) for name in path_names if isinstance(name, str)}
    by_name = [at for at, (_, cells) in enumerate(top) if names & set(map(plain_name, cells))]
    with_files = [at for at, (_, cells) in enumerate(top) if any(map(is_file_name, cells))]
    if header is None and with_files and not (by_name and by_name[0] < with_files[0]):
        if not _is_title(top[: with_files[0]]):
            raise _unclear(path, top[with_files[0] - 1])
        return None, with_files[0]
    if header is False:
        return None, with_files[0] if with_files and _is_title(top[: with_files[0]]) else 0
    if not (by_name or header):
        raise _unclear(path, top[0])
    at = by_name[0] if by_name else 0
    if at + 1 == len(top):
        raise bw.DataError(f"{path} has no rows. Check the path.")
    return top[at][1], at + 1


def _is_title(rows: list[Row]) -> bool:
    """A row of several cells could be a header or a sample."""
    return all(sum(map(bool, cells)) <= 1 for _, cells in rows)


def _unclear(path: str, row: Row) -> bw.DataError:
    return bw.DataError(
        f"{path}:{row[0]}: cannot tell which of {bw.some_of(row[1], 20)} holds the file names. Set "
        "`path_column`; or `header: false` if there is no header; or `delimiter`."
    )


def is_file_name(cell: str) -> bool:
    return cell.lower().endswith(_ENDINGS)
