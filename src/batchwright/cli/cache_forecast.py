"""Say how much of a split a job will cache, and what would make the rest fit."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from ruamel.yaml import YAML

from batchwright.data.batches import with_images
from batchwright.data.buffers import fresh
from batchwright.data.images import Codec, Images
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
from batchwright.registry import validate
from batchwright.specs.stages import Stage

_ROWS_MEASURED = 32
_NOTED_BYTES = 64  # What a cache notes about a value beside its bytes, at most.
_SCALES = [
    f"{{type: scale, longest: {side}, enlarge: false}}"
    for side in (1024, 768, 640, 512, 448, 400, 352, 320, 288, 256)
]
_BLOCKS, _JPEG = "compress", "{type: compress, format: jpeg}"
_WAYS = [
    [_BLOCKS],
    *([scale, _BLOCKS] for scale in _SCALES[:6]),
    [_JPEG],
    *([scale, _JPEG] for scale in _SCALES[5:]),
    *([scale] for scale in _SCALES),
]
"""Stages to add, the mildest first. The last are for images that `compress` cannot shrink."""


class _Sample(NamedTuple):
    size: int
    """The bytes of all that is cached."""
    picture: Images | None = None
    """Its largest image."""
    is_resized: bool = False
    """Whether a stage has already set that image's size."""


def forecast(
    pipeline: Pipeline, ranks: int | None = None, memory: int | None = None
) -> dict[str, Any] | None:
    """For a machine with that many ranks and bytes of memory, by default this one."""
    cached = pipeline.plan.cached
    if not (cached and (cache := cached.cache)):
        return None
    ranks, memory = ranks or machine.local_ranks(), memory or total_memory()
    rows = pipeline.index.all_rows()
    sizes = [it.size for it in _measured(cached, cache, rows)]
    limit = cache.memory_limit
    budget = int(MEMORY_SHARE * memory) if limit is None else min(limit, memory)
    reason = _why_private(cache) if ranks > 1 else None
    room_per_row = budget / (ranks if reason else 1) / len(rows)
    size = float(np.mean(sizes or cached.bytes_per_row))
    lines, smaller = list[str](), size
    if sizes and size > room_per_row:
        lines, smaller = _mildest_way(_measured(cached, cache, rows), len(rows), room_per_row)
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
                sizes = {field: _bytes_of(batch[field]) for field in cache.forms}
                yield _sample(sizes, sides, batch)


def _sample(sizes: dict[str, int], sides: dict[str, list[int]], batch: Any) -> _Sample:
    total = max(sum(sizes.values()), 1)
    if not (pictures := [field for field in sizes if isinstance(batch[field], Images)]):
        return _Sample(total)
    field = max(pictures, key=sizes.__getitem__)
    return _Sample(total, batch[field], len(set(sides[field])) > 1)


def _mildest_way(samples: Iterator[_Sample], rows: int, room: float) -> tuple[list[str], float]:
    """The first way that makes a row fit, or else the smallest, and the bytes of a row then."""
    specs = ({"transforms": list(map(YAML(typ="safe").load, way))} for way in _WAYS)
    ways = [(), *(validate(spec).choose(None).transforms for spec in specs)]
    sizes = np.array([[_size_after(way, it) for way in ways] for it in samples])
    # Two standard errors, so that the rows which were not measured are likely to fit as well.
    margin = 2 * sizes.std(axis=0) * np.sqrt(1 / len(sizes) - 1 / rows) + _NOTED_BYTES
    needed = sizes.mean(axis=0) + margin
    if not (best := int(np.argmin(np.maximum(needed, room)))):
        return [], float(sizes[:, 0].mean())
    return _WAYS[best - 1], float(needed[best])


def _size_after(stages: Sequence[Stage], sample: _Sample) -> int:
    """With stages that do not suit the sample, its size is as it was."""
    picture, moves = sample.picture, [it.traits.moves_pixels for it in stages]
    if picture is None or (sample.is_resized and any(moves)):
        return sample.size
    if isinstance(form := picture.form(), Codec) and not all(moves):
        return sample.size
    batch: Any = {"image": picture}
    try:
        for stage in stages:
            batch = stage.run(batch, [0])
    except ValueError:
        return sample.size
    after = form.round_trip(batch["image"]) if isinstance(form, Codec) else batch["image"]
    return sample.size - _bytes_of(picture) + _bytes_of(after)


def _bytes_of(column: Any) -> int:
    form = form_of(column)
    return len(form.pack(column, fresh).memory) if form else 0
