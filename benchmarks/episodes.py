"""Few-shot episodes, beside the loader that Prototypical Networks users write."""

import os
import time
from collections import deque
from functools import partial

import inputs
import numpy as np
import torch
from harness import Case, Peer, rate
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from batchwright import registry
from batchwright.pipelines.system.machine import Placement

EPISODES = 100
CORES = os.cpu_count()


def spec(n_way, n_support, n_query, **more):
    home = inputs.omniglot()
    return {
        "dataset": {"type": "class_list", "path": home / "train.txt", "root": home / "data"},
        "transforms": [
            {"type": "convert_dict", "key": "class"},
            {"type": "load_images", "mode": "L"},
            {"type": "rotate", "degrees": "from_class"},
            {"type": "scale", "size": [28, 28], "interpolation": "nearest"},
            {"type": "to_tensor", "invert": True},
            {"type": "extract_episode", "n_support": n_support, "n_query": n_query},
        ],
        "sampler": {"type": "episodic", "n_way": n_way, "n_episodes": EPISODES},
        **more,
    }


class Classes(Dataset):
    """Keeps a float tensor per class, and splits it with `randperm` at each visit."""

    def __init__(self, n_support, n_query):
        self.names = (inputs.omniglot() / "train.txt").read_text().split()
        self.n_support, self.n_query, self.loaded = n_support, n_query, {}

    def __len__(self):
        return len(self.names)

    def images(self, index):
        if index not in self.loaded:
            folder, angle = self.names[index].rsplit("/rot", 1)
            files = sorted((inputs.omniglot() / "data" / folder).iterdir())
            small = [Image.open(file).rotate(int(angle)).resize((28, 28)) for file in files]
            self.loaded[index] = torch.stack(
                [1 - torch.from_numpy(np.array(x, np.float32))[None] for x in small]
            )
        return self.loaded[index]

    def __getitem__(self, index):
        images = self.images(index)
        order = torch.randperm(len(images))[: self.n_support + self.n_query]
        return {
            "class": self.names[index],
            "xs": images[order[: self.n_support]],
            "xq": images[order[self.n_support :]],
        }


class Episodes:
    def __init__(self, classes, n_way):
        self.classes, self.n_way = classes, n_way

    def __len__(self):
        return EPISODES

    def __iter__(self):
        return (torch.randperm(self.classes)[: self.n_way].tolist() for _ in range(EPISODES))


def usual_loader(n_way, n_support, n_query, warm=True, threads=1, **options):
    torch.set_num_threads(threads)
    classes = Classes(n_support, n_query)
    for index in range(len(classes) if warm else 0):
        classes.images(index)
    return DataLoader(classes, batch_sampler=Episodes(len(classes), n_way), **options)


def usual(*shape, **options):
    return rate(usual_loader(*shape, **options), EPISODES, warm_epochs=1)


def warm_pipeline(*shape):
    pipeline = registry.build(spec(*shape))
    cache = pipeline.plan.cached
    while not cache.is_complete:
        for _ in pipeline:
            pass
    return pipeline


def ours(*shape, adapt=lambda pipeline: pipeline):
    return rate(adapt(warm_pipeline(*shape)), EPISODES)


def drawn_beforehand(*shape):
    """The limit: only the floats are written and wrapped in tensors."""
    pipeline = warm_pipeline(*shape)
    epochs = (pipeline.runtime.scheduler.schedule(at, 0, Placement()) for at in range(10))
    drawn = [pipeline.plan.prepare(it.job(range(EPISODES)))[0] for it in epochs]
    return rate(drawn, 10 * EPISODES, lambda chunk: deque(pipeline.plan.collate(chunk), 0))


def cold(make):
    started = time.perf_counter()
    for _ in make():
        pass
    return EPISODES / (time.perf_counter() - started)


def build(*shape):
    return registry.build(spec(*shape))


