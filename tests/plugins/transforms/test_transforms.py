"""The built-in stages against Pillow and torchvision."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from support import AUGMENT, assert_same, everything, folder_spec, noise, numbers_spec, refused
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as F

import batchwright as bw
from batchwright import plugins, registry

DRAWS = 3000
SMOOTH = np.asarray(Image.fromarray(noise(5, 6)).resize((48, 40), Image.Resampling.BICUBIC))


def apply(stage, image, **arguments):
    return stage({"image": image}, **arguments)["image"]


def gap(ours, theirs):
    return np.abs(ours.astype(int) - np.atleast_3d(np.asarray(theirs)))


def many(stage, image, **arguments):
    batch = {"image": bw.Images.of([image] * DRAWS)}
    rng = bw.Draws.from_generator(np.random.default_rng(0), DRAWS)
    return stage.function(batch, rng=rng, **arguments)["image"].array()


def assert_same_distribution(ours, theirs):
    for one, other in zip(np.transpose(ours), np.transpose(theirs), strict=True):
        assert stats.ks_2samp(one, other).pvalue > 0.001


def coordinates(height, width):
    """An image whose first two channels say where each pixel came from."""
    return np.dstack([*np.indices((height, width)) + 1, np.zeros((height, width))]).astype(np.uint8)


@pytest.mark.slow
def test_flowers_match_image_folder(data):
    root = data / "flowers/images"
    stages = [
        "load_images",
        {"type": "scale", "size": 256},
        {"type": "center_crop", "size": 224},
        "to_tensor",
    ]
    batch, classes = everything({"type": "image_folder", "root": root}, transforms=stages)
    reference = ImageFolder(root, T.Compose([T.Resize(256), T.CenterCrop(224), T.ToTensor()]))
    assert (classes, batch["label"].tolist()) == (reference.classes, reference.targets)
    assert (
        max(
            (ours - theirs).abs().max()
            for ours, (theirs, _) in zip(batch["image"], reference, strict=True)
        )
        < 1.5 / 255
    )


sides = st.integers(1, 90)


@given(
    sides,
    sides,
    sides,
    sides,
    st.sampled_from([1, 3]),
    st.sampled_from(["nearest", "bilinear", "bicubic", "lanczos"]),
)
def test_scale_is_pillows(height, width, new_height, new_width, channels, interpolation):
    image = noise(height, width, channels)
    theirs = Image.fromarray(image.squeeze(2) if channels == 1 else image)
    for size in ((new_width, height), (new_width, new_height)):  # Pillow's own order varies.
        theirs = theirs.resize(size, Image.Resampling[interpolation.upper()])
    ours = apply(plugins.scale, image, size=(new_height, new_width), interpolation=interpolation)
    assert gap(ours, theirs).max() <= {"nearest": 0, "bilinear": 1}.get(interpolation, 2)


@given(sides, sides, sides, sides)
def test_geometry_is_torchvisions(height, width, one, other):
    image = noise(height, width)
    assert (
        apply(plugins.scale, image, size=one).shape[1::-1]
        == F.resize(Image.fromarray(image), one).size
    )
    assert not gap(
        apply(plugins.center_crop, image, size=(one, other)),
        F.center_crop(Image.fromarray(image), [one, other]),
    ).any()


def test_floats_have_torchs_bits():
    image = np.arange(256, dtype=np.uint8).repeat(3).reshape(16, 16, 3)[:, :15]
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    unit = F.to_tensor(image.copy())
    assert torch.equal(apply(plugins.to_tensor, image, invert=True), 1 - unit)
    dataset = {"type": "arrays", "tensors": {"image": image[None]}}
    batch, _ = everything(
        dataset, transforms=["to_tensor", {"type": "normalize", "mean": mean, "std": std}]
    )
    assert torch.equal(batch["image"][0], F.normalize(unit, mean, std))


def test_rotation():
    for quarters in range(-1, 5):
        assert np.array_equal(
            apply(plugins.rotate, SMOOTH, degrees=90 * quarters), np.rot90(SMOOTH, quarters)
        )
    for interpolation in ("nearest", "bilinear"):
        theirs = Image.fromarray(SMOOTH).rotate(
            25, Image.Resampling[interpolation.upper()], fillcolor=(7, 7, 7)
        )
        assert (
            gap(
                apply(plugins.rotate, SMOOTH, degrees=25, interpolation=interpolation, fill=7),
                theirs,
            )
            > 1
        ).mean() < 0.005


def test_flips_and_grey():
    assert np.array_equal(apply(plugins.random_flip, SMOOTH, p=1), SMOOTH[:, ::-1])
    assert np.array_equal(
        apply(plugins.random_flip, SMOOTH, p=1, direction="vertical"), SMOOTH[::-1]
    )
    assert (
        stats.binomtest(
            int((many(plugins.random_flip, coordinates(1, 2), p=0.3)[:, 0, 0, 1] == 2).sum()),
            DRAWS,
            0.3,
        ).pvalue
        > 0.001
    )
    for channels in (1, 3):
        assert not gap(
            apply(plugins.grayscale, SMOOTH, channels=channels),
            F.to_grayscale(Image.fromarray(SMOOTH), channels),
        ).any()


@pytest.mark.parametrize(
    ("name", "amount"), [("brightness", 1.3), ("contrast", 0.6), ("saturation", 1.7), ("hue", -0.2)]
)
def test_each_colour_change_is_torchvisions(name, amount):
    theirs = getattr(F, f"adjust_{name}")(F.to_tensor(SMOOTH.copy()), amount).permute(1, 2, 0) * 255
    assert (
        gap(apply(plugins.color_jitter, SMOOTH, **{name: (amount, amount)}), theirs.round()).max()
        <= 1
    )


@pytest.mark.parametrize("shape", [(60, 80), (12, 200)])
def test_random_resized_crop_distribution(shape):
    def box(image):
        return [*image[0, 0, :2], *image[-1, -1, :2].astype(int) - image[0, 0, :2]]

    torch.manual_seed(0)
    image = coordinates(*shape)
    crop = T.RandomResizedCrop(16, interpolation=T.InterpolationMode.NEAREST)
    ours = many(plugins.random_resized_crop, image, size=16, interpolation="nearest")
    assert_same_distribution(
        list(map(box, ours)), [box(np.asarray(crop(Image.fromarray(image)))) for _ in range(DRAWS)]
    )


@pytest.mark.parametrize(
    ("stage", "arguments", "theirs", "image"),
    [
        (
            plugins.random_crop,
            {"size": 9, "padding": (1, 2, 3, 4)},
            T.RandomCrop(9, (1, 2, 3, 4)),
            coordinates(9, 12),
        ),
        (plugins.random_rotation, {"degrees": 50}, T.RandomRotation(50), coordinates(31, 31)),
        (
            plugins.color_jitter,
            {"brightness": 0.5, "contrast": 0.5, "saturation": 0.5, "hue": 0.2},
            T.ColorJitter(0.5, 0.5, 0.5, 0.2),
            SMOOTH[:12, :12],
        ),
    ],
    ids=["crop", "rotation", "jitter"],
)
@pytest.mark.slow
def test_other_distributions(stage, arguments, theirs, image):
    torch.manual_seed(0)
    if stage is plugins.color_jitter:  # In floats, since Pillow rounds down at every change.
        reference = [
            (theirs(F.to_tensor(image.copy()))[:, 4, 8] * 255).round().numpy() for _ in range(DRAWS)
        ]
    else:
        reference = [np.asarray(theirs(Image.fromarray(image)))[4, 8] for _ in range(DRAWS)]
    assert_same_distribution(many(stage, image, **arguments)[:, 4, 8], reference)


def test_a_crop_larger_than_the_image(photos):
    refused(
        folder_spec(photos, ["load_images", {"type": "random_crop", "size": 500}]),
        "random_crop",
        "smaller than 500",
        ".png",
    )


def test_the_torchvision_adapter_hands_over_the_right_type(photos):
    def run(*stages):
        return registry.build(
            folder_spec(photos, ["load_images", {"type": "scale", "size": [8, 8]}, *stages])
        ).batch(0)["image"]

    def by_name(name, **arguments):
        return {"type": "torchvision", "name": name, **arguments}

    plain = run("to_tensor")
    assert torch.equal(
        run(
            by_name("RandomApply", transforms=[{"name": "RandomVerticalFlip", "p": 1}], p=1),
            "to_tensor",
        ),
        plain.flip(2),
    )
    assert torch.equal(
        run(by_name("RandomPosterize", bits=1, p=1), "to_tensor"),
        (plain > 0.5) * (torch.tensor(128) / 255),
    )
    assert torch.equal(
        run("to_tensor", by_name("Normalize", mean=[1] * 3, std=[2] * 3)), (plain - 1) / 2
    )
    assert run(
        by_name("Resize", size=[2, 3], interpolation="bicubic"),
        by_name("ToDtype", dtype="float32", scale=True),
    ).shape == (5, 3, 2, 3)
    refused(
        folder_spec(photos, ["load_images", by_name("RandAugmnet")]), "Did you mean 'RandAugment'"
    )
    refused(
        folder_spec(photos, ["load_images", by_name("RandAugment", sise=3)]),
        "transforms[1]",
        "sise",
    )


def test_label_stages():
    stages = [
        {"type": "map_label", "mapping": {0: 2}, "default": 0},
        {"type": "one_hot", "num_classes": 3},
    ]
    batch = registry.build(numbers_spec(2, batch_size=2, transforms=stages)).batch(0)
    assert_same(batch["label"], torch.tensor([[0.0, 0, 1], [1, 0, 0]]))
    refused(
        numbers_spec(2, batch_size=2, transforms=[{"type": "map_label", "mapping": {0: 2}}]),
        "lacks 1",
    )
    refused(numbers_spec(4, 4, batch_size=4, transforms=stages[1:]), "label 3", "num_classes")


def test_too_few_classes_are_caught_at_build():
    spec = numbers_spec(100, 50, transforms=[{"type": "one_hot", "num_classes": 49}])
    refused(spec, "label 49", "num_classes")


def test_the_classes_follow_map_label(photos):
    stages = [*AUGMENT, {"type": "map_label", "mapping": {0: 1, 1: 0, 2: 1}}]
    pipeline = registry.build(folder_spec(photos, stages, batch_size=24))
    assert (pipeline.classes, pipeline.class_counts.tolist()) == (["b", "a + c"], [8, 16])
    batch = pipeline.batch(0)
    for path, label in zip(batch["path"], batch["label"], strict=True):
        assert path.split("/")[-2] in pipeline.classes[label].split(" + ")
    assert registry.build(folder_spec(photos, stages, collate="mixup")).batch(0)["label"].shape == (
        5,
        2,
    )
    pipeline.change_stage("map_label", mapping={0: 2, 1: -100}, default=0)
    assert (pipeline.classes, pipeline.class_counts.tolist()) == (["c", "1", "a"], [8, 0, 8])
