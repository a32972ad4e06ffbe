"""The subclass of `Trainer` that `batchwright.huggingface` exports."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from transformers import Trainer
from transformers.trainer_pt_utils import find_batch_size

from batchwright.errors import SpecError
from batchwright.pipelines.adapters.trainers.huggingface.loaders import Inputs, TrainLoader
from batchwright.pipelines.adapters.trainers.huggingface.losses import (
    ONE_LABEL,
    BatchLoss,
    has_mixed_classes,
    mixed_loss,
    problem_type,
)
from batchwright.pipelines.adapters.trainers.huggingface.ranks import (
    as_targets,
    gather_outputs,
    is_copy,
    padded,
    ranks_per_model,
    require_dataset_order,
)


class PipelineTrainer(Trainer):
    """Takes a pipeline wherever `Trainer` takes a dataset.

    The spec decides the batch size, the order and the workers. A resumed run reads nothing that
    it skips, and evaluation counts each sample once on any number of ranks.
    """

    def get_train_dataloader(self) -> Any:
        return TrainLoader(Inputs(self, self.train_dataset, "train_dataset"))

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if isinstance(eval_dataset, str) and isinstance(self.eval_dataset, dict):
            eval_dataset = self.eval_dataset[eval_dataset]
        chosen = self.eval_dataset if eval_dataset is None else eval_dataset
        return Inputs(self, chosen, "eval_dataset").rewound()

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        inputs = Inputs(self, test_dataset, "test_dataset").rewound()
        require_dataset_order(inputs.pipeline)
        return inputs

    def num_examples(self, dataloader: Any) -> int:
        return int(dataloader.num_samples)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        smoother: Any = self.label_smoother
        if model.training and has_mixed_classes(self, inputs.get("labels")):
            if num_items_in_batch is not None:  # Trainer has counted every class of every sample.
                num_items_in_batch = num_items_in_batch / inputs["labels"].shape[1]
            if problem_type(self) == ONE_LABEL:
                # Trainer calls this in place of the model's loss, and then scales it as usual.
                smoothing = self.args.label_smoothing_factor
                smoother = partial(mixed_loss, samples=num_items_in_batch, smoothing=smoothing)
        with _changed(self, "label_smoother", smoother):
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)

    def prediction_step(self, model: Any, inputs: Any, *more: Any, **options: Any) -> Any:
        # Each rank's loss must be the mean of its own batch, to be weighted by that batch's size.
        # Under tensor parallelism, Trainer counts correctly only across devices.
        across = self.args.average_tokens_across_devices and ranks_per_model(self) > 1
        with _changed(self.args, "average_tokens_across_devices", across):
            loss, logits, labels = super().prediction_step(model, inputs, *more, **options)
        if loss is not None:
            loss = loss.as_subclass(BatchLoss)
            loss.samples = find_batch_size(inputs)  # type: ignore[no-untyped-call]
        return loss, logits, as_targets(labels, self)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        if self.args.batch_eval_metrics:
            raise SpecError("batch_eval_metrics needs one of Accelerate's loaders. Switch it off.")
        # Trainer resets this after each loop.
        self.gather_function = partial(gather_outputs, leaves_out=is_copy(dataloader.pipeline))
        pad = partial(padded, self.accelerator.pad_across_processes)
        with _changed(self.accelerator, "pad_across_processes", pad):
            return super().evaluation_loop(dataloader, *arguments, **options)


@contextmanager
def _changed(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
