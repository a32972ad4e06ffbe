"""Blur, grey, solarizing, jitter and affine warps against torchvision."""

import hashlib

import numpy as np
import pytest
import torch
from pictures import COLOUR, PICTURES, draws, gap, pillow, run
from scipy import ndimage, stats
from support import folder_spec, noise, refused
from torchvision import transforms as T
from torchvision.transforms import functional as F

import batchwright as bw
from batchwright import compiled, plugins, testing
from batchwright.plugins.transforms.pixels.loops.colour import change_hsv
from batchwright.plugins.transforms.pixels.warping import rotation

DRAWS = 2000
JITTER = {"brightness": 0.8, "contrast": 0.8, "saturation": 0.8, "hue": 0.5}


def digest(arrays):
    return hashlib.sha256(b"".join(it.tobytes() for it in arrays)).hexdigest()[:16]


@pytest.mark.parametrize("amounts", [(0.01, 1.3, 0.8), (-0.3, 0.4, 1.4), (0.5, 2, 2), (-1, 1, 1)])
def test_hsv_is_within_six_tenths_of_a_level(amounts):
    colors, pixels = pytest.importorskip("matplotlib.colors"), noise(90, 101)
    hsv = colors.rgb_to_hsv(pixels / 255)
    hsv[..., 0] = (hsv[..., 0] + amounts[0]) % 1
    hsv[..., 1:] = np.minimum(hsv[..., 1:] * amounts[1:], 1)
    changed = change_hsv(bw.Images.of([pixels]), np.float32([amounts]))[0]
    assert np.abs(changed - 255 * colors.hsv_to_rgb(hsv)).max() < 0.6


def test_jitter_and_rotation_have_these_bits_on_every_machine():
    pictures = [
        noise(*shape, seed=7)[..., :channels].copy()
        for shape in [(1, 1), (31, 50)]
        for channels in (1, 3)
    ] * 8
    assert digest(run(plugins.color_jitter, pictures, **JITTER)) == "60e7b1f153d101f3"
    pictures += [
        np.dstack([noise(9, 20), noise(9, 20, seed=1)])[..., :count].copy() for count in (2, 4, 6)
    ]
    angles = np.arange(len(pictures)) * 15.0
    for interpolation, expected in {
        "nearest": "049445210aa98b72",
        "bilinear": "5cf9d0f6d268556e",
    }.items():
        assert (
            digest(
                rotation(images := bw.Images.of(pictures), angles, interpolation, 9)
                .pixels(images, None)
                .arrays()
            )
            == expected
        )


@pytest.mark.parametrize(
    ("stage", "arguments", "default"),
    [
        (plugins.color_jitter, JITTER, 1),
        (plugins.gaussian_blur, {"sigma": (1, 2)}, 1),
        (plugins.random_grayscale, {}, 0.1),
        (plugins.random_solarize, {}, 0.5),
    ],
)
def test_p_chooses_between_the_whole_change_and_none(stage, arguments, default):
    pictures = [noise(4, 4)] * DRAWS
    always = np.stack(run(stage, pictures, p=1, **arguments))
    for chance, given in ((default, {}), (0.3, {"p": 0.3}), (0, {"p": 0})):
        results = np.stack(run(stage, pictures, **given, **arguments))
        is_changed = (results != pictures[0]).any(axis=(1, 2, 3))
        assert np.array_equal(results[is_changed], always[is_changed])
        assert stats.binomtest(int(is_changed.sum()), DRAWS, chance).pvalue > 0.001


@pytest.mark.parametrize(
    ("stage", "arguments", "original"),
    [
        (plugins.random_grayscale, {}, T.RandomGrayscale(1)),
        *(
            (plugins.random_solarize, {"threshold": it}, T.RandomSolarize(it, 1))
            for it in (0, 128, 255)
        ),
    ],
)
def test_grey_and_solarizing_have_torchvisions_bits(stage, arguments, original):
    for picture, result in zip(PICTURES, run(stage, PICTURES, p=1, **arguments), strict=True):
        assert result.shape == picture.shape
        assert not gap(result, original(pillow(picture))).any()


@pytest.mark.parametrize("sigma", [0.1, 0.43, 1.0, 2.0, 9.0])
def test_blur_is_within_a_level(sigma):
    with compiled.checked():
        careful = run(plugins.gaussian_blur, PICTURES, sigma=sigma)
    assert all(map(np.array_equal, careful, run(plugins.gaussian_blur, PICTURES, sigma=sigma)))
    for picture, result in zip(PICTURES, careful, strict=True):
        exact = ndimage.gaussian_filter(picture / 1, (sigma, sigma, 0), mode="mirror", truncate=8)
        assert np.abs(result - exact).max() < 0.65
    for size in (1, 3, 23, (9, 3)):
        results = run(plugins.gaussian_blur, PICTURES[-2:], sigma=sigma, kernel_size=size)
        for picture, result in zip(PICTURES[-2:], results, strict=True):
            assert gap(result, F.gaussian_blur(pillow(picture), size, sigma)).max() <= 1


