"""Specs and pure stages for the cache's tests."""

from pathlib import Path

import numpy as np
import torch
from support import AUGMENT, folder_spec

import batchwright as bw
from batchwright import registry

VALUES = {
    "floats": lambda n: np.full((3, 4), n / 7, np.float32),
    "tokens": lambda n: np.arange(n % 5),
    "big-endian": lambda n: np.arange(6, dtype=">i2").reshape(2, 3).T * n,
    "no axes": lambda n: np.array(n / 3),
    "scalar": lambda n: np.float16(n),
    "tensor": lambda n: torch.full((2, n % 3), n / 7),
    "bfloat16": lambda n: torch.tensor(n / 7, dtype=torch.bfloat16),
    "booleans": lambda n: torch.arange(4) > n,
    "list": lambda n: list(range(n % 4)),
    "text": lambda n: "é" * n,
    "mixed": lambda n: np.zeros(2, np.float32 if n % 5 else np.int8),
    "tuple": lambda n: (n, n),
}


@bw.transform(pure=True, version=1)
def featurise(sample, *, kind: str):
    return {"feature": VALUES[kind](sample["id"]), "id": sample["id"]}


@bw.transform(pure=True, version=1, whole_batch=True)
def embed(batch, *, library: str):
    table = np.asarray(batch["id"])[:, None] / np.arange(1, 4)
    return {**batch, "feature": torch.from_numpy(table) if library == "torch" else table}


@bw.transform(pure=True, version=1)
def whiten(sample):
    return {**sample, "image": sample["image"] - sample["image"].mean()}


@bw.transform(pure=True, version=1)
def name_mask(sample):
    return {**sample, "mask_path": sample["path"].replace("/images/", "/masks/")}


@bw.transform(pure=True, version=1, reads=["other"])
def sum_other(sample):
    return {**sample, "sum": np.array(sum(Path(sample["other"]).read_bytes()))}


@bw.transform(pure=True, version=1)
def add(sample, *, amount):
    number = amount() if callable(amount) else np.asarray(amount).sum()
    return {**sample, "image": sample["image"] + np.uint8(number)}


@bw.collate(whole_batch=True, pure=True)
def as_given(batch):
    return batch


@bw.transform(whole_batch=True)
def note_kinds(batch, *, rng):
    kinds = " ".join(f"{field}:{type(column).__name__}" for field, column in batch.items())
    return {**batch, "kinds": [kinds] * len(batch["label"])}


ALL = [value for value in list(globals().values()) if isinstance(value, bw.Component)]


def inline(spec):
    return registry.build(spec | {"loader": {"workers": 0}})


def is_complete(pipeline):
    return pipeline.cache_info().samples == pipeline.num_samples


def on_disk(root, folder, transforms=AUGMENT, **cache):
    return folder_spec(root, transforms, cache={"dir": folder, **cache})
