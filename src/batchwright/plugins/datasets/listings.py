"""Paths as lists and tables write them, and the files that they stand for."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn
from unicodedata import normalize

import numpy as np

import batchwright as bw

_PATHS_TRIED = 8
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


def refuse_rows(place: str, count: int, problem: str, remedy: str) -> NoReturn:
    others = f" ({count - 1} more like it)" if count > 1 else ""
    raise bw.DataError(f"{place}: {problem}{others}. {remedy}")


def clean_path(text: str) -> str:
    return text.replace("\\", "/").removeprefix("./")


def foreign_start(paths: bw.Texts, root: str) -> str | None:
    """The shortest folder that all the paths start with, and that `root` can stand for."""
    first, last = min(paths), max(paths)
    tried = paths[np.unique(np.linspace(0, len(paths) - 1, _PATHS_TRIED).astype(int))].tolist()

    def found(start: str) -> int:
        rests = (path[len(start) :] for path in tried)
        return sum(not _ABSOLUTE.match(it) and bw.storage.exists(root + it) for it in rests)

    folders = (first[: slash.end()] for slash in re.finditer("/+", first))
    start = max(["", *filter(last.startswith, folders)], key=found)
    return start if found(start) else None


def existing(paths: bw.Texts, place_of: Callable[[int], str], remedy: str) -> bw.Texts:
    """Refuse missing files. An accent may be stored in either Unicode form, as macOS does."""
    absent = bw.storage.missing(paths)
    if len(absent) == len(paths):  # The list may have been made on another machine.
        written = replace(paths, prefix="")
        if all(map(_ABSOLUTE.match, written)) and (start := foreign_start(written, paths.prefix)):
            paths = bw.Texts.of((text[len(start) :] for text in written), paths.prefix)
            absent = bw.storage.missing(paths)
    for form in ("NFC", "NFD"):
        if not all(map(str.isascii, paths[absent])):
            rows, written = set(absent.tolist()), replace(paths, prefix="")
            respelled = (
                normalize(form, text) if row in rows else text for row, text in enumerate(written)
            )
            paths = bw.Texts.of(respelled, paths.prefix)
            absent = absent[bw.storage.missing(paths[absent])]
    if len(absent):
        problem = f"there is no file {normalize('NFC', paths[absent[:1]].tolist()[0])}"
        if not problem.isascii() and sys.getfilesystemencoding() != "utf-8":
            remedy = "This locale does not read file names as UTF-8. Set PYTHONUTF8=1."
        refuse_rows(place_of(absent[0]), len(absent), problem, remedy)
    return paths
