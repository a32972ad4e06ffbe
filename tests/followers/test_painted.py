"""Paint each box and point into the picture, run stages, and look for the paint."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import plain_epoch
from support import assert_same
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

import batchwright as bw
from batchwright import registry

COUNT, HEIGHT, WIDTH = 4, 60, 84
NEAREST = {"interpolation": "nearest"}
UPRIGHT = [
    {"type": "random_crop", "size": [40, 50], "padding": 12},
    {"type": "center_crop", "size": [50, 100]},
    {"type": "scale", "size": [70, 90], **NEAREST},
    {"type": "scale", "factor": 1.25, **NEAREST},
    {"type": "random_resized_crop", "size": 72, "scale": [0.6, 1], **NEAREST},
    {"type": "pad", "padding": [1, 2, 3, 4], "size": 90, "multiple": 8, "centre": True},
    {"type": "rotate", "degrees": 270},
    {"type": "random_flip", "direction": "vertical"},
    "random_flip",
    "random_quarter_turn",
    {"type": "one_of", "transforms": ["random_quarter_turn", ["random_flip", "random_flip"]]},
    {"type": "scale", "sizes": [64, 75, [70, 90]], "max_size": 100, **NEAREST},
    {"type": "letterbox", "size": 96, "fill": 0, **NEAREST},
    {"type": "random_zoom_out", "scale": [1, 1.5], "p": 0.8},
    {"type": "during", "epochs": [0, 1], "transforms": ["random_flip"]},
]
ASKEW = [
    {"type": "rotate", "degrees": 30},
    {"type": "random_rotation", "degrees": 180},
    {
        "type": "random_affine",
        "degrees": 20,
        "translate": [0.2, 0.2],
        "scale": [1, 1.2],
        "shear": 9,
    },
]
DROPPING = [  # These drop some objects that still show.
    {"type": "random_iou_crop", "scale": [0.7, 1]},
    {"type": "mosaic", "size": 90, "scale": [1, 1.5], "fill": 0, **NEAREST},
]
EVEN = {"type": "center_crop", "size": 80}


def painted():
    """Sample `row` has `row` objects. Each has a level of its own in red, and a green dot."""
    rng, fields = np.random.default_rng(0), {}
    for row in range(COUNT):
        corners = np.column_stack((np.arange(row) * 28 + 2, rng.integers(2, 30, row)))
        boxes = np.hstack((corners, corners + rng.integers(10, 24, (row, 2))))
        image, planes = np.zeros((HEIGHT, WIDTH, 3), "u1"), np.zeros((row, HEIGHT, WIDTH), "u1")
        for at, (left, top, right, bottom) in enumerate(boxes):
            image[top:bottom, left:right, 0] = 3 * row + at
            image[top + 2 : top + 5, left + 2 : left + 5, 1] = 3 * row + at
            planes[at, top:bottom, left:right] = 1
        sample = {
            "image": image,
            "boxes": np.hstack((corners, boxes[:, 2:] - corners)).tolist(),
            "levels": list(range(3 * row, 4 * row)),
            "points": corners[:, None] + 3.5,
            "planes": planes,
            "mask": image[..., :1],
            "target": image.repeat(2, axis=0).repeat(2, axis=1),
        }
        for name, value in sample.items():
            fields.setdefault(name, []).append(value)
    return bw.Table(fields)


registry.register(bw.dataset(painted))


def spec(stages, **more):
    return {
        "dataset": "painted",
        "masks": ["mask", "planes"],
        "paired": ["target"],
        "boxes": {"boxes": {"format": "xywh", "with": ["levels", "planes"]}},
        "keypoints": ["points"],
        "transforms": stages,
        "batch_size": COUNT,
        "loader": {"workers": 0},
        **more,
    }


def extent(paint):
    rows, columns = np.nonzero(paint)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def assert_on_the_paint(batch, is_upright, resamplings=1, keeps_all=True):
    """Each resampling by nearest neighbour may move the paint by part of a pixel."""
    slack = resamplings + 0.01
    for row, image in enumerate(batch["image"].numpy()):
        levels, boxes = batch["levels"][row].tolist(), batch["boxes"][row]
        assert (boxes.dtype, boxes.shape) == (torch.float32, (len(levels), 4))
        assert set(np.unique(image[..., 0])) <= {0, *levels} or not keeps_all
        assert np.array_equal(batch["mask"][row, ..., 0], image[..., 0])
        assert (batch["target"][row, ::2, ::2].numpy() != image).mean() < 0.03
        for at, (level, box) in enumerate(zip(levels, boxes.numpy(), strict=True)):
            paint, dot = image[..., 0] == level, image[..., 1] == level
            assert np.array_equal(batch["planes"][row][at], paint)
            if not paint.any():
                assert not is_upright or (box[2:] - box[:2]).min() < 1.5
                continue
            overhang = (extent(paint) - box) * (-1, -1, 1, 1)
            assert overhang.max() <= slack
            assert overhang.min() >= -slack or not is_upright
            *place, is_visible = batch["points"][row][at, 0].tolist()
            if is_visible:
                assert np.hypot(*(np.argwhere(dot)[:, ::-1] + 0.5 - place).T).min() <= 1
            else:
                assert dot.sum() < 12


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(UPRIGHT + ASKEW), min_size=1, max_size=3),
    st.none() | st.tuples(st.integers(0, 3), st.sampled_from(DROPPING)),
    st.integers(0, 99),
)
def test_coordinates_stay_on_their_paint_and_match_the_plain_loop(stages, dropping, seed):
    if dropping:  # Only one, since two mosaics could show an object twice.
        stages = [*stages[: dropping[0]], dropping[1], *stages[dropping[0] :]]
    whole = spec([*stages, EVEN], seed=seed, sampler="random")
    try:
        (batch,) = registry.build(whole)
    except bw.BatchwrightError as error:
        assert "smaller than" in str(error)  # noqa: PT017  Some chains crop more than is left.
        return
    resamplings = sum("interpolation" in stage or stage in ASKEW for stage in stages)
    assert_on_the_paint(
        batch, not any(it in ASKEW for it in stages), max(resamplings, 1), not dropping
    )
    assert_same([batch], plain_epoch(whole, 0))


@pytest.mark.parametrize(
    "policy", [{"type": "trivial_augment"}, {"type": "rand_augment", "magnitude": 20}]
)
def test_a_policy_moves_them_and_gives_the_pixels_that_it_gives_alone(policy):
    alone = registry.build(
        {"transforms": [policy], "batch_size": COUNT},
        dataset=bw.Table({"image": painted().columns["image"]}),
    )
    for batch, plain in zip(registry.build(spec([policy])).steps(30), alone.steps(30), strict=True):
        assert_same(batch["image"], plain["image"])
        image = batch["target"][:, ::2, ::2].clone()  # A pair gets no new colours.
        assert (image[..., :1] != batch["mask"]).float().mean() < 0.02
        for row, mask in enumerate(batch["mask"][..., 0].numpy()):
            for level, box, point in zip(
                *(batch[it][row] for it in ("levels", "boxes", "points")), strict=True
            ):
                if (paint := mask == level.item()).any():
                    assert ((extent(paint) - box.numpy()) * (-1, -1, 1, 1)).max() <= 1.01
                if (x := point[0, 0]) < WIDTH and (y := point[0, 1]) < HEIGHT and point[0, 2]:
                    assert batch["target"][row, int(2 * y), int(2 * x), 1] == level


@pytest.mark.parametrize(
    ("stage", "theirs"),
    [
        ({"type": "scale", "size": 45}, lambda it: F.resize(it, [45])),
        ({"type": "scale", "size": 80, "max_size": 99}, lambda it: F.resize(it, [80], max_size=99)),
        ({"type": "center_crop", "size": [41, 70]}, lambda it: F.center_crop(it, [41, 70])),
        ({"type": "pad", "padding": [1, 2, 3, 4]}, lambda it: F.pad(it, [1, 2, 3, 4])),
        ({"type": "random_flip", "p": 1}, F.horizontal_flip),
        ({"type": "random_flip", "p": 1, "direction": "vertical"}, F.vertical_flip),
        ({"type": "rotate", "degrees": 12}, lambda it: F.rotate(it, 12)),
        (
            {"type": "random_affine", "degrees": [9, 9], "scale": [0.8, 0.8], "shear": [7, 7]},
            lambda it: F.affine(it, 9, [0, 0], 0.8, [7, 0]),
        ),
    ],
)
def test_boxes_are_torchvisions(stage, theirs):
    before, after = (registry.build(spec(it)).batch(0)["boxes"][3] for it in ([], [stage]))
    boxes = tv_tensors.BoundingBoxes(before, format="XYXY", canvas_size=(HEIGHT, WIDTH))
    assert torch.allclose(after, F.clamp_bounding_boxes(theirs(boxes)), atol=1e-3)


def test_views_have_followers_of_their_own():
    crop = [{"type": "random_crop", "size": 40}]
    views = {"one": {"transforms": crop}, "many": {"transforms": crop, "count": 2}}
    stages = [{"type": "views", "views": views}, {"type": "random_flip", "field": "one"}]
    batch = registry.build(spec(stages)).batch(0)
    names = ["boxes", "levels", "points", "planes", "mask", "target"]
    assert_on_the_paint({"image": batch["one"], **{it: batch[f"one_{it}"] for it in names}}, True)
    for view in range(2):
        parts = {it: batch[f"many_{it}"] for it in names} | {"image": batch["many"]}
        second = {
            name: [each[view] for each in it] if isinstance(it, list) else it[:, view]
            for name, it in parts.items()
        }
        assert_on_the_paint(second, True)


@pytest.mark.parametrize("collate", ["default", "flat_episode"])
def test_the_examples_of_an_episode_keep_theirs(collate):
    names = ["boxes", "levels", "points", "planes", "mask", "target"]
    table = bw.Table({**painted().columns, "label": np.arange(COUNT) % 2})
    picker = {"type": "extract_episode", "n_support": 1, "n_query": 1, "keep": names}
    sampler = {"type": "episodic", "n_way": 2}
    whole = spec([picker, "random_flip"], sampler=sampler, batch_size=None, collate=collate)
    batch = registry.build(whole, dataset=table).batch(0)
    parts = {it: batch[f"{it}_q"] for it in names} | {"image": batch["xq"]}
    if collate == "default":
        parts = {
            k: [each[0] for each in it] if isinstance(it, list) else it[:, 0]
            for k, it in parts.items()
        }
    assert_on_the_paint(parts, True)


@pytest.mark.parametrize("collate", ["default", "flat_episode"])
def test_an_episode_lists_the_points_of_objects_and_stacks_the_others(collate):
    columns = {**painted().columns, "label": np.zeros(COUNT, int), "eyes": [[[1, 2]] * 5] * COUNT}
    picker = {"type": "extract_episode", "n_support": 1, "n_query": 3, "keep": ["points", "eyes"]}
    whole = spec(["random_flip", picker], batch_size=None, collate=collate)
    whole |= {"sampler": {"type": "episodic", "n_way": 1}, "keypoints": ["points", "eyes"]}
    batch = registry.build(whole, dataset=bw.Table(columns)).batch(0)
    points = batch["points_s"] + batch["points_q"]
    points = points[0] + points[1] if collate == "default" else points
    assert sorted(it.shape for it in points) == [(count, 1, 3) for count in range(COUNT)]
    assert batch["eyes_q"].shape == (*batch["yq"].shape, 5, 3)


def test_workers_and_the_cache_change_nothing():
    stages = [{"type": "scale", "size": 50}, "random_flip", EVEN, "to_tensor"]
    expected = list(registry.build(spec(stages, cache=False, batch_size=2)).steps(4))
    for loader in ({"workers": 0}, {"workers": 2, "multiprocessing_context": "fork"}):
        with registry.build(spec(stages, batch_size=2, loader=loader)) as pipeline:
            assert_same(list(pipeline.steps(4)), expected)
    assert expected[0]["target"].shape == (2, 3, 160, 160)
