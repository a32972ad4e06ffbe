"""Pascal VOC's format: an XML file for each picture."""

import os
from collections.abc import Sequence
from functools import partial
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

import batchwright as bw
from batchwright.plugins.datasets.folders import endings_of
from batchwright.plugins.datasets.listings import clean_path, refuse_rows
from batchwright.plugins.detection.annotations import (
    Annotations,
    Instance,
    Picture,
    counted,
    ids_for,
    table_of,
)
from batchwright.plugins.transforms.loading import upright_size
from batchwright.storage.lines import entries

_EDGES = ("xmin", "ymin", "xmax", "ymax")


@bw.dataset
def voc(
    *,
    root: bw.Location,
    split: str | None = None,
    classes: list[str] | None = None,
    difficult: bool = True,
) -> bw.Table:
    """Pictures with an XML file each, as `boxes`, `labels`, `image_id`, `height` and `width`.

    A picture and its XML file have one name, anywhere below `root`. `split` names a list in
    ImageSets/Main, or else a folder. By default `classes` are all the names below `root`, sorted.
    The field `difficult` marks such objects; `difficult: false` leaves them out.
    """
    bw.require_distinct(classes or [])
    files = [
        folder + name
        for folder, names in bw.storage.list_folders(root, (".xml", *endings_of(None))).items()
        for name in names
    ]
    every = [it for it in files if it.lower().endswith(".xml")]
    if not every:
        raise bw.DataError(f"{root} has no XML files. Set `root` to the folder above Annotations.")
    chosen = _of_split(root, split, every)
    pictures = _pictures_of(root, chosen, [it for it in files if not it.lower().endswith(".xml")])
    pairs = dict(zip(chosen, pictures, strict=True))
    read = partial(_read, root, every, pairs, classes, difficult)
    locations = [f"{root}/{it}" for it in (*every, *pictures)]
    return table_of(read, locations, ("voc", chosen, classes, difficult), root, "Restore it.")


def _stem(file: str) -> str:
    return os.path.splitext(file)[0].rpartition("/")[2]


def _of_split(root: str, split: str | None, every: list[str]) -> list[str]:
    if split is None:
        return every
    if not bw.storage.exists(listing := f"{root}/ImageSets/Main/{split}.txt"):
        if inside := [it for it in every if split in it.split("/")[:-1]]:
            return inside
        lists = bw.storage.list_folders(root, (".txt",)).get("ImageSets/Main/", [])
        known = map(_stem, lists) if lists else (it.partition("/")[0] for it in every if "/" in it)
        raise bw.DataError(f"{root} has no split {split!r}. {bw.suggest(split, known)}")
    # Of files with one name, that nearest to the root counts.
    by_name = {_stem(it): it for it in sorted(every, key=lambda it: -it.count("/"))}
    chosen = []
    for number, line in entries(listing):
        name = clean_path(line).rpartition("/")[2]
        if (file := by_name.get(name) or by_name.get(_stem(name))) is None:
            raise bw.DataError(f"{listing}:{number}: there is no {name}.xml. Correct the line.")
        chosen.append(file)
    return list(dict.fromkeys(chosen))


def _pictures_of(root: str, chosen: list[str], pictures: list[str]) -> list[str]:
    """By their own names, since the `filename` inside is stale once a picture is renamed."""
    by_name: dict[str, list[str]] = {}
    for picture in pictures:
        by_name.setdefault(_stem(picture), []).append(picture)
    if absent := [it for it in chosen if _stem(it) not in by_name]:
        remedy = "Put it below `root`, or remove the XML file."
        refuse_rows(f"{root}/{absent[0]}", len(absent), "there is no picture of its name", remedy)
    return [_nearest(root, it, by_name[_stem(it)]) for it in chosen]


def _nearest(root: str, file: str, pictures: list[str]) -> str:
    """The picture in the same folders, such as `train`. VOC's own masks have its name too."""
    folders = {*file.split("/")[:-1], "JPEGImages", "images"}
    shared = [len(folders.intersection(it.split("/"))) for it in pictures]
    best = [it for it, count in zip(pictures, shared, strict=True) if count == max(shared)]
    if len(best) > 1:
        raise bw.DataError(f"{root}/{file} could describe {bw.some_of(best)}. Keep one.")
    return best[0]


def _read(
    root: str, every: list[str], pairs: dict[str, str], classes: list[str] | None, difficult: bool
) -> Annotations:
    wanted = list(pairs) if classes else every
    locations = [f"{root}/{it}" for it in wanted]
    trees = dict(zip(wanted, map(_parsed, locations, bw.storage.read_each(locations)), strict=True))
    names = (_name(it) for tree in trees.values() for it in tree.findall("object"))
    classes = classes or bw.sort_classes(filter(None, names))
    labels = {name: label for label, name in enumerate(classes)}
    ids = dict(zip(every, ids_for(every), strict=True))
    pictures, unsized = [], []
    for file, picture in pairs.items():
        place, tree = f"{root}/{file}", trees[file]
        if tree.tag != "annotation":
            raise bw.DataError(f"{place} holds <{tree.tag}>, not <annotation>. Move it elsewhere.")
        height, width = (int(_number(tree, f"size/{it}", place, 0)) for it in ("height", "width"))
        if min(height, width) <= 0:
            location = f"{root}/{picture}"
            height, width = upright_size(location, bw.storage.read_bytes(location))
            unsized.append(place)
        instances = [
            _instance(it, f"{place}: object {at}", labels)
            for at, it in enumerate(tree.findall("object"), 1)
        ]
        instances = [it for it in instances if difficult or not it.extras["difficult"]]
        pictures.append(Picture(picture, ids[file], height, width, instances))
    notes = counted("XML file(s) give no size, so their picture's is taken", unsized)
    return Annotations(pictures, classes, ["difficult"], notes=notes)


def _parsed(location: str, data: bytes) -> Element:
    try:
        root: Element = ElementTree.fromstring(data.lstrip())
        return root
    except DefusedXmlException:
        raise bw.DataError(
            f"{location} declares an entity, which is not read. Remove it."
        ) from None
    except (ParseError, ValueError, LookupError) as error:
        raise bw.DataError(
            f"{location} is not valid XML: {error}. Correct it, and save it as UTF-8."
        ) from error


def _name(element: Element) -> str:
    return element.findtext("name", "").strip()


def _instance(element: Element, place: str, labels: dict[str, int]) -> Instance:
    if not (name := _name(element)):
        raise bw.DataError(f"{place}: it has no <name>. Give it one.")
    if name not in labels:
        raise bw.DataError(f"{place}: {name!r} is not in `classes`. {bw.suggest(name, labels)}")
    box: Sequence[float] = [_number(element, f"bndbox/{edge}", place) for edge in _EDGES]
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Instance(place, labels[name], box, {"difficult": is_difficult})


def _number(element: Element, path: str, place: str, default: float | None = None) -> float:
    text = element.findtext(path, "").strip()
    try:
        number = float(text) if text or default is None else default
    except ValueError:
        number = float("nan")
    if not abs(number) < 2**31:
        raise bw.DataError(
            f"{place}: {path} is {text!r}, which is no number of pixels. Correct it."
        )
    return number
