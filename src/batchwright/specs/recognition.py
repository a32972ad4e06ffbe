"""How a plugin recognises its layout: it is shown a `Download`, and answers with a `Guess`."""

import glob
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from batchwright import storage
from batchwright.data.texts import shared_folder
from batchwright.errors import DataError
from batchwright.specs.spec import escape
from batchwright.specs.split_names import split_of

Listing = dict[str, list[str]]

_MOST_ZIPS = 8


class UnclearLabelsError(DataError):
    """A layout has labels for its images, but an option must say which they are."""


@dataclass(frozen=True)
class Hints:
    """What is known beside the files: mostly the options of `init`."""

    label: str | None = None
    """A column, `folders` or `none`."""
    label_pattern: str | None = None
    target: str | None = None
    file_column: str | None = None
    images: str | None = None
    masks: str | None = None
    recipe: str = "basic"
    size: int | None = None
    classes: Collection[str] = ()
    """Those of the spec's other splits, when `check` asks."""

    @property
    def label_column(self) -> str | None:
        return None if self.label in ("folders", "none") else self.label


@dataclass
class Guess:
    """How to read a download. Locations are absolute, and `init` shortens them."""

    layout: str
    """It completes the sentence "Read as ..."."""
    datasets: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The spec's `dataset` for train, valid and test. Undivided data is all under `train`."""
    notes: list[str] = field(default_factory=list)
    """What was inferred, in sentences for the top of the spec."""
    fields: dict[str, str] = field(default_factory=lambda: {"label": "label"})
    """What a model is to predict, and of what kind each is, such as "label" or "mask".

    A split has the field NAME if its samples have NAME or NAME_path.
    """
    split_rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `where` of each split, if the dataset under `train` holds several."""
    group: str | None = None
    """A column whose rows must stay in one split."""
    episodic: bool = False
    """Whether it is for few-shot episodes."""
    keys: dict[str, Any] = field(default_factory=dict)
    """Further keys of the spec. With `transforms` among them, `init` chooses no stages."""
    training_keys: dict[str, Any] = field(default_factory=dict)
    """Those that differ in training."""
    recipes: Collection[str] = ()
    """The values of `Hints.recipe`, beside basic and none, that those keys follow."""


@dataclass
class Download:
    """A folder or an archive, or some files in one."""

    root: str
    named: list[str] = field(default_factory=list)
    """The files that the user named, relative to `root`. It is empty for a whole folder."""
    hints: Hints = field(default_factory=Hints)
    listing: Listing | None = None
    """If it is not given, `root` is listed when that is first needed."""

    @classmethod
    def at(cls, location: str, hints: Hints) -> "Download":
        try:
            listing = _with_zips(location)
        except DataError:  # It may be a file or a pattern.
            if not (glob.has_magic(location) or "{" in location or storage.exists(location)):
                raise
            files = storage.expand(location)
            root = shared_folder(files)
            return cls(root.removesuffix("/"), [it.removeprefix(root) for it in files], hints)
        inner = shared_folder(listing)  # Unpacking often puts a folder around everything.
        while inner and (list(listing) == [inner] or split_of(inner)):
            inner = shared_folder([inner[:-1]])
        return cls(f"{location}/{inner}"[:-1], [], hints, _below(listing, inner))

    @cached_property
    def _all(self) -> Listing:
        with suppress(DataError):  # HTTP cannot be listed.
            return _with_zips(self.root) if self.listing is None else self.listing
        return {}

    def folders(self, *endings: str, below: str = "") -> Listing:
        """The names of the files with these lower-case endings, by folder.

        A folder is relative to `below`, and ends in a slash unless it is "".
        """
        found = {
            folder: [name for name in names if name.lower().endswith(endings or "")]
            for folder, names in _below(self._all, below).items()
        }
        return {folder: names for folder, names in found.items() if names}

    def files(self, *endings: str) -> list[str]:
        """Those that the user named, or else all, relative to `root`."""
        if self.named:
            return [it for it in self.named if it.lower().endswith(endings or "")]
        return [folder + it for folder, names in self.folders(*endings).items() for it in names]

    def location(self, relative: str) -> str:
        return f"{self.root}/{relative}".rstrip("/")


def as_written(value: Any, folder: str = "/") -> Any:
    """A dataset of a guess for a spec in `folder`: its locations start there, if they are near."""
    if isinstance(value, dict):
        return {key: as_written(it, folder) for key, it in value.items()}
    if isinstance(value, list):
        return [as_written(it, folder) for it in value]
    if not isinstance(value, str) or not (os.path.isabs(value) or "://" in value):
        return value
    if "://" not in value and os.path.commonpath([value, folder]) != "/":
        value = os.path.relpath(value, folder)
    return ("./" if value.startswith("~") else "") + escape(value)


def _below(listing: Listing, start: str) -> Listing:
    return {it[len(start) :]: names for it, names in listing.items() if it.startswith(start)}


def _with_zips(root: str) -> Listing:
    """Kaggle ships train.zip, images.zip and labels.csv.zip, which need not be unpacked."""
    listing = storage.list_folders(root)
    zips = [name for name in listing.get("", ()) if name.lower().endswith(".zip")]
    for name in zips if len(zips) <= _MOST_ZIPS and not storage.is_archive(root) else ():
        is_unpacked = name[:-4] in listing[""] or _below(listing, f"{name[:-4]}/")
        if not is_unpacked and (split_of(name) or name.lower().endswith((".csv.zip", "s.zip"))):
            inside = storage.list_folders(f"{root}/{name}")
            listing = listing | {f"{name}/{folder}": it for folder, it in inside.items()}
    return listing
