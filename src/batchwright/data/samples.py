"""Take a sample over from a dataset object."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

_LEVELS = ("L", "RGB", "RGBA", "I", "I;16", "F")


def own_copy(sample: Any, masks: Container[str | int] = ()) -> Any:
    """A copy that stages may change, with pictures as arrays. `masks` are fields or positions."""
    if isinstance(sample, (tuple, list)):  # A union would be made anew at each call.
        parts = [_copy(value, at in masks) for at, value in enumerate(sample)]
        return tuple(parts) if isinstance(sample, tuple) else parts
    if isinstance(sample, Mapping):
        return {field: _copy(value, field in masks) for field, value in sample.items()}
    return _copy(sample, False)


def _copy(value: Any, is_mask: bool) -> Any:
    if isinstance(value, torch.Tensor):
        return (value.detach() if value.requires_grad else value).clone()
    if isinstance(value, Image.Image):
        if is_mask and value.mode in ("P", "1"):  # Its palette only colours its class numbers.
            return np.atleast_3d(np.array(value).astype(np.uint8))
        if value.mode not in _LEVELS:
            value = value.convert("L" if value.mode == "1" else "RGB")
        return np.atleast_3d(np.array(value))
    if isinstance(value, np.ndarray):
        return np.array(value)
    if isinstance(value, Mapping):
        return {key: _copy(part, is_mask) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_copy(part, is_mask) for part in value)
    return [_copy(part, is_mask) for part in value] if isinstance(value, list) else value
