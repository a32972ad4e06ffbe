"""Datasets laid out as folders of files."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np
from pydantic import PositiveInt

import batchwright as bw

IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".pbm", ".pgm", ".ppm", ".avif", ".jp2"),
    *(".jpe", ".pnm", ".j2k", ".apng"),
)
UNREAD_EXTENSIONS = (
    *(".heic", ".heif", ".hif", ".jxl", ".psd", ".tga", ".exr", ".hdr", ".dcm", ".pcx", ".qoi"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf"),
)
_UNREAD = re.compile(rf"\.(?:{'|'.join(it[1:] for it in UNREAD_EXTENSIONS)})/")
_WORDNET_ARCHIVE = re.compile(r"n\d{8}\.tar")


class _Folder(NamedTuple):
    class_name: str
    path: str
    """Relative to the root."""
    files: list[str]


@bw.dataset
def image_folder(
    *,
    root: bw.Location,
    classes: list[str] | None = None,
    class_order: bw.ClassOrder = "natural",
    extensions: list[str] | None = None,
    depth: PositiveInt = 1,
    label_pattern: re.Pattern[str] | None = None,
    archive_per_class: bool | None = None,
) -> bw.Table:
    """One subfolder per class, or one flat folder without labels.

    Folders that are all numbers are ordered by value; `class_order: text` is torchvision's order.
    `classes` chooses the folders and their labels. `root` may be an archive, a folder of
    archives such as tar shards, or a URL. With `depth: 2`, classes are like `Greek/character01`.
    `label_pattern` is a regular expression whose first group finds the class in a file's name.
    `archive_per_class` makes each archive a class; those named like ImageNet's are by default.
    """
    if (depth > 1) + bool(label_pattern) + bool(archive_per_class) > 1:
        raise bw.SpecError("give only one of `depth`, `label_pattern` and `archive_per_class`.")
    endings = endings_of(extensions)
    folders = _find(root, endings, depth, archive_per_class)
    if label_pattern:
        folders = _by_file_name(root, folders, label_pattern)
    if not extensions:
        chosen = set(classes or (folder.class_name for folder in folders))
        refuse_unread(root, ((it.path, it.files) for it in folders if it.class_name in chosen))
    if not folders:
        raise bw.DataError(
            f"{root} has no {' '.join(endings if extensions else IMAGE_EXTENSIONS)} files. "
            "Check `root` or set `extensions`."
        )
    found = {folder.class_name for folder in folders}
    unlabelled = {str(bw.UNLABELLED): bw.UNLABELLED} if label_pattern and classes is None else {}
    if found == {""} and depth > 1:
        raise bw.DataError(f"{root} has no images {depth} folders deep. Lower `depth`.")
    if found == {""} and classes is None:
        return bw.Table({"path": _paths(folders, root)})
    if classes is None:
        _require_only_classes(root, folders)
        classes = bw.sort_classes(found - unlabelled.keys(), class_order)
    bw.require_distinct(classes)
    for name in classes:
        if name not in found and not bw.storage.exists(f"{root}/{name}"):
            what = "file of the class" if label_pattern else "folder"
            raise bw.DataError(f"{root} has no {what} {name!r}. {bw.suggest(name, found)}")
    label_of = unlabelled | {name: label for label, name in enumerate(classes)}
    folders = sorted(
        (f for f in folders if f.class_name in label_of), key=lambda f: label_of[f.class_name]
    )
    labels = np.array([label_of[folder.class_name] for folder in folders], np.int64)
    labels = labels.repeat([len(folder.files) for folder in folders])
    return bw.Table({"path": _paths(folders, root), "label": labels}, classes, class_order)


def endings_of(extensions: list[str] | None) -> tuple[str, ...]:
    """What to list. By default that includes the pictures that `refuse_unread` then reports."""
    given = tuple(f".{it.lower().lstrip('*.')}" for it in extensions or ())
    return given or IMAGE_EXTENSIONS + UNREAD_EXTENSIONS


def refuse_unread(root: str, folders: Iterable[tuple[str, list[str]]]) -> None:
    unread = [
        path + file
        for path, files in folders
        if _UNREAD.search("/".join([*files, ""]).lower())
        for file in files
        if file.lower().endswith(UNREAD_EXTENSIONS)
    ]
    if unread:
        raise bw.DataError(
            f"{root} has {len(unread)} picture(s) in a format that is not read: "
            f"{bw.some_of(unread, 3)}. Convert them, or set `extensions`, such as [jpg]."
        )


def _find(root: str, endings: tuple[str, ...], depth: int, per_class: bool | None) -> list[_Folder]:
    listed = {} if per_class else bw.storage.list_folders(root, endings)
    if listed and not bw.storage.is_archive(root):
        return [_Folder(_class_of(path, 0, depth), path, files) for path, files in listed.items()]
    runs = [(path, path, files) for path, files in listed.items()]
    if not listed:
        found = bw.storage.list_folders(root, (".tar", ".zip"))
        archives = [folder + name for folder, names in found.items() for name in names]
        if archives and bw.storage.is_archive(root):
            raise bw.DataError(
                f"{root} holds further archives, such as {archives[0]}. Unpack the outer one, and "
                "leave those as they are."
            )
        if per_class or (per_class is None and all(map(_WORDNET_ARCHIVE.fullmatch, archives))):
            return [
                _Folder(archive.rpartition("/")[2][:-4], f"{archive}/{inner}", files)
                for archive in archives
                for inner, files in bw.storage.list_folders(f"{root}/{archive}", endings).items()
            ]
        runs = _runs_in_shards(root, archives, endings)
    # Zipping a folder puts that one folder around everything.
    is_wrapped = len({inner.partition("/")[0] for inner, _, _ in runs}) == 1
    return [
        _Folder(_class_of(inner, is_wrapped, depth), path, files) for inner, path, files in runs
    ]


def _class_of(folder: str, skipped: int, depth: int) -> str:
    """It is "" for a folder that is not deep enough."""
    names = folder.split("/")[skipped:-1]
    return "/".join(names[:depth]) if len(names) >= depth else ""


def _by_file_name(root: str, folders: list[_Folder], pattern: re.Pattern[str]) -> list[_Folder]:
    def class_of(file: str) -> str:
        match = pattern.search(file)
        return (match and match[min(pattern.groups, 1)]) or ""

    runs = [
        _Folder(name, folder.path, list(files))
        for folder in folders
        for name, files in groupby(folder.files, class_of)
    ]
    if unmatched := [it.path + file for it in runs if not it.class_name for file in it.files]:
        raise bw.DataError(
            f"`label_pattern` finds no class in the names of {len(unmatched)} file(s) in {root}: "
            f"{bw.some_of(unmatched, 3)}. Correct the pattern, or move them."
        )
    return runs


def _runs_in_shards(
    root: str, shards: list[str], endings: tuple[str, ...]
) -> list[tuple[str, str, list[str]]]:
    """One file at a time, sorted across the shards, so that how they are cut changes no batch."""
    members = sorted(
        (inner, file, f"{shard}/{inner}")
        for shard in shards
        for inner, files in bw.storage.list_folders(f"{root}/{shard}", endings).items()
        for file in files
    )
    return [(inner, path, [file]) for inner, file, path in members]


def _paths(folders: list[_Folder], root: str) -> bw.Texts:
    builder = bw.TextsBuilder()
    for folder in folders:
        builder.extend(folder.files, folder.path)
    return builder.build(f"{root}/")


def _require_only_classes(root: str, folders: list[_Folder]) -> None:
    if strays := [file for folder in folders if not folder.class_name for file in folder.files]:
        raise bw.DataError(
            f"{root} has class folders, but also files outside them: {bw.some_of(strays)}. "
            "Move those, or list the folders in `classes`."
        )
    names = sorted({folder.class_name.partition("/")[0] for folder in folders})
    if names == ["images"] and bw.storage.exists(f"{root}/val_annotations.txt"):
        raise bw.DataError(
            f"the labels of {root} are in val_annotations.txt, as in Tiny ImageNet. Read that with "
            "the dataset `csv`, with the folder `images` as `root` and `label_column: 1`."
        )
    if {"train"} < set(map(str.lower, names)) <= bw.SPLIT_WORDS.keys():
        raise bw.DataError(
            f"the folders in {root} look like splits, not classes: {bw.some_of(names)}. Give "
            "each entry of `splits` one as its dataset, or list them in `classes`."
        )
