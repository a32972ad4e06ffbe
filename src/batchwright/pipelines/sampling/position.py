"""Where a pipeline is. Every rule about passes, epochs and restoring is here.

A pass is one iterator over the pipeline.

1. A pass takes the next epoch with its first batch. Unless the caller goes back, no other pass
   gets that epoch.
2. A checkpoint holds the place of the main pass, and the epoch that comes after it. So a peek, or
   another pass inside the training loop, loses nothing and is not repeated.
3. `set_epoch` chooses the next pass's epoch. It keeps a restored place within that epoch.
4. `restore` decides the next pass, whatever the iterators from before it go on to deliver.
5. A trainer may pass over a short pipeline many times in one of its own epochs. The first pass is
   that epoch. Each further one is a repeat, drawn as an epoch that no count reaches. So the
   trainer's count alone decides the batches, and nothing else need be restored at an epoch's end.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from batchwright.errors import SpecError
from batchwright.pipelines.sampling.cells import SharedCells
from batchwright.pipelines.system.machine import Placement

# What another loader's workers read and write.
_NEXT_EPOCH, _NEXT_OFFSET, _EPOCH_AFTER = 0, 1, 2
_PASS_EPOCH, _PASS_OFFSET, _PASS_REPEAT, _RANK, _WORLD_SIZE = 3, 4, 5, 6, 7
_UNCOUNTED, _REVISION = 8, 9
_CELLS = 10

_EPOCHS_BETWEEN_REPEATS = 1 << 32


def training_epoch(drawn_as: int) -> int:
    """The epoch that a pass belongs to, which for a repeat is that of the first pass."""
    return drawn_as % _EPOCHS_BETWEEN_REPEATS


class TrainerEpoch(NamedTuple):
    """One of a trainer's epochs, which may hold several passes."""

    number: int
    """What the trainer calls it."""
    epoch: int
    """The epoch of its first pass."""


class Position(NamedTuple):
    """All that is needed to go on."""

    epoch: int
    offset: int
    """How many of the epoch's units all ranks have been given."""
    epoch_after: int
    """The epoch of the pass after this one."""
    trainer_epoch: TrainerEpoch | None = None


@dataclass(slots=True, eq=False)
class Pass:
    epoch: int
    trainer_epoch: TrainerEpoch | None
    restores: int
    """How often the cursor had been restored when this began."""
    offset: int | None = 0
    """None once the epoch is over."""
    batches: int = 0
    """How many it has delivered. Those from before a restore count as one."""
    overtaken: int = 0
    """How many other passes have reached their end since this one's latest batch."""

    @property
    def is_underway(self) -> bool:
        """Whether it looks like a loop, and not like a peek or a finished pass."""
        return self.batches > 1 and self.offset is not None


