"""Render a job's images in runs of steps, and every other run on a spare thread."""

from functools import partial
from typing import Any

from batchwright.data.column import Cutter
from batchwright.pipelines.system.threads import Outcome, Threads

_BYTES_IN_A_RUN = 3 << 20  # Larger runs push each other out of the CPU's cache.
_FEWEST_UNEVEN_STEPS = 4  # Their run may end within a step, whose part is then rendered in vain.


def in_runs(render: Cutter, count: int, spare: Threads | None) -> Cutter:
    """Cut steps, in order, from `count` rows. A call would cost as much as a tiny step's pixels.

    The spare thread needs the GIL to begin a run, and gets it while the caller renders its own.
    """
    sizes: set[int] = set()
    most = first = last = 0
    run: Any = None
    ahead: tuple[int, Outcome[Any]] | None = None
    """Where the run after this one ends, and its pixels."""

    def render_from(start: int, size: int) -> None:
        nonlocal most, first, last, run, ahead
        run, begun, ahead = None, ahead, None
        if begun and start == last and start + size <= begun[0]:
            first, last, run = start, begun[0], begun[1](None)
            return
        is_even, steps = len(sizes) == 1, most // max(size, 1)
        length = size * (max(steps, 1) if is_even or steps >= _FEWEST_UNEVEN_STEPS else 1)
        first, last = start, min(start + length, count)
        if spare and most and is_even and last < (end := min(last + length, count)):
            ahead = end, spare.submit(partial(render, last, end))
        run = render(first, last)
        most = _BYTES_IN_A_RUN * len(run) // max(run.nbytes, 1) + 1

    def cut(start: int, stop: int) -> Any:
        nonlocal run
        sizes.add(stop - start)
        if run is None or not first <= start <= stop <= last:
            render_from(start, stop - start)
        rows = run[start - first : stop - first]
        if stop == last:
            run = None  # Its memory is free as soon as the user is done with it.
        return rows

    return cut
