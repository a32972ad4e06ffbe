"""Sources whose cells are all text: CSV files, and lists with a path and a label on each line."""

import re
from array import array
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from operator import itemgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import batchwright as bw
from batchwright.plugins.datasets.listings import clean_path, existing, refuse_rows
from batchwright.plugins.datasets.tables.headers import find_header, is_file_name, split_text
from batchwright.plugins.datasets.tables.source import (
    PATH_NAMES,
    Integers,
    StoredLabels,
    TableSource,
)
from batchwright.storage.lines import LABEL_COLUMNS, Row, entries

_ROWS_AT_ONCE = 1 << 8  # With many more, the garbage collector would go through them repeatedly.
_PATH_NAMES = (*PATH_NAMES, "image_id", "id")
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_UP_TO_EXTENSION = re.compile(r'("[^"]+"|.+?\.[A-Za-z]\w{1,4})(?:\s*[,;]\s*|\s+)(\S.*)')
_NUMBERS = re.compile(r"-?\d+(\.\d+)?( +-?\d+(\.\d+)?)+")
_EXTENSION = re.compile(r'\.[A-Za-z]\w{1,4}"?$')


@dataclass(frozen=True)
class CellFormat:
    """How cells become paths, labels and numbers. These are arguments of `csv`."""

    path_template: str = "{}"
    label_separator: str = " "
    numbers: Mapping[str, str] = field(default_factory=dict)
    decimal: Literal[".", ","] | None = None
    missing: float | str | None = None


class _TextSource(TableSource):
    image_option = "path_column"
    _format = CellFormat()
    _path_remedy: str
    _label_remedy: str

    def _pack(
        self,
        rows: Iterator[tuple[int, Sequence[str]]],
        path_of: Callable[[Any], str] | None,
        labels: Iterable[int],
        others: Iterable[int],
    ) -> None:
        """A block at a time, so that a long table never exists as Python objects."""
        lines, self._paths = array("q"), bw.TextsBuilder()
        texts = {at: bw.TextsBuilder() for at in others}
        coded = {at: (dict[str, int](), array("i")) for at in labels}
        while block := list(islice(rows, _ROWS_AT_ONCE)):
            lines.extend([line for line, _ in block])
            if path_of:
                self._paths.extend([clean_path(path_of(cells)) for _, cells in block])
            for at, builder in texts.items():
                builder.extend([cells[at] for _, cells in block])
            for at, (code_of, codes) in coded.items():
                codes.extend([code_of.setdefault(cells[at], len(code_of)) for _, cells in block])
            del block  # Or it would be held while the next is read.
        self._columns = {at: builder.build() for at, builder in texts.items()}
        self._labels = {at: (np.asarray(codes), [*cells]) for at, (cells, codes) in coded.items()}
        self.edges, self.numbers = np.array([0, len(lines)]), np.asarray(lines)

    def images(self, at: int, root: str | None) -> dict[str, Any]:
        paths = self._paths.build(f"{root or bw.storage.parent(self.parts[0])}/")
        return {"path": existing(paths, self.place, self._path_remedy)}

    def labels(self, at: int, are_lists: bool) -> StoredLabels:
        codes, cells = self._labels[at]
        if are_lists:
            return self._listed(codes, cells)
        if "" in cells:
            empty = np.flatnonzero(codes == cells.index(""))
            problem = "this row has no label"
            refuse_rows(self.place(empty[0]), len(empty), problem, self._label_remedy)
        return StoredLabels(cells, codes)

    def _listed(self, codes: Integers, cells: list[str]) -> StoredLabels:
        """Each different cell is split once, and its rows point at the same run of names."""
        separator = self._format.label_separator
        lists = [[*filter(None, map(str.strip, cell.split(separator)))] for cell in cells]
        names = [name for listed in lists for name in listed]
        places = bw.Lists.of(np.arange(len(names)), np.array(list(map(len, lists)))).take(codes)
        return StoredLabels(names, places.flat(), np.arange(len(codes)).repeat(places.counts))

    def targets(self, at: int) -> NDArray[np.float32]:
        return self._parsed(*self._labels[at], "float32", ".")

    def field(self, at: int, root: str | None) -> Any:
        return self._columns[at]

    def _parsed(
        self, codes: Integers, cells: list[str], dtype: str, usual: Literal["."] | None
    ) -> NDArray[Any]:
        def place_of(cell: int) -> str:
            return self.place(int(np.argmax(codes == cell)))

        is_whole = np.dtype(dtype).kind != "f"
        values = bw.parse_numbers(cells, place_of, self._format.decimal, usual, exact=is_whole)
        if (is_absent := values != values).any():
            if self._format.missing is None:
                rows = np.flatnonzero(is_absent[codes])
                problem = f"{cells[codes[rows[0]]]!r} is not a number"
                remedy = "Fill it in, or set `missing`."
                refuse_rows(self.place(rows[0]), len(rows), problem, remedy)
            values[is_absent] = np.nan if self._format.missing == "nan" else self._format.missing
        with np.errstate(over="ignore", invalid="ignore"):
            if is_whole:
                limits = np.iinfo(dtype)
                fits = (values % 1 == 0) & (limits.min <= values) & (values <= limits.max)
            else:
                fits = ~np.isinf(values.astype(dtype))
        if not fits.all():
            cell = int(fits.argmin())
            raise bw.DataError(
                f"{place_of(cell)}: {cells[cell]!r} does not fit {dtype}. Correct it, or its type."
            )
        numbers: NDArray[Any] = values.astype(dtype)[codes]
        return numbers


