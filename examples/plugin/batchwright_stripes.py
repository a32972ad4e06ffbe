"""One component of each kind, and a file format that `init` and `check` recognise."""

import json
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

import batchwright as bw


class Stripes:
    classes = ("upright", "level")

    def __init__(self, count: int, side: int) -> None:
        self.labels, self.side = np.arange(count) % 2, side

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> bw.Sample:
        wave = (np.arange(self.side) * (20 + index) % 256).astype(np.uint8)
        image = np.tile(wave, (self.side, 1))
        label = int(self.labels[index])
        return {"image": (image.T if label else image)[..., None], "label": label}


@bw.dataset
def stripes(*, count: PositiveInt = 64, side: PositiveInt = 16) -> Stripes:
    """Upright and level stripes."""
    return Stripes(count, side)


@bw.dataset
def swatch_book(*, path: bw.Location) -> bw.Table:
    """A `.swatches` file, which is JSON that maps each picture beside it to its class."""
    book = json.loads(bw.storage.read_text(path))
    files = bw.Texts.of(book, f"{bw.storage.parent(path)}/")
    return bw.Table({"path": files, "label": list(book.values())})


@bw.transform(pure=True, needs="pixels")
def solarize(
    sample: bw.Sample, *, threshold: Annotated[int, Field(ge=0, le=255)] = 128
) -> bw.Sample:
    """Invert every pixel at or above the threshold."""
    image = sample["image"]
    return {**sample, "image": np.where(image < threshold, image, 255 - image)}


@bw.sampler
def class_by_class(size: int, labels: np.ndarray, *, rng: np.random.Generator) -> np.ndarray:
    """Visit one class after another, shuffled within each."""
    return np.lexsort((rng.random(size), labels))


@bw.collate(pure=True)
def flatten(samples: list[bw.Sample]) -> bw.Batch:
    """Give each image as one row, for a linear model."""
    batch = bw.stack(samples)
    return {"x": batch["image"].flatten(1), "y": batch["label"]}


@bw.hookimpl
def batchwright_components() -> list[bw.Component]:
    return [stripes, swatch_book, solarize, class_by_class, flatten]


@bw.hookimpl
def batchwright_recognise(download: bw.Download) -> bw.Guess | None:
    guess = bw.Guess("a swatch book")
    for file in download.files(".swatches"):
        split = bw.split_of(file) or "train"
        guess.datasets[split] = {"type": "swatch_book", "path": download.location(file)}
        guess.notes.append(f"{split}: {file} names the pictures and their classes.")
    return guess if guess.datasets else None
