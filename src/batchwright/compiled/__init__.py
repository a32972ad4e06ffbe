"""Write a pixel stage as a loop over one image, and run it on a batch without the GIL.

Numba is imported when a loop is first called, or with `batchwright.compiled.vectors`.
"""

from batchwright.compiled.loops import Loop, checked, loop
from batchwright.compiled.pasting import paste

__all__ = ["Loop", "checked", "loop", "paste"]
