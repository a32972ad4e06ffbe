"""The last op: render each step's samples, and collate them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from batchwright.data import activity
from batchwright.data.batches import Rows, to_batch, to_samples, with_images
from batchwright.data.buffers import Buffers
from batchwright.data.column import Cutter, as_column
from batchwright.data.images import Images, Mixed
from batchwright.data.stacking import stack
from batchwright.data.stacks import ArrayRows, Stacks
from batchwright.data.texts import Texts
from batchwright.errors import DataError, explain
from batchwright.followers.widening import WideMasks
from batchwright.pipelines.ops.chunk import Chunk
from batchwright.pipelines.ops.containers import map_leaves
from batchwright.pipelines.ops.device import Destination
from batchwright.pipelines.ops.runs import in_runs
from batchwright.pipelines.system.threads import Threads
from batchwright.specs import randomness
from batchwright.specs.stages import Stage


@dataclass(frozen=True)
class Collate:
    stage: Stage
    seed: int
    buffers: Buffers
    spare: Threads | None = None
    """A thread that may render some of the steps."""

    def __call__(self, chunk: Chunk, destination: Destination | None = None) -> Iterator[Any]:
        """Give the batches one by one, so that each is still in the CPU's cache when it is used."""
        activity.note_stage(self.stage.name)
        if destination is None:
            return self._batches(chunk, None)
        # Only a collate that merely arranges tensors is sure to give the same bits on a device.
        traits = self.stage.traits
        arranges = traits.whole_batch and (traits.pure or traits.lazy_images) and destination.device
        batches = self._batches(chunk, destination if arranges else None)
        return destination.send_each(batches, len(chunk.job.steps), not _is_on_host(chunk.data))

    def _batches(self, chunk: Chunk, converter: Destination | None) -> Iterator[Any]:
        job, component, arguments = chunk.job, self.stage.func, self.stage.keywords
        try:
            traits, finish = self.stage.traits, partial(self._finish, converter)
            is_lazy, cut = traits.lazy_images, self._cutter(chunk.data, converter)
            if traits.pure and traits.whole_batch and not (is_lazy or job.stacked):
                collate = partial(component.function, **arguments)
                yield from map(collate, starmap(cut, job.steps))
                return
            for edges in job.steps:
                groups = [
                    self._keyed(cut(start, stop), chunk, start) for start, stop in pairwise(edges)
                ]
                groups = map_leaves(finish, groups) if is_lazy else groups
                yield stack(groups) if job.stacked else groups[0]
        except Exception as error:
            raise DataError(
                f"{self.stage.place}: collate {self.stage.name}: {explain(error)}"
            ) from error

    def _keyed(self, samples: Any, chunk: Chunk, first: int) -> Any:
        component, arguments = self.stage.func, self.stage.keywords
        if component.traits.pure:
            return component.function(samples, **arguments)
        position = chunk.job.positions[first : first + 1]
        key = randomness.sample_keys(
            self.seed, chunk.job.epoch, "collate", position, np.zeros_like(position)
        ).item()
        with self.stage.seeding() as seed:
            return component.function(samples, **arguments, **seed(key))

    def _cutter(self, data: Rows, converter: Destination | None) -> Cutter:
        if not self.stage.traits.whole_batch:
            samples = to_samples(data)
            return lambda start, stop: samples[start:stop]
        if isinstance(data, list):  # Each step's samples may have fields of their own.
            return lambda start, stop: self._cut_whole(data[start:stop], converter)
        batch, render = with_images(data), partial(self._renderer, converter)
        assert isinstance(batch, dict)
        cutters = [(field, as_column(column).cutter(render)) for field, column in batch.items()]
        return lambda start, stop: {field: cut(start, stop) for field, cut in cutters}

    def _cut_whole(self, samples: list[Any], converter: Destination | None) -> Any:
        batch = to_batch(samples)
        return batch if isinstance(batch, list) else self._cutter(batch, converter)(0, len(samples))

    def _renderer(
        self, converter: Destination | None, images: Images, group: tuple[int, ...]
    ) -> Cutter:
        is_lazy = self.stage.traits.lazy_images
        if is_lazy and not group:
            return lambda start, stop: images[start:stop]
        size = math.prod(group)
        if is_lazy or not (converter and images.is_float):
            return in_runs(images.stacker(self.buffers, group), len(images) // size, self.spare)
        return lambda start, stop: converter.convert(images[start * size : stop * size]).unflatten(
            0, (-1, *group)
        )

    def _finish(self, converter: Destination | None, value: Any) -> Any:
        """Render what a collate has left pending."""
        if isinstance(value, Mixed):
            return (
                value.tensor(converter.convert) if converter else stack(value.array(self.buffers))
            )
        if not isinstance(value, Images):
            return value
        if converter and value.is_float and value.is_uniform:
            return converter.convert(value)
        return stack(value.stacker(self.buffers)(0, len(value)))


def _is_on_host(data: Any) -> bool:
    """Whether no tensor can be among the data, so that copying need not wait for the trainer."""
    if isinstance(data, dict | list):
        return all(map(_is_on_host, data.values() if isinstance(data, dict) else data))
    if isinstance(data, Stacks):
        return _is_on_host(data.members)
    return isinstance(data, ArrayRows | Images | Texts | WideMasks | np.ndarray | str | int | float)
