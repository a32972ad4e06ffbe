"""A plan: the ops that turn a job into batches, and what they cost."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from batchwright.data.images import Images
from batchwright.data.stacks import Stacks
from batchwright.errors import BatchwrightError, DataError
from batchwright.pipelines.ops.caching import Cached
from batchwright.pipelines.ops.chunk import Chunk, Op
from batchwright.pipelines.ops.collating import Collate
from batchwright.pipelines.ops.device import Destination
from batchwright.pipelines.ops.outputs import Collated, Failed, Output, Skipped
from batchwright.pipelines.ops.stages import Source
from batchwright.pipelines.planning.costs import Costs
from batchwright.pipelines.planning.skipping import Skipper, attempt_all
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.pipelines.sampling.order import Job
from batchwright.pipelines.system.torch_modes import without_torch_modes
from batchwright.specs.spec import LoaderSpec

_log = logging.getLogger("batchwright")
_END = object()
_next_batch = without_torch_modes(next)


@dataclass(frozen=True)
class Plan:
    source: Source
    ops: tuple[Op, ...]
    collate: Collate
    cached: Cached | None
    costs: Costs
    loader: LoaderSpec
    makers: dict[str, str]
    """The stage that last wrote each field."""
    stand_ins: Integers
    """Items that the sampler draws, in order, to fill a batch whose own were all skipped."""
    is_on_device: bool = False
    """The dataset or a stage gives tensors that are not on the CPU, which a worker cannot use."""

    @property
    def index(self) -> Index:
        return self.source.index

    def rows_of(self, job: Job) -> Integers:
        """The dataset rows that a job would load."""
        return self.ops[0](Chunk(job)).rows

    @without_torch_modes
    def prepare(self, job: Job) -> list[Output]:
        """Run everything but the collate."""
        return self.recover(attempt_all(self.ops, Chunk(job)))

    def recover(self, result: Chunk | Failed) -> list[Output]:
        """Redo a failed job step by step, so that how steps are grouped into jobs never shows."""
        if isinstance(result, Chunk):
            return [result]
        if len(result.job.steps) == 1:
            return self._skip(result) if self.loader.on_error == "skip" else [result]
        outputs: list[Output] = []
        for job in result.job.single_steps():
            outputs += self.prepare(job)
            if isinstance(outputs[-1], Failed):
                break
        return outputs

    @without_torch_modes
    def finish(
        self, outputs: Iterable[Output], destination: Destination | None = None
    ) -> list[Output]:
        """Collate now, rather than when the batches are asked for."""
        finished: list[Output] = []
        for output in outputs:
            if not isinstance(output, Chunk | Collated):
                finished.append(output)
                continue
            finished.append(done := Collated([], is_sent=destination is not None))
            try:
                done.batches.extend(self._batches(output, destination))
            except BatchwrightError as error:
                assert isinstance(output, Chunk)
                return [*finished, Failed(output.job, error)]
        return finished

    def deliver(
        self,
        outputs: Iterable[Output],
        skipped: dict[str, Skipped] | None = None,
        destination: Destination | None = None,
    ) -> Iterator[Any]:
        """Give the user the batches, raise a failure in its turn, and note what was skipped."""
        for output in outputs:
            if isinstance(output, Failed):
                raise output.error
            if not isinstance(output, Skipped):
                batches = iter(self._batches(output, destination))
                while (batch := _next_batch(batches, _END)) is not _END:
                    yield destination.hand_over(batch) if destination else batch
                    del batch  # Its memory may then serve the next one.
            elif skipped is not None:
                self._count(output, skipped)

    def is_compact(self, output: Output) -> bool:
        """Whether this is better sent between processes before it is collated, as uint8."""
        data = output.data if isinstance(output, Chunk) else None
        columns = data.values() if isinstance(data, dict) else ()
        lazy = (column.members if isinstance(column, Stacks) else column for column in columns)
        has_floats = any(isinstance(it, Images) and it.is_float for it in lazy)
        return has_floats and self.collate.stage.traits.suits_threads

    def _batches(self, output: Chunk | Collated, destination: Destination | None) -> Iterable[Any]:
        if isinstance(output, Chunk):
            return self.collate(output, destination)
        if destination is None or output.is_sent:
            return output.batches
        return destination.send_each(iter(output.batches), len(output.batches))

    @cached_property
    def _skip(self) -> Skipper:
        return Skipper(self.source, self.ops, self.stand_ins, self.loader.max_skipped)

    def _count(self, entry: Skipped, skipped: dict[str, Skipped]) -> None:
        if skipped.setdefault(entry.sample, entry) is entry:
            _log.warning("skipped: %s", entry.reason)
        if len(skipped) > self.loader.max_skipped:
            raise DataError(
                f"more than {self.loader.max_skipped} samples failed in this epoch. Repair the "
                f"data or raise `loader.max_skipped`. The last: {entry.reason}"
            )
