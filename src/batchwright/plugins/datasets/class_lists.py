"""Datasets given as a list of class folders, each perhaps with a rotation."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from unicodedata import normalize

import numpy as np

import batchwright as bw
from batchwright.plugins.datasets.folders import endings_of, refuse_unread
from batchwright.plugins.datasets.listings import clean_path, foreign_start, refuse_rows
from batchwright.storage.lines import entries, read_json
from batchwright.storage.split_files import class_folders, is_json


def class_folder(name: str) -> str:
    return bw.split_rotation(name)[0]


@lru_cache(maxsize=1 << 14)
def class_rotation(name: str) -> int:
    if (degrees := bw.split_rotation(name)[1]) is None:
        raise ValueError(f"the class {name!r} does not end in a rotation such as /rot090")
    return degrees


def images_by_folder(root: str, extensions: list[str] | None = None) -> dict[str, list[str]]:
    """The images below `root`, relative to it, by the folder that holds them."""
    folders = bw.storage.list_folders(root, endings_of(extensions))
    return {path.rstrip("/"): [path + file for file in files] for path, files in folders.items()}


def table_of_classes(names: Sequence[str], files: Mapping[str, list[str]], root: str) -> bw.Table:
    folders = list(dict.fromkeys(map(class_folder, names)))
    every = bw.Texts.of((file for folder in folders for file in files[folder]), f"{root}/")
    ends = np.cumsum([len(files[folder]) for folder in folders])
    rows = dict(zip(folders, np.split(np.arange(len(every)), ends[:-1]), strict=True))
    members = [rows[class_folder(name)] for name in names]
    labels = np.repeat(np.arange(len(names)), [len(group) for group in members])
    paths = every[np.concatenate(members)]  # Rotations share an entry, and so one decoding.
    return bw.Table({"path": paths, "label": labels, "class": bw.Texts.of(names)[labels]}, names)


@bw.dataset
def class_list(
    *,
    path: bw.Location,
    root: bw.Location | None = None,
    extensions: list[str] | None = None,
    encoding: str | None = None,
) -> bw.Table:
    """One class per line: a folder below `root`, with an optional rotation such as `/rot090`.

    `root` defaults to the list's folder. Samples have `path`, `label` and `class`.
    A `.json` file has the lists `class_names` and `class_roots`.
    """
    root = root or bw.storage.parent(path)
    if is_json(path):
        return _named_folders(
            path, *class_folders(path, read_json(path, encoding)), root, extensions
        )
    files, lines = images_by_folder(root, extensions), dict[str, int]()
    for number, line in entries(path, encoding):
        name = line.strip('"').replace("\\", "/").removeprefix("./").strip("/")
        if lines.setdefault(name, number) != number:
            raise bw.DataError(f"{path}:{number}: {name} is also on line {lines[name]}. Keep one.")
    for folder in map(class_folder, lines):
        if stored := next((it for it in _spellings(folder) if it in files), None):
            files[folder] = files[stored]
    if empty := [name for name in lines if class_folder(name) not in files]:
        problem = f"there are no images in {root}/{class_folder(empty[0])}"
        refuse_rows(
            f"{path}:{lines[empty[0]]}", len(empty), problem, "Correct the line, or set `root`."
        )
    if not extensions:
        refuse_unread(root, (("", files[it]) for it in dict.fromkeys(map(class_folder, lines))))
    return table_of_classes(list(lines), files, root)


def _spellings(folder: str) -> list[str]:
    """An accent may be stored in either Unicode form, as macOS does."""
    return [folder, normalize("NFC", folder), normalize("NFD", folder)]


def _named_folders(
    path: str, names: list[str], folders: list[str], root: str, extensions: list[str] | None
) -> bw.Table:
    """The folders are often relative to where their author ran a script, and so start oddly."""
    bw.require_distinct(names, f"{path}: two classes have the name")
    folders = [clean_path(folder).rstrip("/") for folder in folders]
    if not bw.storage.exists(bw.storage.join(root, folders[0])):
        start = foreign_start(bw.Texts.of(folders), f"{root}/") or ""
        folders = [folder[len(start) :] for folder in folders]
    files = []
    for name, folder in zip(names, folders, strict=True):
        stored = (it for it in _spellings(folder) if bw.storage.exists(bw.storage.join(root, it)))
        place = bw.storage.join(root, folder := next(stored, folder))
        found = images_by_folder(place, extensions).get("") if bw.storage.exists(place) else None
        if not found:
            raise bw.DataError(
                f"{path}: there are no images of {name!r} in {place}. Set `root` to the folder "
                "that holds the classes."
            )
        files.append([f"{folder}/{file}" for file in found])
    if not extensions:
        refuse_unread(root, (("", own) for own in files))
    labels = np.repeat(np.arange(len(names)), [len(own) for own in files])
    paths = bw.Texts.of((file for own in files for file in own), f"{root}/")
    return bw.Table({"path": paths, "label": labels, "class": bw.Texts.of(names)[labels]}, names)
