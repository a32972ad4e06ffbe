"""COCO's format: one JSON file of images, annotations and categories."""

import re
from functools import partial
from typing import Annotated, Any

import msgspec

import batchwright as bw
from batchwright.plugins.datasets.listings import clean_path
from batchwright.plugins.detection.annotations import (
    Annotations,
    Extra,
    Instance,
    Picture,
    counted,
    table_of,
)
from batchwright.plugins.detection.outlines import read_outline

_LEFT = re.compile(r"left|(?<![a-z])l(?![a-z])|^(?-i:L(?=[A-Z]))", re.IGNORECASE)
_Side = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    height: _Side
    width: _Side


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool | None = 0
    # These are most of the file, so they stay text unless they are asked for.
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: msgspec.Raw = msgspec.Raw(b"null")


class _Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: Any = None
    keypoints: list[str | int] | None = None

    def __post_init__(self) -> None:
        self.name = str(self.name).strip()


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


_decode_points = msgspec.json.Decoder(list[float] | None, strict=False).decode


@bw.dataset
def coco(
    *,
    path: bw.Location,
    root: bw.Location | None = None,
    load: list[Extra] = [],  # noqa: B006
    crowds: bool = False,
) -> bw.Table:
    """The images of a COCO file, with `boxes`, `labels`, `image_id`, `height` and `width`.

    File names start at `root`, by default the file's folder. `load` adds `masks` or `keypoints`.
    Labels count from 0 in the order of the category ids. A region that is marked as a crowd is
    left out, unless `crowds` keeps it and adds the field `iscrowd`.
    """
    extras = [*sorted(set(load)), *["iscrowd"] * crowds]
    remedy = "Set `root` to the folder that the `file_name`s start at."
    read = partial(_read, path, extras)
    return table_of(read, [path], ("coco", extras), root or bw.storage.parent(path), remedy)


def _read(path: str, extras: list[str]) -> Annotations:
    try:
        file = msgspec.json.decode(bw.storage.read_text(path), type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise bw.DataError(f"{path} is not a COCO file: {error}. Correct it.") from error
    categories, notes = _real_categories(file, path)
    labels = {str(it.id): label for label, it in enumerate(categories)}
    names = _point_names(categories, path) if "keypoints" in extras else []
    bw.require_distinct([str(it.id) for it in file.images], f"{path}: two images have the id")
    pictures = {
        str(it.id): Picture(clean_path(it.file_name), it.id, it.height, it.width, [])
        for it in file.images
    }
    for at, it in enumerate(file.annotations):
        place = f"{path}: annotations[{at}]"
        if (picture := pictures.get(str(it.image_id))) is None:
            raise bw.DataError(
                f"{place}: no image has the id {it.image_id!r}. Correct or remove it."
            )
        if (label := labels.get(str(it.category_id))) is None:
            raise bw.DataError(
                f"{place}: no category has the id {it.category_id!r}. Add it to `categories`, "
                f"whose ids are {bw.some_of(list(labels))}."
            )
        if it.iscrowd and "iscrowd" not in extras:
            continue
        try:
            entries = {name: _entry(name, it, picture, len(names)) for name in extras}
        except ValueError as error:
            raise bw.DataError(f"{place}: {error}. Correct it, or change `load`.") from error
        x, y, width, height = it.bbox
        picture.instances.append(Instance(place, label, (x, y, x + width, y + height), entries))
    classes, ids = [str(it.name) for it in categories], [it.id for it in categories]
    flip = _mirror_pairs(names)
    if names and not flip:
        notes.append("no key points are named as left and right, so none swap in a mirror")
    return Annotations(list(pictures.values()), classes, extras, len(names), flip, ids, notes)


def _entry(name: str, annotation: _Annotation, picture: Picture, points: int) -> Any:
    if name == "iscrowd":
        return bool(annotation.iscrowd)
    if name == "keypoints":
        numbers = _decode_points(annotation.keypoints) or [0] * 3 * points
        if len(numbers) != 3 * points:
            raise ValueError(f"`keypoints` has {len(numbers)} numbers for {points} points")
        return numbers
    read_outline(annotation.segmentation, picture.height, picture.width)
    return annotation.segmentation


def _real_categories(file: _File, path: str) -> tuple[list[_Category], list[str]]:
    """Roboflow adds a category that is only the parent of the others."""
    used = {str(it.category_id) for it in file.annotations}
    parents = [str(it.supercategory).strip() for it in file.categories]
    empty = [
        it
        for it in file.categories
        if it.supercategory == "none" != it.name and it.name in parents and str(it.id) not in used
    ]
    real = sorted((it for it in file.categories if it not in empty), key=lambda it: it.id)
    bw.require_distinct([it.id for it in real], f"{path}: two categories have the id")
    bw.require_distinct([str(it.name) for it in real], f"{path}: two categories have the name")
    what = "category(s) only group the others, and are left out"
    return real, counted(what, [str(it.name) for it in empty])


def _point_names(categories: list[_Category], path: str) -> list[str]:
    lists = {tuple(map(str, it.keypoints)) for it in categories if it.keypoints}
    if len(lists) != 1:
        raise bw.DataError(
            f"{path}: its categories name {len(lists)} lists of `keypoints`. Give them one, or "
            "take keypoints out of `load`."
        )
    return list(lists.pop())


def _mirror_pairs(names: list[str]) -> list[tuple[int, int]]:
    """Points whose names differ as `left_eye` and `right_eye`, or `L_Paw` and `R_Paw`, do."""
    places = {name.lower(): at for at, name in enumerate(names)}
    mirrored = (_LEFT.sub(lambda it: "r" if len(it[0]) == 1 else "right", name) for name in names)
    pairs = ((at, places.get(name.lower(), at)) for at, name in enumerate(mirrored))
    return [(left, right) for left, right in pairs if left != right]
