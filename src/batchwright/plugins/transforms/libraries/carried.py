"""The fields of one sample on their way through a library's transforms."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import batchwright as bw
from batchwright.plugins.transforms.padding import widened

_KNOWN = {kind.follow for kind in (bw.Mask, bw.Paired, bw.Boxes, bw.Keypoints)}
_CORNERS = bw.Boxes.model_validate({"normalized": False})
_SQUARE = np.array([[3, 3], [5, 3], [3, 5], [5, 5]]) / 8
"""Further points, as shares of the picture, that show whether a step has mirrored it."""


def size_of(image: Any) -> tuple[int, int]:
    """The height and width of a Pillow image, an array or a tensor."""
    if not hasattr(image, "shape"):
        return image.height, image.width
    height, width = image.shape[:2] if isinstance(image, np.ndarray) else image.shape[-2:]
    return height, width


class Carried:
    """`values` has the fields. Boxes go to a library as one array, and so do points."""

    def __init__(self, sample: bw.Sample, field: str, followers: bw.Followers, moves: bool) -> None:
        """If nothing `moves`, fields that are not loaded yet can wait."""
        kinds = {
            name: kind
            for name, kind in followers.items()
            if name != field and (moves or (name in sample and type(kind).follow in _KNOWN))
        }
        self.followers = followers = bw.Followers(kinds, followers.own_masks)
        self.field, self.size = field, size_of(sample[field]) if kinds else (0, 0)
        self.masks, self.paired = followers.of_kind(bw.Mask), followers.of_kind(bw.Paired)
        self.boxes, self.points = followers.of_kind(bw.Boxes), followers.of_kind(bw.Keypoints)
        batch = {name: [value] for name, value in sample.items()}
        self.values = {name: followers.column(batch, name)[0] for name in followers.fields}
        for name, kind in kinds.items():
            if type(kind).follow not in _KNOWN:
                raise ValueError(f"it cannot move the {kind.noun} {name!r}. Use built-in stages")
        for name, mask in self.masks.items():
            if not mask.per_object:
                bw.mask_in(batch, name)  # This says what is wrong with one that is not loaded.
            self.values[name] = widened(self.values[name], 0 if mask.per_object else mask.fill)
        if moves:
            self._require_one_size()

    def _require_one_size(self) -> None:
        for name in (*self.masks, *self.paired):
            value = self.values[name]
            if not hasattr(value, "shape"):
                raise ValueError(f"{name!r} is not loaded yet. Put its load_images before this")
            is_stack = self.followers[name].per_object
            if len(value) and (size := size_of(value[0] if is_stack else value)) != self.size:
                raise ValueError(
                    "{!r} is {} x {}, against {} x {}. ".format(name, *size, *self.size)
                    + f"It must have the same size as {self.field!r}"
                    + ", or else use built-in stages" * (name in self.paired)
                )

    def refuse(self, transform: Any, names: Iterable[str], remedy: str) -> None:
        """Raise an error if there is any of these fields, which the transform cannot move."""
        for name in names:
            own = getattr(transform, "__name__", type(transform).__name__)
            raise ValueError(
                f"{own} cannot move the {self.followers[name].noun} {name!r}. {remedy}"
            )

    def all_boxes(self) -> Any:
        rows = [np.reshape(self.values[name], (-1, 4)) for name in self.boxes]
        return np.concatenate(rows, dtype=np.float32)

    def all_points(self) -> Any:
        rows = [np.reshape(self.values[name], (-1, 3))[:, :2] for name in self.points]
        return np.concatenate([*rows, _SQUARE * self.size[::-1]], dtype=np.float32)

    def update(self, image: Any, boxes: Any, points: Any) -> None:
        """Take back all the rows. Boxes that were dropped are empty, and such points are NaN."""
        if not (self.boxes or self.points):
            return
        self.size = size_of(image)
        batch, sizes = {name: [it] for name, it in self.values.items()}, np.array([self.size])
        for name in self.boxes:
            own, boxes = np.split(boxes, [len(self.values[name])])
            own = own.round(3)  # Or an error in the last bit keeps a box that ends at the edge.
            own[:, 2:] = np.maximum(own[:, 2:], own[:, :2])
            batch[name] = _CORNERS.prepare([own], name, sizes)
        for name, kind in self.points.items():
            moved = np.array(self.values[name])
            own, points = np.split(points, [moved.size // 3])
            moved[..., :2] = own.reshape(*moved.shape[:-1], 2)
            if kind.flip and moved.size and _is_mirrored(points[-len(_SQUARE) :]):
                pairs = np.array(kind.flip)
                moved[..., pairs, :] = moved[..., pairs[:, ::-1], :]
            batch[name] = bw.Keypoints().prepare([moved], name, sizes)
        self.values = {name: it[0] for name, it in self.followers.pruned(batch).items()}

    def results(self, image: Any) -> bw.Sample:
        """The fields. Where the image has become a tensor, so do the paired images."""
        import torch

        values = dict(self.values)
        if isinstance(image, torch.Tensor):
            for name in (it for it in self.paired if isinstance(values[it], np.ndarray)):
                pixels = np.atleast_3d(values[name])
                values[name] = (
                    bw.Images.of([pixels]).to_float().values()[0]
                    if image.is_floating_point()
                    else torch.tensor(pixels).permute(2, 0, 1)
                )
        return values


def _is_mirrored(square: Any) -> bool:
    """A square that is no parallelogram any more was bent or cut up, which is no mirror."""
    across, down, diagonal = square[1:] - square[0]
    is_affine = np.allclose(across + down, diagonal, atol=0.01)
    return bool(is_affine and across[0] * down[1] < across[1] * down[0])
