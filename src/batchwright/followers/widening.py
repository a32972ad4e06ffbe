"""Masks that become int64 only when a batch is written, since that makes them 8 times as large."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.buffers import Allocator, fresh
from batchwright.data.column import Column, Cutter, Renderer, Selection
from batchwright.data.images import Images


@dataclass(frozen=True, eq=False)
class WideMasks(Column):
    """Each sample's value is int64, height x width."""

    masks: Images
    """Of one size, with one channel of integers."""
    is_float = False

    def __len__(self) -> int:
        return len(self.masks)

    @property
    def nbytes(self) -> int:
        return 8 * int(self.masks.heights @ self.masks.widths)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.int64]:
        return self.stacker(fresh)(0, len(self))  # type: ignore[no-any-return]

    def take(self, rows: Selection) -> "WideMasks":
        return WideMasks(self.masks.take(rows))

    def __getitem__(self, rows: Any) -> Any:
        is_one = isinstance(rows, int | np.integer)
        return self.take(np.array([rows])).values()[0] if is_one else self.take(rows)

    def values(self) -> list[Any]:
        return list(np.asarray(self)) if len(self) else []

    @classmethod
    def join(cls, parts: Sequence["WideMasks"]) -> Any:
        masks = Images.join([it.masks for it in parts])
        return cls(masks) if isinstance(masks, Images) and masks.is_uniform else super().join(parts)

    def settled(self) -> "WideMasks":
        return WideMasks(self.masks.settled())

    def cutter(self, render: Renderer) -> Cutter:
        cut = render(self, ())
        return lambda start, stop: np.asarray(cut(start, stop))

    def stacker(self, allocate: Allocator, group: tuple[int, ...] = ()) -> Cutter:
        """As that of `Images`, so that a batch gets recycled memory."""

        def stack(start: int, stop: int) -> NDArray[np.int64]:
            narrow = self.masks[start:stop].stacker(allocate)(0, stop - start)[..., 0]
            wide = allocate(8 * narrow.size).view(np.int64).reshape(narrow.shape)
            np.copyto(wide, narrow)
            return wide

        return stack
