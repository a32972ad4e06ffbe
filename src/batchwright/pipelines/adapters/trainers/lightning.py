"""Lightning's count of epochs decides a pipeline's epoch, and a resumed pipeline its batch count.

The callback in `batchwright.lightning` calls these functions.
"""

from typing import Any

from batchwright.pipelines.adapters.dataloader import PipelineLoader
from batchwright.pipelines.adapters.source import BatchSource
from batchwright.pipelines.execution.runtime import Runtime
from batchwright.pipelines.ops.containers import map_leaves
from batchwright.pipelines.sampling.position import TrainerEpoch


def start_training(trainer: Any) -> None:
    """A resumed epoch gets no `start_epoch`, so the first epoch is also set here."""
    runtimes = _runtimes_in(trainer.train_dataloader)
    if trainer.ckpt_path and runtimes:
        _correct_epochs(trainer.fit_loop)
        _correct_batches(trainer, runtimes)
    for runtime in runtimes:
        runtime.cursor.enter(_epoch_of(trainer))


def start_epoch(trainer: Any) -> None:
    for runtime in _runtimes_in(trainer.train_dataloader):
        if runtime.cursor.placed_by != "user":  # The user's own callbacks run before this one.
            runtime.cursor.enter(_epoch_of(trainer))


def start_validation(trainer: Any) -> None:
    if trainer.overfit_batches:
        for runtime in _runtimes_in(trainer.val_dataloaders):
            runtime.set_epoch(0)


def _epoch_of(trainer: Any) -> TrainerEpoch:
    number = trainer.fit_loop.epoch_progress.current.processed
    return TrainerEpoch(number, 0 if trainer.overfit_batches else number)


def _runtimes_in(loaders: Any) -> list[Runtime]:
    found: list[Any] = []

    def note(loader: Any) -> Any:
        found.append(loader.dataset.pipeline if isinstance(loader, PipelineLoader) else loader)
        return loader

    map_leaves(note, loaders)
    return [it.runtime for it in found if isinstance(it, BatchSource)]


def _correct_epochs(loop: Any) -> None:
    """From 2.5 on, under `max_steps`, Lightning would end the saved epoch a second time."""
    if getattr(loop, "restarted_on_epoch_end", False):
        loop.epoch_progress.increment_completed()
        loop.epoch_loop.restarting = False
        loop.reset_restart_stage()


def _correct_batches(trainer: Any, runtimes: list[Runtime]) -> None:
    """Lightning ends an epoch by its saved count, which is wrong for a new size of step."""
    counts, steps = trainer.fit_loop.epoch_loop.batch_progress.current, trainer.num_training_batches
    leader = next((it for it in runtimes if it.steps_per_epoch() == steps), None)
    if leader is not None and counts.processed:
        epoch, offset = leader.cursor.checkpoint()[:2]
        left = leader.scheduler.schedule(epoch, offset, leader.placement())
        change = steps - (len(left) if offset else 0) - counts.processed
        for name in ("ready", "started", "processed", "completed"):
            setattr(counts, name, getattr(counts, name) + change)
