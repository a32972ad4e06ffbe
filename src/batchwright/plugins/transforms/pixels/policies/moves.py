"""A policy's shears, shifts and rotations, as a move that other fields can follow."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import batchwright as bw
from batchwright.plugins.transforms.pixels.policies.operations import Operation


@dataclass(frozen=True, eq=False)
class MovingOperation(bw.Move):
    """One operation for each sample, from the identity to the rotation."""

    operations: NDArray[np.int64]
    amounts: NDArray[np.float64]
    interpolation: bw.Sampling
    fill: int | tuple[int, ...]

    def pixels(self, images: bw.Images, mask_fill: int | None) -> bw.Images:
        from batchwright.plugins.transforms.pixels.loops.policies import operations_loop

        if images.dtype != np.uint8:
            return self._as_warp(images.shapes[:, :2]).pixels(images, mask_fill)
        loop = operations_loop(self.interpolation if mask_fill is None else "nearest")
        levels = bw.fill_levels(self.fill if mask_fill is None else mask_fill, images)
        layer = self.operations[:, None], self.amounts[:, None]
        return loop(images, *layer, levels, where=self.operations != Operation.IDENTITY)

    def points(self, points: Any, sizes: Any) -> Any:
        return self._as_warp(sizes).points(points, sizes)

    def _as_warp(self, sizes: Any) -> bw.Warp:
        shear_x, shear_y, left, up, degrees = (
            self.amounts * (self.operations == it) for it in range(1, Operation.ROTATE + 1)
        )
        angles = np.radians(degrees).tolist()
        cos, sin = (np.array(list(map(it, angles))) for it in (math.cos, math.sin))
        y, x = sizes.T / 2
        across, down = x + left + shear_x * y, y + up + shear_y * x
        sources = np.column_stack((cos, shear_x - sin, across, shear_y + sin, cos, down))
        return bw.Warp(sources, self.interpolation, self.fill)

    def magnified(self, factors: NDArray[np.int64]) -> "MovingOperation":
        shifts = np.isin(self.operations, (Operation.TRANSLATE_X, Operation.TRANSLATE_Y))
        return replace(self, amounts=self.amounts * np.where(shifts, factors, 1))
