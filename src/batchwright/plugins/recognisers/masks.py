"""Images and their masks. Masks are told by their pixels, and paired by their names."""

import io
import os
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import batchwright as bw
from batchwright.plugins.datasets.folders import IMAGE_EXTENSIONS
from batchwright.plugins.recognisers.folders import chosen_images, image_folders
from batchwright.plugins.recognisers.pairing import Pairs, best_pairs

Files = tuple[str, ...]

_MOST_KINDS = 4
_MOST_LEVELS = 32
_SETS_TRIED = 32
_SIDE_SEEN = 96
_UP_TO_LAST_DIGIT = re.compile(r".*\d")


def images_and_masks(download: bw.Download) -> bw.Guess | None:
    hints = download.hints
    if download.named or (hints.images and not hints.masks) or hints.label_column:
        return None
    pairs = (
        _as_told(download) if hints.masks else {} if hints.label == "folders" else _seen(download)
    )
    if "train" not in pairs:
        return None
    if hints.label or hints.label_pattern:  # The masks must not be read as further images.
        folders = [it.image_root for it in pairs.values()]
        images = replace(hints, images=bw.shared_folder(folders) or None)
        if any(it.mask_root.startswith(images.images or "") for it in pairs.values()):
            raise bw.DataError(
                f"{pairs['train'].masks[0]} seems to be a mask. Pass the folder of the images "
                "alone to --images."
            )
        return image_folders(replace(download, hints=images))
    guess = bw.Guess("images and masks", fields={"mask": "mask"})
    for split, it in sorted(pairs.items(), key=lambda it: it[0] != "train"):
        guess.datasets[split] = it.dataset(download)
        note = f"{split}: {len(it.images):,} images with masks, such as {it.images[0]}"
        note += f" with {it.masks[0]}" + f"; {it.unpaired:,} have none" * bool(it.unpaired)
        guess.notes.append(f"{note}.")
    if not hints.masks:
        guess.notes.append("If that is wrong, pass --images and --masks, or --label folders.")
    _follow_lists(download, guess, pairs["train"])
    tests = [it for it in download.folders(*IMAGE_EXTENSIONS) if bw.split_of(it) == "test"]
    if "test" not in guess.datasets and len(tests) == 1:
        _add_unmasked_tests(download, guess, tests[0])
    return guess


def _add_unmasked_tests(download: bw.Download, guess: bw.Guess, folder: str) -> None:
    first, *others = _kinds(folder, download.folders(*IMAGE_EXTENSIONS)[folder])
    if others:  # Such as 0.png and a model's output, 0_predict.png.
        note = f"Not used: {folder}, since {first[0]} and {others[0][0]} may not both be images."
    else:
        guess.datasets["test"] = {"type": "image_folder", "root": download.location(folder)}
        note = f"test: every image in {folder}, without masks."
    guess.notes.append(note)


def _as_told(download: bw.Download) -> dict[str, Pairs]:
    masks = chosen_images(download, "--masks", str(download.hints.masks))
    images = set(chosen_images(download, "--images", download.hints.images or "*")) - set(masks)
    # The masks' paths need not name their splits.
    sets = [*_grouped(masks, bw.split_of).values(), *_grouped(masks, os.path.dirname).values()]
    by_split = _grouped(sorted(images), lambda it: bw.split_of(it) or "train")
    if len(by_split) == 1:
        by_split = {"train": by_split.popitem()[1]}
    found = {split: max(_ranked([own], sets), default=None) for split, own in by_split.items()}
    if not found.get("train"):
        raise bw.DataError(
            f"the masks, such as {masks[0]}, are not named after the training images, such as "
            f"{bw.some_of(by_split.get('train', ()), 1)}. Give --images and --masks one kind of "
            "file each, with a pattern such as 'gt/*_mask.png'."
        )
    return {split: it.pairs for split, it in found.items() if it}


def _seen(download: bw.Download) -> dict[str, Pairs]:
    sets = [
        files
        for folder, names in download.folders(*IMAGE_EXTENSIONS).items()
        if not folder.endswith("SegmentationObject/")  # VOC's masks of instances, not of classes.
        for files in _kinds(folder, names)
    ]
    alone = [it[0] for it in sets if len(it) == 1]  # As in case1/scan.png and case2/scan.png.
    sets = [it for it in sets if len(it) > 1] + [*_grouped(alone, os.path.basename).values()]
    look = cache(partial(_look, download))

    def pairs_of(masks: Files) -> Pairs | None:
        if (own := look(masks[0])).levels > _MOST_LEVELS:
            return None
        richer = (it for it in sets if own.is_plainer_than(look(it[0])))
        ranked = sorted(_ranked(richer, [masks]), reverse=True)
        # Class folders that are numbered alike fit equally well.
        if not ranked or ranked[0].rank in (it.rank for it in ranked[1:]):
            return None
        pairs = ranked[0].pairs
        return pairs if look(pairs.images[0]).size == look(pairs.masks[0]).size else None

    if not any(map(pairs_of, random.Random(0).sample(sets, min(len(sets), _SETS_TRIED)))):
        return {}
    found = defaultdict[str, list[Pairs]](list)
    for pairs in filter(None, map(pairs_of, sets)):
        found[bw.split_of(pairs.images[0]) or bw.split_of(pairs.masks[0]) or "train"].append(pairs)
    return {split: _joined(download, parts) for split, parts in found.items()}


