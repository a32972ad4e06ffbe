import numpy as np
import pytest
import torch
import transformers
from common import WORLD, evaluation, plain_loop, training
from transformers import Trainer, TrainingArguments

from batchwright import SpecError, registry
from batchwright.huggingface import PipelineTrainer

RENAMED = {"transforms": [{"type": "rename", "fields": {"id": "pixel_values", "label": "labels"}}]}


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, pixel_values, labels=None):
        if self.training:
            self.seen.append(pixel_values.tolist())
        scores = pixel_values * self.weight
        return {"loss": scores.mean(), "logits": scores}


def trainer(folder, kind=PipelineTrainer, **more):
    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        learning_rate=0,
        save_steps=1,
        include_for_metrics=["loss"],
        save_only_model=True,  # transformers 4 cannot load an optimizer on two CPU ranks.
        disable_tqdm=True,
        **more,
    )
    return kind(
        Recorder(),
        arguments,
        train_dataset=training(**RENAMED),
        eval_dataset={"valid": evaluation(**RENAMED)},
        compute_metrics=lambda result: {
            "count": len(result.predictions),
            "each": len(result.losses),
        },
    )


def resumed(folder, step, **more):
    run = trainer(folder / "resumed", save_strategy="no", **more)
    run.train(str(folder / f"checkpoint-{step}"))
    return run.model.seen


def whole_life(folder):
    run = trainer(folder, eval_strategy="epoch")
    run.train()
    assert run.model.seen == plain_loop(3)
    loader = run.get_train_dataloader()
    assert (len(loader), len(loader.dataset)) == (4, 12 * WORLD - 1)
    metrics = run.evaluate()
    assert (metrics["eval_valid_count"], metrics["eval_valid_loss"]) == (25, pytest.approx(12))
    assert metrics["eval_valid_each"] == 25
    result = run.predict(evaluation(**RENAMED))
    assert result.predictions.tolist() == list(range(25))
    assert result.label_ids.tolist() == [number % 2 for number in range(25)]
    assert result.metrics["test_loss"] == pytest.approx(12)
    for step in (1, 6, 8, 11):
        assert resumed(folder, step) == plain_loop(3)[step:]
    with pytest.raises(SpecError, match=r"25\.0% .* step 2 of 4"):
        resumed(folder, 1, gradient_accumulation_steps=2)
    trainer(folder / "accumulating", gradient_accumulation_steps=3).train()
    assert resumed(folder / "accumulating", 3, gradient_accumulation_steps=3) == plain_loop(3)[7:]
    unmatched = [{"sampler": "random"}, {"sampler": "block_shuffle"}, {"drop_last": True}]
    if WORLD > 1:
        unmatched += [{"distributed": it} for it in (False, {"remainder": "pad"})]
    for settings in unmatched:
        with pytest.raises(SpecError, match=f"dataset's order.*`{next(iter(settings))}: "):
            run.predict(evaluation(**RENAMED, **settings))
    with pytest.raises(SpecError, match="rename"):
        run.predict(evaluation())
    with pytest.raises(SpecError, match=r"registry\.build"):
        run.predict([{"pixel_values": 1}])


class Linear(torch.nn.Linear):
    def forward(self, pixel_values, labels=None):
        logits = super().forward(pixel_values.flatten(1))
        if labels is None:
            return {"logits": logits}
        self.labels = labels
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def usual_names(folder):
    """No stage can rename what Mixup makes, nor a label that a test split lacks."""

    def pictures(fields, **more):
        dataset = {"type": "arrays", "tensors": {"image": np.zeros((8, 2, 2), np.uint8), **fields}}
        spec = {"dataset": dataset, "transforms": ["to_tensor"], "batch_size": 4}
        return registry.build(spec | more)

    arguments = TrainingArguments(folder, use_cpu=True, save_strategy="no", disable_tqdm=True)
    mixed = pictures({"label": np.arange(8) % 2}, collate="mixup_cutmix")
    run = PipelineTrainer(Linear(4, 2), arguments, train_dataset=mixed)
    run.train()
    assert run.model.labels.sum(1).tolist() == pytest.approx([1] * 4)
    assert run.predict(pictures({})).predictions.shape == (8, 2)


class OwnLoader(Trainer):
    def get_train_dataloader(self):
        return self.train_dataset.dataloader()


class PreparedLoader(Trainer):
    def get_train_dataloader(self):
        return self.accelerator.prepare(self.train_dataset.dataloader())


def plain_trainer(folder):
    """Without `PipelineTrainer`, a resume is exact or refused."""
    trainer(folder, OwnLoader).train()
    assert resumed(folder, 8, kind=OwnLoader) == plain_loop(3)[8:]
    if transformers.__version__.startswith("4."):  # It says the epoch before it takes the dataset.
        assert resumed(folder, 6, kind=OwnLoader) == plain_loop(3)[6:]
    else:
        with pytest.raises(SpecError, match="PipelineTrainer"):
            resumed(folder, 6, kind=OwnLoader)
    if WORLD == 1:
        assert resumed(folder, 6, kind=PreparedLoader) == plain_loop(3)[6:]
