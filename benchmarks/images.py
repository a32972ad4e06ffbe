"""Image classification, beside FFCV, DALI and hand-written torchvision loaders."""

import time
from functools import partial

import inputs
import numpy as np
import rivals
import torch
from harness import Case, Peer, rate
from PIL import Image
from rivals import MEAN, STD
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

import batchwright as bw

COPIES = 8
FLOATS = ["to_tensor", {"type": "normalize", "mean": MEAN, "std": STD}]


def python_loop(count):
    total = 0
    for number in range(count):
        total += number * number
    return total


@bw.transform
def slow_python(sample):
    python_loop(50_000)
    return sample


def _slow(image):
    python_loop(50_000)
    return image


def stages(work, size):
    """The same augmentation for a spec, and for torchvision's module `t`."""
    crop = [{"type": "random_resized_crop", "size": size}, "random_flip"]
    jitter = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4}
    return {
        "random": (crop, lambda t: [t.RandomResizedCrop(size), t.RandomHorizontalFlip()]),
        "centre": (
            [{"type": "scale", "size": size * 8 // 7}, {"type": "center_crop", "size": size}],
            lambda t: [t.Resize(size * 8 // 7), t.CenterCrop(size)],
        ),
        "pad": (
            [{"type": "random_crop", "size": size, "padding": 4}, "random_flip"],
            lambda t: [t.RandomCrop(size, 4), t.RandomHorizontalFlip()],
        ),
        "jitter": (
            [*crop, {"type": "color_jitter", **jitter}],
            lambda t: [
                t.RandomResizedCrop(size),
                t.RandomHorizontalFlip(),
                t.ColorJitter(**jitter),
            ],
        ),
        "slow": (
            [*crop, "slow_python"],
            lambda t: [t.RandomResizedCrop(size), t.RandomHorizontalFlip(), _slow],
        ),
        "adapter": (
            [*crop, {"type": "torchvision", "name": "RandAugment"}],
            lambda t: [t.RandomResizedCrop(size), t.RandomHorizontalFlip(), t.RandAugment()],
        ),
    }[work]


def ours(root, work, size, batch_size, step=None, load="load_images", episode=None, **more):
    bw.registry.register(slow_python)
    dataset = (
        {"type": "image_folder", "root": root}
        if root
        else {"type": "arrays", "path": inputs.small_arrays() / "data.npz"}
    )
    spec = {
        "dataset": dataset,
        "transforms": [*([load] if root else []), *stages(work, size)[0], *FLOATS],
        "sampler": "random",
        "batch_size": batch_size,
    }
    if episode:
        spec["transforms"].append({"type": "extract_episode", "n_support": 5, "n_query": 15})
        spec |= {
            "sampler": {"type": "episodic", "n_way": 5, "n_episodes": episode},
            "batch_size": None,
        }
    pipeline = bw.registry.build(spec | more)
    return rate(
        pipeline, episode or pipeline.state_dict()["samples"], step, warm_epochs=6 if episode else 2
    )


class ArrayDataset(rivals.ArrayPairs):
    def __init__(self, transform):
        super().__init__()
        self.transform = transform

    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


class EpisodeIndices:
    def __init__(self, labels, count):
        self.members, self.count = [np.flatnonzero(np.equal(labels, c)) for c in set(labels)], count

    def __iter__(self):
        rng = np.random.default_rng()
        for _ in range(self.count):
            ways = rng.choice(len(self.members), 5, replace=False)
            yield np.concatenate(
                [rng.choice(self.members[c], 20, replace=False) for c in ways]
            ).tolist()


def torchvision(root, work, size, batch_size, step=None, version=2, episode=None):
    if version == 1 or not root:
        chain = [
            *stages(work, size)[1](transforms),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
        data = (
            ImageFolder(root, transforms.Compose(chain))
            if root
            else ArrayDataset(transforms.Compose(chain))
        )
    else:
        chain = [
            *stages(work, size)[1](v2),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD, inplace=True),
        ]
        data = ImageFolder(
            root, v2.Compose(chain), loader=partial(decode_image, mode=ImageReadMode.RGB)
        )
    batching = (
        {"batch_sampler": EpisodeIndices(data.targets, episode)}
        if episode
        else {"batch_size": batch_size, "shuffle": True}
    )
    loader = DataLoader(data, num_workers=2, persistent_workers=True, **batching)
    return rate(loader, episode or len(data), step, warm_epochs=1)


def _by_hand(*arguments, **options):
    return Peer(
        "torchvision, 2 workers",
        [partial(torchvision, *arguments, version=v, **options) for v in (1, 2)],
    )


def _ffcv(work, copies, batch_size, target):
    settings = [
        partial(rivals.ffcv, work, copies, batch_size, 2, in_torch) for in_torch in (False, True)
    ]
    return Peer("FFCV, raw file", settings, "ffcv", target)


def targets():
    root = inputs.photos(COPIES)
    inputs.small_arrays()
    random = (root, "random", 224, 64)
    centre = (root, "centre", 224, 64)
    small = (None, "pad", 32, 256)
    dali = Peer(
        "DALI on the CPU", [partial(rivals.dali, COPIES, 64, n) for n in (2, 3)], "nvidia.dali", 2
    )
    versions = [
        Peer(f"torchvision v{v}, 2 workers", [partial(torchvision, *random, version=v)])
        for v in (1, 2)
    ]
    arrays = Peer("torchvision, 2 workers", [partial(torchvision, *small)])
    return [
        Case(
            "JPEGs, random crop, cached",
            "images/s",
            partial(ours, *random),
            [_ffcv("random", COPIES, 64, 3.5), *versions],
        ),
        Case(
            "JPEGs, centre crop, cached",
            "images/s",
            partial(ours, *centre),
            [_ffcv("centre", COPIES, 64, 6)],
        ),
        Case(
            "JPEGs, random crop, `cache: false`",
            "images/s",
            partial(ours, *random, cache=False),
            [dali],
        ),
        Case(
            "32x32 arrays, pad-crop + flip",
            "images/s",
            partial(ours, *small),
            [_ffcv("pad", 0, 256, 10), arrays],
        ),
    ]


def busy_trainer(milliseconds, _batch):
    """Holds the GIL for a fixed amount of CPU time."""
    until = time.thread_time() + milliseconds / 1000
    while time.thread_time() < until:
        python_loop(200)


def variety():
    few, many = inputs.photos(2), inputs.photos(COPIES)
    pngs, odd = inputs.resized(600, 6, 200, 150, "png"), inputs.resized(700, 7, 331, 417, "jpg")
    camera = inputs.resized(32, 2, 4000, 3000, "jpg")
    thumbnails = inputs.resized(2000, 20, 84, 84, "jpg")
    reduced = {"type": "load_images", "reduce_to": 448}
    rows = [
        (
            "JPEGs, set ten times the cache",
            (many, "random", 224, 64),
            {"cache": {"max_size": "110MB"}},
        ),
        ("JPEGs, batches of 2", (few, "random", 224, 2), {}),
        ("JPEGs, batches of 500", (many, "random", 224, 500), {}),
        ("331x417 JPEGs to 157, batches of 37", (odd, "centre", 157, 37), {}),
        ("PNGs", (pngs, "random", 128, 32), {}),
        ("PNGs, `cache: false`", (pngs, "random", 128, 32), {"cache": False}),
        ("12 MP JPEGs, `cache: false`", (camera, "random", 224, 4), {"cache": False}),
        (
            "12 MP JPEGs, `cache: false`, `reduce_to: 448`",
            (camera, "random", 224, 4),
            {"cache": False, "load": reduced},
        ),
        ("a slow pure-Python stage", (few, "slow", 224, 32), {}),
        ("RandAugment through the adapter", (few, "adapter", 224, 32), {}),
    ]
    cases = [
        Case(name, "images/s", partial(ours, *work, **more), [_by_hand(*work)])
        for name, work, more in rows
    ]
    work = (thumbnails, "jitter", 84, None)
    name = "84 px episodes, crop + jitter, 5-way 5+15"
    return [
        *cases,
        Case(name, "episodes/s", partial(ours, *work, episode=20), [_by_hand(*work, episode=20)]),
    ]


def trainers():
    cases = []
    for milliseconds in (30, 200):
        work = (inputs.photos(4), "random", 224, 64, partial(busy_trainer, milliseconds))
        peer = Peer("torchvision v2, 2 workers", [partial(torchvision, *work)])
        for label, cache in (("cached", "auto"), ("`cache: false`", False)):
            name = f"trainer with {milliseconds} ms of Python a step, {label}"
            cases.append(Case(name, "images/s", partial(ours, *work, cache=cache), [peer]))
    return cases
