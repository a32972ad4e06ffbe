"""Say how much of a split a job will cache, and what would make the rest fit."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from batchwright.data.batches import with_images
from batchwright.data.buffers import fresh
from batchwright.data.images import Images
from batchwright.memory import total_memory
from batchwright.pipelines.cache.budget import MEMORY_SHARE
from batchwright.pipelines.cache.forms import form_of
from batchwright.pipelines.cache.key import NoKey
from batchwright.pipelines.cache.store import Cache
from batchwright.pipelines.ops.caching import Cached
from batchwright.pipelines.ops.chunk import Chunk, SampleError
from batchwright.pipelines.pipeline import Pipeline
from batchwright.pipelines.planning.trial import job_of
from batchwright.pipelines.sampling.index import Integers
from batchwright.pipelines.system import machine

_ROWS_MEASURED = 32
_COMPRESSED_SHARE = 0.25
_LONGEST_SIDES = (1024, 768, 640, 512, 448, 400, 352, 320, 288, 256)


class _Sample(NamedTuple):
    size: int
    """The bytes of all that is cached."""
    picture_size: int = 0
    """Those of its largest image."""
    longest: int = 0
    """That image's longer side, unless a stage has already set its size."""
    is_raw: bool = False


def forecast(
    pipeline: Pipeline, ranks: int | None = None, memory: int | None = None
) -> dict[str, Any] | None:
    """For a machine with that many ranks and bytes of memory, by default this one."""
    cached = pipeline.plan.cached
    if not (cached and (cache := cached.cache)):
        return None
    ranks, memory = ranks or machine.local_ranks(), memory or total_memory()
    rows = pipeline.index.all_rows()
    samples = list(_measured(cached, cache, rows)) or [_Sample(cached.bytes_per_row)]
    limit = cache.memory_limit
    budget = int(MEMORY_SHARE * memory) if limit is None else min(limit, memory)
    reason = _why_private(cache) if ranks > 1 else None
    room_per_row = budget / (ranks if reason else 1) / len(rows)
    size = float(np.mean([it.size for it in samples]))
    ways = [(list[str](), size), *_ways_to_shrink(samples)]
    lines, smaller = next((way for way in ways if way[1] <= room_per_row), ways[-1])
    folder = cache.folder and cache.folder.store
    return {
        "bytes": int(size * len(rows)),
        "ranks": ranks,
        "memory_budget": budget,
        "share_in_memory": min(room_per_row / size, 1),
        "why_not_shared": reason,
        "folder_budget": folder.limit if folder else None,
        "share_in_folder": min(folder.limit / len(rows) / size, 1) if folder else None,
        "lines_to_add": lines,
        "share_in_memory_then": min(room_per_row / smaller, 1),
    }


def _why_private(cache: Cache) -> str | None:
    try:
        cache.origins.name_in_order()
    except NoKey as reason:
        return str(reason)
    return None


def _measured(cached: Cached, cache: Cache, rows: Integers) -> Iterator[_Sample]:
    zero = np.zeros(1, np.int64)
    for row in np.random.default_rng(0).choice(rows, min(len(rows), _ROWS_MEASURED), replace=False):
        chunk, sides = Chunk(job_of(zero), zero + row, zero, zero), dict[str, list[int]]()
        with suppress(SampleError):
            for op in (*cached.lead_in, *cached.ops):
                batch = with_images((chunk := op(chunk)).data)
                for field, it in batch.items() if isinstance(batch, dict) else ():
                    if isinstance(it, Images):
                        sides.setdefault(field, []).append(int(it.shapes[0, :2].max()))
            if isinstance(batch, dict) and all(
                form_of(batch.get(field)) == form for field, form in cache.forms.items()
            ):
                sizes = {k: len(it.pack(batch[k], fresh).memory) for k, it in cache.forms.items()}
                yield _sample(sizes, sides, batch)


def _sample(sizes: dict[str, int], sides: dict[str, list[int]], batch: Any) -> _Sample:
    total = max(sum(sizes.values()), 1)
    if not (pictures := [field for field in sizes if field in sides]):
        return _Sample(total)
    field = max(pictures, key=sizes.__getitem__)
    longest = sides[field][0] if len(set(sides[field])) == 1 else 0
    return _Sample(total, sizes[field], longest, isinstance(batch[field], Images))


def _ways_to_shrink(samples: list[_Sample]) -> Iterator[tuple[list[str], float]]:
    """Stages to add, the mildest first, and the bytes that a sample would then take."""
    sizes, pictures, longest, is_raw = np.array(samples).T
    compress, share = (["compress"], _COMPRESSED_SHARE) if is_raw.all() else ([], 1)
    if compress:
        yield compress, float(np.mean(sizes - pictures * (1 - share)))
    for side in (side for side in _LONGEST_SIDES if side < longest.max()):
        area = (side / np.maximum(longest, side)) ** 2
        scale = f"{{type: scale, longest: {side}, enlarge: false}}"
        yield [scale, *compress], float(np.mean(sizes - pictures * (1 - share * area)))
