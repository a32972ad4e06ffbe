"""Keep a photograph that says how to turn it in step with fields made for either of its views."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import Batch, take, to_values
from batchwright.errors import DataError
from batchwright.followers.group import Followers
from batchwright.followers.kind import Follower
from batchwright.followers.pictures import Paired

_NOTE = "orientation of "
"""It starts the name of a field that lasts from a picture's loading to that of the last."""

# By EXIF orientation: the mirror and then the turn that bring the upright view back to the stored.
_MIRRORS = np.array([0, 0, 1, 0, 1, 1, 0, 1, 0], bool)
_QUARTERS = np.array([0, 0, 0, 2, 2, 1, 1, 3, 3])


class _Sizeless(Follower):
    """Stands for any kind that has no size, whose options and values do not matter here."""

    version = 1


@dataclass(frozen=True)
class Loading(Followers):
    """The followers as a stage that loads pictures gets them. Some may not be loaded yet."""

    image: str = "image"
    is_last: bool = True

    @classmethod
    def of(cls, kinds: Mapping[str, Follower], image: str, is_last: bool) -> "Loading":
        sizeless = {name: _Sizeless() for name, it in kinds.items() if _is_sizeless(it)}
        return cls({**kinds, **sizeless}, None, image, is_last)

    @property
    def fields(self) -> list[str]:
        return [name for name, kind in self.items() if not _is_sizeless(kind)]

    def loaded(self, batch: Batch, name: str, orientations: NDArray[np.int64]) -> Batch:
        if name == self.image or name in self:
            batch = {**batch, _NOTE + name: orientations}
        if not self.is_last:
            return batch
        kinds, batch = {**self.kinds, self.image: Paired()}, dict(batch)
        notes = {it: np.asarray(batch.pop(_NOTE + it)) for it in kinds if _NOTE + it in batch}
        is_stored = np.zeros(len(orientations), bool)
        for row in np.flatnonzero(np.any([it > 1 for it in notes.values()], axis=0)).tolist():
            turned = {it: note[row] for it, note in notes.items() if note[row] > 1}
            sizes = {it: _size(kind, batch.get(it), row) for it, kind in kinds.items()}
            is_stored[row] = _are_made_for_stored(turned, sizes)
        for picture, note in notes.items() if is_stored.any() else ():
            undone = note * is_stored
            batch[picture] = batch[picture].mirror(_MIRRORS[undone]).turn(_QUARTERS[undone])
        return batch


def _is_sizeless(kind: Follower) -> bool:
    return type(kind).size is Follower.size


def _size(kind: Follower, column: Any, row: int) -> tuple[int, int] | None:
    return None if column is None else kind.size(to_values(take(column, slice(row, row + 1)))[0])


def _are_made_for_stored(turned: dict[str, int], sizes: dict[str, tuple[int, int] | None]) -> bool:
    """Whether the fields that were not turned fit the stored view. Only a quarter turn can tell."""
    if not (others := [name for name in sizes if name not in turned]):
        return False
    tallness = {name: np.sign(size[0] - size[1]) for name, size in sizes.items() if size}
    picture, orientation = next(iter(turned.items()))
    told = {tallness.get(name, 0) for name in others} - {0}
    if _QUARTERS[orientation] % 2 and tallness.get(picture) and len(told) == 1:
        return bool(told.pop() != tallness[picture])
    raise DataError(
        f"{picture!r} has the EXIF orientation {orientation}, and sizes do not tell which view "
        f"{others[0]!r} was made for. Where {picture!r} is loaded, set `exif: true` for the "
        "upright view or `exif: false` for the stored one"
    )
