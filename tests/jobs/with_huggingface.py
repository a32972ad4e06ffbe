import numpy as np
import pytest
import torch
import transformers
from common import WORLD, evaluation, pictures_with_boxes, plain_loop, training
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from transformers import Trainer, TrainingArguments

from batchwright import SpecError, registry
from batchwright.distributed import gather
from batchwright.huggingface import PipelineTrainer

RENAMED = {"transforms": [{"type": "rename", "fields": {"id": "pixel_values", "label": "labels"}}]}
QUIET = {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True}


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
        unmatched += [{"distributed": {"remainder": "pad"}}]
    whole = run.predict(evaluation(**RENAMED, distributed=False))
    assert whole.predictions.tolist() == list(range(25))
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
        return {"loss": cross_entropy(logits, labels), "logits": logits}


def usual_names(folder):
    """No stage can rename what Mixup makes, nor a label that a test split lacks."""

    def pictures(fields, **more):
        dataset = {"type": "arrays", "tensors": {"image": np.zeros((8, 2, 2), np.uint8), **fields}}
        spec = {"dataset": dataset, "transforms": ["to_tensor"], "batch_size": 4}
        return registry.build(spec | more)

    arguments = TrainingArguments(folder, **QUIET)
    mixed = pictures({"label": np.arange(8) % 2}, collate="mixup_cutmix")
    run = PipelineTrainer(Linear(4, 2), arguments, train_dataset=mixed)
    run.train()
    assert run.model.labels.sum(1).tolist() == pytest.approx([1] * 4)
    assert run.predict(pictures({})).predictions.shape == (8, 2)


def classifier(**config):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 4, "patch_size": 4}
    layers = {"num_hidden_layers": 1, "num_attention_heads": 1, "initializer_range": 0.5}
    return transformers.ViTForImageClassification(
        transformers.ViTConfig(num_labels=5, **sizes, **layers, **config)
    )


def pictures_of(labels, **more):
    images = np.random.default_rng(0).random((len(labels), 3, 4, 4), np.float32)
    dataset = {"type": "arrays", "tensors": {"image": images, "label": labels}}
    return registry.build({"dataset": dataset, "batch_size": 4, **more})


def mean_loss(pipeline, function=cross_entropy):
    batches = [gather(pipeline.batch(step)) for step in range(len(pipeline))]
    images, labels = (torch.cat([it[name] for it in batches]) for name in ("image", "label"))
    return function(classifier()(images).logits, labels).item()


def mixup(folder):
    """One optimizer step over a whole epoch reports the mean loss of its samples."""

    def summed(outputs, labels, num_items_in_batch):
        return cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch

    one_label, two_labels = (
        np.arange(8 * WORLD) % 5,
        np.tile(np.float32([1, 1, 0, 0, 0]), (8 * WORLD, 1)),
    )
    arguments = TrainingArguments(
        folder,
        max_steps=1,
        logging_steps=1,
        gradient_accumulation_steps=2,
        learning_rate=0,
        **QUIET,
    )
    for labels, function, own, takes_count in [
        (one_label, cross_entropy, None, True),
        (one_label, cross_entropy, None, False),
        (one_label, cross_entropy, summed, False),
        (two_labels, binary_cross_entropy_with_logits, None, False),
    ]:
        model, pipeline = classifier(), pictures_of(labels, collate="mixup")
        model.accepts_loss_kwargs = takes_count
        run = PipelineTrainer(model, arguments, train_dataset=pipeline, compute_loss_func=own)
        expected = mean_loss(pipeline, function)
        loss = run.train().training_loss
        assert loss == pytest.approx(expected, 1e-4), (loss, expected, own, takes_count)
        if function is cross_entropy:  # On two ranks, the last batches differ in size.
            valid = pictures_of(np.arange(11) % 5)
            assert run.evaluate(valid)["eval_loss"] == pytest.approx(mean_loss(valid), 1e-4)
    run.model.config.problem_type = "single_label_classification"
    with pytest.raises(SpecError, match="several labels"):
        run.train()


class Detector(Recorder):
    def forward(self, pixel_values, labels=None, **_):
        return super().forward(pixel_values[:, 0, 0, 0])


def labels_for_each_object(folder):
    """On two ranks, the last batches differ in size, and so in their number of tensors."""

    def predicted(collate, **more):
        valid = pictures_with_boxes(11, ["to_tensor"], sampler="sequential", collate=collate)
        run = PipelineTrainer(Detector(), TrainingArguments(folder, **QUIET, **more))
        return run.predict(valid).label_ids

    detr = {"type": "detection", "format": "detr"}
    expected = [[number] * (number % 3) for number in range(11)]
    batches = predicted(detr, eval_do_concat_batches=False)
    assert [it["class_labels"].tolist() for batch in batches for it in batch] == expected
    batches = predicted("default", eval_do_concat_batches=False, label_names=["labels", "image_id"])
    assert [it.tolist() for labels, _ in batches for it in labels] == expected
    assert [it for _, ids in batches for it in ids] == list(range(11))
    with pytest.raises(SpecError, match="eval_do_concat_batches=False"):
        predicted(detr)


def tensor_parallel(folder):
    """Both ranks hold one model, which says so as `from_pretrained(tp_plan="auto")` does."""
    run = trainer(folder, num_train_epochs=1, save_strategy="no")
    run.model._tp_size = WORLD
    with pytest.raises(SpecError, match="without `rank`"):
        run.train()
    run.train_dataset = evaluation(**RENAMED)
    run.train()
    assert run.model.seen == [list(range(25))[at : at + 4] for at in range(0, 25, 4)]
    metrics = run.evaluate()
    assert (metrics["eval_valid_count"], metrics["eval_valid_loss"]) == (25, pytest.approx(12))
    assert run.predict(evaluation(**RENAMED)).predictions.tolist() == list(range(25))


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
