"""Cut a smaller JPEG file out of one that has a restart marker after each tile.

A tile between two markers is decoded without any other, so its bytes are copied as they are.
"""

from typing import Any

import numpy as np

from batchwright import compiled

_FRAME, _FIRST_RESTART, _END, _SCAN = 0xC0, 0xD0, 0xD9, 0xDA


def _copy_header(file: Any, out: Any, height: int, width: int) -> int:
    """Give where the tiles start."""
    at, kind = 2, 0
    while kind != _SCAN and at + 8 < len(file):
        kind, stop = file[at + 1], min(at + 2 + 256 * file[at + 2] + file[at + 3], len(file))
        for place in range(at - 2, stop):
            out[place] = file[place]
        if kind == _FRAME:
            out[at + 5], out[at + 6] = height >> 8, height & 255
            out[at + 7], out[at + 8] = width >> 8, width & 255
        at = stop
    return at


def _next_marker(file: Any, at: int) -> Any:
    """Within a tile, a 0 follows each 255."""
    for place in range(np.uint64(at), np.uint64(max(len(file) - 2, 0))):
        if file[place] == 255 and file[place + np.uint64(1)]:
            return np.int64(place)
    return len(file) - 2


@compiled.loop
def cut(source: Any, target: Any, across: int, first: Any, stop: Any, size: Any) -> None:
    """Keep the rows and columns of tiles from `first` to `stop`, which have `size` pixels."""
    file, out = source.reshape(-1), target.reshape(-1)
    at = end = _copy_header(file, out, size[0], size[1])
    count = 0
    for row in range(stop[0]):
        for column in range(across):
            marker = _next_marker(file, at)
            if row >= first[0] and first[1] <= column < stop[1]:
                for place in range(marker + 1 - at):
                    out[end + place] = file[at + place]
                end += marker + 2 - at
                out[end - 1], count = _FIRST_RESTART + count % 8, count + 1
            at = marker + 2
    out[end - 1] = _END
    out[end:] = 0
