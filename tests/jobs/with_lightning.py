import pickle

import lightning
import pytest
import pytorch_lightning
import torch
from common import STEPS, WORLD, evaluation, plain_loop, rows, training
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from support import numbers_spec

from batchwright import SpecError, registry
from batchwright.distributed import gather


class Recorder(lightning.LightningModule):
    def __init__(self, peeks=False):
        super().__init__()
        self.layer, self.seen, self.evaluated, self.peeks = torch.nn.Linear(1, 1), [], [], peeks

    def training_step(self, batch):
        self.seen.append(rows(batch) if isinstance(batch, list) else batch["id"].tolist())
        if self.peeks and self.global_rank == 0:
            next(iter(self.trainer.train_dataloader))
        return self.layer(torch.ones(1)).sum()

    def validation_step(self, batch):
        self.evaluated += gather(batch["id"]).tolist()

    test_step = validation_step

    def predict_step(self, batch):
        return gather(batch["id"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


class Data(lightning.LightningDataModule):
    def __init__(self, adapt=lambda pipeline: pipeline):
        super().__init__()
        self.adapt = adapt

    def train_dataloader(self):
        return self.adapt(training())

    def val_dataloader(self):
        return self.adapt(evaluation())

    test_dataloader = predict_dataloader = val_dataloader


def with_workers(pipeline):
    return pipeline.dataloader(num_workers=2, persistent_workers=True)


def trainer(folder=None, **options):
    saving = [
        ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
    ]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu",
        devices=WORLD,
        enable_checkpointing=bool(folder),
        **{"max_epochs": 3, "callbacks": saving if folder else [], **quiet, **options},
    )


def assert_resumes(folder, data, whole, checkpoints, peeks=False, **options):
    for name, done in checkpoints.items():
        model = Recorder(peeks)
        trainer(**options).fit(model, data(), ckpt_path=folder / f"{name}.ckpt")
        assert model.seen == whole[done:], (name, model.seen, whole)


def whole_life(folder, adapt=lambda pipeline: pipeline):
    model, run = Recorder(), trainer(folder)
    run.fit(model, Data(adapt))
    assert model.seen == plain_loop(3)
    assert run.num_training_batches == STEPS
    assert adapt is not with_workers or len(run.train_dataloader.dataset) == 12 * WORLD - 1
    assert model.evaluated == [*range(8 * WORLD), *list(range(25)) * 3]  # After a sanity check.
    for evaluate in (run.validate, run.test):
        model.evaluated = []
        evaluate(model, Data(adapt), verbose=False)
        assert model.evaluated == list(range(25))
    for data in (Data(adapt), adapt(evaluation())):
        assert torch.cat(run.predict(model, data)).tolist() == list(range(25))
    checkpoints = {"step=6": 6, "step=8": 8, "epoch=1": 8}
    assert_resumes(folder, lambda: Data(adapt), model.seen, checkpoints)


def whole_life_with_workers(folder):
    whole_life(folder, with_workers)


class Counting(Recorder):
    def training_step(self, batch):
        self.seen += [(self.current_epoch, row) for row in gather(batch["id"]).tolist()]
        return self.layer(torch.ones(1)).sum()


def another_number_of_steps(folder):
    def numbers(size):
        return registry.build(numbers_spec(12 * WORLD, sampler="random", batch_size=size))

    options = {"max_epochs": 2, "num_sanity_val_steps": 0}
    for old, new in ((2, 6), (6, 2)):
        trainer(folder / str(old), **options).fit(whole := Counting(), numbers(old))
        for step in (1, 12 // old - 1, 12 // old):
            saved, model = folder / f"{old}/step={step}.ckpt", Counting()
            data = numbers(new) if step == 1 else numbers(new).dataloader()
            trainer(**options).fit(model, data, evaluation(), ckpt_path=saved)
            assert model.seen == whole.seen[step * old * WORLD :], (old, step)
            assert len(model.evaluated) == 25 * len(dict(model.seen))


def counted_in_steps(folder):
    options = {"max_epochs": -1, "max_steps": 3 * STEPS}
    trainer(folder, **options).fit(whole := Counting(), Data())
    trainer(**options).fit(model := Counting(), Data(), ckpt_path=folder / "epoch=0.ckpt")
    assert model.seen == whole.seen[len(whole.seen) // 3 :]


def under_its_other_name(folder):
    run = pytorch_lightning.Trainer(accelerator="cpu", devices=WORLD, logger=False)
    (ours,) = (it for it in run.callbacks if type(it).__name__ == "PipelineProgress")
    assert isinstance(pickle.loads(pickle.dumps(ours)), pytorch_lightning.Callback)


def overfit_batches(folder):
    for data in (Data(with_workers), training().dataloader(), training()):
        trainer(folder, overfit_batches=2).fit(model := Recorder(), data)
        assert model.seen == plain_loop(1)[:2] * 3
    checkpoints = {"step=3": 3, "step=4": 4, "epoch=0": 2}
    assert_resumes(folder, training, model.seen, checkpoints, overfit_batches=2)
    shuffled = evaluation(sampler="random")
    trainer(overfit_batches=2, num_sanity_val_steps=0).fit(model, training(), shuffled)
    assert model.evaluated == model.evaluated[: 8 * WORLD] * 3 != []


class OwnEpochs(lightning.Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        trainer.train_dataloader.set_epoch(2 - trainer.current_epoch)


def a_users_callback_sets_the_epoch(folder):
    trainer(callbacks=[OwnEpochs()]).fit(model := Recorder(), training())
    whole = plain_loop(3)
    assert model.seen == whole[8:] + whole[4:8] + whole[:4]


class Parallel(Recorder):
    def configure_model(self):
        pass


def tensor_parallel(folder):
    def run():
        strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=WORLD)
        return trainer(strategy=strategy, max_epochs=1)

    for method in ("fit", "validate", "test", "predict"):
        with pytest.raises(SpecError, match="data-parallel `rank`"):
            getattr(run(), method)(Parallel(), evaluation())
    shared = registry.build(numbers_spec(4, batch_size=2), rank=0, world_size=1)
    run().fit(model := Parallel(), shared)
    assert model.seen == [[0, 1], [2, 3]]


def short_and_long(folder):
    def both():
        return [training(STEPS), training(10).dataloader()]

    trainer(folder).fit(model := Recorder(), both())
    short, long = map(list, zip(*model.seen, strict=True))
    assert long == plain_loop(3, 10)
    assert short[:4] + short[10:14] + short[20:24] == plain_loop(3)
    passes = [short[start : start + STEPS] for start in (0, 4, 10, 14, 20, 24)]
    assert len(set(map(str, passes))) == 6
    checkpoints = {"step=4": 4, "step=15": 15, "step=18": 18, "step=20": 20, "epoch=0": 10}
    assert_resumes(folder, both, model.seen, checkpoints)


def peeks_and_short_epochs(folder):
    trainer(folder, limit_train_batches=3).fit(model := Recorder(peeks=True), training())
    assert model.seen == [batch for step, batch in enumerate(plain_loop(3)) if step % STEPS < 3]
    checkpoints = {"step=4": 4, "step=5": 5, "epoch=0": 3}
    assert_resumes(folder, training, model.seen, checkpoints, True, limit_train_batches=3)
