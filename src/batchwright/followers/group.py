"""The fields that follow one image, and the ways in which a stage changes them all together."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import Batch, describe, to_values
from batchwright.data.images import Images
from batchwright.errors import suggest
from batchwright.followers.instances import InstanceMasks
from batchwright.followers.kind import Change, Follower
from batchwright.followers.moves import Move
from batchwright.followers.pictures import Mask

Masks = list[str] | dict[str, Mask] | None
"""The type of a stage's argument `masks`. Its default, None, stands for the spec's own `masks`."""


@dataclass(frozen=True)
class Followers(Mapping[str, Follower]):
    """Each field's kind, by its name. A transform or collate gets it as `followers`."""

    kinds: dict[str, Follower] = field(default_factory=dict)
    own_masks: Masks = None
    """What the stage's own key `masks` says, in place of the spec's."""

    @classmethod
    def of_masks(cls, masks: Masks) -> "Followers":
        given = masks if isinstance(masks, dict) else dict.fromkeys(masks or (), Mask())
        return cls({name: Mask.model_validate(it) for name, it in given.items()}, masks)

    def __getitem__(self, name: str) -> Follower:
        return self.kinds[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.kinds)

    def __len__(self) -> int:
        return len(self.kinds)

    def of_kind[Kind: Follower](self, kind: type[Kind]) -> dict[str, Kind]:
        return {name: it for name, it in self.kinds.items() if isinstance(it, kind)}

    @property
    def fields(self) -> list[str]:
        """The followers and their companions."""
        companions = (name for kind in self.kinds.values() for name in kind.companions)
        return list(dict.fromkeys([*self.kinds, *companions]))

    def per_object(self, batch: Batch) -> list[str]:
        """The fields of a batch that have an entry for each of a sample's objects."""
        return [
            name
            for name in self.fields
            if name in batch and (name not in self or self[name].is_per_object(batch[name]))
        ]

    def column(self, batch: Batch, name: str) -> Any:
        if name not in batch:
            noun = self[name].noun if name in self else "field"
            raise ValueError(
                f"there is no {noun} {name!r} yet. Load it before this stage, or correct its name. "
                f"A split without it says so, as in `masks: []`. {suggest(name, batch)}"
            )
        return batch[name]

    def move(self, batch: Batch, image: str, *moves: Move) -> Batch:
        """Make each move in turn, with the field `image` and all that follow it."""
        batch = dict(batch)
        for move in moves:
            if not self.kinds:
                batch[image] = move.pixels(batch[image], None)
                continue
            kind, before = self.get(image), batch[image].shapes[:, :2]
            moved = move.pixels(batch[image], 0 if isinstance(kind, Mask) else None)
            for name, kind in self.items():
                change = Change(name, image, move, before, moved.shapes[:, :2])
                batch[name] = kind.follow(self.column(batch, name), change)
            batch = self.pruned(batch if image in self else batch | {image: moved})
        return batch

    def loaded(self, batch: Batch, name: str, orientations: NDArray[np.int64]) -> Batch:
        """For a stage that `loads`, and has turned pictures upright from these EXIF orientations.

        They are turned back where the other fields were made for the stored view.
        """
        return batch

    def prepared(self, batch: Batch, image: str) -> Batch:
        """The batch with each field in the form that stages get."""
        column, batch = batch.get(image), _with_members(batch, self.fields)
        sizes = column.shapes[:, :2] if isinstance(column, Images) else None
        if sizes is None and image in batch and hasattr(to_values(column)[0], "shape"):
            sizes = np.array([_height_and_width(it) for it in to_values(column)])
        for name in self.fields:
            is_stored = name not in self or self[name].is_stored
            column = self.column(batch, name) if is_stored else None
            batch[name] = (
                self[name].prepare(column, name, sizes) if name in self else _entries(column)
            )
        return self.pruned(batch)

    def to_tensors(self, batch: Batch, convert: Callable[[Images], Images]) -> Batch:
        """What `to_tensor` makes of each follower."""
        return {
            name: kind.to_tensor(self.column(batch, name), name, convert)
            for name, kind in self.items()
        }

    def pruned(self, batch: Batch) -> Batch:
        """The batch without the objects that have left the picture."""
        for name, kind in self.items():
            if (kept := kind.remaining(batch[name])) is not None:
                batch = self.keeping(batch, name, kept)
        return batch

    def keeping(self, batch: Batch, name: str, kept: Sequence[NDArray[np.bool_]]) -> Batch:
        """Keep some of a field's objects, with all that belongs to them."""
        tied, is_all = self.tied_to(batch, name), not kept or np.concatenate(kept).all()
        wanted, changed = list(map(len, kept)), {}
        for other in tied:
            column = self.column(batch, other)
            is_lazy = isinstance(column, InstanceMasks)
            values = None if is_lazy else to_values(column)
            if (
                counts := column.counts.tolist() if values is None else _counts(values, other)
            ) != wanted:
                row = np.not_equal(counts, wanted).argmax()
                raise ValueError(
                    f"{name!r} has {wanted[row]} objects, but {other!r} has {counts[row]} entries. "
                    "Give it one for each"
                )
            if not is_all:
                changed[other] = (
                    column.keeping(kept) if values is None else list(map(_some, values, kept))
                )
        return batch | changed

    def tied_to(self, batch: Batch, name: str) -> list[str]:
        """A field with objects, its companions, and the other followers that have objects."""
        claimed = {it for kind in self.values() for it in kind.companions}
        free = [
            other
            for other in self.per_object(batch)
            if other not in claimed and self[other].remaining(()) is None
        ]
        return list(dict.fromkeys([name, *self[name].companions, *free]))


