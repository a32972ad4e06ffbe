"""torchdata 0.9's `DataLoader2`, subclassed so that the pipeline counts what it delivers."""

import warnings
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from batchwright.errors import SpecError, explain
from batchwright.pipelines.adapters.dataloader import Report, delivered
from batchwright.pipelines.adapters.datapipe import graph
from batchwright.pipelines.adapters.source import BatchSource
from batchwright.pipelines.adapters.wrapper import last_nodes
from batchwright.pipelines.execution.runtime import Runtime
from batchwright.pipelines.system.shared_pickle import SharedPickle
from batchwright.pipelines.system.transport import SharedMemoryCollate, unchanged
from batchwright.specs.randomness import borrowed_globals


def dataloader2(pipeline: BatchSource, options: dict[str, Any]) -> Any:
    kind = _dataloader2_class()
    with borrowed_globals():  # It seeds itself from torch's generator.
        loader = kind(graph(pipeline.shared_runtime, is_led=True), **options)
    loader.runtime = pipeline.runtime
    loader.seed(0)
    for service in _worker_services(loader):
        # Its thread in this process would race a shutdown for a worker's reply, and can hang it.
        service.main_prefetch_cnt = 0
        most_unread = service.worker_prefetch_cnt + 3  # One is being made, and two are on the way.
        sender = SharedMemoryCollate(
            unchanged, most_unread + 1, loader.runtime.plan.collate.buffers
        )
        service.worker_init_fn = partial(_ending_in, sender, service.worker_init_fn)
    return loader


def _worker_services(loader: Any) -> list[Any]:
    """The loader's own copies of its reading services that start processes."""
    service = vars(loader).get("reading_service")
    services = getattr(service, "reading_services", [service])
    return [it for it in services if hasattr(it, "worker_prefetch_cnt") and it.num_workers]


def _ending_in(sender: SharedMemoryCollate, users_init: Any, datapipe: Any, worker: Any) -> Any:
    node: Any
    (node,) = last_nodes(datapipe).values()
    datapipe = users_init(datapipe, worker) if users_init else datapipe
    return datapipe.map(partial(_sent, sender, node.shared))


def _sent(sender: SharedMemoryCollate, shared: SharedPickle[Runtime], batch: Any) -> Any:
    return sender(Report(batch, shared.contents.skipped))


@cache
def _dataloader2_class() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The user has asked for it, deprecated or not.
            from torchdata.dataloader2 import DataLoader2
    except ImportError as error:
        raise SpecError(
            f"DataLoader2 needs torchdata 0.9 and torch below 2.16 ({explain(error)}). Install the "
            "extra batchwright[dataloader2], or use dataloader()."
        ) from error

    class PipelineLoader2(DataLoader2):  # type: ignore[misc]
        runtime: Runtime

        def __iter__(self) -> Iterator[Any]:
            self.runtime.begin()
            with borrowed_globals():
                inner = super().__iter__()
            return delivered(self.runtime, inner)

    return PipelineLoader2
