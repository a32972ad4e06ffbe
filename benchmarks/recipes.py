"""Published training recipes, from the specs in examples/recipes, beside their fastest peers."""

import os
from functools import partial
from pathlib import Path

import inputs
import numpy as np
import rivals
import torch
from harness import Case, Peer, rate
from PIL import Image
from rivals import MEAN, STD
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import InterpolationMode, v2

from batchwright import registry

SPECS = Path(__file__).parent.parent / "examples/recipes"
COPIES = 4

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")


def spec_of(recipe, root):
    spec = registry.validate(SPECS / f"{recipe}.yaml").spec.model_dump()
    spec["dataset"]["root"] = root
    spec["sampler"] = "random"  # Copies of one file would share a decode, which no peer's do.
    return spec


def ours(recipe, root, batch_size=64, size=None, **more):
    spec = spec_of(recipe, root)
    if size:
        spec["transforms"][1]["size"] = size
    pipeline = registry.build(spec | {"batch_size": batch_size} | more)
    return rate(pipeline, pipeline.state_dict()["samples"])


def under_dataloader(root, make_transform, batch_size=64, load=None, step=None):
    data = ImageFolder(root, make_transform(), **({"loader": load} if load else {}))
    loader = DataLoader(data, batch_size, shuffle=True, num_workers=2, persistent_workers=True)
    return rate(loader, len(data), step, warm_epochs=1)


def as_a_stage(root, make_transform, **more):
    spec = {
        "dataset": {"type": "image_folder", "root": root},
        "transforms": ["load_images", make_transform()],
        "sampler": "random",
        "batch_size": 64,
    }
    pipeline = registry.build(spec | more)
    return rate(pipeline, pipeline.state_dict()["samples"], warm_epochs=1)


def timm_options(size):
    return {
        "input_size": (3, size, size),
        "is_training": True,
        "auto_augment": "rand-m9-mstd0.5-inc1",
        "interpolation": "bicubic",
        "re_prob": 0.25,
        "re_mode": "pixel",
    }


def timm_transform(size=224):
    from timm.data import create_transform

    return create_transform(**timm_options(size))


def timm_loader(root, prefetcher, batch_size=64, size=224):
    """With its prefetcher, workers mix and send uint8, and the main process makes the floats."""
    from timm.data import FastCollateMixup, Mixup, create_loader

    data = ImageFolder(root)
    mixup = (FastCollateMixup if prefetcher else Mixup)(0.8, 1.0, num_classes=len(data.classes))
    loader = create_loader(
        data,
        batch_size=batch_size,
        num_workers=2,
        use_prefetcher=prefetcher,
        device=torch.device("cpu"),
        collate_fn=mixup if prefetcher else None,
        **timm_options(size),
    )
    step = None if prefetcher else lambda batch: mixup(*batch)
    return rate(loader, len(loader) * batch_size, step, warm_epochs=1)


def _floats():
    return [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, True)]


def trivial_augment(size=224):
    augment = v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR)
    crop = [v2.RandomResizedCrop(size), v2.RandomHorizontalFlip()]
    return v2.Compose([*crop, augment, *_floats(), v2.RandomErasing(0.1, inplace=True)])


def _albumentations_view(size, scale, bicubic, jitter, blur, solarize=0.0):
    import albumentations as A
    import cv2
    from albumentations.pytorch import ToTensorV2

    cv2.setNumThreads(0)
    interpolation = cv2.INTER_CUBIC if bicubic else cv2.INTER_LINEAR
    return A.Compose(
        [
            A.RandomResizedCrop((size, size), scale, interpolation=interpolation),
            A.HorizontalFlip(),
            A.ColorJitter(*jitter, p=0.8),
            A.ToGray(p=0.2),
            A.GaussianBlur(sigma_limit=(0.1, 2.0), p=blur),
            A.Solarize(p=solarize),
            A.Normalize(MEAN, STD),
            ToTensorV2(),
        ]
    )


def simclr_view():
    return _albumentations_view(224, (0.08, 1), False, (0.8, 0.8, 0.8, 0.2), 0.5)


