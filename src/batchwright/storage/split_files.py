"""The files in which papers publish their splits, and plain lists of classes or rows."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from batchwright.errors import DataError, some_of
from batchwright.storage import lines
from batchwright.storage.files import read_text


def is_json(path: str) -> bool:
    return path.lower().endswith(".json")


def read_class_names(path: str) -> list[str]:
    """The classes that a file names or has samples of, each once and in its order."""
    if is_json(path):
        names = _in_json(path, lines.read_json(path))
    elif path.lower().endswith((".csv", ".tsv")):
        names = list(_in_table(path))
    else:
        names = [line.strip('"') for _, line in lines.entries(path)]
    if not names:
        raise DataError(f"{path} names no class. Check the path.")
    return list(dict.fromkeys(names))


def read_rows(path: str) -> list[int]:
    """The row numbers in a file that has one on each line."""
    rows = []
    for number, line in lines.entries(path):
        if not (line.isdecimal() and len(line) < 19):
            raise DataError(
                f"{path}:{number}: {line!r:.40} is not a row number. Write one on each line, in "
                "plain digits and counted from 0."
            )
        rows.append(int(line))
    return rows


def labelled_images(path: str, data: Any) -> tuple[list[str], list[str]]:
    """Each image's path and class name, in the form of CloserLookFewShot."""
    (names,) = _lists(path, data, label_names=str)
    files, labels = _lists(path, data, image_names=str, image_labels=int)
    if wrong := [label for label in labels if not 0 <= label < len(names)]:
        raise DataError(
            f"{path}: `image_labels` has {wrong[0]}, which is not a place in the {len(names)} "
            "`label_names`. Correct it."
        )
    return files, [names[label] for label in labels]


def class_folders(path: str, data: Any) -> tuple[list[str], list[str]]:
    """Each class's name and folder, in the form of EasyFSL."""
    names, folders = _lists(path, data, class_names=str, class_roots=str)
    return names, folders


def _lists(path: str, data: Any, **kinds: type) -> list[list[Any]]:
    """Lists that run in parallel."""
    found = []
    for key, kind in kinds.items():
        values = data.get(key) if isinstance(data, dict) else None
        if not (isinstance(values, list) and values and all(type(it) is kind for it in values)):
            what = "texts" if kind is str else "integers"
            raise DataError(f"{path}: `{key}` must be a list of {what}. Correct it, or the path.")
        found.append(list(map(str.strip, values)) if kind is str else values)
    if len(set(counts := [len(values) for values in found])) > 1:
        raise DataError(
            f"{path}: {' and '.join(kinds)} have {counts} entries. Make them equally long."
        )
    return found


def _in_json(path: str, data: Any) -> list[str]:
    if isinstance(data, dict):
        is_of_images = "image_labels" in data
        return labelled_images(path, data)[1] if is_of_images else class_folders(path, data)[0]
    listed = data if isinstance(data, list) else [None]
    # Torchmeta gives a class as [superclass, class].
    names = [it[-1] if isinstance(it, list) and len(it) == 2 else it for it in listed]
    if not all(type(name) in (str, int) for name in names):
        raise DataError(f'{path} is not a list of classes. Write it like ["cat", "dog"].')
    return [str(name).strip() for name in names]


def _in_table(path: str) -> Iterator[str]:
    text = read_text(path)
    rows = lines.table_rows(path, text, lines.delimiter_of(text))
    top = list(islice(rows, lines.LINES_EXAMINED))
    wanted = list(map(lines.plain_name, lines.LABEL_COLUMNS))
    for start, (_, cells) in enumerate(top, 1):
        header = list(map(lines.plain_name, cells))
        if columns := [header.index(name) for name in wanted if name in header]:
            column, body = columns[0], [*top[start:], *rows]
            break
    else:
        column, body = 0, [*top, *rows]
        if any(any(cells[1:]) for _, cells in body):
            raise DataError(
                f"{path}: cannot tell which of {some_of(top[0][1])} holds the classes. Name that "
                "column `label`."
            )
    for line, cells in body:
        if not any(cells[column : column + 1]):
            raise DataError(f"{path}:{line}: this row has no label. Fill it in.")
        yield cells[column]
