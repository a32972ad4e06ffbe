"""Files that hold many samples each: Parquet, as Hugging Face publishes it, and WebDataset."""

import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import batchwright as bw
from batchwright.plugins.datasets.folders import IMAGE_EXTENSIONS
from batchwright.plugins.datasets.tables.components import open_parquet
from batchwright.storage.lines import LABEL_COLUMNS

_MEMBERS_READ = 200
_MASK = re.compile("mask|annotation|seg|label")
# How one dataset's folders differ: by a number, or by a partition such as `label=cat`.
_WITHIN_A_SET = {"webdataset": re.compile(r"\d+(?=/|$)"), "parquet": re.compile(r"=[^/]*")}


def parquet(download: bw.Download) -> bw.Guess | None:
    files, hints = download.files(".parquet"), download.hints
    if not files or hints.label == "folders":
        return None
    guess, first = bw.Guess("Parquet files"), _first(files)
    table = open_parquet(download.location(first))
    named = hints.file_column
    image = table.require(named, "--file-column") if named else table.usual_image()
    others = {name: table.has_bytes(at) for at, name in enumerate(table.headings) if at != image}
    plain = [name for name, has_bytes in others.items() if not has_bytes]
    if image is None:
        raise bw.DataError(
            f"{first} has no column of images: none of {bw.some_of(plain, 20)} holds pictures or "
            "is named like a file. If one names the files, pass it to --file-column."
        )
    _take_a_mask(guess, filter(others.get, others))
    if not hints.label and "label" in guess.fields and table.usual_label(image) is None:
        if likely := [it for it in plain if "label" in it.lower()]:
            raise bw.UnclearLabelsError(
                f"{first}: cannot tell which column holds the labels. Pass one of "
                f"{bw.some_of(likely, 20)} to --label, or pass --label none."
            )
        _offer(guess, plain)
    options: dict[str, Any] = {"label_column": hints.label_column or False} if hints.label else {}
    options |= {"image_column": hints.file_column} if hints.file_column else {}
    options |= {"target": hints.target} if hints.target else {}
    return _by_split(download, files, guess, "parquet", options)


def webdataset(download: bw.Download) -> bw.Guess | None:
    hints = download.hints
    if download.root.lower().endswith(".tar"):
        root, _, name = download.root.rpartition("/")
        download = bw.Download(root, [name], hints)
    files = download.files(".tar")
    if not files or hints.label == "folders" or hints.label_pattern:
        return None
    shard = bw.Download(download.location(_first(files)))
    members = shard.files()
    keys = {re.sub(r"\.[^/]*$", "", it) for it in members}
    kinds = [
        *dict.fromkeys(it.rpartition("/")[2].partition(".")[2] for it in members[:_MEMBERS_READ])
    ]
    pictures = [it for it in kinds if f".{it}".lower().endswith(IMAGE_EXTENSIONS)]
    if not pictures or len(kinds) < 2 or 2 * len(keys) > len(members):  # A tar of class folders.
        return None
    guess = bw.Guess("WebDataset shards")
    _take_a_mask(guess, (it.rpartition(".")[0] for it in pictures))
    texts = [it for it in kinds if it not in (*pictures, "json")]
    with suppress(IndexError, ValueError, TypeError):
        described = json.loads(bw.storage.read_text(shard.location(shard.files(".json")[0])))
        texts += [f"json.{key}" for key in dict(described)]
    usual = ("cls", *(f"json.{name}" for name in (*LABEL_COLUMNS, "class_id", "cls")))
    label = hints.label_column if hints.label else next((it for it in usual if it in texts), None)
    if label:
        guess.notes.append(f"The label is each sample's {label}.")
    elif not hints.label and "label" in guess.fields:
        _offer(guess, texts)
    options = {} if label == "cls" else {"label": label or False}
    return _by_split(download, files, guess, "webdataset", options)


def _first(files: list[str]) -> str:
    return next((it for it in files if bw.split_of(it) == "train"), files[0])


def _take_a_mask(guess: bw.Guess, pictures: Iterable[str]) -> None:
    if name := next(filter(_MASK.search, pictures), None):
        guess.fields = {name: "mask"}


def _offer(guess: bw.Guess, choices: list[str]) -> None:
    advice = f" If one of {bw.some_of(choices, 20)} is, pass it to --label." * bool(choices)
    guess.notes.append(f"Nothing is marked or named as the label.{advice}")


def _by_split(
    download: bw.Download, files: list[str], guess: bw.Guess, kind: str, options: dict[str, Any]
) -> bw.Guess:
    groups = defaultdict[str, list[str]](list)
    for file in files:
        groups[bw.split_of(file) or ""].append(file)
    if "train" not in groups:  # Whatever there is to work on, such as a test set alone.
        groups["train"] = groups.pop(min(groups))
    if others := groups.pop("", None):
        guess.notes.append(f"Not used: {bw.some_of(others, 3)}, which no split is named after.")
    for split, group in groups.items():
        sets = {_WITHIN_A_SET[kind].sub("", it.rpartition("/")[0]) for it in group}
        if len(sets) > 1:
            raise bw.DataError(
                f"{download.root} has {split} files in {bw.some_of(sorted(sets))}, which may be "
                "different datasets. Give init one of those folders."
            )
        pattern = _pattern(group, files)
        is_plain = pattern and not re.search(r"[*?\[{]", download.root)
        path = download.location(pattern) if is_plain else list(map(download.location, group))
        guess.datasets[split] = {"type": kind, "path": path, **options}
        guess.notes.append(f"{split}: {pattern or bw.some_of(group, 3)}, {len(group):,} file(s).")
    return guess


def _pattern(group: list[str], files: list[str]) -> str:
    """A glob for just these files, or "" if there is no simple one."""
    if len(group) == 1:
        return group[0]
    start = os.path.commonprefix(group).rstrip("0123456789")  # noqa: RUF071  Of names, not folders.
    pattern = f"{start}*{os.path.splitext(group[0])[1]}"
    is_one_folder = not any("/" in it[len(start) :] for it in group)
    matches = [it for it in files if fnmatchcase(it, pattern)]
    return pattern if is_one_folder and not glob.has_magic(start) and matches == group else ""
