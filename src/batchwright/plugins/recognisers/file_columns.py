"""Find the one column of a table that names the download's images."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import batchwright as bw
from batchwright.plugins.datasets.listings import clean_path
from batchwright.plugins.recognisers.cells import Columns, Heading, read_columns
from batchwright.plugins.recognisers.folders import IMAGES, images_folder

_ROWS_MATCHED = 200


@dataclass
class ImageTable:
    """A table that names images. `file` and `root` are relative to the download."""

    file: str
    dataset: dict[str, Any]
    columns: Columns
    file_column: Heading
    root: str
    template: str

    def __len__(self) -> int:
        return len(self.columns[self.file_column])

    @property
    def split(self) -> str:
        return bw.split_of(self.file) or bw.split_of(self.root) or "train"

    @property
    def others(self) -> list[Heading]:
        return [name for name in self.columns if name != self.file_column]


class ImageFinder:
    def __init__(self, download: bw.Download) -> None:
        self._download = download
        # For each image's name, with and without its extension: its folders, and the rest of it.
        self._places = defaultdict[str, list[tuple[str, str]]](list)
        start = images_folder(download)
        for folder, names in download.folders(*IMAGES, below=start).items():
            for name in names:
                stem, ending = os.path.splitext(name)
                self._places[name].append((start + folder, ""))
                self._places[stem].append((start + folder, ending))

    def table_in(self, file: str) -> ImageTable | None:
        dataset, read = read_columns(self._download.location(file), lambda it: any(self._roots(it)))
        columns = {  # Not those that are empty, or that pandas wrote to number the rows.
            name: cells
            for name, cells in read.items()
            if any(cells) and name != "" and not str(name).startswith("Unnamed: ")
        }
        asked = self._download.hints.file_column
        in_full = [it for it in columns if columns[it][0].lower().endswith(IMAGES)]
        choices = [it for it in columns if str(it) == asked] or in_full or list(columns)
        found: dict[tuple[str, ...], ImageTable] = {}
        for name in choices:
            for start, cells in self._spellings(columns, name):
                if place := self._place(file, cells):
                    root, ending = place
                    table = ImageTable(file, dataset, columns, name, root, f"{start}{{}}{ending}")
                    found.setdefault(tuple(root + it + ending for it in cells), table)
                    break
        if len(found) > 1:
            raise bw.DataError(
                f"{file}: cannot tell which column names the images. Pass one of "
                f"{bw.some_of([it.file_column for it in found.values()])} to --file-column."
            )
        for name in () if found else choices:
            cells = columns[name][:_ROWS_MATCHED]
            if 2 * sum(any(self._roots(it)) for it in set(cells)) > len(cells):
                raise bw.DataError(
                    f"{file}: the images of the column {name!r} lie in several folders. Put them "
                    "in one, or give each one's folder in the table."
                )
        return next(iter(found.values()), None)

    def _spellings(self, columns: Columns, name: Heading) -> Iterator[tuple[str, list[str]]]:
        """The column's first cells: alone, and in each folder that another column may give."""
        yield "", (cells := columns[name][:_ROWS_MATCHED])
        for other in columns if any(self._roots(cells[0])) else ():
            yield f"{{{other}}}/", [f"{a}/{b}" for a, b in zip(columns[other], cells, strict=False)]

    def _roots(self, cell: str) -> Iterator[tuple[str, str]]:
        """Each folder and extension that make this cell an image's path."""
        inner, slash, name = (
            clean_path(cell).removeprefix(f"{self._download.root}/").rpartition("/")
        )
        for folder, ending in self._places.get(name, ()):
            if f"/{folder}".endswith(f"/{inner}{slash}"):
                yield folder.removesuffix(inner + slash), ending

    def _place(self, file: str, cells: list[str]) -> tuple[str, str] | None:
        """Where most rows name an image of their own: in the table's split, and near it."""
        named = defaultdict[tuple[str, str], int](int)
        for cell in set(cells):
            for place in self._roots(cell):
                named[place] += 1
        split, home = bw.split_of(file) or "train", bw.shared_folder([file])
        ranks = {
            (root, ending): (count, (bw.split_of(root) or split) == split, root.startswith(home))
            for (root, ending), count in named.items()
            if 2 * count > len(cells)
        }
        best = [place for place, rank in ranks.items() if rank == max(ranks.values())]
        if len(roots := sorted({root for root, _ in best})) > 1:
            raise bw.DataError(
                f"{file}: cannot tell whether its images are those in {roots[0]} or in {roots[1]}. "
                "Pass one to --images."
            )
        return min(best, default=None)