class Cursor(SharedCells):
    def __init__(self) -> None:
        super().__init__(_CELLS)
        self._cells[_EPOCH_AFTER] = 1
        self._open: list[Pass] = []
        """The passes that may go on, with the one that delivered last at the end."""
        self._last: Pass | None = None
        self._restores = 0
        self.placed_by: Literal["user", "trainer", "loader"] | None = None
        """Who has chosen the next pass's epoch, since the latest pass took its own."""
        self._trainer_epoch: TrainerEpoch | None = None

    @property
    def next_epoch(self) -> int:
        return int(self._cells[_NEXT_EPOCH])

    @property
    def start(self) -> tuple[int, int]:
        """The epoch and offset at which the latest pass began."""
        return self._cells[_PASS_EPOCH], self._cells[_PASS_OFFSET]

    @property
    def revision(self) -> int:
        """Which of the pipeline's plans is current. A worker may hold a copy of an earlier one."""
        return int(self._cells[_REVISION])

    def revise(self) -> int:
        self.claim()
        self._cells[_REVISION] += 1
        return self.revision

    def drawn_as(self, epoch: int) -> int:
        """The epoch that keys the order and the random draws of the pass that has begun."""
        return epoch + int(self._cells[_PASS_REPEAT]) * (_EPOCHS_BETWEEN_REPEATS - 1)

    @property
    def placement(self) -> Placement:
        return Placement(self._cells[_RANK], self._cells[_WORLD_SIZE])

    def begin(self, placement: Placement) -> None:
        """Say where a pass starts. Until it delivers a batch, this changes no position."""
        self._publish_start()
        self._cells[_RANK], self._cells[_WORLD_SIZE] = placement

    def take(self, epoch: int) -> Pass:
        """Give an epoch to the pass that has its first batch ready."""
        self.claim()
        is_resumed = bool(self._cells[_NEXT_OFFSET])
        self._use_up(epoch)
        self.placed_by, self._cells[_UNCOUNTED] = None, 0
        return Pass(epoch, self._trainer_epoch, self._restores, batches=int(is_resumed))

    def deliver(self, current: Pass, offset: int | None) -> None:
        """Count a batch that has reached the user. `offset` is None at the end of the epoch."""
        current.offset, current.overtaken = offset, 0
        current.batches += 1
        if self._open == [current] or current.restores != self._restores:
            return
        others = [other for other in self._open if other is not current]
        if current.batches > 1 or offset is None:
            # An iterator that is merely still in a variable must not hold the position for ever.
            for other in others:
                other.overtaken += offset is None
            others = [other for other in others if other.is_underway and other.overtaken < 2]
        self._open = [*others, current]

    def end(self, current: Pass) -> None:
        """Note that a pass will deliver no more. If no other is open, its place stays."""
        if current in self._open:
            self._last = current
            self._open = [other for other in self._open if other is not current]

    def take_uncounted(self, epoch: int) -> None:
        """Record, perhaps from another loader's worker, that the loader delivers this epoch."""
        if epoch != self._cells[_NEXT_EPOCH]:
            self._cells[_NEXT_EPOCH], self._cells[_EPOCH_AFTER] = epoch, epoch + 1
        self._use_up(epoch)
        self._cells[_UNCOUNTED] = 1

    def checkpoint(self) -> Position:
        cells, main = self._cells, self._main()
        if cells[_UNCOUNTED]:
            raise SpecError(
                "another loader delivered this epoch's batches, so the pipeline cannot count them. "
                "Use pipeline.dataloader(), or save a StatefulDataLoader's own state."
            )
        within = main.trainer_epoch if main else self._trainer_epoch
        if main and main.offset is not None:
            return Position(main.epoch, main.offset, cells[_NEXT_EPOCH], within)
        return Position(cells[_NEXT_EPOCH], cells[_NEXT_OFFSET], cells[_EPOCH_AFTER], within)

    def restore(self, position: Position) -> None:
        self._trainer_epoch = position.trainer_epoch
        self._restores += 1
        self._place(*position[:3])

    def set_epoch(self, epoch: int) -> None:
        cells = self._cells
        is_next = epoch == cells[_NEXT_EPOCH]
        if not (is_next and cells[_NEXT_OFFSET]):
            self._trainer_epoch = None
        if is_next:
            self._place(epoch, cells[_NEXT_OFFSET], cells[_EPOCH_AFTER])
        else:
            self._place(epoch, 0, epoch + 1)

    def follow_loader(self, epoch: int) -> None:
        """As `set_epoch`, but open passes keep their places: a peek brings this call too."""
        if epoch != self.next_epoch:
            self.set_epoch(epoch)
            self.placed_by = None
        elif not self._cells[_NEXT_OFFSET]:
            self._trainer_epoch = None
        self.placed_by = self.placed_by or "loader"

    def enter(self, wanted: TrainerEpoch) -> None:
        """Go to the start of a trainer's epoch, unless a place within it has just been restored."""
        last = self._trainer_epoch
        if not (self.placed_by and last and last.number == wanted.number):
            if last:
                self._place(wanted.epoch, 0, wanted.epoch + 1)
            self.set_epoch(wanted.epoch)  # A state that names no trainer's epoch keeps its offset.
            self._trainer_epoch = wanted
        self.placed_by = "trainer"

    def _main(self) -> Pass | None:
        underway = [current for current in self._open if current.is_underway]
        return (underway or self._open)[-1] if self._open else self._last

    def _use_up(self, epoch: int) -> None:
        if epoch == self._cells[_NEXT_EPOCH]:
            self._aim(self._cells[_EPOCH_AFTER], 0, self._cells[_EPOCH_AFTER] + 1)

    def _aim(self, epoch: int, offset: int, epoch_after: int) -> None:
        cells = self._cells
        cells[_NEXT_EPOCH], cells[_NEXT_OFFSET], cells[_EPOCH_AFTER] = epoch, offset, epoch_after

    def _place(self, epoch: int, offset: int, epoch_after: int) -> None:
        self.claim()
        self._aim(epoch, offset, epoch_after)
        self._publish_start()
        self._cells[_UNCOUNTED] = 0
        self._open, self._last, self.placed_by = [], None, "user"

    def _publish_start(self) -> None:
        cells, within = self._cells, self._trainer_epoch
        cells[_PASS_EPOCH], cells[_PASS_OFFSET] = cells[_NEXT_EPOCH], cells[_NEXT_OFFSET]
        cells[_PASS_REPEAT] = max(cells[_NEXT_EPOCH] - within.epoch, 0) if within else 0

    def private_copy(self) -> "Cursor":
        copy = Cursor()
        vars(copy).update(self.__getstate__(), _file=None)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """Iterators stay behind, and so a copy has just the main pass's place."""
        main = self._main()
        return {**super().__getstate__(), "_open": [], "_last": main and replace(main)}