def test_blur_draws_sigma_as_torchvision_does():
    dot = np.zeros((13, 13, 1), np.uint8)
    dot[6, 6] = 255
    torch.manual_seed(0)
    original, tensor = T.GaussianBlur(13), F.pil_to_tensor(pillow(dot))
    theirs = [int(original(tensor)[0, 6, 6]) for _ in range(DRAWS // 2)]
    ours = [it[6, 6, 0] for it in run(plugins.gaussian_blur, [dot] * DRAWS)]
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_an_affine_warp_is_within_a_level(interpolation):
    fixed = {"degrees": (21, 21), "scale": (0.8, 0.8), "shear": (13, 13, -31, -31)}
    shared = {"interpolation": interpolation, "fill": (9, 99, 199)}
    results = run(plugins.random_affine, COLOUR, translate=(0.3, 0.2), **fixed, **shared)
    rng = draws(len(COLOUR))
    rng.random()
    shared["interpolation"] = T.InterpolationMode(interpolation)
    for picture, result, shift in zip(COLOUR, results, rng.uniform(-1, 1, 2), strict=True):
        shift = np.rint(shift * [0.3, 0.2] * picture.shape[1::-1]).tolist()
        gaps = gap(result, F.affine(pillow(picture), 21, shift, 0.8, [13, -31], **shared))
        assert (gaps > 0).mean() < 0.002 if interpolation == "nearest" else gaps.max() <= 1


@pytest.mark.parametrize("shear", [30, (-5, 20, 10, 40)])
def test_affine_draws_are_torchvisions_and_masks_follow(shear):
    places = np.dstack([*np.indices((31, 41)) + 1, np.zeros((31, 41))]).astype(np.uint8)
    arguments = {"degrees": 25, "translate": (0.1, 0.3), "scale": (0.7, 1.6), "shear": shear}
    batch = dict.fromkeys(["image", "mask"], bw.Images.of([places] * DRAWS))
    masks = bw.Followers.of_masks({"mask": {"fill": 255}})
    moved = plugins.random_affine.function(batch, rng=draws(DRAWS), followers=masks, **arguments)
    ours = moved["image"].array()
    assert np.array_equal(moved["mask"].array(), np.where(ours[..., :1], ours, 255))
    torch.manual_seed(0)
    original = T.RandomAffine(**arguments)
    theirs = np.stack([original(pillow(places)) for _ in range(DRAWS)])
    for y, x in ((15, 20), (15, 32), (6, 20)):
        tests = stats.ks_2samp(ours[:, y, x, :2], theirs[:, y, x, :2], method="asymp")
        assert tests.pvalue.min() > 0.001


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"type": "gaussian_blur", "kernel_size": 4}, "odd"),
        ({"type": "gaussian_blur", "sigma": [0, 2]}, "above 0"),
        ({"type": "random_solarize", "threshold": 0.5}, "integer"),
        ({"type": "random_affine", "scale": [0, 1]}, "above 0"),
        ({"type": "random_affine", "shear": [9, 1]}, "lowest"),
    ],
)
def test_wrong_arguments(photos, stage, message):
    refused(folder_spec(photos, ["load_images", stage]), message)


@pytest.mark.parametrize(
    ("stage", "arguments"),
    [
        (plugins.color_jitter, JITTER | {"p": 0.7}),
        (plugins.grayscale, {"channels": 3}),
        (plugins.random_grayscale, {"p": 0.5}),
        (plugins.random_solarize, {}),
        (plugins.gaussian_blur, {"p": 0.5}),
        (plugins.random_affine, {"degrees": 90, "translate": [1, 1], "scale": [1e-3, 9]}),
        (plugins.rand_augment, {"config": "rand-n5-m9-mstd0.5-inc1"}),
        (plugins.rand_augment, {"num_ops": 0, "interpolation": "bicubic"}),
        (plugins.trivial_augment, {"interpolation": "bicubic"}),
        (plugins.auto_augment, {"interpolation": "bicubic"}),
    ],
)
def test_the_kit_passes_on_a_batch_of_awkward_shapes(stage, arguments):
    testing.check(stage, arguments, [{"image": picture} for picture in PICTURES[::2]])
