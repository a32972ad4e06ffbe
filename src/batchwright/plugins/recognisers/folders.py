"""Folders of images: one for each split or class, or flat with the class in each name."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable
from typing import Any

import batchwright as bw
from batchwright.plugins.datasets.folders import IMAGE_EXTENSIONS

IMAGES = (*IMAGE_EXTENSIONS, ".npy")

_CLASS_AND_NUMBER = r"^(.+?)[._ -]\d+\.\w+$"
_NOT_A_CLASS = re.compile(  # What cameras and scripts call their files, and identifiers.
    r".*\d.*|_?(img|image|im|dsc[a-z]?|pxl|photo|pic|frame|scan|screenshot|sample|file|gopr|dji)",
    re.IGNORECASE,
)
_PACKED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
_MOST_CLASSES_LISTED = 12
_MOST_OTHER_FOLDERS = 4


def top_folders(folders: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(it.partition("/")[0] for it in folders if it))


def images_folder(download: bw.Download) -> str:
    """The folder that `--images` names, or else the whole download."""
    if not (given := download.hints.images):
        return ""
    chosen = chosen_images(download, "--images", given)
    folder = bw.shared_folder(chosen)
    endings = {os.path.splitext(it)[1].lower() for it in chosen}
    if len(chosen) < sum(map(len, download.folders(*endings, below=folder).values())):
        raise bw.DataError(f"--images {given}: without --masks, give a folder, or such as '*.jpg'.")
    return folder


def chosen_images(download: bw.Download, option: str, given: str) -> list[str]:
    """Those in a folder or that fit a pattern, which starts at the download or from here."""
    folders = download.folders(*IMAGES)
    files = [folder + name for folder, names in folders.items() for name in names]
    for start in (given, os.path.abspath(given)):
        pattern = start.removeprefix(f"{download.root}/").removeprefix("./").rstrip("/")
        for form in (f"{glob.escape(pattern)}/*", f"{pattern}/*", pattern):
            if found := fnmatch.filter(files, form):
                return found
    advice = bw.suggest(given, folders)
    raise bw.DataError(f"{option} {given} names no images in {download.root}. {advice}")


def image_folders(download: bw.Download) -> bw.Guess | None:
    if download.named:
        return None
    if column := download.hints.label_column:
        raise bw.DataError(
            f"--label {column}: {download.root} has no table that names its images. Give the "
            "folder that holds both the table and the images."
        )
    if not download.folders(*IMAGES):
        if packed := download.files(*_PACKED):
            raise bw.DataError(
                f"{download.root} has no images, but has {bw.some_of(packed)}. Unpack first."
            )
        if download.files(".arrow"):
            raise bw.DataError(
                f"{download.root} has Arrow files, as Hugging Face's save_to_disk writes. Open "
                "them with datasets.load_from_disk, and pass a split to registry.build as dataset=."
            )
    guess = bw.Guess("folders of images")
    for split, folder in split_folders(download, guess).items():
        add_folder(download, guess, split, folder)
    return guess


def split_folders(download: bw.Download, guess: bw.Guess) -> dict[str, str]:
    """The folder of each split, with `train` first. Among many others, they are classes."""
    start = images_folder(download)
    while len(tops := top_folders(images := download.folders(*IMAGES, below=start))) == 1:
        if bw.split_of(tops[0]) or "" in images:
            break
        start += f"{tops[0]}/"
    if sum(not bw.split_of(it) for it in tops) > _MOST_OTHER_FOLDERS:
        return {"train": start}
    folders: dict[str, str] = {}
    for top in tops:
        split = bw.split_of(top)
        if split == "train" and split in folders:
            raise bw.DataError(
                f"cannot tell whether to train on {folders[split]} or {start}{top}/ in "
                f"{download.root}. Pass one to --images, and to --masks a folder of masks."
            )
        if split:
            folders.setdefault(split, f"{start}{top}/")
    if "train" not in folders or len(folders) == 1 < len(tops):
        return {"train": start}
    if others := [it for top in tops if (it := f"{start}{top}/") not in folders.values()]:
        guess.notes.append(f"Not used: {bw.some_of(others)}.")
    return {"train": folders["train"]} | folders


def add_folder(download: bw.Download, guess: bw.Guess, split: str, folder: str) -> None:
    hints, train = download.hints, guess.datasets.get("train", {})
    trained = f"{train.get('root', download.root)}/".removeprefix(f"{download.root}/")
    known = top_folders(download.folders(*IMAGES, below=trained)) if train else []
    # One folder around everything, such as test/images, is no class unless training has it.
    while len(tops := top_folders(images := download.folders(*IMAGES, below=folder))) == 1:
        if tops[0] in known or "" in images:
            break
        folder += f"{tops[0]}/"
    dataset: dict[str, Any] = {"type": "image_folder", "root": download.location(folder)}
    names = [name for names in images.values() for name in names]
    if names and all(name.lower().endswith(".npy") for name in names):
        dataset["extensions"] = ["npy"]
    elif (hints.images or "").lower().endswith(IMAGES):
        dataset["extensions"] = [str(hints.images).lower().rpartition(".")[2]]
    where = folder or f"{download.root.rpartition('/')[2]}/"
    if not images:
        note = f"the images are in the archives in {where}"
        if hints.label != "none" and _has_an_archive_per_class(download, folder):
            dataset["archive_per_class"], note = True, f"each archive in {where} is a class"
    elif tops and not hints.label_pattern:
        if hints.label != "folders":
            _require_one_level(images, folder)
        note = f"each folder in {where} is a class"
        if "" in images or (hints.label == "folders" and len(tops) <= _MOST_CLASSES_LISTED):
            dataset["classes"] = bw.sort_classes(tops)
        if len(images) > len(tops) + ("" in images):
            note += ", with all the folders inside it"
        if "" in images:
            note += f"; {len(images['']):,} image(s) outside them are left out"
    elif pattern := _pattern(names, hints) if split == "train" else _reused(names, hints, train):
        dataset["label_pattern"], found = pattern, re.search(pattern, names[0])
        note = "the class is in each file's name"
        note += f": {names[0]} is {found[1]!r}" if found and found.groups() else ""
        note += "" if hints.label_pattern else ". If it is not, pass --label none"
    else:
        note = f"the images in {where} have no labels"
        if split == "train" and hints.label != "none":
            note += ". If their names hold the class, pass --label-pattern, such as '^([a-z]+)_'"
    guess.datasets[split] = dataset
    guess.notes.append(f"{split}: {note}.")


def _require_one_level(images: dict[str, list[str]], folder: str) -> None:
    """Beside Dataset/0 and Dataset/1, a folder of examples is no class."""
    inner = {it: len(names) for it, names in images.items() if it.count("/") > 1}
    is_most = 2 * sum(inner.values()) > sum(map(len, images.values()))
    if is_most and len(tops := top_folders(inner)) == 1 < len(inner):
        raise bw.DataError(
            f"cannot tell whether the classes are {bw.some_of(top_folders(images))}, or the "
            f"folders in {tops[0]}. Pass --label folders, or --images {folder}{tops[0]}."
        )


def _has_an_archive_per_class(download: bw.Download, folder: str) -> bool:
    """Such an archive holds no class folders, and is not numbered as a shard is."""
    names = download.folders(".tar").get(folder, [])
    if len(names) < 2 or re.search(r"(^|[-_.])\d+\.tar$", names[0]):
        return False
    inside = list(bw.storage.list_folders(download.location(folder + names[0])))
    return inside in ([""], [f"{names[0][:-4]}/"])


def _pattern(names: list[str], hints: bw.Hints) -> str | None:
    if hints.label_pattern or hints.label == "none":
        return hints.label_pattern
    classes = {name: it for name in names if (it := _class_in(name))}
    odd = [name for name in names if name not in classes]
    if not 2 <= len(set(classes.values())) <= len(classes) / 2 or len(odd) > len(classes):
        return None
    if odd:
        raise bw.DataError(
            f"most file names start with a class, as {next(iter(classes))} does, but not "
            f"{bw.some_of(odd, 3)}. Move those away, or pass --label-pattern or --label none."
        )
    return _CLASS_AND_NUMBER


def _reused(names: list[str], hints: bw.Hints, train: dict[str, Any]) -> str | None:
    """Training's pattern, unless these files are only numbered, as test files often are."""
    pattern: str | None = train.get("label_pattern")
    finds = re.compile(hints.label_pattern).search if hints.label_pattern else _class_in
    return pattern if all(map(finds, names)) else None


def _class_in(name: str) -> str | None:
    found = re.search(_CLASS_AND_NUMBER, name)
    if not found or _NOT_A_CLASS.fullmatch(found[1]):
        return None
    return None if found[1].isalpha() and bw.split_of(found[1]) in ("valid", "test") else found[1]
