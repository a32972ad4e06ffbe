"""Which ranks get the same batches, and how each sample is still counted once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device  # type: ignore[import-untyped]
from transformers import Trainer

from batchwright.distributed import gather
from batchwright.errors import SpecError
from batchwright.pipelines.adapters.source import BatchSource
from batchwright.pipelines.ops.containers import map_leaves
from batchwright.pipelines.system.machine import Placement, detect_placement


def ranks_per_model(trainer: Any) -> int:
    """How many neighbouring ranks hold one copy of the model between them."""
    if hasattr(trainer, "get_tp_size"):
        return int(trainer.get_tp_size())
    return getattr(trainer.model, "_tp_size", None) or 1  # Before transformers had that method.


def share_by_model(trainer: Trainer, pipeline: BatchSource, name: str) -> None:
    """Give the ranks that hold one copy of the model the same batches."""
    parallelism = getattr(trainer.accelerator, "parallelism_config", None)
    if any(getattr(parallelism, size, 1) > 1 for size in ("cp_size", "sp_size")):
        raise SpecError("PipelineTrainer has no context or sequence parallelism. Switch it off.")
    if (ranks := ranks_per_model(trainer)) == 1:
        return
    runtime, args = pipeline.runtime, trainer.args
    share = Placement(args.process_index // ranks, args.world_size // ranks)
    if runtime.fixed_placement not in (None, share, Placement()):
        raise SpecError(
            f"{name}: each {ranks} ranks hold one tensor-parallel model, and must get the same "
            "batches. Build the pipeline without `rank` and `world_size`."
        )
    runtime.fixed_placement = runtime.fixed_placement or share


def is_copy(pipeline: BatchSource) -> bool:
    """Whether a lower rank gets the same batches as this one. All ranks must call it."""
    own, rank = pipeline.runtime.placement(), detect_placement().rank
    return any(other == own and lower < rank for lower, other in gather([(rank, own)]))


class Targets(list[Any]):
    """Labels with an entry for each sample, such as its boxes, which make no one tensor."""


def as_targets(labels: Any, trainer: Trainer) -> Any:
    """`labels` is a field of the batch, or a tuple of them."""
    if isinstance(labels, tuple):
        return tuple(as_targets(it, trainer) for it in labels)
    if not isinstance(labels, list):
        return labels
    if trainer.args.eval_do_concat_batches:
        raise SpecError(
            "these labels are a list with an entry for each sample, and Trainer would join the "
            "entries of different samples. Pass eval_do_concat_batches=False."
        )
    return Targets(labels)


def padded(pad: Callable[..., Any], outputs: Any, **options: Any) -> Any:
    """Accelerate's `pad` needs the same tensors on each rank, which `Targets` do not have."""
    if isinstance(outputs, tuple):
        return tuple(padded(pad, it, **options) for it in outputs)
    return outputs if isinstance(outputs, Targets) else pad(outputs, **options)


def gather_outputs(outputs: Any, leaves_out: bool) -> Any:
    """A model's list holds several outputs, not one for each sample."""
    if isinstance(outputs, Targets):  # Pickled, a tensor would arrive on its own rank's GPU.
        return gather([] if leaves_out else send_to_device(list(outputs), "cpu"))
    if isinstance(outputs, tuple | list):
        return tuple(gather_outputs(it, leaves_out) for it in outputs)
    if leaves_out:
        outputs = map_leaves(lambda it: it if it is None else torch.atleast_1d(it)[:0], outputs)
    return gather(outputs)


def require_dataset_order(pipeline: BatchSource) -> None:
    """Predictions carry no names, so only their place says which sample they are for."""
    schedule = pipeline.runtime.scheduler.schedule(0, 0, pipeline.runtime.placement())
    own = 0 if is_copy(pipeline) else len(schedule.job(range(len(schedule))).items)
    steps, items = gather(([len(schedule)], [own]))
    if not np.array_equal(schedule.order.items, np.arange(pipeline.num_samples)):
        remedy = "`sampler: sequential`"
    elif len(set(steps)) > 1 or sum(items) != pipeline.num_samples:
        remedy = "`distributed: auto` and `drop_last: false`"
    else:
        return
    raise SpecError(
        "predict would not give one row for each sample, in the dataset's order. Give this split "
        f"{remedy}, or call evaluate() if you need only the metrics."
    )
