"""The loop that carries out the operations that a policy drew for an image."""

import math
from functools import cache
from typing import Any

import numpy as np

from batchwright import compiled
from batchwright.compiled.warping import warper
from batchwright.plugins.transforms.pixels.loops.colour import (
    autocontrast,
    blend_with_level,
    brighten_shadows,
    copy,
    equalize,
    invert_from,
    mean_luma,
    posterize,
    saturate,
)
from batchwright.plugins.transforms.pixels.loops.filters import sharpen
from batchwright.plugins.transforms.pixels.loops.shifting import shifter
from batchwright.plugins.transforms.pixels.policies.operations import Operation


def _matrix(operation: int, amount: float, x: float, y: float) -> tuple[float, ...]:
    """A vertical shear or a rotation, for a frame whose centre is at `x` and `y`."""
    if operation == Operation.SHEAR_Y:
        return 1.0, 0.0, x, amount, 1.0, y + amount * x
    cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
    return cos, -sin, x, sin, cos, y


def _recolour(source: Any, target: Any, operation: int, amount: float) -> None:
    if operation == Operation.BRIGHTNESS or operation == Operation.CONTRAST:
        level = int(mean_luma(source) + 0.5) if operation == Operation.CONTRAST else 0
        blend_with_level(source, target, level, amount)
    elif operation == Operation.SATURATION and source.shape[2] == 3:
        saturate(source, target, amount)
    elif operation == Operation.SHARPNESS:
        sharpen(source, target, amount)
    elif operation == Operation.POSTERIZE:
        posterize(source, target, min(int(amount), 8))
    elif (operation == Operation.SOLARIZE and amount < 256) or operation == Operation.INVERT:
        invert_from(source, target, int(amount))
    elif operation == Operation.SOLARIZE_ADD:
        brighten_shadows(source, target, min(int(amount), 128))
    elif operation == Operation.AUTOCONTRAST:
        autocontrast(source, target)
    elif operation == Operation.EQUALIZE:
        equalize(source, target)
    else:
        copy(source, target)


@cache
def operations_loop(interpolation: str) -> compiled.Loop:
    warp, shift = warper(interpolation), shifter(interpolation)

    @compiled.loop
    def apply_operations(
        source: Any, target: Any, operations: Any, amounts: Any, fill: Any
    ) -> None:
        left = 0
        for operation in operations:
            left += operation != Operation.IDENTITY
        # Results take turns in a spare image and the target, so that the last is in the target.
        image, spare = source, np.empty_like(target) if left > 1 else target
        for layer in range(len(operations)):
            operation, amount = operations[layer], amounts[layer]
            if operation == Operation.IDENTITY:
                continue
            result, left = target if left % 2 else spare, left - 1
            if operation == Operation.SHEAR_Y or operation == Operation.ROTATE:
                matrix = _matrix(operation, amount, source.shape[1] / 2, source.shape[0] / 2)
                warp(image, result, matrix, fill)
            elif operation <= Operation.ROTATE:
                across = amount * (operation == Operation.TRANSLATE_X)
                slope = amount * (operation == Operation.SHEAR_X)
                shift(image, result, across, slope, amount - across - slope, fill)
            else:
                _recolour(image, result, operation, amount)
            image = result

    return apply_operations
