"""What the readers of COCO, YOLO and VOC share: from pictures and their objects to a table."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

import batchwright as bw
from batchwright.plugins.datasets.listings import existing, refuse_rows
from batchwright.plugins.detection.outlines import Outlines

Extra = Literal["masks", "keypoints"]

_FORMAT = 2
_ROUNDING = 0.02
"""A box that reaches no more pixels than this beyond its picture is clipped without a word."""


class Instance(NamedTuple):
    """One object in a picture."""

    place: str
    """Where it is written, for messages."""
    label: int
    box: Sequence[float]
    """`xyxy` in pixels."""
    extras: dict[str, Any]
    """Its entry of each further field."""


class Picture(NamedTuple):
    file: str
    id: int | str
    height: int
    width: int
    instances: list[Instance]


@dataclass
class Annotations:
    """All that a reader has found. It is only needed until it is packed."""

    pictures: list[Picture]
    classes: list[str]
    extras: Sequence[str] = ()
    """The further fields: `masks` as COCO's JSON, `keypoints` as flat rows, and flags."""
    points: int = 0
    flip: Sequence[tuple[int, int]] = ()
    class_ids: Sequence[int] = ()
    notes: list[str] = field(default_factory=list)


class _Header(msgspec.Struct):
    classes: list[str]
    extras: list[str]
    flip: list[tuple[int, int]]
    class_ids: list[int]
    notes: list[str]


def table_of(
    read: Callable[[], Annotations], files: Sequence[str], options: Any, root: str, remedy: str
) -> bw.Table:
    """`read` is called unless its result for these `files` and `options` has been kept.

    The pictures' names start at `root`, and `remedy` is for those that are not there.
    """
    kind = f"objects {_FORMAT} {options!r}"
    arrays = dict(
        np.load(io.BytesIO(bw.storage.kept_summary(files, kind, lambda: _packed(read()))))
    )
    header = msgspec.json.decode(arrays["header"].tobytes(), type=_Header)

    def column(name: str, prefix: str = "") -> Any:
        offsets = arrays.get(f"{name} offsets")
        return arrays[name] if offsets is None else bw.Texts(arrays[name], offsets, prefix)

    counts = arrays["counts"]
    columns = {
        "path": existing(column("path", f"{root.rstrip('/')}/"), lambda _: files[0], remedy),
        **{name: column(name) for name in ("image_id", "height", "width")},
        "image_size": np.column_stack((arrays["height"], arrays["width"])),
        "labels": bw.LabelLists.of(arrays["labels"], counts),
        **{name: bw.Lists.of(column(name), counts) for name in ("boxes", *header.extras)},
    }
    kinds = {"masks": Outlines(), "keypoints": bw.Keypoints(flip=tuple(header.flip))}
    followers = {
        "image_size": bw.ImageSize(),
        "boxes": bw.Boxes.model_validate({"with": ["labels", *header.extras]}),
        **{name: kinds[name] for name in header.extras if name in kinds},
    }
    class_ids = dict(zip(header.classes, header.class_ids, strict=False))
    return bw.Table(
        columns, header.classes, followers=followers, notes=header.notes, class_ids=class_ids
    )


def _packed(found: Annotations) -> bytes:
    pictures = found.pictures
    instances = [it for picture in pictures for it in picture.instances]
    owners = np.arange(len(pictures)).repeat([len(it.instances) for it in pictures])
    sizes = np.array([(it.width, it.height) for it in pictures], np.int64).reshape(-1, 2)
    boxes, has_size, notes = _mended(instances, sizes[owners])
    kept = [it for it, is_kept in zip(instances, has_size.tolist(), strict=True) if is_kept]
    ids = [it.id for it in pictures]
    are_numbers = all(isinstance(it, int) and abs(it) < 2**63 for it in ids)
    columns = {
        "path": bw.Texts.of(it.file for it in pictures),
        "image_id": np.array(ids, np.int64) if are_numbers else bw.Texts.of(map(str, ids)),
        "height": sizes[:, 1],
        "width": sizes[:, 0],
        "counts": np.bincount(owners[has_size], minlength=len(pictures)),
        "boxes": boxes[has_size],
        "labels": np.array([it.label for it in kept], np.int64),
        **{name: _entries(name, kept, found.points) for name in found.extras},
    }
    header = vars(found) | {"pictures": None, "notes": [*found.notes, *notes]}
    arrays: dict[str, Any] = {"header": np.frombuffer(msgspec.json.encode(header), np.uint8)}
    for name, column in columns.items():
        is_text = isinstance(column, bw.Texts)
        arrays |= (
            {name: column.data, f"{name} offsets": column.offsets} if is_text else {name: column}
        )
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _entries(name: str, instances: list[Instance], points: int) -> Any:
    values = (it.extras[name] for it in instances)
    if name == "masks":
        return bw.Texts.of(str(it, "utf-8") for it in values)
    if name == "keypoints":
        return np.array(list(values), np.float32).reshape(len(instances), points, 3)
    return np.fromiter(values, np.int64)


def _mended(
    instances: list[Instance], sizes: NDArray[np.int64]
) -> tuple[NDArray[np.float32], NDArray[np.bool_], list[str]]:
    """The boxes clipped to their pictures, which of them have a size, and notes on both."""
    boxes = np.array([it.box for it in instances], np.float64).reshape(-1, 4)
    faults = {
        "has a number that is missing or infinite": ~np.isfinite(boxes).all(axis=1),
        "ends before it starts": (boxes[:, 2:] < boxes[:, :2]).any(axis=1),
    }
    for problem, has_it in faults.items():
        if has_it.any():
            place = instances[has_it.argmax()].place
            refuse_rows(place, int(has_it.sum()), f"its box {problem}", "Correct or remove it.")
    clipped = boxes.clip(0, np.tile(sizes, 2)).astype(np.float32)
    has_size = np.asarray((clipped[:, 2:] > clipped[:, :2]).all(axis=1))
    is_clipped = has_size & (np.abs(clipped - boxes) > _ROUNDING).any(axis=1)
    changes = {
        "box(es) reach beyond their picture, and are clipped": is_clipped,
        "box(es) have no size within their picture, and are left out": ~has_size,
    }
    notes = [
        note
        for change, where in changes.items()
        for note in counted(change, [instances[at].place for at in np.flatnonzero(where)])
    ]
    return clipped, has_size, notes


def counted(what: str, places: Sequence[str]) -> list[str]:
    """A note on these places, if there are any."""
    return [f"{len(places):,} {what}: {bw.some_of(places, 2)}"] if places else []


def ids_for(names: Iterable[str]) -> Sequence[int]:
    """Numbers for pictures that have none: their own names if those all are, as COCO's are."""
    stems = [name.rpartition("/")[2].rpartition(".")[0] for name in names]
    numbers = [int(it) for it in stems if it.isdecimal() and len(it) < 19]
    return numbers if len(set(numbers)) == len(stems) else range(len(stems))
