"""Components that the tests use, at the top level of a module so that workers can import them."""

import os
import random
import signal
import threading
import time
from typing import Literal

import numpy as np
import torch

import batchwright as bw

calls = []


@bw.transform(pure=True)
def negate(sample):
    return {**sample, "image": 255 - sample["image"]}


@bw.transform(pure=True, releases_gil=True)
def tally(sample):
    calls.append(sample.get("path", sample.get("id")))
    return sample


@bw.transform(pure=True)
def scribble(sample):
    """Changes its input in place."""
    sample["image"][0] //= 2
    return sample


@bw.transform(pure=True)
def relabel_some(sample):
    """Looks like a pure pixel stage on class 0, and changes labels in the others."""
    return {**sample, "image": sample["image"][..., ::-1], "label": sample["label"] * 10}


@bw.transform(releases_gil=True)
def speckle(sample, *, rng):
    return {
        **sample,
        "image": sample["image"] ^ rng.integers(8, size=sample["image"].shape, dtype=np.uint8),
    }


@bw.transform
def roll_dice(sample):
    """Draws from all three global generators."""
    return {**sample, "dice": np.array([random.random(), np.random.rand(), torch.rand(1).item()])}


@bw.transform(pure=True)
def add_mask(sample):
    return {**sample, "mask": sample["image"][..., :1] // 64}


@bw.transform(pure=True)
def add_spectrum(sample):
    """Floats that are worth caching."""
    return {**sample, "spectrum": np.abs(np.fft.rfft(sample["image"][0, :, 0], 8)).astype("f4")}


@bw.transform(nests=True, pure=True, whole_batch=True, releases_gil=True)
def twice(batch, *, rng: bw.Draws, transforms: bw.Nested):
    """A nesting stage as a third party writes it."""
    return transforms(transforms(batch, rng.stream(0)), rng.stream(1))


@bw.transform(per_image=False)
def drop_one(item, *, rng):
    """Sees a whole class."""
    examples = item[bw.EXAMPLES]
    return {**item, bw.EXAMPLES: [examples[at] for at in rng.permutation(len(examples))[1:]]}


@bw.transform(per_image=False, pure=True)
def add_prototype(item):
    return {**item, "prototype": item["xs"].amax(0)}


@bw.transform
def misbehave(sample, *, on: int, how: Literal["raise", "hang", "die", "lock", "interrupt"]):
    if sample["id"] != on:
        return {**sample, "extra": None}
    if how == "hang":
        time.sleep(600)
    elif how == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "interrupt":
        os.kill(os.getpid(), signal.SIGINT)
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(600)
    elif how == "raise":
        raise KeyError("boom")
    return {**sample, "extra": threading.Lock()}


@bw.sampler
def ragged(size, *, rng):
    """Whole batches of 1, 2, 3, 1, ... items."""
    cuts = np.cumsum(np.arange(size) % 3 + 1)
    return (batch.tolist() for batch in np.split(rng.permutation(size), cuts[cuts < size]))


@bw.sampler
def global_shuffle(size):
    return torch.randperm(size)


@bw.collate
def shuffled_list(samples, *, rng):
    return bw.stack([samples[at] for at in rng.permutation(len(samples))])


class Pairs:
    """A dataset as users write them, with augmentation from a global generator."""

    def __init__(self, count=12):
        self.targets = [number % 3 for number in range(count)]

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        return torch.rand(1, 4, 4) + index, self.targets[index], index


ALL = [value for value in list(globals().values()) if isinstance(value, bw.Component)]
