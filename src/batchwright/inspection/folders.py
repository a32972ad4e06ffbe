"""Compare each split with its folder, and with what the installed datasets make of that folder."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

from batchwright import registry, storage
from batchwright.data.texts import shared_folder
from batchwright.errors import BatchwrightError, DataError, some_of
from batchwright.inspection.problems import Problem
from batchwright.pipelines.pipeline import Pipeline
from batchwright.pipelines.sampling.index import Index
from batchwright.pipelines.sampling.splits import open_split
from batchwright.specs.recipes import Recipe, Recipes
from batchwright.specs.recognition import (
    Download,
    Hints,
    UnclearLabelsError,
    as_written,
)
from batchwright.specs.split_names import SPLIT_WORDS, words_in

_EXAMPLES, _MOST_PARTS, _FILES_TRIED = 3, 12, 40
_LARGEST_FILE = 256 << 20
_PART_WORDS = {*SPLIT_WORDS, "image", "images", "img", "imgs", "jpeg", "annotations"}
_ASK_INIT = "Let `batchwright init` read the download"


class Folders:
    """What lies in and beside the folder of each split's files."""

    def __init__(self, recipes: Recipes, pipelines: Mapping[str | None, Pipeline]) -> None:
        self._recipes, self._pipelines = recipes, pipelines
        self._list = cache(_listing)

    def left_out(self, split: str | None) -> dict[str, Any] | None:
        """The files in this split's folder that no split reads, if it has a folder to list."""
        if (root := self._root(split)) is None or not self._list(root):
            return None
        unused = self._unused(root)
        kinds = Counter(map(_extension, unused))
        return {"count": len(unused), "by_extension": dict(kinds), "examples": unused[:_EXAMPLES]}

    def problems(self, split: str | None) -> Iterator[Problem]:
        index, recipe = self._pipelines[split].index, self._recipes.choose(split)
        if (root := self._root(split)) is None or index.table is None:
            return
        if self._has_class_folders(split):
            yield from self._class_folders(split, root)
        elif not ("label" in index.table.columns or index.classes or recipe.settings.masks):
            yield from self._unused_labels(split, root)

    def _has_class_folders(self, split: str | None) -> bool:
        """Whether the dataset is given just a folder, whose subfolders have the classes' names."""
        index = self._pipelines[split].index
        if index.paths is None or index.labels is None or not index.classes:
            return False
        root, name = index.paths.prefix, index.classes[index.labels[0]].partition("/")[0]
        is_inside = index.name_of(index.all_rows()[0]).startswith(f"{root}{name}/")
        return is_inside and locations_of(self._recipes.choose(split)) == [root[:-1]]

    def _root(self, split: str | None) -> str | None:
        index = self._pipelines[split].index
        if index.paths is None or index.encoded or not (given := index.paths.prefix):
            return None
        # A table's own folder may hold much else, so go only as far up as its files do.
        shared = given if self._has_class_folders(split) else shared_folder(index.paths)
        return shared[:-1] if shared.startswith(given) else None

    def _unused(self, root: str) -> list[str]:
        files = (folder + name for folder, names in self._list(root).items() for name in names)
        return [file for file in files if f"{root}/{file}" not in self._used]

    @cached_property
    def _used(self) -> set[str]:
        used = {it for recipe in self._recipes.by_split.values() for it in locations_of(recipe)}
        for pipeline in self._pipelines.values():
            index = pipeline.index
            if index.paths is not None:  # With `--split`, the other splits' rows are not known.
                is_whole = index.rows is None or len(self._pipelines) < len(self._recipes.by_split)
                used.update(index.paths if is_whole else index.paths[index.all_rows()])
        holders = {it.rpartition("/")[0] for it in used}  # An archive is read if a member is.
        return used | {
            it[:at] for it in holders for at in range(len(it) + 1) if it[at : at + 1] in "/"
        }

    def _class_folders(self, split: str | None, root: str) -> Iterator[Problem]:
        index, recipe = self._pipelines[split].index, self._recipes.choose(split)
        assert index.paths is not None
        classes, listing = index.classes or [], self._list(root)
        given = recipe.settings.dataset or self._recipes.spec.dataset
        is_chosen = bool(self._recipes.spec.classes or getattr(given, "classes", None))
        endings = tuple(set(map(_extension, index.paths)))
        filled = {it.partition("/")[0] for it in Download(root, listing=listing).folders(*endings)}
        empty = [it for it in _names_in(root, folders=True) if it not in filled]
        if empty := [it for it in empty if it in classes or not is_chosen]:
            yield Problem(
                "empty-class",
                split,
                f"{len(empty):,} class folder(s) have no images",
                "Fill or delete them, or name the others in `classes`.",
                [f"{root}/{name}" for name in empty],
            )
        if is_chosen:
            return
        remedy = f"{_ASK_INIT}. If they are classes, list them in `classes`."
        if names := [it for it in classes if it in filled and _names_a_part(it)]:
            message = f"the class(es) {some_of(names)} look like parts of a download, not classes"
            yield Problem("layout-classes", split, message, remedy)
        elif len(filled) <= _MOST_PARTS:
            with suppress(BatchwrightError):
                guess = registry.catalog.recognise(Download(root, listing=listing))
                if guess and "label" not in guess.fields:
                    message = f"its classes are {some_of(classes)}, but {root} holds {guess.layout}"
                    yield Problem("layout-classes", split, message, remedy)

    def _unused_labels(self, split: str | None, root: str) -> Iterator[Problem]:
        """Show the plugins this folder with each file in or beside it, one file at a time."""
        above, _, name = root.rpartition("/")
        inside = [f"{name}/{it}" for it in self._unused(root) if "/" not in it]
        beside = [it for it in _names_in(above) if f"{above}/{it}" not in self._used]
        listing = {f"{name}/{folder}": names for folder, names in self._list(root).items()}
        classes = {name for it in self._pipelines.values() for name in it.classes or ()}
        for file in (*inside[:_FILES_TRIED], *beside[:_FILES_TRIED]):
            download = Download(above, [file], Hints(classes=classes), listing | {"": beside})
            if _gives_labels(download, self._pipelines[split].index):
                message = f"its samples have no labels, but {above}/{file} seems to hold them"
                yield Problem("unused-labels", split, message, f"{_ASK_INIT}.")
                return


