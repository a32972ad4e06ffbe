"""FFCV, TurboLoader and DALI, set up to give normalised, channels-first float32 on the CPU."""

import os
import tarfile

import inputs
import numpy as np
import torch
from harness import rate

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class ArrayPairs:
    def __init__(self):
        with np.load(inputs.small_arrays() / "data.npz") as data:
            self.images, self.labels = data["image"], data["label"]

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.images[index], int(self.labels[index])


@inputs.made_once
def ffcv_file(folder, copies, longest):
    """Raw pixels, or with `longest` JPEGs of quality 90."""
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter
    from torchvision.datasets import ImageFolder

    image = RGBImageField("jpg" if longest else "raw", max_resolution=longest, jpeg_quality=90)
    fields = {"image": image, "label": IntField()}
    source = ImageFolder(inputs.photos(copies)) if copies else ArrayPairs()
    DatasetWriter(str(folder / "data.beton"), fields, num_workers=2).from_indexed_dataset(source)


def ffcv(work, copies, batch_size, workers, normalize_in_torch, longest=None):
    """Its batches are views of buffers that it reuses; they are not copied here."""
    from ffcv import transforms
    from ffcv.fields import decoders
    from ffcv.loader import Loader, OrderOption

    torch.set_num_threads(workers)
    stages = {
        "random": [
            decoders.RandomResizedCropRGBImageDecoder((224, 224)),
            transforms.RandomHorizontalFlip(),
        ],
        "centre": [decoders.CenterCropRGBImageDecoder((224, 224), 224 / 256)],
        "pad": [
            decoders.SimpleRGBImageDecoder(),
            transforms.RandomTranslate(4),
            transforms.RandomHorizontalFlip(),
        ],
    }[work]
    mean, std = np.array(MEAN) * 255, np.array(STD) * 255
    shift, factor = (torch.tensor(x, dtype=torch.float32).view(3, 1, 1) for x in (mean, 1 / std))
    out = {}

    def convert(batch):
        if (size := batch[0].shape) not in out:
            out[size] = torch.empty(size)
        out[size].copy_(batch[0]).sub_(shift).mul_(factor)

    if not normalize_in_torch:
        stages.append(transforms.NormalizeImage(mean, std, np.float32))
    loader = Loader(
        str(ffcv_file(copies, longest) / "data.beton"),
        batch_size,
        num_workers=workers,
        order=OrderOption.RANDOM,
        drop_last=False,
        pipelines={
            "image": [
                *stages,
                transforms.ToTensor(),
                transforms.ToTorchImage(convert_back_int16=False),
            ],
            "label": [decoders.IntDecoder(), transforms.ToTensor()],
        },
    )
    return rate(loader, len(loader.indices), convert if normalize_in_torch else None)


@inputs.made_once
def turboloader_file(folder, copies, side):
    from turboloader import preprocess_to_tbl

    with tarfile.open(folder / "data.tar", "w") as archive:
        for number, file in enumerate(inputs.photos(copies).glob("*/*")):
            archive.add(file, f"{number:06}.jpg")
    preprocess_to_tbl(str(folder / "data.tar"), folder / "data.tbl", side, num_workers=2)
    (folder / "data.tar").unlink()


def turboloader(copies, side):
    """Its file holds squares of one `side`, and it scales them without antialiasing."""
    from turboloader.tbl import TblRawImageLoader

    file = turboloader_file(copies, side) / "data.tbl"
    loader = TblRawImageLoader(file, 64, train_aug=True, hflip_prob=0.5, image_size=224)
    return rate(loader, loader.num_samples)


def dali(copies, batch_size, threads, policy=None):
    """It decodes only the cropped part of each JPEG. Its batches are not copied either.

    With a `policy` it neither erases nor mixes, which the recipes that it is compared with do.
    """
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug.rand_augment import rand_augment
    from nvidia.dali.auto_aug.trivial_augment import trivial_augment_wide

    @pipeline_def(
        batch_size=batch_size, num_threads=threads, device_id=None, enable_conditionals=bool(policy)
    )
    def graph():
        files, labels = fn.readers.file(
            file_root=os.fspath(inputs.photos(copies)), random_shuffle=True
        )
        images = fn.decoders.image_random_crop(
            files,
            device="cpu",
            random_area=[0.08, 1],
            random_aspect_ratio=[3 / 4, 4 / 3],
            num_attempts=10,
        )
        kind = types.INTERP_CUBIC if policy == "rand" else types.INTERP_LINEAR
        images = fn.resize(images, size=[224, 224], antialias=True, interp_type=kind)
        if policy == "rand":  # timm applies each of its two operations half of the time.
            images = rand_augment(images, n=1, m=27, shape=(224, 224))
        elif policy == "trivial":
            images = trivial_augment_wide(images, shape=(224, 224), interp_type=kind)
        return labels, fn.crop_mirror_normalize(
            images,
            mirror=fn.random.coin_flip(),
            mean=[255 * m for m in MEAN],
            std=[255 * s for s in STD],
            dtype=types.FLOAT,
            output_layout="CHW",
        )

    pipeline, steps = graph(), 16
    pipeline.build()
    return rate(range(steps), steps * batch_size, lambda _: pipeline.run())