class CsvFile(_TextSource):
    _path_remedy = 'Correct the row, or set `root` or a `path_template` such as "{}.jpg".'
    _label_remedy = "Fill it in (-1 means no class), or set `label_column: false`."

    def __init__(
        self,
        path: str,
        path_names: list[str | int],
        header: bool | None,
        delimiter: str | None,
        encoding: str | None,
        cell_format: CellFormat,
    ) -> None:
        """A row with one of `path_names` is the header. Without any, the usual names are."""
        self.parts, self._format = [path], cell_format
        self._placeholders: list[str] = _PLACEHOLDER.findall(cell_format.path_template)
        path_names = path_names or [*filter(None, self._placeholders), *_PATH_NAMES]
        text = split_text(path, delimiter, encoding)
        headings, start = find_header(path, text.top, path_names, header)
        self._first_row, self._rows = text.top[start][1], text.rows_from(start)
        self.headings = headings or [""] * len(self._first_row)
        # Semicolons are the separator where 1.234 is a thousand and more.
        self._usual_mark: Literal["."] | None = None if text.delimiter == ";" else "."

    def usual_image(self) -> int:
        if self._placeholders and all(self._placeholders):
            return self.require(self._placeholders[-1], "path_template")
        if (found := self.find(_PATH_NAMES)) is not None:
            return found
        return next((at for at, cell in enumerate(self._first_row) if is_file_name(cell)), 0)

    def usual_label(self, image: int | None) -> int | None:
        if (found := self.find(LABEL_COLUMNS)) is not None:
            return found
        has_header = any(self.headings)
        top = self.headings if has_header else self._first_row
        others = [at for at, cell in enumerate(top) if cell and at != image]
        if len(others) > 1 or (others and has_header):
            raise self.unclear(others, "labels", "label_column")
        return others[0] if others else None

    def fields(self, keep: list[str] | None, used: Container[int | None]) -> dict[str, int]:
        if keep is None:
            keep = [name for at, name in enumerate(self.headings) if name and at not in used]
        kept = {name: self.require(name, "keep") for name in keep}
        numeric = {name: self.require(name, "numbers") for name in self._format.numbers}
        return {name: at for name, at in kept.items() if at not in self._types} | numeric

    def load(self, image: int | None, labels: list[int], others: Iterable[int]) -> None:
        width = len(self.headings)
        rows = (row if len(row[1]) == width else self._fitted(*row) for row in self._rows)
        self._pack(rows, None if image is None else self._path_maker(image), labels, others)

    def field(self, at: int, root: str | None) -> Any:
        dtype, texts = self._types.get(at), self._columns[at]
        return self._parsed(*texts.distinct(), dtype, self._usual_mark) if dtype else texts

    @cached_property
    def _types(self) -> dict[int, str]:
        return {self.require(name, "numbers"): it for name, it in self._format.numbers.items()}

    def _path_maker(self, image: int) -> Callable[[list[str]], str]:
        pieces = _PLACEHOLDER.split(self._format.path_template)
        if len(pieces) == 1:
            raise bw.SpecError('`path_template` needs a placeholder, as in "{}.jpg".')
        columns = [self.require(name, "path_template") if name else image for name in pieces[1::2]]
        # Only positions reach `format`, so a template cannot look up attributes.
        pieces[::2] = [piece.replace("{", "{{").replace("}", "}}") for piece in pieces[::2]]
        pieces[1::2] = [f"{{{at}}}" for at in columns]
        pattern = "".join(pieces)
        return lambda cells: pattern.format(*cells)

    def _fitted(self, line: int, cells: list[str]) -> Row:
        """Bring a row to the header's width, unless that would lose a cell."""
        if any(cells[(width := len(self.headings)) :]):
            raise bw.DataError(
                f"{self.parts[0]}:{line}: this row has {len(cells)} cells, but the table has "
                f"{width} columns. Quote a cell that contains the separator, or set `delimiter`."
            )
        return line, (cells + [""] * width)[:width]


