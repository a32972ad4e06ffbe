"""What the adapters need of a pipeline, which is defined above them."""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Protocol, runtime_checkable

from batchwright.pipelines.execution.runtime import Runtime
from batchwright.pipelines.sampling.order import Schedule
from batchwright.pipelines.system.shared_pickle import SharedPickle

Counting = Callable[[Runtime, Schedule, Iterable[Any]], Generator[Any, None, None]]


@runtime_checkable
class BatchSource(Protocol):
    runtime: Runtime
    shared_runtime: SharedPickle[Runtime]

    @property
    def num_samples(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def start_pass(self, counting: Counting) -> Iterator[Any]: ...
