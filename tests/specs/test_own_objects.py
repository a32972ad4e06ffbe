"""A user's own dataset, stage or collate: its generators are seeded, and nothing is guessed."""

import random
from collections import UserDict
from functools import cache, partial

import albumentations as A
import numpy as np
import pytest
import torch
from PIL import Image
from support import assert_same, bits, epochs, noise, numbers_spec
from torch.utils.data import ConcatDataset, Subset

import batchwright as bw
from batchwright import registry

MODULE_RNG = np.random.default_rng()


def from_module():
    return MODULE_RNG.random()


class Holding:
    def __init__(self, generator, draw):
        self.generator, self.draw = generator, draw

    def __call__(self):
        return float(self.draw(self.generator))


class Slotted:
    __slots__ = ("rng",)

    def __init__(self):
        self.rng = random.Random()

    def __call__(self):
        return self.rng.random()


class OfTheClass:
    rng = np.random.RandomState()

    def __call__(self):
        return self.rng.rand()


def in_a_closure():
    rng = np.random.default_rng()
    return lambda: rng.random()


def from_a_cached_function():
    made_once = cache(np.random.default_rng)
    return lambda: made_once().random()


def with_albumentations():
    compose = A.Compose([A.OneOf([A.RandomCrop(3, 3)], p=1), A.GaussNoise(p=1)])
    return Holding(compose, lambda it: it(image=noise(9, 9))["image"].ravel() @ np.arange(27) ** 5)


DRAWERS = {
    "albumentations": with_albumentations,
    "Random": lambda: Holding(random.Random(), random.Random.random),
    "RandomState": lambda: Holding(np.random.RandomState(), lambda it: it.randn()),
    "Philox": lambda: Holding(np.random.Generator(np.random.Philox()), lambda it: it.random()),
    "torch": lambda: Holding(torch.Generator(), lambda it: torch.rand((), generator=it)),
    "deep": lambda: Holding({"a": [(random.Random(),)]}, lambda it: it["a"][0][0].random()),
    "bound method": lambda: np.random.default_rng().random,
    "partial": lambda: partial(random.Random.random, random.Random()),
    "global variable": lambda: from_module,
    "closure": in_a_closure,
    "cached function": from_a_cached_function,
    "slots": Slotted,
    "class attribute": OfTheClass,
}


class Drawing:
    def __init__(self, **drawers):
        self.drawers = drawers

    def __len__(self):
        return 6

    def __getitem__(self, row):
        return {name: draw() for name, draw in self.drawers.items()}


def every_drawer():
    return Drawing(**{name: make() for name, make in DRAWERS.items()})


def as_dataset(workers):
    data = Subset(ConcatDataset([every_drawer()]), range(6))
    return registry.build({"batch_size": 2, "loader": {"workers": workers}}, dataset=data)


def as_stage(workers):
    data = every_drawer()
    stage = bw.transform(lambda sample, rng: data[0])
    return registry.build(
        numbers_spec(6, batch_size=2, transforms=[stage], loader={"workers": workers})
    )


def as_collate(workers):
    data = every_drawer()
    spec = numbers_spec(6, batch_size=2, collate=lambda samples: bw.stack([data[0], data[1]]))
    return registry.build(spec | {"loader": {"workers": workers}})


@pytest.mark.parametrize("build", [as_dataset, as_stage, as_collate])
def test_held_generators_draw_anew_in_each_epoch_and_alike_in_each_run(build):
    expected = epochs(build(0))
    for name in DRAWERS:
        drawn = torch.cat([batch[name] for epoch in expected for batch in epoch])
        assert len(drawn.unique()) == 12, name
    with build(2) as forked:
        assert_same(epochs(forked), expected)


def test_they_are_put_back_and_the_global_ones_draw_as_they_do_alone():
    own = np.random.default_rng(1)
    with_own = registry.build({}, dataset=Drawing(a=random.random, b=np.random.rand, c=own.random))
    alone = registry.build(
        {}, dataset=Drawing(a=lambda: random.random(), b=lambda: np.random.rand())
    )
    assert bits(alone.batch(3)).items() < bits(with_own.batch(3)).items()
    assert own.random() == np.random.default_rng(1).random()


def test_twins_stay_in_step_and_the_parts_of_one_do_not():
    def flips():
        compose = A.Compose([A.HorizontalFlip(), A.VerticalFlip()], seed=137)
        return Holding(compose, lambda it: it(image=np.uint8([[0, 1], [2, 3]]))["image"][0, 0])

    pipeline = registry.build({"batch_size": 6}, dataset=Drawing(image=flips(), mask=flips()))
    batches = list(pipeline.steps(8))
    assert all(torch.equal(batch["image"], batch["mask"]) for batch in batches)
    assert torch.cat([batch["image"] for batch in batches]).unique().tolist() == [0, 1, 2, 3]


def test_a_transform_that_is_swapped_in_between_epochs_is_seeded():
    data = Drawing(a=random.Random().random)
    pipeline = registry.build({"loader": {"workers": 0}}, dataset=data)
    expected = pipeline.batch(0)
    data.drawers["a"] = random.Random().random
    assert_same(pipeline.batch(0), expected)


def test_every_part_of_a_long_concatenation_is_seeded():
    def drawer():
        return Holding([random.Random(), [[[] for _ in range(30)] for _ in range(20)]], first)

    def first(held):
        return held[0].random()

    def build():
        parts = [Drawing(a=drawer()) for _ in range(70)]
        return registry.build({"batch_size": 6}, dataset=ConcatDataset(parts))

    assert_same(build().batch(68), build().batch(68))


def test_a_long_list_of_records_hides_no_generator():
    def build():
        data = Drawing(a=with_albumentations())
        data.records = [UserDict(row=row) for row in range(30_000)]
        return registry.build({"batch_size": 6}, dataset=data)

    assert_same(build().batch(0), build().batch(0))


@pytest.mark.parametrize("mode", ["1", "P"])
def test_only_what_is_declared_is_a_mask(mode):
    picture = Image.fromarray(np.uint8([[0, 255]])).convert("1").convert(mode)
    if mode == "P":
        picture = Image.fromarray(np.uint8([[0, 1]]))
        picture.putpalette([0, 0, 0, 255, 255, 255])
    first, second, _ = registry.build({}, dataset=[(picture, picture, 1)]).batch(0)
    assert first.max() == second.max() == 255
    named = [dict.fromkeys(["anchor", "positive", "target", "label_map"], picture)]
    assert {it.max().item() for it in registry.build({}, dataset=named).batch(0).values()} == {255}
    stages = [
        {"type": "convert_dict", "keys": ["image", "b"]},
        {"type": "rename", "fields": {"b": "truth"}},
    ]
    spec = {"transforms": stages, "masks": ["truth"]}
    batch = registry.build(spec, dataset=[(picture, picture)]).batch(0)
    assert (batch["image"].max(), batch["truth"].max()) == (255, 1)
