"""Hugging Face's `Trainer`, with pipelines in the place of its datasets."""

import inspect
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from transformers import Trainer
from transformers.trainer_pt_utils import find_batch_size
from transformers.utils.versions import require_version

from batchwright.distributed import gather
from batchwright.errors import SpecError
from batchwright.pipelines.adapters.source import BatchSource

# Earlier releases miscount an epoch under gradient accumulation, and resume at the wrong batch.
require_version("transformers>=4.52.1", "Run: pip install 'batchwright[huggingface]'")

_USUAL_NAMES = {"pixel_values": "image", "labels": "label"}


class PipelineTrainer(Trainer):
    """Takes a pipeline wherever `Trainer` takes a dataset.

    The spec decides the batch size, the order and the workers. A resumed run reads nothing that
    it skips, and evaluation counts each sample once on any number of ranks.
    """

    def get_train_dataloader(self) -> Any:
        return _TrainLoader(_Inputs(self, self.train_dataset, "train_dataset"))

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if isinstance(eval_dataset, str) and isinstance(self.eval_dataset, dict):
            eval_dataset = self.eval_dataset[eval_dataset]
        chosen = self.eval_dataset if eval_dataset is None else eval_dataset
        return _Inputs(self, chosen, "eval_dataset").rewound()

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        inputs = _Inputs(self, test_dataset, "test_dataset").rewound()
        _require_dataset_order(inputs.pipeline)
        return inputs

    def num_examples(self, dataloader: Any) -> int:
        return int(dataloader.num_samples)

    def prediction_step(self, model: Any, inputs: Any, *more: Any, **options: Any) -> Any:
        loss, *rest = super().prediction_step(model, inputs, *more, **options)
        if loss is not None:
            loss = loss.as_subclass(_BatchLoss)
            loss.samples = find_batch_size(inputs)  # type: ignore[no-untyped-call]
        return loss, *rest

    def evaluation_loop(self, *arguments: Any, **options: Any) -> Any:
        if self.args.batch_eval_metrics:
            raise SpecError("batch_eval_metrics needs one of Accelerate's loaders. Switch it off.")
        self.gather_function = _gather_outputs  # Trainer resets this after each loop.
        return super().evaluation_loop(*arguments, **options)


class _Inputs:
    """A pipeline's batches, with the fields that the model takes and under its names for them."""

    def __init__(self, trainer: Trainer, pipeline: Any, name: str) -> None:
        if not isinstance(pipeline, BatchSource):
            raise SpecError(
                f"{name} must be what registry.build returns, not {type(pipeline).__name__}."
            )
        self.trainer, self.pipeline, self.num_samples = trainer, pipeline, pipeline.num_samples

    def __len__(self) -> int:
        return self.pipeline.runtime.steps_per_epoch()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._for_model, self.pipeline)

    def rewound(self) -> Self:
        """Every evaluation sees the same batches, whether or not the run was resumed."""
        self.pipeline.runtime.set_epoch(0)
        return self

    def _for_model(self, batch: Any) -> dict[str, Any]:
        trainer: Any = self.trainer
        if not isinstance(batch, dict):
            raise SpecError("Trainer needs batches that are dicts. Remove `collate: tuple`.")
        if not trainer.args.remove_unused_columns:
            return batch
        model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
        model = model.get_base_model() if hasattr(model, "get_base_model") else model  # PEFT's.
        taken = [*inspect.signature(model.forward).parameters, *trainer.label_names]
        offered = {name: batch[own] for name, own in _USUAL_NAMES.items() if own in batch} | batch
        inputs = {name: offered[name] for name in taken if name in offered}
        if inputs.keys() <= set(trainer.label_names):
            raise SpecError(
                f"the model finds no input among the fields {list(batch)}. End `transforms` with a "
                "stage such as {type: rename, fields: {audio: input_values}}."
            )
        return inputs


class _BatchLoss(torch.Tensor):
    """`Trainer` repeats a loss `per_device_eval_batch_size` times, whatever the batch's size."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    samples: int

    def repeat(self, *sizes: Any) -> torch.Tensor:
        return self.as_subclass(torch.Tensor).repeat(self.samples)


class _TrainLoader(DataLoader[Any]):
    """Runs the pipeline itself. Only a resumed epoch comes from the dataset.

    To resume, `Trainer` calls Accelerate's `skip_first_batches`. That puts the dataset in a new
    loader, which leaves out the first indices.
    """

    def __init__(self, inputs: _Inputs) -> None:
        super().__init__(
            _ResumedEpoch(inputs),
            sampler=range(len(inputs)),
            collate_fn=itemgetter(0),
            generator=torch.Generator(),
        )
        self._inputs, self.num_samples = inputs, inputs.num_samples

    def set_epoch(self, epoch: int) -> None:
        self._inputs.pipeline.runtime.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return iter(self._inputs)


class _ResumedEpoch(Dataset[Any]):
    """Batches by their step. They are asked for in order, so the first says where to start."""

    def __init__(self, inputs: _Inputs) -> None:
        self._inputs = inputs
        self._batches: Iterator[Any] | None = None

    def __len__(self) -> int:
        return self._inputs.num_samples

    def __getitem__(self, step: int) -> Any:
        if self._batches is None:
            # Releases differ in whether and when they tell the new loader its epoch.
            epoch, share = divmod(self._inputs.trainer.state.epoch or 0, 1)
            steps = len(self._inputs)
            if round(share * steps) != step:
                raise SpecError(
                    f"the checkpoint is from {share:.1%} of the way through an epoch, but Trainer "
                    f"would go on from step {step} of {steps}. Keep the batch size, the "
                    "gradient accumulation and the number of processes, or pass "
                    "ignore_data_skip=True to start an epoch anew."
                )
            self._inputs.pipeline.runtime.set_epoch(int(epoch), step)
            self._batches = iter(self._inputs)
        return next(self._batches)


def _require_dataset_order(pipeline: BatchSource) -> None:
    """Predictions carry no names, so only their place says which sample they are for."""
    schedule = pipeline.runtime.scheduler.schedule(0, 0, pipeline.runtime.placement())
    steps, items = gather(([len(schedule)], [len(schedule.job(range(len(schedule))).items)]))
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


def _gather_outputs(outputs: Any) -> Any:
    """A model's list holds several outputs, not one for each sample."""
    return gather(tuple(outputs) if isinstance(outputs, list) else outputs)
