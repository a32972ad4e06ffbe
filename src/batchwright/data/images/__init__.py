"""Batches of images, and the work on them that waits for the one pass that writes the batch."""

from batchwright.data.images.blending import Mixed, erase, mix
from batchwright.data.images.boxes import Box
from batchwright.data.images.checks import is_pixels
from batchwright.data.images.codec import Codec
from batchwright.data.images.column import Images, Interpolation

__all__ = ["Box", "Codec", "Images", "Interpolation", "Mixed", "erase", "is_pixels", "mix"]
