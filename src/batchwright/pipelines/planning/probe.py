"""What an op did to the sample that `build` tried. A list of these is a trace."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchwright.data.batches import Batch, same, to_batch, to_samples, to_values, with_images
from batchwright.data.column import Column
from batchwright.data.images import Images
from batchwright.data.stacks import Stacks
from batchwright.pipelines.ops.chunk import Chunk, SampleError
from batchwright.pipelines.ops.stages import Apply, Read

_TIMED_SECONDS, _FEWEST_TIMED, _MOST_TIMED = 0.02, 8, 64


@dataclass(frozen=True)
class Finding:
    """What one op did to the sample. No pixel is rendered until `sample` is read."""

    op: Read | Apply
    before: Chunk
    after: Chunk

    @classmethod
    def of(cls, op: Read | Apply, chunk: Chunk) -> "Finding":
        return cls(op, chunk, op(duplicate(chunk)))

    @cached_property
    def sample(self) -> Any:
        return to_samples(duplicate(self.after).data)[0]

    @cached_property
    def batch(self) -> Batch | None:
        """The sample as columns, if it has fields."""
        batch = with_images(self.after.data)
        return batch if isinstance(batch, dict) else None

    @cached_property
    def changed(self) -> frozenset[str]:
        before = to_batch(self.before.data) if self.before.data else {}
        old, new = before if isinstance(before, dict) else {}, self.batch or {}
        kept = {field for field in old.keys() & new.keys() if _is_kept(old[field], new[field])}
        return frozenset({*old, *new} - kept)

    @cached_property
    def seconds(self) -> float:
        """Of a second call, since the first also paid for imports and compiling."""
        alone = self._timed(duplicate(self.before))
        count = min(int(_TIMED_SECONDS / alone), _MOST_TIMED)
        if isinstance(self.op, Apply) or count < _FEWEST_TIMED:
            return alone
        # Readying the generators is paid once for a job, and takes longer than a quick read.
        return self._timed(self.before.holding({}).part(np.zeros(count, np.int64))) / count

    def _timed(self, chunk: Chunk) -> float:
        started = time.perf_counter()
        with suppress(SampleError):
            self.op(chunk)
        return time.perf_counter() - started

    @property
    def bytes(self) -> int:
        return sum(
            int(it.shapes.prod(axis=1).sum()) * (4 if it.is_float else it.dtype.itemsize)
            if isinstance(it, Images)
            else getattr(it, "nbytes", 8)
            for it in leaves(self.after.data)
        )

    @property
    def is_deferred(self) -> bool:
        """It only noted its work, for the pass that writes the batch."""
        column = (self.batch or {}).get(self.op.stage.field) if isinstance(self.op, Apply) else None
        return isinstance(column, Images) and not column.is_plain

    @property
    def is_on_device(self) -> bool:
        return not all(getattr(it, "is_cpu", True) for it in leaves(self.after.data))


def _is_kept(before: Any, after: Any) -> bool:
    if isinstance(before, Images) and isinstance(after, Images):
        return before is after
    return before is after or same(to_values(before), to_values(after))


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(part)
    else:
        yield from leaves(value.members) if isinstance(value, Stacks) else [value]


def duplicate(chunk: Chunk) -> Chunk:
    """A stage may change its input in place."""
    data = chunk.data
    with suppress(TypeError):  # Such as a lock or an open file, which can at least be used inline.
        if isinstance(data, list):
            return chunk.holding(deepcopy(data))
        copies = {key: it if isinstance(it, Column) else deepcopy(it) for key, it in data.items()}
        return chunk.holding(copies)
    return chunk
