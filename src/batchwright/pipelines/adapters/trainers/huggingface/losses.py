"""Keep the loss a mean over samples, where `Trainer` would count something else."""

from typing import Any

import torch
from torch.nn.functional import cross_entropy
from transformers import Trainer

from batchwright.errors import SpecError

ONE_LABEL, MANY_LABELS = "single_label_classification", "multi_label_classification"


class BatchLoss(torch.Tensor):
    """`Trainer` repeats a loss `per_device_eval_batch_size` times, whatever the batch's size."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    samples: int

    def repeat(self, *sizes: Any) -> torch.Tensor:
        return self.as_subclass(torch.Tensor).repeat(self.samples)


def problem_type(trainer: Trainer) -> str | None:
    """Which loss one of Hugging Face's classifiers computes. Other models have "their own"."""
    return getattr(getattr(trainer.model, "config", None), "problem_type", "their own")


def has_mixed_classes(trainer: Any, labels: Any) -> bool:
    """Whether each row of `labels` shares out one sample among the classes, as Mixup's do."""
    is_rows = torch.is_tensor(labels) and labels.ndim == 2 and labels.is_floating_point()
    if not (is_rows and trainer.train_dataset.plan.collate.stage.traits.training_only):
        return False
    are_shares, problem = bool(labels.sum(1).max() < 1.01), problem_type(trainer)
    if problem is None:  # The model too would settle this at its first batch.
        trainer.model.config.problem_type = ONE_LABEL if are_shares else MANY_LABELS
    elif problem == ONE_LABEL and not are_shares:
        raise SpecError(
            f"a sample has several labels. Give the model's config problem_type={MANY_LABELS!r}."
        )
    return are_shares and problem not in (MANY_LABELS, "regression")


def mixed_loss(outputs: Any, labels: Any, samples: Any, smoothing: float, **_: Any) -> Any:
    """`samples` counts those of the whole optimizer step, if Trainer leaves that to the loss."""
    logits = outputs["logits"] if isinstance(outputs, dict) else outputs[0]
    total = cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    return total / (len(labels) if samples is None else samples)
