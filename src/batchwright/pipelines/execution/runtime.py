"""The picklable core that direct iteration and every adapter share: plan, scheduler and cursor."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from batchwright.errors import SpecError
from batchwright.pipelines.ops.outputs import Skipped
from batchwright.pipelines.planning.plan import Plan
from batchwright.pipelines.sampling import state
from batchwright.pipelines.sampling.format_1 import with_current_checksums
from batchwright.pipelines.sampling.order import Schedule, Scheduler
from batchwright.pipelines.sampling.position import Cursor, Position
from batchwright.pipelines.system import machine
from batchwright.pipelines.system.machine import Placement


@dataclass
class Runtime:
    open_plan: Plan | None
    scheduler: Scheduler
    fixed_placement: Placement | None
    identity: dict[str, Any]
    cursor: Cursor = field(default_factory=Cursor)
    skipped: dict[str, Skipped] = field(default_factory=dict)
    revision: int = 0

    @property
    def plan(self) -> Plan:
        if self.open_plan is None:
            raise SpecError("this pipeline is closed. Build it again.")
        return self.open_plan

    def replace_plan(self, plan: Plan) -> None:
        self.open_plan, self.revision = plan, self.cursor.revise()

    def placement(self) -> Placement:
        """Looked up at each use, because frameworks start the process group after `build`."""
        return self.fixed_placement or machine.detect_placement()

    def steps_per_epoch(self) -> int:
        return len(self.scheduler.schedule(self.cursor.next_epoch, 0, self.placement()))

    def begin(self) -> None:
        self.cursor.claim()
        self.cursor.begin(placement := self.placement())
        if (plan := self.open_plan) and plan.cached and plan.cached.cache:
            plan.cached.cache.meet_ranks(placement.world_size)

    def current(self, position: tuple[int, int] | None = None) -> Schedule:
        """The steps of the pass that has begun."""
        self.skipped = {}
        cursor = self.cursor
        epoch, offset = position or cursor.start
        schedule = self.scheduler.schedule(cursor.drawn_as(epoch), offset, cursor.placement)
        return replace(schedule, epoch=epoch)

    def counting(self, schedule: Schedule, batches: Iterable[Any]) -> Generator[Any, None, None]:
        """Move the cursor as each batch reaches the user."""
        cursor, consumed, current = self.cursor, schedule.layout.consumed, None
        try:
            for step, batch in enumerate(batches):
                current = current or cursor.take(schedule.epoch)
                cursor.deliver(current, consumed(step))
                yield batch
            current = current or cursor.take(schedule.epoch)
            if current.offset is not None:
                cursor.deliver(current, None)  # Other ranks may have had a step more.
        finally:
            if current:
                cursor.end(current)

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        epoch, step = checked_count(epoch, "an epoch"), checked_count(step, "a step")
        if not step:
            self.cursor.set_epoch(epoch)
            return
        schedule = self.scheduler.schedule(epoch, 0, self.placement())
        if (offset := schedule.layout.consumed(step - 1)) is None:
            raise SpecError(
                f"there is no step {step}: an epoch has {len(schedule)}, counted from 0."
            )
        self.cursor.restore(Position(epoch, offset, epoch + 1))

    def state_dict(self) -> dict[str, Any]:
        return state.save(self.cursor.checkpoint(), self.identity)

    def load_state_dict(self, saved: Any) -> None:
        saved = with_current_checksums(saved, self.identity, self.plan.index, self.scheduler)
        position = state.restore(saved, self.identity)
        self.scheduler.schedule(*position[:2], self.placement())  # Fails now if it cannot fit.
        self.cursor.restore(position)


def checked_count(number: int, what: str) -> int:
    if not hasattr(number, "__int__") or not 0 <= number < 2**62 or int(number) != number:
        raise SpecError(f"{what} is a whole number from 0, not {number!r}.")
    return int(number)
