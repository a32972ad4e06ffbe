"""Recognise downloads in COCO's, YOLO's and VOC's layouts, and choose their stages."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

import batchwright as bw
from batchwright.plugins.datasets.folders import endings_of
from batchwright.plugins.datasets.listings import clean_path
from batchwright.plugins.detection.yolo import read_yaml, sources_of

RECIPES = ("yolo", "rt_detr")

_MOST_IN_A_FOLDER = 16
"""More files than this in a folder describe a picture each."""
_USUAL_SIZE = 640
_YOLO_LINE = re.compile(rb"\d+( [01]\.\d+){4}\s*$", re.MULTILINE)


class _Named(msgspec.Struct):
    file_name: str


class _Boxed(msgspec.Struct):
    bbox: list[Any]


class _Coco(msgspec.Struct):
    images: list[_Named]
    annotations: list[_Boxed]
    categories: list[Any]


def yolo_files(download: bw.Download) -> bw.Guess | None:
    described = {}
    for file in _few(download, ".yaml", ".yml"):
        with suppress(bw.DataError):
            if {"names", "train"} <= (keys := read_yaml(download.location(file))).keys():
                described[file] = keys
    if not described:
        _refuse_nameless_labels(download)
        return None
    file = _one_of(list(described), "data")
    path, datasets, notes = download.location(file), dict[str, list[str]](), []
    for split in (it for it in ("train", "val", "valid", "test") if it in described[file]):
        try:
            sources = sources_of(path, described[file], split)
        except bw.DataError:
            if split == "train":
                raise
            notes.append(f"{file} names the split {split}, whose files are not there.")
            continue
        if sources in datasets.values():
            notes.append(f"{file} gives {split} the pictures of another split, so it is not used.")
        else:
            datasets[split] = sources
    chosen = {str(bw.split_of(it)): {"type": "yolo", "path": path, "split": it} for it in datasets}
    return _guess("YOLO's labels", chosen, download.hints, notes)


def _refuse_nameless_labels(download: bw.Download) -> None:
    files = download.files(".txt")
    if len(files) > _MOST_IN_A_FOLDER:
        tried = _some(download, files)
        if 2 * sum(bool(_YOLO_LINE.match(it)) for it in tried) > len(tried):
            raise bw.DataError(
                f"{download.root} has labels in YOLO's format, but no data.yaml that names their "
                "classes. Write one there, such as `{train: images, names: [cat, dog]}`; or pass "
                "--label none."
            )


def coco_files(download: bw.Download) -> bw.Guess | None:
    first_pictures: dict[str, dict[str, str]] = {}
    for file in _few(download, ".json"):
        with suppress(bw.DataError, msgspec.DecodeError, RecursionError):
            found = msgspec.json.decode(bw.storage.read_text(download.location(file)), type=_Coco)
            if found.images:
                of_split = first_pictures.setdefault(bw.split_of(file) or "train", {})
                of_split[file] = clean_path(found.images[0].file_name)
    datasets, notes = {}, ["For masks or key points, add `load: [masks, keypoints]` to a dataset."]
    for split, pictures in first_pictures.items():
        file = _one_of(list(pictures), "instances")
        if root := _root_of(download, file, pictures[file]):
            datasets[split] = {"type": "coco", "path": download.location(file), "root": root}
        else:
            notes.append(f"The pictures of {file}, such as {pictures[file]}, are not there.")
    if first_pictures and not datasets:
        raise bw.DataError(f"{notes[-1]} Give init the folder that holds them too.")
    return _guess("COCO's annotations", datasets, download.hints, notes) if datasets else None


def voc_files(download: bw.Download) -> bw.Guess | None:
    if not any(b"<bndbox>" in it for it in _some(download, download.files(".xml"))):
        return None
    lists = {
        at: it for at, it in download.folders(".txt").items() if at.endswith("ImageSets/Main/")
    }
    if len(lists) > 1:
        raise bw.DataError(
            f"{bw.some_of(list(lists))} are several datasets. Give init one of them."
        )
    root, splits = "", dict[str, str]()
    for folder, names in lists.items():
        root = folder.removesuffix("ImageSets/Main/")
        known = (it for it in ("trainval", "train", "val", "test") if f"{it}.txt" in names)
        splits = {str(bw.split_of(it)): it for it in known}
    if not lists:
        folders = {part for it in download.folders(".xml") for part in it.split("/")}
        splits = {split: it for it in sorted(folders) if (split := bw.split_of(it))}
    whole = {"type": "voc", "root": download.location(root)}
    datasets = {split: whole | {"split": name} for split, name in splits.items()}
    if "train" not in datasets:
        datasets = {"train": whole}
    return _guess("Pascal VOC's XML files", datasets, download.hints, [])


RECOGNISERS = yolo_files, coco_files, voc_files


def _few(download: bw.Download, *endings: str) -> Iterator[str]:
    if download.named:
        return iter(download.files(*endings))
    folders = download.folders(*endings).items()
    return (at + it for at, names in folders if len(names) <= _MOST_IN_A_FOLDER for it in names)


def _some(download: bw.Download, files: list[str]) -> list[bytes]:
    """The contents of a few, evenly spread."""
    spread = files[:: len(files) // _MOST_IN_A_FOLDER + 1]
    return list(bw.storage.read_each(list(map(download.location, spread))))


def _one_of(files: list[str], usual_start: str) -> str:
    usual = [it for it in files if it.rpartition("/")[2].startswith(usual_start)]
    if len(files) > 1 and len(usual) != 1:
        raise bw.DataError(f"{bw.some_of(files)} could each hold the boxes. Give init one of them.")
    return (usual or files)[0]


def _root_of(download: bw.Download, file: str, picture: str) -> str | None:
    """Of the folders that have this picture, the file's own, or else one of its split."""
    if download.named and download.root.lower().endswith("annotations"):
        download, file = bw.Download(bw.storage.parent(download.root)), f"annotations/{file}"
    name = picture.rpartition("/")[2]
    paths = (
        at + name for at, names in download.folders(*endings_of(None)).items() if name in names
    )
    roots = [it.removesuffix(picture) for it in paths if f"/{it}".endswith(f"/{picture}")]
    roots.sort(
        key=lambda it: (it != bw.shared_folder([file]), bw.split_of(it) != bw.split_of(file))
    )
    return download.location(roots[0]) if roots else None


