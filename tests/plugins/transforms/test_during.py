import numpy as np
import pytest
import torch
from support import assert_same

import batchwright as bw
from batchwright import registry

DATA = bw.Table({"image": [np.full((20 + it, 30, 3), it, "u1") for it in range(6)]})
GROWING = {
    "type": "during",
    "epochs": [0, 2],
    "transforms": [{"type": "scale", "size": [8, 8]}],
    "otherwise": [{"type": "random_resized_crop", "size": 16}],
}


def build(*stages, **more):
    spec = {"transforms": list(stages or [GROWING]), "sampler": "random", "batch_size": 2}
    return registry.build(spec | more, dataset=DATA)


def sides(batches):
    return {batch["image"].shape[1] for batch in batches}


@pytest.mark.parametrize("workers", [0, 2])
def test_each_epoch_has_its_branch_however_it_is_run(workers):
    with build(loader={"workers": workers}) as pipeline:
        assert [sides(pipeline) for _ in range(4)] == [{8}, {8}, {16}, {16}]
        assert sides([pipeline.batch(0, epoch=1)]) == {8}
        pipeline.set_epoch(1)
        loader = pipeline.dataloader(num_workers=workers, persistent_workers=bool(workers))
        assert [sides(loader), sides(loader)] == [{8}, {16}]


def test_a_resumed_run_keeps_to_it():
    pipeline, resumed = build(), build()
    list(pipeline.steps(5))
    resumed.load_state_dict(pipeline.state_dict())
    assert_same(rest := list(resumed.steps(3)), list(pipeline.steps(3)))
    assert [sides([it]) for it in rest] == [{8}, {16}, {16}]


@bw.transform(by_epoch=True, pure=True)
def stamp(sample, *, epoch: int = 0):
    return {**sample, "stamp": epoch}


def test_any_stage_can_be_told_the_epoch_and_is_then_not_cached():
    nested = {"type": "random_apply", "p": 1, "transforms": [stamp]}
    for stage in (stamp, nested):
        pipeline = build({"type": "scale", "size": [8, 8]}, stamp, stage)
        assert [{it["stamp"][0].item() for it in pipeline} for _ in range(3)] == [{0}, {1}, {2}]
    with pytest.raises(bw.PluginError, match="needs a parameter `epoch: int = 0`"):
        bw.transform(lambda sample: sample, by_epoch=True)


def test_it_moves_on_under_a_fixed_sampler_of_episodes():
    spec = {
        "transforms": [GROWING, {"type": "extract_episode", "n_support": 1, "n_query": 1}],
        "sampler": {"type": "episodic", "n_way": 2, "fixed": True},
    }
    pipeline = registry.build(spec, dataset=bw.Table({**DATA.columns, "label": np.arange(6) % 2}))
    assert [pipeline.batch(0, it)["xs"].shape[-2] for it in (1, 2)] == [8, 16]


def test_build_tries_the_later_epochs():
    with pytest.raises(bw.SpecError, match=r"from epoch 2 on, .*collate"):
        build(GROWING | {"otherwise": []})
    with pytest.raises(bw.SpecError, match=r"from epoch 90 on, .*smaller than"):
        build(
            {"type": "scale", "size": [20, 20]},
            {**GROWING, "epochs": [90, None]},
            {"type": "random_crop", "size": 12},
        )
    with pytest.raises(bw.SpecError, match="the epoch after the last"):
        build(GROWING | {"epochs": [3, 3]})


@pytest.mark.slow
def test_it_follows_lightnings_epochs_when_a_short_pipeline_is_repeated():
    lightning = pytest.importorskip("lightning")
    from lightning.pytorch.utilities import CombinedLoader

    seen = set()

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            seen.add((self.current_epoch, *sides(batch[:1])))

        def configure_optimizers(self):
            return torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))])

    loaders = CombinedLoader([build(), torch.utils.data.DataLoader(range(10))], "max_size_cycle")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_epochs=3, accelerator="cpu", **quiet).fit(Model(), loaders)
    assert seen == {(0, 8), (1, 8), (2, 16)}
