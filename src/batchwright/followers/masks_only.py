"""For a stage that takes `masks`, and moves pixels by a function of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from batchwright.data.batches import Batch
from batchwright.data.images import Images
from batchwright.followers.group import Followers, Masks
from batchwright.followers.moves import Move, Points, Sizes
from batchwright.followers.pictures import Mask, as_masks

MovePixels = Callable[[Images, int | None], Images]


def mask_fills(masks: Masks) -> dict[str, int]:
    """The fields in an argument `masks`, each with the value that pads it."""
    return {name: it.fill for name, it in Followers.of_masks(masks).of_kind(Mask).items()}


def mask_in(batch: Batch, name: str) -> Images | list[NDArray[Any]]:
    """A uint8 mask as `Images`, and one of any other type as an array for each sample."""
    return as_masks(Followers.of_masks([name]).column(batch, name), name)


def with_masks(batch: Batch, field: str, masks: Masks, move: MovePixels) -> Batch:
    """Move an image and its masks alike. `move` is called as `Move.pixels` is, perhaps often."""
    return Followers.of_masks(masks).move(batch, field, _ByFunction(move))


@dataclass(frozen=True, eq=False)
class _ByFunction(Move):
    function: MovePixels

    def pixels(self, images: Images, mask_fill: int | None) -> Images:
        return self.function(images, mask_fill)

    def points(self, points: Points, sizes: Sizes) -> Points:
        raise TypeError("a function of pixels cannot move coordinates")
