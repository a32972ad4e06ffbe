"""The sets of traits that most built-in stages share."""

from functools import partial

import batchwright as bw

on_columns = partial(bw.transform, whole_batch=True, releases_gil=True, self_contained=True)
on_pixels = partial(on_columns, needs="pixels")
pure_on_columns = partial(on_columns, pure=True, version=1, reads=())
pure_on_pixels = partial(pure_on_columns, needs="pixels")
