"""Counter-based random numbers: a draw is a hash of its key and its number."""

from typing import Any

import numpy as np

from batchwright.kernels import helper, quick_kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@helper
def derive(key: Any, counter: Any) -> Any:
    """Output number `counter` of the SplitMix64 generator whose state is `key`."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@helper
def _unit(key: Any, counter: int) -> Any:
    return np.int64(derive(key, counter) >> np.uint64(11)) * 2.0**-53


@quick_kernel
def keys_for(stream: Any, positions: Any, members: Any) -> Any:
    keys = np.empty(len(positions), np.uint64)
    for row in range(len(keys)):
        keys[row] = derive(derive(stream[0], positions[row]), members[row])
    return keys


@quick_kernel
def units(keys: Any, first: int, count: int) -> Any:
    out = np.empty((len(keys), count))
    for row in range(len(keys)):
        for draw in range(count):
            out[row, draw] = _unit(keys[row], first + draw)
    return out


@quick_kernel
def distinct(keys: Any, first: int, sizes: Any, counts: Any) -> Any:
    """For each key in turn, the first `count` swaps of a Fisher-Yates shuffle of range(size)."""
    total = largest = start = 0
    for row in range(len(keys)):  # Numba's `sum` and `max` would import SciPy as this loads.
        total, largest = total + counts[row], max(largest, sizes[row])
    out, deck = np.empty(total, np.int64), np.arange(largest)
    for row in range(len(keys)):
        key, size, count = keys[row], sizes[row], counts[row]
        for draw in range(count):
            other = draw + int(_unit(key, first + draw) * (size - draw))
            out[start + draw] = deck[other]
            deck[other] = deck[draw]
        for at in range(start, start + count):  # Restoring just what moved keeps a big deck cheap.
            deck[out[at]] = out[at]
        start += count
    return out
