"""YOLO's format: a data.yaml, and a text file for each picture with a line for each object."""

import math
import os
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

import batchwright as bw
from batchwright.plugins.datasets.folders import endings_of, refuse_unread
from batchwright.plugins.datasets.listings import clean_path, existing, refuse_rows
from batchwright.plugins.detection.annotations import (
    Annotations,
    Extra,
    Instance,
    Picture,
    counted,
    ids_for,
    table_of,
)
from batchwright.plugins.detection.outlines import SMALLEST_POLYGON
from batchwright.plugins.transforms.loading import upright_size
from batchwright.storage.lines import entries, lines_of

_FARTHEST_SHARE = 2
_LISTS_OF_NAMES = ("classes.txt", "labels.txt")
_OTHER_SPELLING = {"valid": "val", "val": "valid"}


class Description(msgspec.Struct):
    """What is read of a data.yaml. Its `download` is a script, which is never run."""

    names: list[str] | dict[int, str]
    nc: int | None = None
    kpt_shape: tuple[int, Literal[2, 3]] | None = None
    flip_idx: list[int] = []


@bw.dataset
def yolo(
    *,
    path: bw.Location,
    split: str = "train",
    root: bw.Location | None = None,
    load: list[Extra] = [],  # noqa: B006
) -> bw.Table:
    """One split of a data.yaml, with `boxes`, `labels`, `image_id`, `height` and `width`.

    `root` takes the place of the file's own `path`. `load` adds `masks` or `keypoints`. A picture
    without a label file has no objects.
    """
    keys = read_yaml(path)
    try:
        about = msgspec.convert(keys, Description, strict=False)
    except msgspec.ValidationError as error:
        raise bw.DataError(f"{path} is not a YOLO data.yaml: {error}. Correct it.") from error
    sources = sources_of(path, keys, split, root)
    pictures = list(dict.fromkeys(it for source in sources for it in _pictures_in(source)))
    labels = list(map(_label_file, pictures))
    start = bw.shared_folder(pictures)
    read = partial(_read, path, about, sorted(set(load)), pictures, start)
    options = "yolo", sorted(set(load))
    return table_of(read, [path, *pictures, *labels], options, start, "Restore it.")


def read_yaml(path: str) -> dict[str, Any]:
    """Every scalar stays text, so that a class may be called `no` or `007`."""
    try:
        keys = YAML(typ="base").load(bw.storage.read_text(path))
    except (YAMLError, RecursionError) as error:
        raise bw.DataError(f"{path} is not valid YAML: {error}. Correct it.") from error
    if not isinstance(keys, dict):
        raise bw.DataError(f"{path} is not a YOLO data.yaml, which has `names` and `train`.")
    return {str(key): it for key, it in keys.items() if it not in ("", "null", "~")}


def sources_of(path: str, keys: dict[str, Any], split: str, root: str | None = None) -> list[str]:
    """The folders and lists that hold a split's pictures."""
    if not (given := keys.get(split) or keys.get(_OTHER_SPELLING.get(split, split))):
        splits = [it for it in keys if keys[it] and bw.roles_in(it)]
        raise bw.DataError(f"{path} has no split {split!r}. {bw.suggest(split, splits)}")
    written = given if isinstance(given, list) else [given]
    return [_found(str(it), path, root, str(keys.get("path", "."))) for it in written]


def _found(written: str, path: str, root: str | None, own_root: str) -> str:
    """Look where the file says, and then beside it: its `path` is often another machine's."""
    folder, name = bw.storage.parent(path), clean_path(written).rstrip("/")
    own = clean_path(own_root).rstrip("/")
    starts = [root] if root else [bw.storage.join(folder, own), folder]
    # Roboflow writes `../train/images` for a folder that is beside the file.
    names = [name.removeprefix("../"), name]
    tried = [_tidy(bw.storage.join(start, it)) for start in starts for it in names]
    if found := next(filter(bw.storage.exists, tried), None):
        return found
    raise bw.DataError(
        f"{path}: there is no {' or '.join(dict.fromkeys(tried))}. Set `root` to the folder that "
        f"{written!r} starts at, or correct it. Nothing is downloaded."
    )


def _tidy(location: str) -> str:
    scheme, mark, rest = location.rpartition("://")
    return scheme + mark + os.path.normpath(rest)


def _pictures_in(source: str) -> list[str]:
    if source.lower().endswith(".txt"):
        numbers, lines = zip(*entries(source), strict=True)
        listed = bw.Texts.of(map(clean_path, lines), f"{bw.storage.parent(source)}/")
        remedy = "Correct the line. It starts at the list's own folder."
        return list(map(_tidy, existing(listed, lambda row: f"{source}:{numbers[row]}", remedy)))
    folders = bw.storage.list_folders(source, endings_of(None))
    refuse_unread(source, folders.items())
    if not (pictures := [f"{source}/{at}{it}" for at, names in folders.items() for it in names]):
        raise bw.DataError(f"{source} has no pictures. Correct the data.yaml.")
    beside = bw.storage.parent(_label_file(f"{source}/any.jpg"))
    if beside != source and bw.storage.exists(beside):
        expected = set(map(_label_file, pictures))
        if orphans := [it for it in _label_files_in(beside) if it not in expected]:
            remedy = "Restore the picture, or remove this file."
            refuse_rows(orphans[0], len(orphans), f"{source} has no picture of its name", remedy)
    return pictures