def _guess(files: str, datasets: dict[str, Any], hints: bw.Hints, notes: list[str]) -> bw.Guess:
    format, training, evaluation = _recipe(hints.recipe, hints.size)
    keys = {
        "batch_size": 4 if format == "torchvision" else 16,
        "transforms": ["load_images", *evaluation],
        "followers": {"frame": "frame"},
        "collate": {"type": "detection", "format": format},
    }
    notes += [
        f"Batches are in the format `{format}`; --recipe chooses {' or '.join(RECIPES)}.",
        "With `frame`, batchwright.coco_results maps predicted boxes back to the pictures.",
    ]
    return bw.Guess(
        f"pictures with boxes in {files}",
        datasets,
        notes,
        fields={"boxes": "boxes"},
        keys=keys,
        training_keys={"transforms": ["load_images", *training], "followers": {}},
        recipes=RECIPES,
    )


def _recipe(name: str, size: int | None) -> tuple[str, list[Any], list[Any]]:
    """The format, and the stages of training and of evaluation, as in examples/recipes."""
    side = size or _USUAL_SIZE
    if name == "yolo":
        small, grey = {"type": "scale", "longest": side}, {"fill": 114}
        boxed, zoom = {"type": "letterbox", "size": side, **grey}, {"scale": [0.5, 1.5]}
        shift = {"translate": [0.1, 0.1], "interpolation": "bilinear"}
        schedule = {
            "type": "during",
            "epochs": [0, 90],
            "transforms": [{"type": "mosaic", "size": side, **zoom, "translate": 0.1, **grey}],
            "otherwise": [boxed, {"type": "random_affine", **zoom, **shift, **grey}],
        }
        colour = {"type": "random_hsv", "hue": 0.015, "saturation": 0.7, "value": 0.4}
        return "yolo", [small, schedule, colour, "random_flip"], [boxed]
    if name == "rt_detr":
        strong = [
            {"type": "photometric_distort", "p": 0.5},
            {"type": "random_zoom_out", "scale": [1, 4], "p": 0.5, "fill": 0},
            {"type": "random_iou_crop", "p": 0.8},
        ]
        schedule = {"type": "during", "epochs": [0, 71], "transforms": strong}
        square = {"type": "scale", "size": [side, side]}
        return "detr", [schedule, square, "random_flip", "to_tensor"], [square, "to_tensor"]
    scaled = [{"type": "scale", "size": size}] if size else []  # Or else the model scales them.
    return "torchvision", [*scaled, "random_flip", "to_tensor"], [*scaled, "to_tensor"]