def _kinds(folder: str, names: list[str]) -> Iterable[Files]:
    """A folder may hold both 7.jpg and 7.png, or 7.tif and 7_mask.tif."""
    kinds = [*_grouped(names, partial(_UP_TO_LAST_DIGIT.sub, "", count=1)).values()]
    return [
        tuple(folder + it for it in own)
        for own in (kinds if len(kinds) <= _MOST_KINDS else [names])
    ]


def _joined(download: bw.Download, parts: list[Pairs]) -> Pairs:
    """The pairs of several folders, such as one for each city, as one dataset."""
    images = [it for part in parts for it in part.images]
    masks = [it for part in parts for it in part.masks]
    whole = parts[0] if len(parts) == 1 else best_pairs(images, masks)
    if whole is None or not len(whole.images) == len(set(images)) == len(masks):
        raise bw.DataError(
            f"{download.root} has several sets of masks, such as {parts[0].masks[0]} and "
            f"{parts[1].masks[0]}. Pass the folder or pattern of one to --masks, and that of its "
            "images to --images."
        )
    return whole if len(parts) == 1 else replace(whole, unpaired=sum(it.unpaired for it in parts))


class _Ranked(NamedTuple):
    rank: tuple[bool, int, int]
    pairs: Pairs


def _ranked(images: Iterable[Files], masks: list[Files]) -> Iterable[_Ranked]:
    """The best are those of one split, then those with most pairs, then the nearest folders."""
    for own in images:
        for pairs in filter(None, (best_pairs(own, it) for it in masks)):
            paths = [pairs.images[0], pairs.masks[0]]
            is_one_split = len(set(map(bw.split_of, paths)) - {None}) < 2
            nearness = len({*paths[0].split("/")[:-1]} & {*paths[1].split("/")[:-1]})
            yield _Ranked((is_one_split, len(pairs.images), nearness), pairs)


class _Look(NamedTuple):
    levels: int = 1 << 24
    """How many colours make up nearly all of the picture."""
    bands: int = 0
    is_lossy: bool = False
    size: tuple[int, ...] = ()

    def is_plainer_than(self, image: "_Look") -> bool:
        is_stored_plainer = (self.bands, self.is_lossy) < (image.bands, image.is_lossy)
        return is_stored_plainer or image.levels > max(_MOST_LEVELS, 4 * self.levels)


def _look(download: bw.Download, file: str) -> _Look:
    with suppress(Exception):  # Decoders raise many types. `check --deep` reports broken files.
        image = Image.open(io.BytesIO(bw.storage.read_bytes(download.location(file))))
        small = image.resize((_SIDE_SEEN, _SIDE_SEEN), Image.Resampling.NEAREST)
        colours = (small.convert("I") if small.mode.startswith("I") else small).getcolors(1 << 16)
        counts = np.sort([count for count, _ in colours or ()])[::-1]
        levels = int((counts.cumsum() < 0.98 * counts.sum()).sum()) + 1
        bands, size = len(image.getbands()), tuple(sorted(image.size))
        return _Look(levels, bands, image.format == "JPEG", size)
    return _Look()


def _grouped(files: Iterable[str], key: Callable[[str], Any]) -> dict[str, Files]:
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return {name: tuple(group) for name, group in groups.items()}


def _follow_lists(download: bw.Download, guess: bw.Guess, pairs: Pairs) -> None:
    """VOC's own splits. Its `trainval` is the other two together."""
    folder = pairs.image_root.removesuffix("JPEGImages/") + "ImageSets/Segmentation/"
    names = download.folders(".txt").get(folder, [])
    if "train.txt" not in names:
        return
    dataset = {key: it for key, it in guess.datasets["train"].items() if key != "skip_unmasked"}
    masked = {os.path.splitext(it)[0].removeprefix(pairs.image_root) for it in pairs.images}
    for split, name in {"train": "train.txt", "valid": "val.txt", "test": "test.txt"}.items():
        if name in names:
            path = download.location(folder + name)
            guess.datasets[split] = dataset | {"path": path}
            if masked.isdisjoint(bw.storage.read_text(path).split()):
                guess.datasets[split]["mask_root"] = None
            guess.notes.append(f"{split}: just the images named in {folder}{name}.")
