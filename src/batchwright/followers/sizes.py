"""The size of the picture that a sample's other fields were made for."""

from typing import Any

import numpy as np

from batchwright.data.batches import to_values
from batchwright.followers.kind import Follower
from batchwright.followers.moves import Sizes


class ImageSize(Follower):
    """A height and a width, or two zeros if they are not known. The loaded image must have them.

    No stage changes it, so in a batch it is still the original size.
    """

    noun, version, is_moved = "image size", 1, False

    def size(self, value: Any) -> tuple[int, int] | None:
        return (int(value[0]), int(value[1])) if np.shape(value) == (2,) else None

    def prepare(self, column: Any, name: str, sizes: Sizes | None) -> Any:
        stated = np.array([np.asarray(it) for it in to_values(column)])
        if stated.shape[1:] != (2,):
            raise ValueError(f"{name!r} must be a height and a width")
        if sizes is not None and (differs := stated.any(1) & (stated != sizes).any(1)).any():
            row = differs.argmax()
            raise ValueError(
                "the image is {} high and {} wide, but its fields were made for {} x {}. ".format(
                    *sizes[row], *stated[row]
                )
                + "Use the picture that was annotated, and leave `exif` and `reduce_to` unset"
            )
        return column