def _height_and_width(image: Any) -> Any:
    """The channels are at the end that is shortest. In doubt they are last only in an array."""
    shape = tuple(image.shape)
    is_last = isinstance(image, np.ndarray)
    if len(shape) == 3 and min(shape[0], shape[2]) < shape[1] and shape[0] != shape[2]:
        is_last = shape[2] < shape[0]
    return shape[:2] if is_last else shape[-2:]


def _with_members(batch: Batch, names: list[str]) -> Batch:
    """A name such as `objects.bbox` becomes a field. `objects` goes, as it would be left behind."""
    parts = {name: name.partition(".")[::2] for name in names if name not in batch}
    records = {outer: to_values(batch[outer]) for outer, _ in parts.values() if outer in batch}
    return {name: it for name, it in batch.items() if name not in records} | {
        name: [_member(record, outer, key) for record in records[outer]]
        for name, (outer, key) in parts.items()
        if outer in records
    }


def _member(record: Any, name: str, key: str) -> Any:
    """Of a mapping, or of each mapping in a list."""
    if isinstance(record, list | tuple | np.ndarray):
        return [_member(it, name, key) for it in record]
    if record is not None and not (isinstance(record, Mapping) and key in record):
        advice = suggest(key, record if isinstance(record, Mapping) else ())
        raise ValueError(f"{name!r} has no member {key!r}. {advice}")
    return record and record[key]


def _entries(column: Any) -> list[Any]:
    """Numbers become arrays, and anything else stays a list. No entries count as integers."""
    values: list[Any] = [[] if value is None else value for value in to_values(column)]
    return [_as_array(it) if isinstance(it, list | tuple) else it for it in values]


def _as_array(entries: Sequence[Any]) -> Any:
    is_numeric = all(isinstance(it, int | float | np.number | np.bool_) for it in entries)
    return np.array(entries, None if entries else np.int64) if is_numeric else list(entries)


def _counts(values: list[Any], name: str) -> list[int]:
    for value in values:
        if not (getattr(value, "ndim", 0) or isinstance(value, list) or np.ndim(value)):
            raise ValueError(
                f"{name!r} must have an entry for each object, but is {describe(value)}"
            )
    return list(map(len, values))


def _some(entries: Any, kept: NDArray[np.bool_]) -> Any:
    return list(compress(entries, kept)) if isinstance(entries, list) else entries[kept]
