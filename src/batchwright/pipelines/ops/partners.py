"""Load the samples that a stage asks for beside its own."""

from dataclasses import replace

import numpy as np

from batchwright.data.batches import Batch, join_rows, take_rows, with_images
from batchwright.data.draws import Draws
from batchwright.pipelines.ops.chunk import Chunk, Op, run
from batchwright.pipelines.sampling.index import Index, Integers


def draw_partners(
    index: Index, earlier: tuple[Op, ...], chunk: Chunk, samples: Integers, rng: Draws, count: int
) -> Batch:
    """Partners that are in the chunk come from there, and the others through the `earlier` ops."""
    job, askers = chunk.job, samples.repeat(count)
    if job.pools is None:  # A trial of some samples, which have no place in an epoch.
        return _batch_of(chunk, askers)
    own = job.positions[chunk.owners]
    positions, items = job.pools.draw(own[samples], rng, count)
    held = {key: at for at, key in enumerate(zip(own.tolist(), chunk.rows.tolist(), strict=True))}
    rows, places, missing = index.rows_of(items), askers.copy(), list[int]()
    for at, key in enumerate(zip(positions.tolist(), rows.tolist(), strict=True)):
        if key[1] in job.excluded:  # It is being skipped, so the sample itself stands in.
            continue
        if key not in held:
            held[key] = len(chunk) + len(missing)
            missing.append(at)
        places[at] = held[key]
    if missing:
        others, each = replace(job, items=items, positions=positions), np.array(missing)
        loaded = run(earlier, Chunk(others, rows[each], each, np.zeros_like(each)))
        chunk = chunk.holding(join_rows([with_images(it.data) for it in (chunk, loaded)]))
    return _batch_of(chunk, places)


def _batch_of(chunk: Chunk, places: Integers) -> Batch:
    batch = take_rows(with_images(chunk.data), places)
    assert isinstance(batch, dict)
    return batch
