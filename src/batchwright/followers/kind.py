"""The contract of a kind of field that follows an image."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from batchwright.data.images import Images
from batchwright.followers.moves import Move, Sizes


class Change(NamedTuple):
    """A move as one field meets it."""

    name: str
    image: str
    """The names of this field and of its image, for errors."""
    move: Move
    before: Sizes
    after: Sizes


class Follower(BaseModel):
    """A kind of field. Its attributes are its keys in a spec, and its methods take a column."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, populate_by_name=True, use_attribute_docstrings=True
    )

    noun: ClassVar[str] = "field"
    """What errors call it."""
    version: ClassVar[int | None] = None
    """As for a pure stage: only with one do its results outlive the process in a cache."""
    is_stored: ClassVar[bool] = True
    """Without it the samples have no such field, and `prepare` makes it from the image's size."""
    is_moved: ClassVar[bool] = True
    """Without it the field is only prepared, and stages never hear of it."""

    per_object: bool = False
    """Each sample has one for each of its objects, so a batch holds a list."""

    def follow(self, column: Any, change: Change) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a method `follow`")

    def prepare(self, column: Any, name: str, sizes: Sizes | None) -> Any:
        """Bring what the dataset gives into the form that stages get. It runs once."""
        return column

    def to_tensor(self, column: Any, name: str, convert: Callable[[Images], Images]) -> Any:
        """What `to_tensor` makes of it. `convert` is what that does to the image."""
        return column

    def size(self, value: Any) -> tuple[int, int] | None:
        """The height and width that one sample's stored value was made for, if it tells."""
        return None

    def is_per_object(self, column: Any) -> bool:
        return self.per_object

    @property
    def companions(self) -> tuple[str, ...]:
        """Other fields, with an entry for each of this one's objects."""
        return ()

    def remaining(self, column: Any) -> list[NDArray[np.bool_]] | None:
        """Which objects are still in the picture. None if this kind does not decide that."""
        return None

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The same, once fields have new names."""
        return self
