"""The ops that read samples and apply one stage to them."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from batchwright.data import activity
from batchwright.data.batches import (
    ROLE,
    holds_pixels,
    take,
    to_batch,
    to_samples,
    with_images,
    without,
)
from batchwright.data.images import Images, is_pixels
from batchwright.data.images.checks import has_channels_last
from batchwright.data.partners import PARTNERS, PoolColumn
from batchwright.data.samples import own_copy
from batchwright.data.stacks import ArrayRows
from batchwright.errors import BatchwrightError, DataError, PluginError, ServerError, explain
from batchwright.pipelines.ops.chunk import Chunk, Op, SampleError
from batchwright.pipelines.ops.partners import draw_partners
from batchwright.pipelines.sampling.index import Index, Integers
from batchwright.specs.calling import call_each
from batchwright.specs.randomness import SeededOnDemand, sample_keys
from batchwright.specs.stages import InnerStageError, Stage


def culprit_of(stage: Stage) -> str:
    return f"{stage.place}: stage {stage.name}"


@dataclass(frozen=True)
class Source:
    """What every op of a plan shares."""

    index: Index
    seed: int
    is_episodic: bool
    masks: frozenset[str | int] = frozenset()
    """The fields of the dataset's samples, or the parts of its tuples, that are masks."""
    seeded: SeededOnDemand = field(default_factory=SeededOnDemand)

    def keys(self, chunk: Chunk, stream: int | str) -> Any:
        positions = chunk.job.positions[chunk.owners]
        return sample_keys(self.seed, chunk.job.epoch, stream, positions, chunk.members)

    def name_of(self, chunk: Chunk, at: int) -> str:
        if len(chunk.rows):
            return self.index.name_of(int(chunk.rows[at]))
        return f"class {self.index.by_class.names[chunk.job.items[at]]!r}"

    def blame(self, error: Exception, culprit: str, chunk: Chunk, at: int) -> BatchwrightError:
        if isinstance(error, InnerStageError) and isinstance(error.__cause__, Exception):
            return self.blame(error.__cause__, culprit_of(error.stage), chunk, at)
        if isinstance(error, ServerError):
            return ServerError(f"{culprit}: {error}")
        if isinstance(error, SampleError):  # A partner failed, and has been blamed.
            return copy(error)
        name, reason = self.name_of(chunk, at), explain(error)
        message = (
            f"{culprit}: {reason}" if name in reason else f"{culprit} failed on {name}: {reason}"
        )
        if isinstance(error, PluginError) or not len(chunk.rows):
            return (PluginError if isinstance(error, PluginError) else DataError)(message)
        blamed = SampleError(message)
        blamed.row = int(chunk.rows[at])
        return blamed

    @contextmanager
    def following(self, chunk: Chunk, culprit: str) -> Iterator[Callable[[int], None]]:
        """Give a function that notes which sample is next, and blame a failure on that one."""
        current, rows, note_row = 0, chunk.rows.tolist(), activity.row_noter()

        def on_sample(at: int) -> None:
            nonlocal current
            current = at
            if rows:
                note_row(rows[at])
            else:
                activity.note_sample(self.name_of(chunk, at))

        try:
            yield on_sample
        except Exception as error:
            raise self.blame(error, culprit, chunk, current) from error


@dataclass(frozen=True)
class Select:
    """Turn items into rows of the dataset."""

    source: Source
    name = "select"

    def __call__(self, chunk: Chunk) -> Chunk:
        rows = self.source.index.rows_of(chunk.job.items)
        return Chunk(chunk.job, rows, np.arange(len(rows)), np.zeros(len(rows), np.int64))


@dataclass(frozen=True)
class Read:
    source: Source
    is_lazy: bool = False
    """No stage follows, so arrays need not be copied until they are collated."""
    pixels: Container[str] = ()
    """The fields that the first stage takes as pixels, whatever their type."""
    name = "read"

    def __call__(self, chunk: Chunk) -> Chunk:
        index = self.source.index
        names = (
            index.by_class.packed_names[chunk.job.items[chunk.owners]]
            if self._names_classes
            else None
        )
        if (table := index.table) is None:
            activity.note_stage("dataset")
            rows, keys = chunk.rows.tolist(), self.source.keys(chunk, "dataset")
            with self.source.following(chunk, "the dataset") as on_sample:
                samples = self.source.seeded(
                    lambda seeding, some: call_each(
                        self._sample, rows[some], keys[some], seeding, on_sample
                    ),
                    index.dataset,
                )
            for sample, name in zip(samples, names or (), strict=False):
                if isinstance(sample, dict):
                    sample.setdefault("class", name)
            return chunk.holding(samples)
        batch = {
            name: _take(column, chunk.rows, self.is_lazy, name in self.pixels)
            for name, column in table.columns.items()
        }
        return chunk.holding(batch if names is None else {**batch, "class": names})

    def _sample(self, row: int) -> Any:
        return own_copy(self.source.index.dataset[row], self.source.masks)

    @property
    def _names_classes(self) -> bool:
        table = self.source.index.table
        return self.source.is_episodic and (table is None or "class" not in table.columns)