def open_dataset(dataset: dict[str, Any]) -> Index:
    """A dataset of a guess."""
    return open_split(registry.validate({"dataset": as_written(dataset)}), None, None)


def has_field(index: Index, name: str) -> bool:
    if name == "label" and index.labels is not None:
        return bool((index.labels >= 0).any())
    fields = index.table.columns if index.table else index.dataset[0]
    return name in fields or f"{name}_path" in fields


def locations_of(recipe: Recipe) -> list[str]:
    """The files and folders that the spec gives to the dataset."""
    values = recipe.dataset.keywords.values() if recipe.dataset else ()
    return [it for it in values if isinstance(it, str) and (os.path.isabs(it) or "://" in it)]


def _gives_labels(download: Download, own: Index) -> bool:
    """Whether the named file labels most of these samples, with the spec's classes if any."""
    file, classes = download.location(download.named[0]), download.hints.classes
    if os.path.isfile(file) and os.path.getsize(file) > _LARGEST_FILE:
        return False
    try:
        if (guess := registry.catalog.recognise(download)) is None or not guess.datasets:
            return False
        other = open_dataset(next(iter(guess.datasets.values())))
    except UnclearLabelsError:
        return not classes
    except BatchwrightError:
        return False
    if (
        own.files is None
        or other.files is None
        or not any(has_field(other, it) for it in guess.fields)
    ):
        return False
    is_most = 2 * np.isin(own.files, other.files).sum() > min(len(own.files), len(other))
    return bool(is_most) and (not classes or {*(other.classes or [""])} <= {*classes})


def _names_a_part(name: str) -> bool:
    """As `test`, `train_images` and `JPEGImages` do. One class of many may well be `train`."""
    words = words_in(name)
    return _PART_WORDS.issuperset(words) and words not in ([], ["train"])


def _extension(file: str) -> str:
    return os.path.splitext(file)[1].lower()


def _listing(root: str) -> dict[str, list[str]]:
    with suppress(DataError):  # HTTP cannot be listed.
        return storage.list_folders(root)
    return {}


def _names_in(folder: str, folders: bool = False) -> list[str]:
    """The visible files, or folders, directly in a local folder. Storage lists no empty folder."""
    with suppress(OSError), os.scandir(folder) as entries:
        visible = (it for it in entries if not it.name.startswith((".", "__", "@")))
        return sorted(it.name for it in visible if it.is_dir() == folders)
    return []
