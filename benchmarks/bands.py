"""Crops of 16-bit images, beside Albumentations with its images already in memory."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import Case, Peer, rate
from torch.utils.data import DataLoader, Dataset

from batchwright import registry

COUNT, SIDE, CROP, BATCH, WHITE = 128, 384, 224, 16, 4095


def scenes(bands):
    """Each case has the same levels. No stage's time depends on them."""
    rng = np.random.default_rng(0)
    return rng.integers(WHITE + 1, size=(COUNT, SIDE, SIDE, bands), dtype=np.uint16)


def ours(bands, crop, measure=rate):
    import tifffile

    with tempfile.TemporaryDirectory() as root:
        (folder := Path(root, "scenes")).mkdir()
        for at, scene in enumerate(scenes(bands)):
            layout = {"planarconfig": "contig"} if bands > 1 else {}
            tifffile.imwrite(folder / f"{at}.tif", scene.squeeze(), photometric=1, **layout)
        spec = {
            "dataset": {"type": "image_folder", "root": root},
            "transforms": [
                {"type": "load_images", "mode": "raw"},
                {"type": crop, "size": CROP},
                "random_flip",
                "random_quarter_turn",
                {"type": "to_tensor", "range": [0, WHITE]},
                {"type": "normalize", "mean": [0.4] * bands, "std": [0.2] * bands},
            ],
            "sampler": "random",
            "batch_size": BATCH,
        }
        with registry.build(spec) as pipeline:
            return measure(pipeline, COUNT)


class InMemory(Dataset):
    def __init__(self, images, transform):
        self.images, self.transform = images, transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, at):
        return self.transform(image=self.images[at])["image"], 0


def albumentations(bands, crop, measure=rate):
    import albumentations as A
    import cv2
    from albumentations.pytorch import ToTensorV2

    cv2.setNumThreads(0)
    transform = A.Compose(
        [
            A.RandomCrop(CROP, CROP) if crop == "random_crop" else A.RandomResizedCrop((CROP,) * 2),
            A.HorizontalFlip(),
            A.RandomRotate90(),
            A.Normalize([0.4] * bands, [0.2] * bands, max_pixel_value=WHITE),
            ToTensorV2(),
        ]
    )
    images = InMemory(scenes(bands), transform)
    loader = DataLoader(images, BATCH, shuffle=True, num_workers=2, persistent_workers=True)
    return measure(loader, COUNT)


def targets():
    rows = [(13, "random_crop", 3), (4, "random_crop", 3), (1, "random_crop", 3)]
    return [
        Case(
            f"16 bits, {bands} band(s), `{crop}`",
            "images/s",
            partial(ours, bands, crop),
            [
                Peer(
                    "Albumentations, 2 workers, in memory",
                    [partial(albumentations, bands, crop)],
                    "albumentations",
                    target,
                )
            ],
        )
        for bands, crop, target in [*rows, (13, "random_resized_crop", None)]
    ]
