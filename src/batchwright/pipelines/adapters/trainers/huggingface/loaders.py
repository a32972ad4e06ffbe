"""A pipeline's batches as `Trainer` asks for them, in a new run and in a resumed one."""

import inspect
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, Self

import torch
from torch.utils.data import DataLoader, Dataset
from transformers import Trainer

from batchwright.errors import SpecError
from batchwright.pipelines.adapters.source import BatchSource
from batchwright.pipelines.adapters.trainers.huggingface.ranks import share_by_model

_USUAL_NAMES = {"pixel_values": "image", "labels": "label"}


class Inputs:
    """A pipeline's batches, with the fields that the model takes and under its names for them."""

    def __init__(self, trainer: Trainer, pipeline: Any, name: str) -> None:
        if not isinstance(pipeline, BatchSource):
            raise SpecError(
                f"{name} must be what registry.build returns, not {type(pipeline).__name__}."
            )
        share_by_model(trainer, pipeline, name)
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


class TrainLoader(DataLoader[Any]):
    """Runs the pipeline itself. Only a resumed epoch comes from the dataset.

    To resume, `Trainer` calls Accelerate's `skip_first_batches`. That puts the dataset in a new
    loader, which leaves out the first indices.
    """

    def __init__(self, inputs: Inputs) -> None:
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

    def __init__(self, inputs: Inputs) -> None:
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
