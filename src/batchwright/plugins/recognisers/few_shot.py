"""Omniglot, and text files that list class folders."""

from contextlib import suppress

import batchwright as bw
from batchwright.plugins.datasets.class_lists import class_list
from batchwright.plugins.recognisers.folders import IMAGES, top_folders
from batchwright.plugins.transforms.loading import load_images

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
            table = class_list(path=path, root=(root := download.location(top)))
            dataset = {"type": "class_list", "path": path, "root": root}
            guess = bw.Guess("a list of class folders", {"train": dataset}, episodic=True)
            if bw.split_rotation(table.classes[0])[1] is None:
                return guess
            pixels = load_images(table[0])["image"]
            return _with_rotations(guess, download.hints, bool((pixels == pixels[..., :1]).all()))
    return None


def _with_rotations(guess: bw.Guess, hints: bw.Hints, is_grey: bool = True) -> bw.Guess:
    """Grey classes that are turned copies of each other are characters, as Omniglot's are."""
    guess.keys["transforms"] = [
        {"type": "load_images", "mode": "L" if is_grey else "RGB"},
        {"type": "rotate", "degrees": "from_class"},
        {"type": "scale", "size": [hints.size or (28 if is_grey else 84)] * 2},
        {"type": "to_tensor", "invert": is_grey},
    ]
    guess.notes.append("Images are turned by class" + (", and ink is 1." if is_grey else "."))
    return guess
