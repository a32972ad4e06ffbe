"""Find how the names of masks follow from the names of their images."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import batchwright as bw
from batchwright.plugins.datasets.segmentation import name_finder

_SEPARATOR = re.compile(r"[-_. ]")


@dataclass(frozen=True, order=True)
class Pairs:
    """Files and roots are relative to the download."""

    images: list[str]
    masks: list[str]
    unpaired: int
    """How many images have no mask."""
    image_root: str
    mask_root: str
    image_pattern: str
    mask_pattern: str

    def dataset(self, download: bw.Download) -> dict[str, Any]:
        dataset: dict[str, Any] = {
            "type": "segmentation_folder",
            "root": download.location(self.image_root),
            "mask_root": download.location(self.mask_root),
        }
        image, mask = (os.path.splitext(it)[0] for it in (self.image_pattern, self.mask_pattern))
        are_apart = bw.shared_folder([self.image_root, self.mask_root]) not in (
            self.image_root,
            self.mask_root,
        )
        if not (are_apart and image == "*" and re.fullmatch(r"\*[^*/]*", mask)):
            dataset |= {"image_pattern": self.image_pattern, "mask_pattern": self.mask_pattern}
        elif mask != "*":
            dataset["mask_suffix"] = mask[1:]
        return dataset | ({"skip_unmasked": True} if self.unpaired else {})


def best_pairs(images: Sequence[str], masks: Sequence[str]) -> Pairs | None:
    """By the patterns that pair the most files, if that is most of the masks or of the images."""
    image_root, image_names = _namings(tuple(images))
    mask_root, mask_names = _namings(tuple(masks))
    patterns = max(
        product(image_names, mask_names),
        key=lambda it: len(image_names[it[0]].keys() & mask_names[it[1]].keys()),
        default=None,
    )
    if patterns is None:
        return None
    own, theirs = image_names[patterns[0]], mask_names[patterns[1]]
    shared = [name for name in own if name in theirs]
    if 2 * len(shared) <= min(len(images), len(masks)):
        return None
    paired = [own[it] for it in shared], [theirs[it] for it in shared]
    return Pairs(*paired, len(images) - len(shared), image_root, mask_root, *patterns)


@lru_cache(maxsize=256)
def _namings(files: tuple[str, ...]) -> tuple[str, dict[str, dict[str, str]]]:
    """Their folder, and the files by name under each pattern that gives all a name of their own."""
    root = bw.shared_folder(files)
    parts = [it.removeprefix(root).split("/") for it in files]
    stems, endings = zip(*(os.path.splitext(it[-1]) for it in parts), strict=True)
    ending = endings[0] if len(set(endings)) == 1 else ".*"
    folders = [""]
    if len(set(map(len, parts))) == 1:  # As in case1/scan/7.png: only some folders differ.
        levels = list(zip(*parts, strict=True))[:-1]
        folders.append("".join(f"{it[0]}/" if len(set(it)) == 1 else "*/" for it in levels))
    cuts = [it.start() for it in _SEPARATOR.finditer(stems[0])]
    starts = ["", *(stems[0][: at + 1] for at in cuts)]
    ends = ["", *(stems[0][at:] for at in cuts)]
    names = [
        f"{start}*{end}"
        for start in starts
        if all(it.startswith(start) for it in stems)
        for end in ends
        if all(it.endswith(end) for it in stems)
    ] + [stems[0]] * (len(set(stems)) == 1 < len(stems))
    found = {}
    for folder, name in product(dict.fromkeys(reversed(folders)), names):
        find = name_finder(pattern := folder + name + ending)
        by_name = {key: it for it in files if (key := find(it.removeprefix(root)))}
        if len(by_name) == len(files):
            found[pattern] = by_name
    return root, found
