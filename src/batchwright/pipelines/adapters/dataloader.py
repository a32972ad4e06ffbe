"""torch's `DataLoader`, subclassed so that the pipeline counts what it delivers."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from batchwright.errors import SpecError
from batchwright.pipelines.adapters.datapipe import graph
from batchwright.pipelines.adapters.source import BatchSource
from batchwright.pipelines.adapters.trainers.accelerate import Prepared
from batchwright.pipelines.adapters.trainers.fabric import SamplerEpochs
from batchwright.pipelines.execution.runtime import Runtime
from batchwright.pipelines.ops.device import Destination
from batchwright.pipelines.ops.outputs import Collated, Skipped
from batchwright.pipelines.system.forking import worker_context
from batchwright.pipelines.system.lifetime import die_with_parent
from batchwright.pipelines.system.shared_memory import is_spawning
from batchwright.pipelines.system.torch_modes import without_torch_modes
from batchwright.pipelines.system.transport import SharedMemoryCollate, unchanged

_SPEC_KEYS = {
    "batch_size": "batch_size",
    "shuffle": "sampler",
    "sampler": "sampler",
    "batch_sampler": "sampler",
    "drop_last": "drop_last",
}


class _OwnGenerator(torch.Generator):
    """Keeps the loader off the global generator. Its draws reach no batch."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _OwnGenerator, ()  # torch's own state does not survive the way to a spawned rank.


def dataloader(pipeline: BatchSource, options: dict[str, Any]) -> DataLoader[Any]:
    for option, key in _SPEC_KEYS.items():
        if options.get(option):
            raise SpecError(
                f"the pipeline makes whole batches, so set `{key}` in the spec, not {option}= here."
            )
    if not options.get("in_order", True):
        raise SpecError("in_order=False would make the batches depend on timing. Remove it.")
    options = {"generator": _OwnGenerator(), **options, "batch_size": None}
    options["collate_fn"] = options.get("collate_fn") or unchanged
    if workers := options.get("num_workers"):
        most_unread = (options.get("prefetch_factor") or 2) + 1  # Of each worker.
        options["collate_fn"] = SharedMemoryCollate(
            partial(_reported, options["collate_fn"]),
            most_unread + 1,
            pipeline.runtime.plan.collate.buffers,
        )
    return PipelineLoader(WholeBatches(pipeline, bool(workers)), **options)


class Report(NamedTuple):
    """A worker's batch, and what that worker has skipped in this pass."""

    batch: Any
    skipped: dict[str, Skipped]


def _reported(collate: Callable[[Any], Any], batch: Any) -> Report:
    worker: Any = get_worker_info()
    return Report(collate(batch), worker.dataset._graph.shared.contents.skipped)


def _received(runtime: Runtime, sent: Any) -> Any:
    if not isinstance(sent, Report):  # It has no workers, or another `collate_fn` by now.
        return sent
    runtime.skipped.update(sent.skipped)
    return sent.batch


def delivered(runtime: Runtime, batches: Iterator[Any]) -> Iterator[Any]:
    """Count what a loader's workers made, and put it on the spec's device."""
    plan, outputs = runtime.plan, (Collated([_received(runtime, it)]) for it in batches)
    on_device = plan.deliver(outputs, destination=Destination.of(plan.loader))
    return runtime.counting(runtime.current(), on_device)


class WholeBatches(IterableDataset[Any]):
    """Not a datapipe, for which DataLoader would make collective calls at each pass."""

    def __init__(self, pipeline: BatchSource, has_workers: bool) -> None:
        self.pipeline = pipeline
        self._graph = graph(pipeline.shared_runtime, is_led=True) if has_workers else None
        self._prepared = Prepared()
        self.is_led = False
        """Whether a `PipelineLoader` is starting a pass."""

    def __len__(self) -> int:
        """The samples, as in `loss / len(loader.dataset)`. Only a loader is told the steps.

        A loader that does no batching takes this for its own length. That cannot be mended in a
        subclass, because Accelerate builds plain loaders around this dataset.
        """
        if sys._getframe(1).f_code is DataLoader.__len__.__code__:
            return self.pipeline.runtime.steps_per_epoch()
        return self.pipeline.num_samples

    def __iter__(self) -> Iterator[Any]:
        if not self.is_led:
            return self._in_another_loader()
        if self._graph is None:
            return iter(self.pipeline)
        if get_worker_info() is not None:
            die_with_parent()  # torch watches only the direct parent, which may be a fork server.
        return iter(self._graph)

    def _in_another_loader(self) -> Iterator[Any]:
        if get_worker_info() is not None:
            raise SpecError(
                "this dataset's workers would repeat an epoch outside pipeline.dataloader(). "
                "Iterate that loader as it is, or leave out `num_workers`, so that the pipeline "
                "runs its own."
            )
        if self._prepared:
            yield from self.pipeline.start_pass(self._prepared.counting)
        elif self.pipeline.runtime.cursor.placed_by:
            yield from self.pipeline
        else:
            raise SpecError(
                "another loader has taken this dataset, as skip_first_batches does, and has not "
                "said which epoch it wants. Call pipeline.set_epoch() first. For Hugging Face's "
                "Trainer, use batchwright.huggingface.PipelineTrainer."
            )

    def set_epoch(self, epoch: int) -> None:
        self._prepared.set_epoch(self.pipeline.runtime, epoch)

    def state_dict(self) -> dict[str, Any]:
        self._prepared.catch_up()
        return self.pipeline.runtime.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pipeline.runtime.load_state_dict(state)

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs just the graph. A spawned rank needs the pipeline, and a graph of that."""
        if self.is_led and is_spawning():
            return {"is_led": True, "_graph": self._graph}
        return {"pipeline": self.pipeline, "has_workers": self._graph is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(WholeBatches(**state)) if "pipeline" in state else state)


class PipelineLoader(DataLoader[Any]):
    """Lightning builds one anew from the arguments, to predict and for `overfit_batches`."""

    dataset: WholeBatches

    def __init__(self, dataset: WholeBatches, **options: Any) -> None:
        super().__init__(dataset, **options)
        # Fabric's wrapper copies a loader's attributes, but not the methods of its class.
        self.state_dict, self.load_state_dict = dataset.state_dict, dataset.load_state_dict
        self.set_epoch = SamplerEpochs(dataset.pipeline).set_epoch
        vars(self.sampler)["set_epoch"] = self.set_epoch

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if not self.num_workers:
            return self._started()
        self.dataset.pipeline.runtime.begin()
        return self._through_workers(self.dataset.pipeline.runtime)

    def _through_workers(self, runtime: Runtime) -> Iterator[Any]:
        runtime.begin()  # Again, since the epoch may be set between iter() and next().
        self.multiprocessing_context = worker_context(self.multiprocessing_context)
        yield from delivered(runtime, self._started())

    @without_torch_modes
    def _started(self) -> Iterator[Any]:
        self.dataset.is_led = True
        try:
            return super().__iter__()
        finally:
            self.dataset.is_led = False