class ListFile(_TextSource):
    """Two columns without headings. The second is empty in a list of paths alone."""

    _path_remedy = (
        "Correct the line, or set `root`. For a table with a header, use the dataset `csv`."
    )
    _label_remedy = "Add it after the path (-1 means no class)."

    def __init__(self, path: str, encoding: str | None, classes: Container[str] = ()) -> None:
        self.parts, self.headings = [path], ["", ""]
        rows = ((number, _path_and_label(line)) for number, line in entries(path, encoding))
        self._pack(rows, itemgetter(0), [1], [])
        codes, labels = self._labels[1]
        are_several = [
            "\t" in it or bool(_NUMBERS.fullmatch(it) and it not in classes) for it in labels
        ]
        if any(are_several):
            raise bw.DataError(
                f"{self.place(np.array(are_several)[codes].argmax())}: this line has more than a "
                "path and a label. Use the dataset `csv`, with `label_column: 1` if the label "
                'comes second, and `delimiter: " "` if the columns are apart by spaces.'
            )

    def usual_image(self) -> int:
        return 0

    def usual_label(self, image: int | None) -> int | None:
        return 1 if any(self._labels[1][1]) else None

    def fields(self, keep: list[str] | None, used: Container[int | None]) -> dict[str, int]:
        return {}

    def load(self, image: int | None, labels: list[int], others: Iterable[int]) -> None:
        """All is read already, since only the whole list shows whether it has labels."""

    def cells(self) -> tuple[list[str], list[str]]:
        codes, labels = self._labels[1]
        return self._paths.build().tolist(), [labels[code] for code in codes]


def _path_and_label(line: str) -> tuple[str, str]:
    """Split a line whose path, and whose label, may have spaces in it."""
    file, _, label = line.rpartition(" ")
    if label.isdecimal() and " " not in file and "\t" not in file and file[-1:].isalnum():
        return file, label
    if "\t" in line:
        file, _, label = line.partition("\t")
    elif _EXTENSION.search(line):
        file, label = line, ""
    elif match := _UP_TO_EXTENSION.fullmatch(line):
        file, label = match.groups()
    elif not file:
        file, label = line, ""
    return file.strip().strip('"'), label.strip().strip('"')
