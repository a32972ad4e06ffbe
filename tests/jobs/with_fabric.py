import torch
from common import STEPS, WORLD, evaluation, plain_loop, training
from lightning.fabric import Fabric

from batchwright.distributed import gather


def whole_life(folder):
    fabric = Fabric(accelerator="cpu", devices=WORLD)
    fabric.launch()
    model = fabric.setup(torch.nn.Linear(1, 1))

    def train(done=0, workers=0):
        loader, seen = fabric.setup_dataloaders(training().dataloader(num_workers=workers)), []
        if done:
            fabric.load(folder / f"{done}.ckpt", {"data": loader})
        for _ in range(done // STEPS, 3):
            for batch in loader:
                fabric.backward(model(batch["id"][:, None].float()).sum())
                seen.append(batch["id"].tolist())
                if not done:
                    fabric.save(folder / f"{len(seen)}.ckpt", {"data": loader})
        return seen

    assert train() == plain_loop(3)
    for done, workers in [(2, 0), (4, 0), (6, 1), (8, 0)]:
        assert train(done, workers) == plain_loop(3)[done:], done
    loader = fabric.setup_dataloaders(evaluation().dataloader())
    assert (len(loader), len(loader.dataset)) == (len(evaluation()), 25)
    assert torch.cat([gather(batch["id"]) for batch in loader]).tolist() == list(range(25))
