"""The cache in real jobs: many ranks, a set larger than memory, and one's own dataset."""

import multiprocessing
import os
import tempfile
from functools import partial

import images
import inputs
import numpy as np
from harness import Case, Peer, rate
from PIL import Image
from rivals import MEAN, STD
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import batchwright as bw

RANKS = 8
COPIES, COPIES_FOR_RANKS = 8, 24
AUGMENT = [*images.stages("random", 224)[0], *images.FLOATS]


def build(root=None, dataset=None, **more):
    spec = {"sampler": "random", "batch_size": 64, "transforms": ["convert_dict", *AUGMENT]}
    if root:
        spec["dataset"] = {"type": "image_folder", "root": root}
        spec["transforms"][0] = "load_images"
    return bw.registry.build(spec | more, dataset=dataset)


def decoded_bytes(root):
    return sum(3 * int(np.prod(Image.open(file).size)) for file in root.glob("*/*"))


def one_rank(root, **more):
    pipeline = build(root, **more)
    return rate(pipeline, pipeline.num_samples)


def _launched(root, rank, **more):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS), LOCAL_WORLD_SIZE=str(RANKS))
    return build(root, **more)


def _other_rank(root, rank, more, turns):
    with _launched(root, rank, **more) as pipeline:
        turns.wait()
        for _ in pipeline:
            pass
        turns.wait()
        turns.wait()


def one_of_many(root, **more):
    """All ranks run the first epoch. The others then wait, so that one has the cores to itself."""
    turns = multiprocessing.Barrier(RANKS)
    others = [
        multiprocessing.Process(target=_other_rank, args=(root, rank, more, turns))
        for rank in range(1, RANKS)
    ]
    for process in others:
        process.start()
    pipeline = _launched(root, 0, loader={"workers": len(os.sched_getaffinity(0))}, **more)
    turns.wait()
    samples = sum(len(batch["label"]) for batch in pipeline)
    turns.wait()
    result = rate(pipeline, samples, warm_epochs=1)
    turns.wait()
    for process in others:
        process.join()
    return result


def from_folder(root, share):
    with tempfile.TemporaryDirectory(dir=inputs.SCRATCH) as folder:
        return one_rank(root, cache={"dir": folder, "memory": int(share * decoded_bytes(root))})


def own_dataset(root, **more):
    pipeline = build(dataset=ImageFolder(root), **more)
    return rate(pipeline, pipeline.num_samples)


def by_hand(root):
    steps = [*images.stages("random", 224)[1](transforms), transforms.ToTensor()]
    data = ImageFolder(root, transforms.Compose([*steps, transforms.Normalize(MEAN, STD)]))
    loader = DataLoader(data, 64, shuffle=True, num_workers=2, persistent_workers=True)
    return rate(loader, len(data), warm_epochs=1)


def targets():
    root, larger = inputs.photos(COPIES), inputs.photos(COPIES_FOR_RANKS)
    loader = [partial(by_hand, root)]
    alone = Peer("one rank alone", [partial(one_rank, larger)], target=0.9)
    tenth = {"max_size": decoded_bytes(root) // 10}
    return [
        Case("one rank", "images/s", partial(one_rank, root), [Peer("DataLoader", loader)]),
        Case(f"one of {RANKS} ranks", "images/s", partial(one_of_many, larger), [alone]),
        Case(
            "a folder, with a tenth in memory",
            "images/s",
            partial(from_folder, root, 0.1),
            [
                Peer("all in memory", [partial(one_rank, root)]),
                Peer("a tenth in memory, no folder", [partial(one_rank, root, cache=tenth)]),
            ],
        ),
        Case(
            "one's own Dataset, `cache: {dataset: true}`",
            "images/s",
            partial(own_dataset, root, cache={"dataset": True}),
            [Peer("DataLoader", loader, target=12)],
        ),
    ]
