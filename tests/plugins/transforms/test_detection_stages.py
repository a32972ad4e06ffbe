"""Each stage beside its original, on seeded draws."""

import colorsys

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision import tv_tensors
from torchvision.transforms import v2

import batchwright as bw
from batchwright import registry

COUNT, HEIGHT, WIDTH = 600, 60, 90
BOXES = [[5, 5, 50, 40], [40, 20, 85, 55], [70, 2, 80, 12]]
PICTURE = np.random.default_rng(0).integers(40, 200, (HEIGHT, WIDTH, 3), np.uint8)


@bw.collate
def as_they_are(samples):
    return samples


def ours(stage, image=PICTURE, count=COUNT, boxes=BOXES):
    spec = {"boxes": ["boxes"], "transforms": [stage], "batch_size": count, "collate": as_they_are}
    table = bw.Table({"image": [image] * count, "boxes": [boxes] * count})
    return [(it["image"], it["boxes"]) for it in registry.build(spec, dataset=table).batch(0)]


def torchvisions(transform, image=PICTURE):
    torch.manual_seed(0)
    boxes = tv_tensors.BoundingBoxes(np.float32(BOXES), format="XYXY", canvas_size=image.shape[:2])
    results = [transform(v2.functional.to_image(image), boxes) for _ in range(COUNT)]
    return [(it.permute(1, 2, 0).numpy(), at[at[:, 2] > at[:, 0]].numpy()) for it, at in results]


def assert_alike(one, other, measure):
    columns = (np.array([measure(*it) for it in results]).T for results in (one, other))
    for pair in zip(*columns, strict=True):
        assert ks_2samp(*np.round(pair, 2), method="asymp").pvalue > 0.003


@pytest.mark.parametrize(
    ("stage", "original"),
    [
        ("random_zoom_out", v2.RandomZoomOut()),
        (
            {"type": "random_iou_crop", "p": 0.8, "trials": 4},
            v2.RandomApply([v2.RandomIoUCrop(trials=4)], 0.8),
        ),
        (
            {"type": "scale", "sizes": [30, 40, 120], "max_size": 150},
            v2.RandomShortestSize([30, 40, 120], 150),
        ),
    ],
)
def test_geometry_is_torchvisions(stage, original):
    def measure(image, boxes):
        return *image.shape[:2], len(boxes), *boxes.mean(axis=0)

    assert_alike(ours(stage), torchvisions(original), measure)


def test_an_iou_crop_leaves_a_picture_that_it_cannot_cut():
    stage = {"type": "random_iou_crop", "overlaps": [0.99]}
    for boxes in ([], [[1, 1, 3, 3]]):
        assert all(it.shape == PICTURE.shape for it, _ in ours(stage, count=3, boxes=boxes))
    with pytest.raises(bw.BatchwrightError, match="it needs boxes"):
        registry.build({"transforms": [stage]}, dataset=[{"image": PICTURE}])


def test_photometric_distort_is_torchvisions():
    image = np.array([[[200, 90, 30], [20, 60, 130]]], np.uint8)
    jitter = np.random.default_rng(0)  # torchvision rounds down, by up to a level in each step.
    assert_alike(
        ours("photometric_distort", image, boxes=[]),
        torchvisions(v2.RandomPhotometricDistort(), image),
        lambda it, _: np.r_[it.ravel(), it.std()] + jitter.normal(0, 8, 7),
    )


def test_random_hsv_adds_to_the_hue_and_multiplies_the_others():
    image = np.concatenate((np.uint8([[[150, 120, 75]]]), PICTURE[:1, :20] + 50), axis=1)
    before = np.array([colorsys.rgb_to_hsv(*it) for it in image[0] / 255])
    drawn = []
    for result, _ in ours({"type": "random_hsv", "hue": 0.05}, image, boxes=[]):
        hue, saturation, value = colorsys.rgb_to_hsv(*result[0, 0] / 255)
        drawn.append((hue - before[0, 0], saturation / before[0, 1], value / before[0, 2]))
        after = np.minimum(before * (1, *drawn[-1][1:]), 1) + np.array([drawn[-1][0], 0, 0])
        expected = [colorsys.hsv_to_rgb(it[0] % 1, *it[1:]) for it in after]
        assert np.abs(result[0] - 255 * np.array(expected)).max() < 8
    uniform = np.linspace(-1, 1, COUNT)
    for amounts, middle, most in zip(np.transpose(drawn), (0, 1, 1), (0.05, 0.7, 0.4), strict=True):
        assert ks_2samp(amounts, middle + most * uniform, method="asymp").pvalue > 0.01
    still = {"type": "random_hsv", "hue": 0, "saturation": 0, "value": 0}
    assert np.array_equal(ours(still, count=1)[0][0], PICTURE)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ({"size": 64}, [0, 10, 64, 53]),
        ({"size": [30, 100]}, [27, 0, 72, 30]),
        ({"size": 128, "enlarge": False}, [19, 34, 109, 94]),
    ],
)
def test_letterbox(arguments, shown):
    white, stage = np.full_like(PICTURE, 255), {"type": "letterbox", **arguments}
    ((image, boxes),) = ours(stage, white, 1, [[0, 0, WIDTH, HEIGHT]])
    expected = np.full_like(image, 114)
    expected[shown[1] : shown[3], shown[0] : shown[2]] = 255
    assert np.array_equal(image, expected)
    assert boxes.tolist() == [shown]


def test_scale_is_cached_only_if_it_draws_nothing():
    table = bw.Table({"image": [PICTURE] * 4})
    for arguments, cached in (({"size": [30, 40]}, 4), ({"sizes": [30, 40]}, 0)):
        pipeline = registry.build({"transforms": [{"type": "scale", **arguments}]}, dataset=table)
        shapes = {tuple(it["image"].shape[1:3]) for it in pipeline.steps(12)}
        assert shapes == ({(30, 40)} if cached else {(30, 45), (40, 60)})
        assert pipeline.cache_info().samples == cached
    with pytest.raises(bw.SpecError, match="would leave 'boxes'"):
        registry.build(
            {"transforms": [{"type": "scale", "sizes": [30, 40]}]},
            dataset=[{"image": PICTURE, "boxes": BOXES}],
        )


def test_boxes_are_cached_even_if_the_first_sample_keeps_its_size():
    boxes = [np.float32(BOXES), np.float32(BOXES[:1])]
    table = bw.Table({"image": [PICTURE, PICTURE[:, :80].copy()], "boxes": boxes})
    spec = {"boxes": ["boxes"], "transforms": [{"type": "scale", "longest": WIDTH}]}
    list(pipeline := registry.build(spec, dataset=table))
    assert pipeline.cache_info().samples == 2
