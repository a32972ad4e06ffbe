"""Images with masks and with larger images, beside Albumentations with all of them in memory."""

import os
from functools import partial
from pathlib import Path

import inputs
import numpy as np
import torch
from harness import Case, Peer, rate
from PIL import Image
from rivals import MEAN, STD
from torch.utils.data import DataLoader, Dataset

from batchwright import registry

SPECS = Path(__file__).parent.parent / "examples/fields"
COUNT, BATCH, FACTOR, PATCH = 256, 16, 4, 48

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")


def _photographs(size):
    files = sorted(inputs.photos(1).glob("*/*"))
    for number in range(COUNT):
        yield number, Image.open(files[number % len(files)]).convert("RGB").resize(size)


@inputs.made_once
def masked_photos(folder):
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for number, image in _photographs((800, 600)):
        image.save(folder / f"images/{number}.jpg", quality=90)
        regions = image.reduce(20).convert("L").resize(image.size).point(lambda it: it // 13)
        regions.save(folder / f"masks/{number}.png")


@inputs.made_once
def photos_at_two_sizes(folder):
    for name in ("small", "large"):
        (folder / name).mkdir()
    for number, image in _photographs((1020, 680)):
        image.save(folder / f"large/{number}.png", compress_level=1)
        image.reduce(FACTOR).save(folder / f"small/{number}x4.png", compress_level=1)


def our_segmentation(root, is_scaled):
    crop = (
        {"type": "random_resized_crop", "scale": [0.5, 1]} if is_scaled else {"type": "random_crop"}
    )
    spec = {
        "dataset": {
            "type": "segmentation_folder",
            "root": root / "images",
            "mask_root": root / "masks",
        },
        "transforms": [
            "load_images",
            {"type": "load_images", "source": "mask_path", "field": "mask", "mode": "index"},
            crop | {"size": 512},
            "random_flip",
            "to_tensor",
            {"type": "normalize", "mean": MEAN, "std": STD},
        ],
        "sampler": "random",
        "batch_size": BATCH,
    }
    return registry.build(spec)


def our_patches(root):
    spec = registry.validate(SPECS / "super_resolution.yaml").spec.model_dump()
    spec["dataset"] |= {"root": root / "small", "mask_root": root / "large"}
    return registry.build(spec)


class InMemory(Dataset):
    def __init__(self, first, second, transform):
        def read(folder):
            files = sorted(folder.iterdir(), key=lambda it: int(it.stem.removesuffix("x4")))
            return [np.array(Image.open(file)) for file in files]

        self.pairs, self.transform = list(zip(read(first), read(second), strict=True)), transform

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        return self.transform(*self.pairs[index])


def _on_two_workers(dataset):
    import cv2

    cv2.setNumThreads(0)
    return DataLoader(dataset, BATCH, shuffle=True, num_workers=2, persistent_workers=True)


def their_segmentation(root, is_scaled):
    import albumentations as A

    crop = A.RandomResizedCrop((512, 512), (0.5, 1)) if is_scaled else A.RandomCrop(512, 512)
    compose = A.Compose([crop, A.HorizontalFlip(), A.Normalize(MEAN, STD), A.ToTensorV2()])

    def transform(image, mask):
        result = compose(image=image, mask=mask)
        return result["image"], result["mask"].long()

    return _on_two_workers(InMemory(root / "images", root / "masks", transform))


def their_patches(root):
    """Albumentations cannot crop two sizes alike, so the patches are sliced by hand."""
    import albumentations as A

    compose = A.Compose(
        [A.D4(), A.ToFloat(), A.ToTensorV2()],
        additional_targets={"target": "image"},
        is_check_shapes=False,
    )

    def transform(small, large):
        top, left = (torch.randint(side - PATCH + 1, ()).item() for side in small.shape[:2])
        image, target = (
            it[top * by : (top + PATCH) * by, left * by : (left + PATCH) * by]
            for it, by in ((small, 1), (large, FACTOR))
        )
        return compose(image=image, target=target)

    return _on_two_workers(InMemory(root / "small", root / "large", transform))


def timed(make, *arguments):
    return rate(make(*arguments), COUNT)


def targets():
    rows = [
        (
            "segmentation, crops of 512",
            our_segmentation,
            their_segmentation,
            6,
            masked_photos(),
            False,
        ),
        (
            "segmentation, scaled to 512",
            our_segmentation,
            their_segmentation,
            6,
            masked_photos(),
            True,
        ),
        ("super-resolution, 48 and 192", our_patches, their_patches, 4, photos_at_two_sizes()),
    ]
    return [
        Case(
            name,
            "images/s",
            partial(timed, ours, *arguments),
            [
                Peer(
                    "Albumentations, in memory",
                    [partial(timed, theirs, *arguments)],
                    "albumentations",
                    target,
                )
            ],
        )
        for name, ours, theirs, target, *arguments in rows
    ]
