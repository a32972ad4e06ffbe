"""`on_error: skip`: find all of a step's failing samples in one sweep, and do without them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np

from batchwright.errors import DataError, ServerError, some_of
from batchwright.pipelines.ops.chunk import Chunk, Op, SampleError
from batchwright.pipelines.ops.episodes import Regroup
from batchwright.pipelines.ops.outputs import Failed, Output, Skipped, attempt
from batchwright.pipelines.ops.stages import Apply, Read, Source
from batchwright.pipelines.sampling.index import Integers
from batchwright.pipelines.sampling.order import Job
from batchwright.pipelines.system.torch_modes import without_torch_modes


def attempt_all(ops: Iterable[Op], given: Chunk | Failed) -> Chunk | Failed:
    for op in ops:
        given = attempt(op, given)
    return given


def innermost(ops: Iterable[Op]) -> Iterator[Op]:
    """The ops, with those that only cache or slice others replaced by those others."""
    for op in ops:
        yield from innermost(op.ops) if hasattr(op, "ops") else [op]


@dataclass
class Skipper:
    source: Source
    ops: Sequence[Op]
    stand_ins: Integers
    most: int
    """How many samples may be skipped."""
    _broken: dict[int, Skipped] = field(default_factory=dict)
    """Rows that fail whatever is drawn, so that a long run of them is tried only once."""
    _epoch: int = 0

    @without_torch_modes
    def __call__(self, result: Chunk | Failed) -> list[Output]:
        """What was skipped in a job of one step, and then the rest of it or its failure."""
        skipped: dict[int, Skipped] = {}
        try:
            result = self._recovered(result, skipped)
        except ServerError as error:
            result = Failed(result.job, error)
        return [*skipped.values(), result]

    def _recovered(self, result: Chunk | Failed, skipped: dict[int, Skipped]) -> Chunk | Failed:
        while isinstance(result, Failed) and isinstance(error := result.error, SampleError):
            for failure in self._failures(result.job, error):
                skipped.setdefault(failure.row, self._entry(failure))
                if len(skipped) > self.most:
                    break
            job = self._without(result.job, skipped)
            if job is None or len(skipped) > self.most or job.excluded == result.job.excluded:
                break
            result = attempt_all(self.ops, Chunk(job))
            if isinstance(result, Failed) and not isinstance(
                result.error, SampleError | ServerError
            ):
                names = some_of([entry.sample for entry in skipped.values()])
                message = f"this step cannot do without {names}, which failed: {result.error}"
                result = Failed(job, DataError(message))
        return result

    def _failures(self, job: Job, known: SampleError) -> Iterator[SampleError]:
        select, *ops = takewhile(lambda op: not isinstance(op, Regroup), self.ops)
        chunk = select(Chunk(job))
        for at in range(len(chunk) if len(chunk) > 1 else 0):
            if error := _sample_error(ops, chunk.part(slice(at, at + 1))):
                yield error
        yield known

    def _without(self, job: Job, skipped: dict[int, Skipped]) -> Job | None:
        """An episode draws again without the rows. A batch loses them, but never becomes empty."""
        if not self.source.is_episodic:
            kept = ~np.isin(self.source.index.rows_of(job.items), list(skipped))
            if kept.any():
                items, positions = job.items[kept], job.positions[kept]
            elif (item := self._stand_in(job, skipped)) is not None:  # Other ranks take this step.
                items, positions = np.array([item]), job.positions[:1]
            else:
                return None
            job = replace(job, items=items, positions=positions, steps=[[0, len(items)]])
        return replace(job, excluded=frozenset(skipped))

    def _stand_in(self, job: Job, skipped: dict[int, Skipped]) -> int | None:
        """The next item that the sampler could draw, and that is not known to fail."""
        if self._epoch != job.epoch:
            self._broken, self._epoch = {}, job.epoch
        pure = [self.ops[0], *takewhile(self._is_pure, innermost(self.ops[1:]))]
        first = np.searchsorted(self.stand_ins, job.items[-1], side="right")
        count = min(self.most + 1, len(self.stand_ins))
        items = self.stand_ins.take(first + np.arange(count), mode="wrap")
        for item, row in zip(
            items.tolist(), self.source.index.rows_of(items).tolist(), strict=True
        ):
            if len(skipped) > self.most:
                break
            if row in skipped:
                continue
            if (entry := self._broken.get(row)) is None:
                alone = Job(job.epoch, np.array([item]), job.positions[:1], [[0, 1]])
                if (error := _sample_error(pure, Chunk(alone))) is None:
                    return int(item)
                entry = self._broken[row] = self._entry(error)
            skipped[row] = entry
        return None

    def _is_pure(self, op: Op) -> bool:
        if isinstance(op, Read):
            return self.source.index.table is not None
        return isinstance(op, Apply) and op.stage.traits.pure

    def _entry(self, error: SampleError) -> Skipped:
        return Skipped(self.source.index.name_of(error.row), str(error))


def _sample_error(ops: Iterable[Op], chunk: Chunk) -> SampleError | None:
    result = attempt_all(ops, chunk)
    error = result.error if isinstance(result, Failed) else None
    if isinstance(error, ServerError):
        raise error
    return error if isinstance(error, SampleError) else None
