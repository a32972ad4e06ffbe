"""Make the transforms of torchvision v2 and Albumentations pad masks with the spec's `fill`."""

from copy import copy
from functools import partial
from typing import Any

import numpy as np


def padding_masks(transform: Any, fills: set[int]) -> Any:
    """A shallow copy that pads masks so. A part with its own fill for masks keeps that."""
    changes: dict[str, Any] = {}
    if parts := getattr(transform, "transforms", None):
        changes["transforms"] = [padding_masks(part, fills) for part in parts]
    if hasattr(transform, "border_mode") and getattr(transform, "fill_mask", None) == 0:
        changes["fill_mask"] = _only(fills)
    elif isinstance(by_type := getattr(transform, "_fill", None), dict):
        from torchvision.tv_tensors import Mask

        changes["_fill"] = by_type | {Mask: by_type.get(Mask) or _only(fills)}
    elif type(transform).__name__ == "CenterCrop" and hasattr(transform, "transform"):
        changes["transform"] = partial(_crop_and_fill, transform.transform, fills)
    if not changes:
        return transform
    changed = copy(transform)
    if methods := getattr(transform, "_key2func", None):  # Albumentations binds one to each target.
        changes["_key2func"] = {key: getattr(changed, it.__name__) for key, it in methods.items()}
    vars(changed).update(changes)
    return changed


def _crop_and_fill(crop: Any, fills: set[int], given: Any, parameters: Any) -> Any:
    """torchvision's CenterCrop pads a small image too, but takes no `fill`."""
    from torchvision.tv_tensors import Mask

    result = crop(given, parameters)
    if isinstance(given, Mask) and np.less(given.shape[-2:], result.shape[-2:]).any():
        result[crop(Mask(given.new_ones(given.shape)), parameters) == 0] = _only(fills)
    return result


def _only(fills: set[int]) -> int:
    if len(fills) > 1:
        raise ValueError("it pads all masks alike. Give them one `fill`, or use built-in stages")
    return min(fills)


def widened(mask: Any, fill: int) -> Any:
    """The mask in a type that torch and OpenCV can compute with, and that has room for its fill."""
    mask = np.asarray(mask)
    fits = mask.dtype.kind == "f" or (mask.dtype == np.uint8 and 0 <= fill <= 255)
    return mask if fits else mask.astype(np.int64)
