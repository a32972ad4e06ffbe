"""Visit every sample of a split once, whatever the sampler would draw."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from batchwright.errors import DataError, SpecError
from batchwright.pipelines.ops.chunk import Chunk, SampleError, run
from batchwright.pipelines.pipeline import Pipeline
from batchwright.pipelines.sampling.index import Integers
from batchwright.pipelines.sampling.order import Job
from batchwright.pipelines.system import machine
from batchwright.pipelines.system.threads import in_threads

Progress = Callable[[int], None]

_ROWS_PER_JOB = 16


def sweep(pipeline: Pipeline, function: Callable[[Chunk], Any], advance: Progress) -> Iterator[Any]:
    plan = pipeline.plan
    index = plan.index
    rows, items = index.all_rows(), np.arange(len(index))
    if plan.source.is_episodic:
        rows = index.by_class.rows
        items = np.repeat(np.arange(len(index.by_class)), index.by_class.sizes)

    def visit(start: int) -> tuple[int, Any]:
        part = slice(start, start + _ROWS_PER_JOB)
        each: Integers = np.arange(len(rows[part]))
        return len(each), function(
            Chunk(Job(0, items[part], start + each, []), rows[part], each, each * 0)
        )

    is_alone = plan.costs.needs_own_process or plan.costs.fills_in_own_process
    threads = 1 if is_alone else machine.cores()
    for count, result in in_threads(
        visit, range(0, len(rows), _ROWS_PER_JOB), threads, 2 * threads, None, index.name_of
    ):
        advance(count)
        yield result


def fill_cache(pipeline: Pipeline, advance: Progress) -> list[str]:
    """Fill the cache's folder, and give the errors of the samples that were skipped."""
    cached, loader = pipeline.plan.cached, pipeline.plan.loader
    if cached is None or cached.cache is None:
        raise SpecError(
            "nothing can be cached: no pure stage gives arrays before the first impure one."
        )
    if (folder := cached.cache.folder) is None:
        raise SpecError("these stages cannot be kept in a folder, for the reason given above.")

    def fill(chunk: Chunk) -> list[str]:
        errors = []
        while len(chunk):
            try:
                run([*cached.lead_in, cached], chunk)
                break
            except SampleError as error:
                if loader.on_error != "skip":
                    raise
                errors.append(str(error))
                rows = chunk.rows != error.row
                chunk = Chunk(chunk.job, chunk.rows[rows], chunk.owners[rows], chunk.members[rows])
        return errors

    skipped: list[str] = []
    for errors in sweep(pipeline, fill, advance):
        skipped += errors
        if len(skipped) > loader.max_skipped:
            raise DataError(
                f"more than {loader.max_skipped} samples failed. Repair the data or raise "
                f"`loader.max_skipped`. The last: {skipped[-1]}"
            )
        if folder.store.room() <= cached.bytes_per_row:
            break
    return skipped