def _label_files_in(folder: str) -> Iterator[str]:
    for inner, names in bw.storage.list_folders(folder, (".txt",)).items():
        yield from (f"{folder}/{inner}{it}" for it in names if it not in _LISTS_OF_NAMES)


def _label_file(picture: str) -> str:
    """The last folder `images` becomes `labels`. Without one, the file is beside the picture."""
    return "/labels/".join(os.path.splitext(picture)[0].rsplit("/images/", 1)) + ".txt"


def _read(
    path: str, about: Description, extras: list[str], files: list[str], start: str
) -> Annotations:
    ids, classes = _classes(path, about)
    labels = {number: label for label, number in enumerate(ids)}
    if "keypoints" in extras and not about.kpt_shape:
        raise bw.DataError(f"{path} has no `kpt_shape`. Add it, or take keypoints out of `load`.")
    label_files = bw.Texts.of(map(_label_file, files))
    absent = set(label_files[bw.storage.missing(label_files)])
    pictures = []
    contents = zip(files, ids_for(files), bw.storage.read_each(files), label_files, strict=True)
    for file, image_id, data, label_file in contents:
        picture = Picture(file.removeprefix(start), image_id, *upright_size(file, data), [])
        text = "" if label_file in absent else bw.storage.read_text(label_file)
        for number, line in enumerate(lines_of(text), 1):
            place = f"{label_file}:{number}"
            try:
                if numbers := list(map(float, line.split())):
                    picture.instances.append(
                        _instance(place, numbers, picture, labels, about, extras)
                    )
            except ValueError as error:
                raise bw.DataError(f"{place}: {error}. Correct the line, or {path}.") from error
        pictures.append(picture)
    notes = counted("picture(s) have no label file, and so no objects", sorted(absent))
    points = about.kpt_shape[0] if about.kpt_shape else 0
    flip = _mirror_pairs(path, about.flip_idx, points) if "keypoints" in extras else []
    if "keypoints" in extras and not about.flip_idx:
        notes.append(f"{path} has no `flip_idx`, so no key points swap in a mirror")
    return Annotations(pictures, classes, extras, points, flip, ids, notes)


def _classes(path: str, about: Description) -> tuple[list[int], list[str]]:
    names = about.names if isinstance(about.names, dict) else dict(enumerate(about.names))
    ids, classes = sorted(names), [names[it] for it in sorted(names)]
    if about.nc not in (None, len(ids)):
        raise bw.DataError(
            f"{path}: `nc` is {about.nc}, but it has {len(ids)} `names`. Correct one."
        )
    bw.require_distinct(classes, f"{path}: two classes have the name")
    return ids, classes


def _mirror_pairs(path: str, order: list[int], points: int) -> list[tuple[int, int]]:
    every = list(range(points))
    if order and (sorted(order) != every or [order[it] for it in order] != every):
        raise bw.DataError(
            f"{path}: `flip_idx` must swap pairs of the {points} points. Correct it."
        )
    return [(one, other) for one, other in enumerate(order) if one < other]


def _instance(
    place: str,
    numbers: list[float],
    picture: Picture,
    labels: dict[Any, int],
    about: Description,
    extras: list[str],
) -> Instance:
    """After its class a line has a box, a box and key points, or the corners of a polygon."""
    kind, *rest = numbers
    if kind not in labels:
        raise ValueError(f"the class {kind:g} is not among the {len(labels)} `names`")
    points, each = about.kpt_shape or (0, 0)
    is_polygon = not points and len(rest) >= SMALLEST_POLYGON and len(rest) % 2 == 0
    if not is_polygon and len(rest) != 4 + points * each:
        raise ValueError(f"it has {len(numbers)} numbers, where {5 + points * each} are expected")
    entries: dict[str, Any] = {}
    pixels = _in_pixels(rest if is_polygon else rest[:4], picture)
    if is_polygon:
        box = min(pixels[::2]), min(pixels[1::2]), max(pixels[::2]), max(pixels[1::2])
    else:
        x, y, width, height = pixels
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if "masks" in extras:
        if not is_polygon:
            raise ValueError("it has a box, but `load: [masks]` needs a polygon")
        entries["masks"] = msgspec.json.encode([pixels])
    if "keypoints" in extras:
        rows = (rest[at : at + each] for at in range(4, len(rest), each))
        entries["keypoints"] = [[*_in_pixels(it[:2], picture), *(it[2:] or [1])] for it in rows]
    return Instance(place, labels[kind], box, entries)


def _in_pixels(shares: list[float], picture: Picture) -> list[float]:
    if far := [it for it in shares if math.isnan(it) or abs(it) > _FARTHEST_SHARE]:
        raise ValueError(f"{far[0]:g} is no share of the picture's width or height")
    sides = picture.width, picture.height
    return [share * sides[at % 2] for at, share in enumerate(shares)]
