"""Visit every sample of a split once, whatever the sampler would draw."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from batchwright.data.batches import to_samples
from batchwright.data.images import is_pixels
from batchwright.errors import DataError, SpecError
from batchwright.inspection.problems import Problem
from batchwright.pipelines.ops.chunk import Chunk, Op, SampleError, run
from batchwright.pipelines.ops.stages import Apply
from batchwright.pipelines.pipeline import Pipeline
from batchwright.pipelines.sampling.index import Integers
from batchwright.pipelines.sampling.order import Job
from batchwright.pipelines.system import machine
from batchwright.pipelines.system.threads import in_threads
from batchwright.registry.recipes import may_share_rows
from batchwright.storage.folder_store import FolderStore

Progress = Callable[[int], None]

_ROWS_PER_JOB = 16


def _sweep(
    pipeline: Pipeline, function: Callable[[Chunk], Any], advance: Progress
) -> Iterator[Any]:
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
        visit, range(0, len(rows), _ROWS_PER_JOB), threads, 2 * threads, None
    ):
        advance(count)
        yield result


def cache_folder(pipeline: Pipeline) -> FolderStore:
    cached = pipeline.plan.cached
    if cached is None or cached.cache is None:
        raise SpecError(
            "nothing can be cached: no pure stage gives arrays before the first impure one."
        )
    if cached.cache.folder is None:
        raise SpecError("these stages cannot be kept in a folder, for the reason given above.")
    return cached.cache.folder.store


def fill_cache(pipeline: Pipeline, advance: Progress) -> list[str]:
    """Fill the cache's folder, and give the errors of the samples that were skipped."""
    folder, cached, loader = cache_folder(pipeline), pipeline.plan.cached, pipeline.plan.loader
    assert cached is not None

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
    for errors in _sweep(pipeline, fill, advance):
        skipped += errors
        if len(skipped) > loader.max_skipped:
            raise DataError(
                f"more than {loader.max_skipped} samples failed. Repair the data or raise "
                f"`loader.max_skipped`. The last: {skipped[-1]}"
            )
        if folder.room() <= cached.bytes_per_row:
            break
    return skipped


def audit(pipelines: Mapping[str | None, Pipeline], advance: Progress) -> Iterator[Problem]:
    """Find broken files, and identical images within a split or in two."""
    seen: dict[bytes, dict[str | None, str]] = {}
    for split, pipeline in pipelines.items():
        broken: dict[str, None] = {}
        copies, leaks = list[str](), list[str]()
        apart = {
            it
            for it in pipelines
            if it and split and it != split and not may_share_rows(pipeline.spec, it, split)
        }
        for found, errors in _sweep(pipeline, _Reader(pipeline), advance):
            broken |= dict.fromkeys(errors)
            for digest, name in found:
                holders = seen.setdefault(digest, {})
                if holders.setdefault(split, name) != name:
                    copies.append(f"{holders[split]} and {name}")
                leaks += [
                    f"{holders[it]} ({it}) and {name} ({split})" for it in apart & holders.keys()
                ]
        if broken:
            message = f"{len(broken):,} sample(s) cannot be read"
            remedy = "Replace or remove them, or set `loader: {on_error: skip}`."
            yield Problem("broken-file", split, message, remedy, list(broken))
        if leaks:
            message = f"{len(leaks):,} image(s) are identical to one in another split"
            yield Problem("identical-images", split, message, "Remove one of each pair.", leaks)
        if copies:
            message = f"{len(copies):,} image(s) are identical to another in this split"
            yield Problem("copies", split, message, "Remove one of each pair.", copies)


class _Reader:
    """Runs the stages that load a sample, its mask included, and takes a digest of its image."""

    def __init__(self, pipeline: Pipeline) -> None:
        loaded = [at for at, finding in enumerate(pipeline.findings) if _arrays(finding.sample)]
        ops = [finding.op for finding in pipeline.findings]
        count = min(loaded, default=0) + 1
        masks = takewhile(
            lambda op: isinstance(op, Apply) and op.stage.traits.gives_mask, ops[count:]
        )
        self._ops: list[Op] = [*ops[:count], *masks]
        self._source = pipeline.plan.source

    def __call__(self, chunk: Chunk) -> tuple[list[tuple[bytes, str]], list[str]]:
        found, errors = [], []
        for at in range(len(chunk)):
            try:
                arrays = _arrays(to_samples(run(self._ops, chunk.part(slice(at, at + 1))).data)[0])
            except SampleError as error:
                errors.append(str(error))
                continue
            if arrays:
                pixels = np.ascontiguousarray(arrays[0])
                digest = hashlib.blake2b(
                    pixels.data, digest_size=16, key=str(pixels.shape).encode()
                ).digest()
                found.append((digest, self._source.name_of(chunk, at)))
        return found, errors


def _arrays(sample: Any) -> list[Any]:
    if isinstance(sample, Mapping):
        sample = [value for field, value in sample.items() if field != "label"]
    values = sample if isinstance(sample, tuple | list) else [sample]
    return sorted(
        (value for value in values if getattr(value, "ndim", 0)), key=is_pixels, reverse=True
    )