def easyfsl(n_way, n_support, n_query):
    torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None
    from easyfsl.samplers import TaskSampler

    torch.set_num_threads(1)
    classes = Classes(n_support, n_query)

    class Flat(list):
        def get_labels(self):
            return [label for _, label in self]

    data = Flat((image, label) for label in range(len(classes)) for image in classes.images(label))
    sampler = TaskSampler(data, n_way, n_support, n_query, EPISODES)
    return rate(
        DataLoader(data, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn),
        EPISODES,
        warm_epochs=1,
    )


def adapted(method, **options):
    return ours(60, 5, 5, adapt=lambda pipeline: getattr(pipeline, method)(**options))


def through_nodes():
    from torchdata.nodes import Loader

    return ours(60, 5, 5, adapt=lambda pipeline: Loader(pipeline.node()))


def through_reading_service():
    from torchdata.dataloader2 import MultiProcessingReadingService

    return adapted("dataloader2", reading_service=MultiProcessingReadingService(2))


def small_through_workers():
    return ours(5, 1, 15, adapt=lambda pipeline: pipeline.dataloader(**WORKERS))


def features():
    """As many as a backbone gives for miniImageNet's test split: [classes, examples, 640]."""
    return torch.rand(20, 600, 640, generator=torch.Generator().manual_seed(0))


def feature_pipeline():
    tensors = {"image": features().flatten(0, 1), "label": torch.arange(20).repeat_interleave(600)}
    return registry.build(
        {
            "dataset": {"type": "arrays", "tensors": tensors},
            "transforms": [{"type": "extract_episode", "n_support": 5, "n_query": 15}],
            "sampler": {"type": "episodic", "n_way": 5, "n_episodes": EPISODES},
        }
    )


class ByHand:
    """Episodes from one index into the tensor. The labels never change, so they are made once."""

    def __init__(self, draw):
        torch.set_num_threads(1)
        self.features, self.draw = features(), draw

    def __iter__(self):
        labels = torch.arange(5)[:, None].expand(5, 20)
        for _ in range(EPISODES):
            chosen = self.features[torch.randperm(20)[:5, None], self.draw()]
            yield chosen[:, :5], labels[:, :5], chosen[:, 5:], labels[:, 5:]


def by_randperm():
    return torch.stack([torch.randperm(600)[:20] for _ in range(5)])


def by_topk():
    return torch.rand(5, 600).topk(20).indices


def measured(make, *arguments, episodes=EPISODES, warm_epochs=2):
    return rate(make(*arguments), episodes, warm_epochs=warm_epochs)


PHOTO_EPISODES = 20


def photo_folder():
    return inputs.resized(2000, 50, 500, 375, "jpg")


def photo_pipeline():
    pipeline = registry.build(
        {
            "dataset": {"type": "image_folder", "root": photo_folder()},
            "transforms": [
                "load_images",
                {"type": "scale", "size": [84, 84]},
                "to_tensor",
                {"type": "normalize", "mean": 0.5, "std": 0.5},
                {"type": "extract_episode", "protocol": "meta_dataset"},
            ],
            "sampler": {"type": "episodic", "n_way": [5, 50], "n_episodes": PHOTO_EPISODES},
            "collate": "flat_episode",
        }
    )
    while not pipeline.plan.cached.is_complete:
        for _ in pipeline:
            pass
    return pipeline


