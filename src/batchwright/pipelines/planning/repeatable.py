"""Try the promise of `cache: {dataset: true}`, that a dataset gives the same sample every time."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from batchwright.data.batches import same
from batchwright.errors import SpecError
from batchwright.pipelines.ops.chunk import Chunk, SampleError
from batchwright.pipelines.ops.stages import Read
from batchwright.pipelines.planning.trial import job_of

_PAIRS_OF_READS = 32
_SAMPLES_KEPT = 4


def require_repeatable(read: Read, place: str) -> list[Any]:
    """Read samples from all over the split under two seeds. Give the first few."""
    # In an episode a sample is also given its class's name, which is no doing of the dataset's.
    read, index = replace(read, source=replace(read.source, is_episodic=False)), read.source.index
    items = np.linspace(0, len(index) - 1, _PAIRS_OF_READS).astype(np.int64)
    job, samples = job_of(items), list[Any]()
    for at, row in enumerate(index.rows_of(items)):
        where = np.array([row]), np.array([at]), np.zeros(1, np.int64)
        with suppress(SampleError):  # It is reported, or skipped, when it is drawn.
            one, other = (read(Chunk(replace(job, epoch=it), *where)).data for it in (0, 1))
            if not same(one, other):
                raise SpecError(
                    f"{place}: `cache.dataset` says that the dataset gives the same sample every "
                    f"time, but sample {row} differed between two reads. Move the dataset's random "
                    "steps into `transforms`, or remove `cache.dataset`."
                )
            samples = [*samples, one][:_SAMPLES_KEPT]
    return samples
