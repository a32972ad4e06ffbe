import random

import numpy as np
import pytest
import torch
from PIL import Image
from support import assert_same, epochs

from batchwright import SpecError, registry

STAGES = ["convert_dict", {"type": "random_resized_crop", "size": 8}, "random_flip", "to_tensor"]


class Pictures(torch.utils.data.Dataset):
    def __init__(self, change=lambda index, pixels: pixels, seed=0):
        self.change, self.seed, self.reads = change, seed, 0
        self.targets = [index % 4 for index in range(40)]

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.reads += 1
        rng = np.random.default_rng([self.seed, index])
        pixels = rng.integers(256, size=(12 + index % 3, 12, 3), dtype=np.uint8)
        return Image.fromarray(self.change(index, pixels)), self.targets[index]


def build(dataset, cache, split=None, **more):
    spec = {"transforms": STAGES, "sampler": "random", "batch_size": 8, "loader": {"workers": 0}}
    return registry.build(spec | {"cache": cache} | more, split=split, dataset=dataset)


EPISODES = {
    "transforms": [*STAGES, {"type": "extract_episode", "n_support": 5, "n_query": 5}],
    "sampler": {"type": "episodic", "n_way": 4, "n_episodes": 2},
    "batch_size": None,
}


@pytest.mark.parametrize(
    "more",
    [
        {},
        EPISODES,
        {"transforms": ["convert_dict", {"type": "scale", "size": [6, 6]}, "random_flip"]},
        {"loader": {"workers": 2}},
        {"loader": {"workers": 2, "multiprocessing_context": "fork"}},
    ],
)
def test_a_dataset_is_read_once_and_the_batches_are_the_same(more):
    with build(dataset := Pictures(), {"dataset": True}, **more) as pipeline:
        first = list(pipeline)
        reads, info = dataset.reads, pipeline.cache_info()
        assert_same([first, list(pipeline)], epochs(build(Pictures(), False, **more)))
        assert (info.samples, dataset.reads) == (40, reads)
        assert pipeline.cache_info().misses == info.misses


def test_it_is_not_cached_unless_the_spec_says_so():
    list(pipeline := build(Pictures(), "auto"))
    assert pipeline.cache_info().samples == 0


@pytest.mark.parametrize(
    "draw", [random.random, np.random.rand, lambda: torch.rand(1), np.random.default_rng(0).random]
)
def test_a_dataset_that_augments_is_refused(draw):
    dataset = Pictures(lambda index, pixels: pixels[::-1] if draw() < 0.2 else pixels)
    with pytest.raises(SpecError, match=r"sample \d+ differed between two reads"):
        build(dataset, {"dataset": True})


def test_samples_without_fields_are_refused_with_the_remedy():
    with pytest.raises(SpecError, match="convert_dict"):
        build([(1.0, 2)] * 8, {"dataset": True}, transforms=[])


def test_a_field_that_cannot_be_kept_is_named():
    with pytest.raises(SpecError, match="'size', which is tuple"):
        build([{"x": 1.0, "size": (4, 4)}] * 8, {"dataset": True}, transforms=[])


def test_a_broken_sample_is_skipped_as_without_the_cache():
    def broken(index, pixels):
        return pixels if index != 13 else 1 / 0

    more = {"loader": {"workers": 0, "on_error": "skip"}}
    got, expected = (
        epochs(build(Pictures(broken), it, **more)) for it in ({"dataset": True}, False)
    )
    assert_same(got, expected)


def test_only_a_named_dataset_is_kept_in_a_folder(tmp_path, caplog):
    def misses(name, seed=0):
        pipeline = build(Pictures(seed=seed), {"dataset": name, "dir": tmp_path})
        assert_same(list(pipeline), list(build(Pictures(seed=seed), False)))
        return pipeline.cache_info().misses

    assert [misses(True), misses(True)] == [40, 40]
    assert "the dataset has no name" in caplog.text
    assert [misses("v1"), misses("v1"), misses("v2"), misses("v1", seed=1)] == [40, 0, 40, 40]