class PhotoEpisodes(Dataset):
    """Meta-Dataset's rules over an `ImageFolder`. With `keep`, resized images stay in memory."""

    def __init__(self, keep):
        from torchvision import datasets, transforms

        self.folder = datasets.ImageFolder(photo_folder(), transforms.Resize((84, 84)))
        self.finish = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
        labels = np.array(self.folder.targets)
        self.members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
        self.images = list(self.folder) if keep else self.folder

    def __len__(self):
        return PHOTO_EPISODES

    def __getitem__(self, _):
        rng = np.random.default_rng(torch.randint(2**62, ()).item())
        way = rng.integers(5, min(50, len(self.members)) + 1)
        classes = [rng.permutation(self.members[at]) for at in rng.permutation(50)[:way]]
        sizes = np.array([len(rows) for rows in classes])
        queries = min(10, sizes.min() // 2)
        total = min(500, np.floor(rng.random() * np.minimum(100, sizes - queries) + 1).sum())
        weights = sizes * np.exp(rng.uniform(np.log(0.5), np.log(2), way))
        shots = np.minimum(weights / weights.sum() * (total - way) + 1, sizes - queries).astype(int)
        support = [rows[queries:][:count] for rows, count in zip(classes, shots, strict=True)]
        return *self.stacked(support), *self.stacked([rows[:queries] for rows in classes])

    def stacked(self, classes):
        images = [self.finish(self.images[row][0]) for rows in classes for row in rows]
        labels = [label for label, rows in enumerate(classes) for _ in rows]
        return torch.stack(images), torch.tensor(labels)


def photo_loader(keep, workers):
    torch.set_num_threads(1)
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    return DataLoader(PhotoEpisodes(keep), batch_size=None, **options)


def _photo_peer(name, keep, worker_counts, target=None):
    measure = partial(measured, photo_loader, keep, episodes=PHOTO_EPISODES, warm_epochs=int(keep))
    return Peer(name, [partial(measure, workers) for workers in worker_counts], target=target)


WORKERS = {"num_workers": 2, "persistent_workers": True}


def _warm(shape, target=None, *others):
    peer = Peer(
        "the usual loader",
        [partial(usual, *shape), partial(usual, *shape, threads=2)],
        target=target,
    )
    return Case(
        f"Omniglot {shape[0]}-way {shape[1]}+{shape[2]}",
        "episodes/s",
        partial(ours, *shape),
        [peer, *others, Peer("its own collate alone", [partial(drawn_beforehand, *shape)])],
    )


def targets():
    inputs.omniglot()
    photo_folder()
    by_hand = [partial(measured, ByHand, draw) for draw in (by_randperm, by_topk)]
    first = Peer(
        "the usual loader", [partial(cold, partial(usual_loader, 60, 5, 5, warm=False))], target=5
    )
    return [
        _warm((60, 5, 5), 20, Peer("EasyFSL", [partial(easyfsl, 60, 5, 5)], "easyfsl")),
        _warm((10, 5, 15), 11),
        _warm((5, 1, 15), 9),
        Case(
            "build + first 100 episodes, 60-way",
            "episodes/s",
            partial(cold, partial(build, 60, 5, 5)),
            [first],
        ),
        Case(
            "5-way 5+15 over 640 features",
            "episodes/s",
            partial(measured, feature_pipeline),
            [Peer("indexing a tensor by hand", by_hand, target=2)],
        ),
        Case(
            "Meta-Dataset-style episodes of photographs, cached",
            "episodes/s",
            partial(measured, photo_pipeline, episodes=PHOTO_EPISODES),
            [
                _photo_peer("a torchvision loader", False, [CORES], target=10),
                _photo_peer("the same, with resized images in memory", True, [0, CORES]),
            ],
        ),
    ]


def adapters():
    from importlib.util import find_spec

    inline = Peer("the usual loader", [partial(usual, 60, 5, 5)])
    forked = Peer("the usual loader, 2 workers", [partial(usual, 60, 5, 5, **WORKERS)])
    small = Peer(forked.name, [partial(usual, 5, 1, 15, **WORKERS)])
    ways = [
        ("60-way, datapipe()", partial(adapted, "datapipe"), inline),
        ("60-way, dataloader()", partial(adapted, "dataloader"), inline),
        ("60-way, dataloader(num_workers=2)", partial(adapted, "dataloader", **WORKERS), forked),
        ("5-way, dataloader(num_workers=2)", small_through_workers, small),
        ("60-way, node()", through_nodes, inline),
    ]
    if find_spec("torchdata.dataloader2"):  # No torchdata has both.
        ways = [
            ("60-way, dataloader2()", partial(adapted, "dataloader2"), inline),
            ("60-way, dataloader2(), 2 workers", through_reading_service, forked),
        ]
    return [Case(name, "episodes/s", contender, [peer]) for name, contender, peer in ways]


def variety():
    return [_warm((23, 3, 7))]
