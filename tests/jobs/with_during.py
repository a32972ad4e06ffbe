"""A mosaic that gives way to larger pictures, under trainers that resume around that epoch."""

import torch
from accelerate import Accelerator
from common import STEPS, WORLD, pictures_with_boxes
from lightning.fabric import Fabric
from support import assert_same
from transformers import TrainingArguments

from batchwright.huggingface import PipelineTrainer

EPOCHS, SWITCH = 3, 2
SCHEDULE = {
    "type": "during",
    "epochs": [0, SWITCH],
    "transforms": [{"type": "mosaic", "size": 16}],
    "otherwise": [{"type": "letterbox", "size": 24}],
}


def scheduled():
    collate = {"type": "detection", "format": "yolo"}
    stages = [SCHEDULE, "random_flip"]
    return pictures_with_boxes(3 * STEPS * WORLD - 1, stages, sampler="random", collate=collate)


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, img, bboxes, **_):
        self.seen.append((img, bboxes))
        return {"loss": img.float().mean() * self.weight}


def assert_keeps_to_the_schedule(train):
    """`train` resumes after `done` steps. From 0, it saves after each."""
    pipeline = scheduled()
    unbroken = [(batch["img"], batch["bboxes"]) for _ in range(EPOCHS) for batch in pipeline]
    assert [images.shape[-1] for images, _ in unbroken[::STEPS]] == [16, 16, 24]
    for done in (0, SWITCH * STEPS - 1, SWITCH * STEPS, SWITCH * STEPS + 1):
        model = Recorder()
        train(model, done)
        assert_same(model.seen, unbroken[done:])


def huggingface(folder):
    def train(model, done):
        arguments = TrainingArguments(
            folder,
            num_train_epochs=EPOCHS,
            save_strategy="no" if done else "steps",
            save_steps=1,
            save_only_model=True,
            use_cpu=True,
            disable_tqdm=True,
        )
        run = PipelineTrainer(model, arguments, train_dataset=scheduled())
        run.train(str(folder / f"checkpoint-{done}") if done else None)
        run.accelerator.wait_for_everyone()

    assert_keeps_to_the_schedule(train)


def loop(model, done, loader, save):
    for _ in range(done // STEPS, EPOCHS):
        for batch in loader:
            model(**batch)
            if not done:
                save(str(len(model.seen)))


def accelerate(folder):
    def train(model, done):
        accelerator, pipeline = Accelerator(cpu=True), scheduled()
        accelerator.register_for_checkpointing(pipeline)
        if done:
            accelerator.load_state(folder / str(done))
        loop(model, done, pipeline, lambda step: accelerator.save_state(folder / step))
        accelerator.wait_for_everyone()

    assert_keeps_to_the_schedule(train)


def fabric(folder):
    fabric = Fabric(accelerator="cpu", devices=WORLD)
    fabric.launch()

    def train(model, done):
        state = {"data": fabric.setup_dataloaders(scheduled().dataloader())}
        if done:
            fabric.load(folder / str(done), state)
        loop(model, done, state["data"], lambda step: fabric.save(folder / step, state))

    assert_keeps_to_the_schedule(train)
