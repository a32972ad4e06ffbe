"""The plan as an `IterDataPipe` graph: jobs, a node for each op, and the collate."""

import os
from collections.abc import Iterator
from multiprocessing import current_process
from typing import Any, NamedTuple

from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

from batchwright.errors import SpecError
from batchwright.pipelines.adapters.trainers.accelerate import Prepared
from batchwright.pipelines.adapters.wrapper import LastNode, extend_wrapper
from batchwright.pipelines.execution.modes import JobQueue
from batchwright.pipelines.execution.runtime import Runtime
from batchwright.pipelines.ops.chunk import Chunk
from batchwright.pipelines.ops.device import Destination
from batchwright.pipelines.ops.outputs import Failed, attempt
from batchwright.pipelines.sampling import state
from batchwright.pipelines.sampling.order import Schedule
from batchwright.pipelines.sampling.position import Position
from batchwright.pipelines.system.machine import Placement
from batchwright.pipelines.system.shared_memory import is_spawning
from batchwright.pipelines.system.shared_pickle import SharedPickle
from batchwright.pipelines.system.torch_modes import without_torch_modes

_attempt = without_torch_modes(attempt)


class Shard(NamedTuple):
    worker: int = 0
    workers: int = 1


def graph(shared: SharedPickle[Runtime], is_led: bool = False) -> "Batches":
    """`is_led` says that one of our own loaders begins the passes and counts the batches."""
    if not is_led:
        extend_wrapper()
    shared.contents.cursor.claim()
    shared.contents.cursor.share()
    node: IterDataPipe[Chunk | Failed] = Jobs(shared)
    for position in range(len(shared.contents.plan.ops)):
        node = PlanOp(node, shared, position)
    return Batches(node, shared, is_led)


class Jobs(IterDataPipe[Chunk | Failed]):
    """The jobs of this worker, for the steps that the last node assigns it."""

    def __init__(self, shared: SharedPickle[Runtime]) -> None:
        self.shared = shared
        self.assignment: Assignment | None = None

    def __iter__(self) -> Iterator[Chunk | Failed]:
        assignment, self.assignment = self.assignment, None
        if assignment is None:
            raise SpecError("iterate the datapipe's last node; the ones before it hold no batches.")
        plan = self.shared.contents.plan
        queue = JobQueue(plan, assignment.schedule, assignment.steps, inline_only=True)
        return map(Chunk, queue.jobs())


class Assignment:
    """Not a tuple, because torch pickles every collection that a node holds to walk the graph."""

    def __init__(self, schedule: Schedule, steps: range) -> None:
        self.schedule, self.steps = schedule, steps


class PlanOp(IterDataPipe[Chunk | Failed]):
    def __init__(
        self, source: IterDataPipe[Chunk | Failed], shared: SharedPickle[Runtime], position: int
    ) -> None:
        self.source, self.shared, self.position = source, shared, position
        self.name = shared.contents.plan.ops[position].name

    def __iter__(self) -> Iterator[Chunk | Failed]:
        op = self.shared.contents.plan.ops[self.position]
        return (_attempt(op, given) for given in self.source)

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


