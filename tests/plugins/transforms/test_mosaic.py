import numpy as np
import pytest
from oracle import plain_epoch
from scipy.stats import ks_2samp
from support import assert_same

import batchwright as bw
from batchwright import registry
from batchwright.testing import check

SIZE = 64
MOSAIC = {"type": "mosaic", "size": SIZE, "fill": 0}
BOXES = np.array([[2, 3, 30, 20], [10, 8, 14, 11], [20, 1, 48, 31]], np.float32)
loaded = []


@bw.dataset
def flat_pictures(count: int = 19) -> bw.Table:
    """Picture `n` has the level `n + 1` all over, and so do its labels."""
    levels = np.arange(1, count + 1)
    columns = {
        "level": levels,
        "boxes": np.tile(BOXES, (count, 1, 1)),
        "labels": levels.repeat(3).reshape(-1, 3),
    }
    return bw.Table(columns, followers={"boxes": bw.Boxes(with_=["labels"])})


@bw.transform(pure=True, whole_batch=True, gives="pixels")
def paint(batch, *, broken: int = 0, side: int = 48):
    loaded.extend(batch["level"])
    if broken in batch["level"]:
        raise ValueError("it is broken")
    return {
        **batch,
        "image": [np.full((side * 2 // 3, side, 3), it, "u1") for it in batch["level"]],
    }


registry.register(flat_pictures)


def spec(*stages, count=19, **more):
    return {
        "dataset": {"type": "flat_pictures", "count": count},
        "transforms": list(stages or (paint, MOSAIC)),
        "sampler": "random",
        "batch_size": 8,
        "loader": {"workers": 0},
        "cache": False,
        **more,
    }


def samples(batches):
    return [
        (batch["image"][row].numpy().tobytes(), batch["boxes"][row].tolist())
        for batch in batches
        for row in range(len(batch["image"]))
    ]


def on_a_real_canvas(rng):
    """The boxes by the definition, on a canvas of twice the size."""
    scaled, sides = BOXES * SIZE / 48, np.array([SIZE, SIZE * 32 / 48])
    centre = rng.uniform(SIZE / 2, 3 * SIZE / 2, 2)
    corners = [centre - sides * it for it in ((1, 1), (0, 1), (1, 0), (0, 0))]
    placed = np.concatenate([scaled + np.tile(it, 2) for it in corners]).clip(0, 2 * SIZE)
    whole = (placed - SIZE) * rng.uniform(0.5, 1.5) + np.tile(rng.uniform(0.4, 0.6, 2) * SIZE, 2)
    shown = whole.clip(0, SIZE)
    sides, before = shown[:, 2:] - shown[:, :2], whole[:, 2:] - whole[:, :2]
    return shown[(sides.min(1) > 2) & (sides.prod(1) > 0.1 * before.prod(1))]


def test_its_boxes_have_the_distribution_of_the_definition():
    rng = np.random.default_rng(0)
    theirs = [on_a_real_canvas(rng) for _ in range(1500)]
    ours = [
        it.numpy()
        for it in registry.build(spec(count=250, batch_size=250)).steps(6)
        for it in it["boxes"]
    ]
    for measure in (len, np.sum, lambda it: (it[:, 2:] - it[:, :2]).prod(1).sum()):
        assert (
            ks_2samp([*map(measure, ours)], [*map(measure, theirs)], method="asymp").pvalue > 0.01
        )


def test_it_shows_four_different_pictures_under_their_own_boxes():
    for batch in registry.build(spec(paint, MOSAIC | {"scale": [0.5, 0.5]})):
        for image, level, boxes, labels in zip(
            batch["image"], batch["level"], batch["boxes"], batch["labels"], strict=True
        ):
            assert len(set(image.unique().tolist()) - {0}) == 4
            assert level in image
            for (left, top, right, bottom), label in zip(boxes.round().int(), labels, strict=True):
                assert (image[top:bottom, left:right] == label).all()


def test_partners_depend_only_on_the_position():
    nested = {
        "type": "random_apply",
        "p": 0.7,
        "transforms": [MOSAIC],
        "otherwise": [{"type": "letterbox", "size": SIZE}],
    }
    stages = [paint, {"type": "random_crop", "size": 30}, "random_hsv", nested]
    assert_same(list(registry.build(spec(*stages))), plain := plain_epoch(spec(*stages), 0))
    forked = {"workers": 2, "multiprocessing_context": "fork"}
    for more in ({"batch_size": 1}, {"batch_size": 5, "loader": forked}, {"cache": "auto"}):
        with registry.build(spec(*stages, **more)) as pipeline:
            assert samples(pipeline) == samples(plain)
            assert samples(pipeline) != samples(plain)
    ranks = [registry.build(spec(*stages, batch_size=3), rank=it, world_size=2) for it in (0, 1)]
    assert sorted(samples(ranks[0]) + samples(ranks[1])) == sorted(samples(plain))


def test_partners_come_from_the_same_split():
    splits = {"train": {"where": {"level": [2, 3, 5, 7, 11]}}, "valid": {"where": {"level": 1}}}
    (batch,) = registry.build(spec(splits=splits), split="train")
    assert set(batch["image"].unique().tolist()) == {0, 2, 3, 5, 7, 11}


@pytest.mark.parametrize("side", [48, 1500])
def test_each_picture_is_loaded_once(side):
    pipeline = registry.build(spec({"type": paint, "side": side}, MOSAIC, count=32, batch_size=16))
    loaded.clear()
    list(pipeline)
    assert sorted(loaded) == list(range(1, 33))


@pytest.mark.parametrize("batch_size", [1, 8])
def test_a_broken_partner_is_blamed_and_skipped(batch_size):
    loader = {"workers": 0, "on_error": "skip"}
    stages = {"type": paint, "broken": 6}, MOSAIC
    pipeline = registry.build(spec(*stages, loader=loader, batch_size=batch_size))
    levels = {it for batch in pipeline for it in batch["level"].tolist()}
    assert levels == set(range(1, 20)) - {6}
    assert [it.sample for it in pipeline.skipped] == ["sample 5"]
    with pytest.raises(bw.DataError, match=r"paint failed on sample 5: .*it is broken"):
        list(registry.build(spec(*stages, batch_size=batch_size, sampler="sequential")))


def test_what_it_cannot_do_is_refused():
    late = {"type": "during", "epochs": [5, 9], "transforms": ["random_flip", MOSAIC]}
    with pytest.raises(bw.SpecError, match="Move those in front of during"):
        registry.build(spec(paint, late))
    data = [{"image": np.zeros((9, 9, 3), "u1"), "nose": [[1, 2]], "label": it} for it in (0, 1)]
    with pytest.raises(bw.BatchwrightError, match="one set of the key points 'nose'"):
        registry.build({"keypoints": ["nose"], "transforms": [MOSAIC]}, dataset=data)
    episodes = {"sampler": {"type": "episodic", "n_way": 2}, "transforms": [MOSAIC]}
    with pytest.raises(bw.SpecError, match="would mix an episode's classes"):
        registry.build(episodes, dataset=bw.Table(bw.to_batch(data)))


def test_it_keeps_the_contract():
    check(registry.catalog.find("transform", "mosaic").component, {"size": 20})


def test_deep_images_and_wide_masks_are_tiled_alike():
    levels = np.arange(1000, 1004, dtype=np.uint16)
    data = [
        {"image": np.full((20, 30, 5), it), "mask": np.full((20, 30), int(it))} for it in levels
    ]
    stages = [MOSAIC | {"scale": [0.5, 0.5], "translate": 0.5}]
    whole = {"masks": {"mask": {"fill": -100}}, "transforms": stages, "batch_size": 4}
    batch = registry.build(whole, dataset=data).batch(0)
    image = batch["image"].numpy()[..., 4].astype(int)
    assert set(np.unique(image)) == {0, *levels}
    assert np.array_equal(batch["mask"], np.where(image, image, -100))