def _views(views):
    return lambda image: [view(image=image)["image"] for view in views]


def simclr():
    return _views([simclr_view()] * 2)


def simclr_single():
    view = simclr_view()
    return lambda image: view(image=image)["image"]


def dino():
    view = partial(_albumentations_view, bicubic=True, jitter=(0.4, 0.4, 0.2, 0.1))
    large = [view(224, (0.4, 1), blur=1), view(224, (0.4, 1), blur=0.1, solarize=0.2)]
    return _views([*large, *[view(96, (0.05, 0.4), blur=0.5)] * 8])


def _array(path):
    import simplejpeg

    if path.endswith(".jpg"):
        return simplejpeg.decode_jpeg(Path(path).read_bytes())
    return np.asarray(Image.open(path))


def _timm(root, target=None, **options):
    settings = [partial(timm_loader, root, it, **options) for it in (True, False)]
    return Peer("timm, 2 workers", settings, "timm", target)


def _torchvision(root, target=None, size=224, batch_size=64):
    loads = (None, partial(decode_image, mode=ImageReadMode.RGB))
    make = partial(trivial_augment, size)
    settings = [partial(under_dataloader, root, make, batch_size, load) for load in loads]
    return Peer("torchvision v2, 2 workers", settings, None, target)


def _albumentations(root, make, target=None, batch_size=64):
    settings = [partial(under_dataloader, root, make, batch_size, _array)]
    return Peer("Albumentations, 2 workers", settings, "albumentations", target)


def _dali(policy, target):
    settings = [partial(rivals.dali, COPIES, 64, 2, policy)]
    return Peer("DALI on the CPU", settings, "nvidia.dali", target)


def targets():
    root = inputs.photos(COPIES)
    rows = {
        "deit": ("DeiT", (8, 3), lambda goal: [_timm(root, goal), _dali("rand", goal)]),
        "trivial_augment": (
            "TrivialAugment",
            (10, 2.5),
            lambda goal: [_torchvision(root, goal), _dali("trivial", goal)],
        ),
        "simclr": ("SimCLR", (4, 2), lambda goal: [_albumentations(root, simclr, goal)]),
        "dino": ("DINO", (4, 2), lambda goal: [_albumentations(root, dino, goal)]),
    }
    return [
        Case(f"{name}, {label}", "images/s", partial(ours, recipe, root, cache=cache), peers(goal))
        for recipe, (name, goals, peers) in rows.items()
        for (label, cache), goal in zip(inputs.CACHING.items(), goals, strict=True)
    ]


def callables():
    """The same callable as a stage, and under DataLoader with ImageFolder's usual decoding."""
    root = inputs.photos(COPIES)
    rows = [
        ("timm's `create_transform`", timm_transform, timm_transform, None),
        ("a torchvision `Compose`", trivial_augment, trivial_augment, None),
        ("an Albumentations `Compose`", simclr_view, simclr_single, _array),
    ]
    return [
        Case(
            f"{name}, {label}",
            "images/s",
            partial(as_a_stage, root, make, cache=cache),
            [Peer("DataLoader, 2 workers", [partial(under_dataloader, root, theirs, 64, load)])],
        )
        for name, make, theirs, load in rows
        for label, cache in inputs.CACHING.items()
    ]


def variety():
    photos, small = inputs.photos(2), inputs.resized(2000, 20, 84, 84, "jpg")
    pngs = inputs.resized(600, 6, 200, 150, "png")
    large, tiny = {"size": 384, "batch_size": 10}, {"size": 32, "batch_size": 250}
    return [
        Case(name, "images/s", partial(ours, recipe, root, **options), [peer(root, **options)])
        for name, recipe, root, options, peer in [
            ("DeiT at 384, batches of 10", "deit", photos, large, _timm),
            ("DeiT at 32, batches of 250", "deit", small, tiny, _timm),
            ("TrivialAugment at 32, batches of 250", "trivial_augment", small, tiny, _torchvision),
            (
                "SimCLR on small PNGs, batches of 7",
                "simclr",
                pngs,
                {"batch_size": 7},
                partial(_albumentations, make=simclr),
            ),
        ]
    ]