def _take(column: Any, rows: Integers, is_lazy: bool, is_wanted: bool) -> Any:
    """Pixels are viewed where they lie, not copied."""
    if isinstance(column, ArrayRows):
        column, rows = column.array, column.rows[rows]
    is_wanted = is_wanted and isinstance(column, np.ndarray) and is_pixels(first := column[0])
    is_viewed = holds_pixels(column) or (
        is_wanted and first.size and has_channels_last(first.shape)
    )
    if is_viewed and column.flags.c_contiguous:
        return Images.rows_of(column, rows)
    is_numeric = isinstance(column, np.ndarray) and column.dtype.kind in "biufc"
    if is_numeric and column.flags.c_contiguous:  # NumPy's `take` would copy any other whole.
        chosen = ArrayRows(np.asarray(column), rows)
        return chosen if is_lazy else chosen.settled()
    return take(column, rows)


@dataclass(frozen=True)
class Apply:
    source: Source
    stage: Stage
    stream: int | str
    """What keys its random draws: its position in the spec, unless it picks examples."""
    earlier: tuple[Op, ...] = ()
    """The ops that make its samples from their rows, if it asks for partners."""

    @property
    def name(self) -> str:
        return self.stage.name

    def __call__(self, chunk: Chunk) -> Chunk:
        activity.note_stage(self.name)
        stage, culprit = self.stage, culprit_of(self.stage)
        if stage.func.is_batched and len(chunk.rows):
            try:
                return self._run(chunk)
            except Exception as error:
                if isinstance(failure := self.source.blame(error, culprit, chunk, 0), ServerError):
                    raise failure from error  # Each further try would wait as long again.
                with self.source.following(chunk, culprit) as on_sample:  # Find the one to blame.
                    for at in range(len(chunk)):
                        on_sample(at)
                        self._run(chunk.part(slice(at, at + 1)))
                raise DataError(f"{culprit} failed on a batch: {explain(error)}") from error
        with self.source.following(chunk, culprit) as on_sample:
            return self._run(chunk, on_sample)

    def _run(self, chunk: Chunk, on_sample: Callable[[int], None] | None = None) -> Chunk:
        stage, data = self.stage.in_epoch(chunk.job.training_epoch), chunk.data
        is_pure = stage.func.randomness == "none"  # Its keys are only counted.
        keys = chunk.owners if is_pure else self.source.keys(chunk, self.stream)
        if not len(chunk.rows):  # A stage for images is called on each class's examples.
            return chunk.holding(
                call_each(stage, to_samples(data), keys, stage.seeding(), on_sample)
            )
        lent: dict[str, Any] = {ROLE: chunk.roles} if stage.traits.by_role else {}
        if stage.traits.pool and isinstance(data := with_images(data), dict):
            # Or else work that is pending would be done again for each sample that draws this one.
            chunk = chunk.holding(data := {name: _drawn(it) for name, it in data.items()})
            draw = partial(draw_partners, self.source.index, self.earlier, chunk)
            lent[PARTNERS] = PoolColumn(np.arange(len(chunk)), draw)
        if not (lent and isinstance(data := to_batch(data), dict)):
            return chunk.holding(stage.run(data, keys, on_sample))
        result = to_batch(stage.run(data | lent, keys, on_sample))
        return chunk.holding(without(result, *lent) if isinstance(result, dict) else result)


def _drawn(column: Any) -> Any:
    return column.settled() if isinstance(column, Images) and not column.is_plain else column


def with_earlier_ops(ops: Sequence[Op]) -> list[Any]:
    """Tell each op that asks for partners which ops come before it."""
    told: list[Op] = []
    for op in ops:
        asks = isinstance(op, Apply) and op.stage.traits.pool
        told.append(replace(op, earlier=tuple(told)) if asks else op)  # type: ignore[type-var]
    return told
