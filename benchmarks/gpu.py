"""Time the DeiT recipe on a CUDA device: python benchmarks/gpu.py [training] [cores]

`training` feeds a DeiT-S that trains in bfloat16. `cores` times delivery alone, on ever more cores.
"""

import os
import sys
from functools import partial

import inputs
import large_data
import recipes
import timm
import torch
from harness import isolated, rate
from timm.data import FastCollateMixup, create_loader
from torchvision.datasets import ImageFolder

from batchwright import registry

BATCH = 128
COPIES_PER_CORE = 4  # So that each of timm's workers makes about eight batches in an epoch.
CUDA = {"device": "cuda"}


def ours(root, stages=(), **more):
    spec = recipes.spec_of("deit", root)
    spec["transforms"][1:1] = stages
    return registry.build(spec | {"batch_size": BATCH, "drop_last": True} | more)


def timms(root):
    """With its prefetcher, which makes the floats and erases on the GPU."""
    data = ImageFolder(root)
    return create_loader(
        data,
        batch_size=BATCH,
        num_workers=len(os.sched_getaffinity(0)),
        pin_memory=True,
        collate_fn=FastCollateMixup(0.8, 1.0, num_classes=len(data.classes)),
        **recipes.timm_options(224),
    )


def one_batch(root):
    return [(torch.randn(BATCH, 3, 224, 224).cuda(), torch.eye(BATCH, 5).cuda())] * 100


LOADERS = {
    "`device: cuda`": partial(ours, loader=CUDA),
    "`device: cuda`, `cache: false`": partial(ours, loader=CUDA, cache=False),
    "timm": timms,
}
MORE_LOADERS = {
    "`device: cuda`, `compress`": partial(ours, stages=[large_data.SCALE, "compress"], loader=CUDA),
    "`pin_memory: true`": partial(ours, loader={"pin_memory": True}),
    "one batch kept on the GPU": one_batch,
}


def _on_gpu(batch):
    pair = (batch["image"], batch["label"]) if isinstance(batch, dict) else batch
    return [tensor.cuda(non_blocking=True) for tensor in pair]


def trainer():
    model = timm.create_model("deit_small_patch16_224", num_classes=5).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step(batch):
        images, targets = _on_gpu(batch)
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    return step


def receiver():
    return lambda batch: _on_gpu(batch)[0][0, 0, 0, 0].item()


def _timed(make_loader, make_step, root, cores):
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(len(cores))
    loader = make_loader(root)
    return rate(loader, len(loader) * BATCH, make_step(), warm_epochs=1, windows=3)


def row(name, make_loader, make_step, cores):
    root = inputs.linked_photos(COPIES_PER_CORE * len(cores))
    images, _ = isolated(partial(_timed, make_loader, make_step, root, cores))
    print(f"| {name} | {len(cores)} | {images:,.0f} |", flush=True)


def main():
    tables, cores = sys.argv[1:] or ["training", "cores"], sorted(os.sched_getaffinity(0))
    print("| loader | cores | images/s |\n| --- | --- | --- |")
    if "training" in tables:
        for name, make in (LOADERS | MORE_LOADERS).items():
            row(f"training, {name}", make, trainer, cores)
    if "cores" in tables:
        for name, make in LOADERS.items():
            for power in range(1, len(cores).bit_length()):
                row(f"delivery, {name}", make, receiver, cores[: 2**power])


if __name__ == "__main__":
    main()
