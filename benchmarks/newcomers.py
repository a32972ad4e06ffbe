"""What a newcomer meets first: a Dataset that does all the work, and a machine with no code yet."""

import os
import tempfile
import time
from functools import partial

import inputs
import recipes
import torch
from harness import Case, Peer, rate
from images import ArrayDataset, stages
from rivals import MEAN, STD
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from batchwright import registry

COPIES = 8


def _chain(work, size):
    floats = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return transforms.Compose([*stages(work, size)[1](transforms), *floats])


def photographs():
    return ImageFolder(inputs.photos(COPIES), _chain("random", 224))


def small_images():
    return ArrayDataset(_chain("pad", 32))


def rows():
    return TensorDataset(torch.randn(50_000, 64), torch.arange(50_000) % 10)


def ours(make_dataset, batch_size, **options):
    dataset, spec = make_dataset(), {"sampler": "random", "batch_size": batch_size}
    pipeline = registry.build(spec | {"loader": options}, dataset=dataset)
    return rate(pipeline, len(dataset), warm_epochs=1)


def under_dataloader(make_dataset, batch_size, **options):
    dataset = make_dataset()
    loader = DataLoader(dataset, batch_size, shuffle=True, num_workers=2, **options)
    return rate(loader, len(dataset), warm_epochs=1)


def first_deit_batch(root):
    """Starts a minute, from `build` to a batch. Numba is not yet imported, and finds no code."""
    with tempfile.TemporaryDirectory() as empty:
        os.environ["NUMBA_CACHE_DIR"], started = empty, time.perf_counter()
        spec = registry.validate(recipes.SPECS / "deit.yaml").spec.model_dump()
        spec["dataset"]["root"] = root
        with registry.build(spec) as pipeline:
            next(iter(pipeline))
            return 60 / (time.perf_counter() - started)


def first_timm_batch(root):
    started = time.perf_counter()
    dataset = ImageFolder(root, recipes.timm_transform())
    next(iter(DataLoader(dataset, 64, shuffle=True, num_workers=2)))
    return 60 / (time.perf_counter() - started)


def _own_dataset(name, *work):
    return [
        Case(
            f"own Dataset: {name}{how}",
            "samples/s",
            partial(ours, *work, persistent_workers=is_kept),
            [
                Peer(
                    f"DataLoader{how}",
                    [partial(under_dataloader, *work, persistent_workers=is_kept)],
                    target=1,
                )
            ],
        )
        for how, is_kept in (("", False), (", persistent workers", True))
    ]


def targets():
    root = inputs.photos(COPIES)
    inputs.small_arrays()
    return [
        *_own_dataset("photographs, cropped to 224", photographs, 64),
        *_own_dataset("32x32 images, padded and cropped", small_images, 256),
        *_own_dataset("rows of 64 floats", rows, 256),
        Case(
            "the first DeiT batch, with nothing compiled",
            "starts/min",
            partial(first_deit_batch, root),
            [Peer("timm, with its import", [partial(first_timm_batch, root)], "timm")],
        ),
    ]