class Batches(LastNode):
    """Collates, and speaks to the loader. Workers take the steps in turn, as loaders read them."""

    def __init__(
        self, source: IterDataPipe[Chunk | Failed], shared: SharedPickle[Runtime], is_led: bool
    ) -> None:
        self.source, self.shared, self._is_led = source, shared, is_led
        self._home = os.getpid()
        self._dataloader2_shard: Shard | None = None
        self._placement_at_home: Placement | None = None
        self._start: tuple[int, int] | None = None
        self._done = 0
        self._prepared = Prepared()

    def __len__(self) -> int:
        return self._runtime.steps_per_epoch()

    def __iter__(self) -> Iterator[Any]:
        if self._is_led:
            self._start, self._done = None, 0
        elif self._shard is None:
            self._runtime.begin()
        return self._pass()

    def _pass(self) -> Iterator[Any]:
        runtime, shard = self._runtime, self._shard
        if shard is None and not self._is_led:
            schedule = runtime.current()
            destination = Destination.of(runtime.plan.loader)
            batches = self._batches(schedule, range(len(schedule)), destination)
            counting = self._prepared.counting if self._prepared else Runtime.counting
            yield from counting(runtime, schedule, batches)
            return
        self._start = self._start or runtime.cursor.start
        schedule, (worker, workers) = runtime.current(self._start), shard or Shard()
        if worker == 0 and not self._is_led:
            runtime.cursor.take_uncounted(schedule.epoch)
        steps = range(worker, len(schedule), workers)[self._done :]
        for batch in self._batches(schedule, steps, None):
            self._done += 1
            yield batch

    def _batches(
        self, schedule: Schedule, steps: range, destination: Destination | None
    ) -> Iterator[Any]:
        runtime, plan = self._runtime, self._runtime.plan
        nodes: list[Any] = [self.source]
        while isinstance(nodes[-1], PlanOp):
            nodes.append(nodes[-1].source)
        if runtime.revision != runtime.cursor.revision or len(nodes) - 1 != len(plan.ops):
            raise SpecError(
                "this loader still has the stages from before change_stage(), as persistent "
                "workers do. Make it again, or iterate the pipeline itself."
            )
        nodes[-1].assignment = Assignment(schedule, steps)
        outputs = (output for result in self.source for output in plan.recover(result))
        return plan.deliver(outputs, runtime.skipped, destination)

    @property
    def _runtime(self) -> Runtime:
        return self.shared.contents

    @property
    def _shard(self) -> Shard | None:
        info = get_worker_info()
        return Shard(info.id, info.num_workers) if info else self._dataloader2_shard

    def apply_sharding(
        self, num_of_instances: int, instance_id: int, sharding_group: Any = None
    ) -> None:
        """Take DataLoader2's workers. Ignore the ranks that loaders pass: the layout has them."""
        if sharding_group == SHARDING_PRIORITIES.MULTIPROCESSING and os.getpid() != self._home:
            self._dataloader2_shard = Shard(instance_id, num_of_instances)

    def set_seed(self, seed: int) -> None:
        """Every loader calls this before each pass, which makes it the signal to begin one."""
        self._start, self._done = None, 0
        if self._is_led:
            return
        if not current_process().daemon:  # A starting worker cannot yet be told by its shard.
            self._runtime.begin()
        elif self._dataloader2_shard and self._dataloader2_shard.worker == 0:
            # DataLoader2 tells only its workers, and waits for them all before it reads.
            self._runtime.cursor.begin(self._placement_at_home or self._runtime.placement())

    def set_prepared_epoch(self, epoch: int) -> None:
        self._prepared.set_epoch(self._runtime, epoch)

    def state_dict(self) -> dict[str, Any]:
        runtime, shard = self._runtime, self._shard
        if shard is None:
            self._prepared.catch_up()
            return runtime.state_dict()
        epoch, offset = self._start or runtime.cursor.start
        saved = state.save(Position(epoch, offset, epoch + 1), runtime.identity)
        return saved | {"done": self._done, "world_size": runtime.cursor.placement.world_size}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        runtime = self._runtime
        if self._shard is None:
            runtime.load_state_dict(saved)
            return
        if saved["world_size"] != runtime.cursor.placement.world_size:
            raise SpecError(
                "a StatefulDataLoader's workers resume only on the world size that saved them. "
                "Save pipeline.state_dict() to change it."
            )
        self._start, self._done = state.restore(saved, runtime.identity)[:2], saved["done"]
        if self._shard.worker == 0:
            runtime.cursor.take_uncounted(self._start[0])

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if not self._is_led:
            extend_wrapper()  # This may be the first graph in its process.

    def __getstate__(self) -> Any:
        if is_spawning():  # A spawned worker has no process group to ask.
            self._placement_at_home = self._runtime.placement()
        return super().__getstate__()  # type: ignore[no-untyped-call]
