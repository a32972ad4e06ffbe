"""What the trainers' jobs share. A job runs in one process, or under torchrun."""

import os

import numpy as np
from support import noise, numbers_spec

from batchwright import registry

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
STEPS = 4


def training(steps=STEPS, **more):
    """A shuffled pipeline, whose last batch is smaller on one rank."""
    spec = numbers_spec(3 * steps * WORLD - 1, sampler="random", batch_size=3, **more)
    return registry.build(spec, rank=RANK, world_size=WORLD)


def evaluation(**more):
    return registry.build(numbers_spec(25, batch_size=4, **more))


def rows(batches):
    return [batch["id"].tolist() for batch in batches]


def plain_loop(epochs, steps=STEPS):
    pipeline = training(steps)
    return [batch for _ in range(epochs) for batch in rows(pipeline)]


def pictures_with_boxes(count, transforms, **more):
    """Picture `n` has `n % 3` boxes of the class `n`."""
    dataset = [
        {
            "image": noise(20, 30, seed=number),
            "image_id": number,
            "boxes": np.tile([2, 4, 22, 14], (number % 3, 1)),
            "labels": np.full(number % 3, number),
        }
        for number in range(count)
    ]
    spec = {"boxes": {"boxes": {"with": ["labels"]}}, "transforms": transforms, "batch_size": 3}
    return registry.build(spec | more, dataset=dataset, rank=RANK, world_size=WORLD)
