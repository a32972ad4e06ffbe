"""Omniglot, and text files that list class folders."""

from contextlib import suppress
from typing import Any

import batchwright as bw
from batchwright.plugins.datasets.class_lists import class_list
from batchwright.plugins.recognisers.folders import IMAGES, top_folders

_MOST_ROOTS = 8


def omniglot(download: bw.Download) -> bw.Guess | None:
    names = {file.partition("/")[0].removesuffix(".zip") for file in download.files()}
    if "images_background" not in names:
        return None
    datasets = {
        split: {"type": "omniglot", "root": download.root, "split": own}
        for split, own in {"train": "train", "valid": "val", "test": "test"}.items()
    }
    note = "The splits are those of Vinyals et al., with rotations."
    return _with_rotations(bw.Guess("Omniglot", datasets, [note], episodic=True), download.hints)


def list_of_classes(download: bw.Download) -> bw.Guess | None:
    if len(download.named) != 1 or not download.files(".txt", ".lst", ".list"):
        return None
    path = download.location(download.named[0])
    for top in ["", *top_folders(download.folders(*IMAGES))[:_MOST_ROOTS]]:
        with suppress(bw.DataError):
            first = class_list(path=path, root=(root := download.location(top))).classes[0]
            dataset = {"type": "class_list", "path": path, "root": root}
            guess = bw.Guess("a list of class folders", {"train": dataset}, episodic=True)
            is_turned = bw.split_rotation(first)[1] is not None
            return _with_rotations(guess, download.hints) if is_turned else guess
    return None


def _with_rotations(guess: bw.Guess, hints: bw.Hints) -> bw.Guess:
    """Classes that are turned copies of each other are drawn characters, as Omniglot's are."""
    stages: list[dict[str, Any]] = [
        {"type": "load_images", "mode": "L"},
        {"type": "rotate", "degrees": "from_class"},
        {"type": "scale", "size": [hints.size or 28] * 2},
        {"type": "to_tensor", "invert": True},
    ]
    guess.keys["transforms"] = stages
    guess.notes.append("Images are grey and turned by class, and ink is 1.")
    return guess
