"""The built-in transforms that compute new pixels in compiled loops."""

from batchwright.plugins.transforms.pixels.blurring import gaussian_blur
from batchwright.plugins.transforms.pixels.colour import (
    color_jitter,
    grayscale,
    photometric_distort,
    random_grayscale,
    random_hsv,
    random_solarize,
)
from batchwright.plugins.transforms.pixels.compressing import compress
from batchwright.plugins.transforms.pixels.policies.stages import (
    auto_augment,
    rand_augment,
    trivial_augment,
)
from batchwright.plugins.transforms.pixels.warping import random_affine

__all__ = [
    "auto_augment",
    "color_jitter",
    "compress",
    "gaussian_blur",
    "grayscale",
    "photometric_distort",
    "rand_augment",
    "random_affine",
    "random_grayscale",
    "random_hsv",
    "random_solarize",
    "trivial_augment",
]
