import random

import numpy as np
import pytest
import torch
from support import assert_same

from batchwright import DataError, registry
from batchwright.specs.randomness import borrowed_globals, sample_keys, seed_globals

SIZE = 40


class Drawing:
    def __init__(self, draw, rows):
        self.draw, self.rows, self.reads = draw, rows, 0

    def __len__(self):
        return SIZE

    def __getitem__(self, row):
        self.reads += 1
        return torch.rand(()), self.draw() if row in self.rows else 0.0


def peeking():
    state, value = np.random.get_state(), np.random.rand()
    np.random.set_state(state)
    return value


def fully_seeded(dataset):
    keys = sample_keys(0, 0, "dataset", np.arange(SIZE), np.zeros(SIZE, np.int64))
    with borrowed_globals():
        for row, key in enumerate(keys.tolist()):
            seed_globals(key)
            yield tuple(map(float, dataset[row]))


def delivered(dataset, **loader):
    with registry.build({"batch_size": 4, "loader": loader}, dataset=dataset) as pipeline:
        return [
            sample
            for one, other in pipeline
            for sample in zip(one.tolist(), other.tolist(), strict=True)
        ]


@pytest.mark.parametrize("loader", [{"workers": 0}, {"multiprocessing_context": "fork"}])
@pytest.mark.parametrize(
    ("draw", "rows"),
    [
        (random.random, ()),
        (random.random, (21, 30)),
        (np.random.randn, (22, 23, 39)),
        (np.random.rand, range(SIZE)),
        (peeking, range(SIZE)),
    ],
)
def test_a_dataset_draws_as_if_every_generator_were_always_seeded(draw, rows, loader):
    dataset = Drawing(draw, rows)
    assert_same(delivered(dataset, **loader), list(fully_seeded(dataset)))


def test_only_the_seeded_draw_can_fail_a_sample():
    expected = list(fully_seeded(Drawing(random.random, [21])))

    def picky():
        if (value := random.random()) != expected[21][1]:
            raise ValueError("another draw")
        return value

    assert delivered(Drawing(picky, [21]), workers=0) == expected
    with pytest.raises(DataError, match=r"sample 22.*another draw"):
        delivered(Drawing(picky, [22]), workers=0)


@pytest.mark.parametrize(("rows", "again"), [((), 0), ((21, 30), 4)])
def test_at_most_one_job_is_read_again(rows, again):
    dataset = Drawing(random.random, rows)
    pipeline = registry.build({"batch_size": 4, "loader": {"workers": 0}}, dataset=dataset)
    dataset.reads = 0
    list(pipeline), list(pipeline)
    assert dataset.reads == 2 * SIZE + again
