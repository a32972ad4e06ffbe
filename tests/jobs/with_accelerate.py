from itertools import product

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from common import STEPS, WORLD, evaluation, plain_loop, training

from batchwright import SpecError
from batchwright.distributed import gather

LOADERS = [
    lambda pipeline: pipeline.dataloader(),
    lambda pipeline: torch.utils.data.DataLoader(pipeline.datapipe(), batch_size=None),
]


def assert_resumes(folder, adapt, is_stateful=False):
    def train(done=0):
        config = DataLoaderConfiguration(use_stateful_dataloader=is_stateful)
        accelerator = Accelerator(cpu=True, dataloader_config=config)
        pipeline, seen = training(), []
        model, loader = accelerator.prepare(torch.nn.Linear(1, 1), adapt(pipeline))
        if not is_stateful:
            accelerator.register_for_checkpointing(pipeline)
        if done:
            accelerator.load_state(folder / str(done))
        for _ in range(done // STEPS, 3):
            for batch in loader:
                accelerator.backward(model(batch["id"][:, None].float()).sum())
                seen.append(batch["id"].tolist())
                if not done:
                    accelerator.save_state(folder / str(len(seen)))
        accelerator.wait_for_everyone()
        return seen

    assert train() == plain_loop(3)
    for done in (1, 4, 6, 7):
        assert train(done) == plain_loop(3)[done:], (done, is_stateful, LOADERS.index(adapt))


def whole_life(folder):
    assert_resumes(folder, lambda pipeline: pipeline)
    batches = [gather(batch) for batch in evaluation()]
    assert torch.cat([batch["id"] for batch in batches]).tolist() == list(range(25))


def prepared_loaders(folder):
    if WORLD == 1:
        loader = Accelerator(cpu=True).prepare(evaluation().dataloader())
        assert (len(loader), len(loader.dataset), len(list(loader))) == (7, 25, 7)
        for number, (adapt, is_stateful) in enumerate(product(LOADERS, [False, True])):
            assert_resumes(folder / str(number), adapt, is_stateful)
        return
    for adapt in LOADERS:
        with pytest.raises(SpecError, match="shard it again"):
            list(Accelerator(cpu=True).prepare(adapt(training())))
