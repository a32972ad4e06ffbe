"""Lightning's count of epochs decides a pipeline's epoch, and a resumed pipeline its batch count.

The callback in `batchwright.lightning` calls these functions.
"""

from typing import Any

from batchwright.errors import SpecError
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
        _require_one_share_per_model(trainer, runtime)
        runtime.cursor.enter(_epoch_of(trainer))


def start_epoch(trainer: Any) -> None:
    for runtime in _runtimes_in(trainer.train_dataloader):
        if runtime.cursor.placed_by != "user":  # The user's own callbacks run before this one.
            runtime.cursor.enter(_epoch_of(trainer))


def start_evaluation(trainer: Any, loaders: Any) -> None:
    for runtime in _runtimes_in(loaders):
        _require_one_share_per_model(trainer, runtime)
        if trainer.overfit_batches:
            runtime.set_epoch(0)


def _require_one_share_per_model(trainer: Any, runtime: Runtime) -> None:
    """It is too late to share the data out anew, because Lightning has counted the steps."""
    models = (trainer.distributed_sampler_kwargs or {}).get("num_replicas", trainer.world_size)
    if models < trainer.world_size and runtime.placement().world_size not in (1, models):
        raise SpecError(
            "ranks that hold one copy of the model would get different batches. Pass the "
            "data-parallel `rank` and `world_size` to registry.build. They are the `rank` and "
            "`num_replicas` in trainer.distributed_sampler_kwargs."
        )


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
