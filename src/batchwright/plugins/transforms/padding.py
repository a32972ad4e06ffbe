"""What the components that pad masks share."""

from typing import Any

import numpy as np


def widened(mask: Any, fill: int) -> Any:
    """The mask in a type that torch and OpenCV can compute with, and that has room for its fill."""
    mask = np.asarray(mask)
    fits = mask.dtype.kind == "f" or (mask.dtype == np.uint8 and 0 <= fill <= 255)
    return mask if fits else mask.astype(np.int64)
