"""Draw images straight into larger ones."""

import math

import numpy as np
from numpy.typing import ArrayLike

from batchwright import image_table as g
from batchwright.compiled.layout import recycled
from batchwright.data.images import Images, checks


def paste(images: Images, places: ArrayLike, shape: tuple[int, int, int], fill: float) -> Images:
    """Give new images of `fill` with these drawn on them, each over those before it.

    `shape` is their number, height and width. `places` has a row for each of `images`: which new
    image it goes into, and its top and left there. It must lie inside.
    """
    from batchwright.kernels import render

    if images.is_float or len(channels := set(images.channels.tolist())) != 1:
        raise ValueError("it needs pixels, all with one number of channels")
    places = checks.integers(places, "places", 0, checks.LONGEST)
    frames = checks.integers(shape, "shape", 1, checks.LONGEST)
    sizes = np.column_stack((np.ones(len(images), np.int64), images.heights, images.widths))
    if places.shape != sizes.shape or frames.shape != (3,) or (places + sizes > frames).any():
        raise ValueError(f"give each image a place that leaves it inside {frames.tolist()}")
    order = np.argsort(places[:, 0], kind="stable")
    images, whole = images[order], (*frames.tolist(), *channels)
    if images._is_coded or images._table[:, g.MIRROR].any():
        images = images.settled()
    out = recycled(math.prod(whole) * images.dtype.itemsize).view(images.dtype).reshape(whole)
    addresses, _, interpolation, padding, *_ = images._kernel_arguments()
    blank = checks.level(fill, "fill", images.dtype)
    render.paste(out, places[order], blank, addresses, images._own_table(), interpolation, padding)
    return Images.of(out)
