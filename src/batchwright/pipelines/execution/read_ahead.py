"""Fetch remote blocks shortly before the steps that will use most of their rows."""

from collections import deque
from collections.abc import Generator, Iterator

import numpy as np

from batchwright.data.encoded import Encoded
from batchwright.data.encoded.spool import MOST_BLOCKS
from batchwright.data.reading_pool import reading_pool
from batchwright.pipelines.planning.plan import Plan
from batchwright.pipelines.sampling.index import Integers
from batchwright.pipelines.sampling.order import Job, Schedule

_SAMPLES_PLANNED = 1 << 15
_BLOCKS_AHEAD = 32
_THREADS = 8
_LEAST_SHARE_USED = 0.8


def reading_ahead(
    plan: Plan, schedule: Schedule, steps: range, jobs: Iterator[Job]
) -> Generator[Job, None, None]:
    """Pass on the jobs for `steps`. Rows of other blocks are left to be read one by one.

    Steps in between are those of another loader's other workers, which share what is fetched.
    """
    columns = [column for column in plan.index.encoded if column.is_remote]
    if not columns or (plan.cached and plan.cached.is_complete):
        yield from jobs
        return
    samples_per_step = schedule.items_per_step * plan.costs.samples_per_item * steps.step
    stretch = int(_SAMPLES_PLANNED / samples_per_step) + 1
    due: deque[tuple[float, int, int]] = deque()
    issued = planned = 0
    with reading_pool(_THREADS) as pool:  # Fetches go on after the last job, which needs them.
        for job in jobs:
            issued += len(job.steps)
            if issued > planned:
                start = issued - len(job.steps)
                window = steps[start : issued + 2 * stretch]
                of_all = range(len(schedule))[window[0] - window[0] % steps.step : window.stop]
                rows, planned = plan.rows_of(schedule.job(of_all)), issued + stretch
                times = np.linspace(start, start + len(window), len(rows), endpoint=False)
                if plan.cached and plan.cached.cache:
                    is_needed = ~plan.cached.cache.holds(rows)
                    rows, times = rows[is_needed], times[is_needed]
                due = deque(
                    sorted(
                        (time, at, block)
                        for at, column in enumerate(columns)
                        for time, block in _worth_fetching(column, rows, times, samples_per_step)
                    )
                )
            while due and due[0][0] < issued:
                _, at, block = due.popleft()
                if fetch := columns[at].expect(block):
                    pool.submit(fetch)  # If it fails, so will the step's own read.
            yield job


def _worth_fetching(
    column: Encoded, rows: Integers, times: np.ndarray, samples_per_step: float
) -> list[tuple[float, int]]:
    """Blocks, each with the step at which to fetch it. None if too many would be open at once."""
    each = column.blocks_of(rows)
    blocks, firsts = np.unique(each, return_index=True)
    lasts = len(each) - 1 - np.unique(each[::-1], return_index=True)[1]
    used = np.unique(column.blocks_of(np.unique(rows)), return_counts=True)[1]
    sizes = column.edges[blocks + 1] - column.edges[blocks]
    chosen = column.reads_whole_blocks | (used >= _LEAST_SHARE_USED * sizes)
    if not chosen.any():
        return []
    starts = times[firsts[chosen]] - _BLOCKS_AHEAD * used[chosen].mean() / samples_per_step
    closed = np.searchsorted(np.sort(times[lasts[chosen]]), np.sort(starts))
    if (np.arange(len(starts)) - closed).max() > MOST_BLOCKS - 2 * _BLOCKS_AHEAD:
        return []
    return list(zip(starts.tolist(), blocks[chosen].tolist(), strict=True))
