"""Each operation against Pillow, and each policy's draws against torchvision's or timm's."""

import random
from collections import Counter
from functools import cache

import numpy as np
import pytest
import torch
from pictures import COLOUR, PICTURES, draws, gap, pillow, run
from PIL import Image
from scipy import stats
from support import folder_spec, refused
from timm.data import auto_augment as timm
from torchvision import transforms as T
from torchvision.transforms import autoaugment

import batchwright as bw
from batchwright import compiled, plugins
from batchwright.plugins.transforms.pixels.loops import policies
from batchwright.plugins.transforms.pixels.policies.learned import learned
from batchwright.plugins.transforms.pixels.policies.operations import Operation as Op

DRAWS = 4000
# Before 13.1, Pillow rounded a blend down.
PILLOW_ROUNDS = Image.blend(*(Image.new("L", (1, 1), it) for it in (0, 1)), 0.75).getpixel((0, 0))
BLENDS = [Op.BRIGHTNESS, Op.SATURATION, Op.CONTRAST, Op.SHARPNESS]
# timm's functions are single calls of Pillow, and so are torchvision's on a Pillow image.
PILLOW = {
    Op.SHEAR_X: timm.shear_x,
    Op.SHEAR_Y: timm.shear_y,
    Op.TRANSLATE_X: timm.translate_x_abs,
    Op.TRANSLATE_Y: timm.translate_y_abs,
    Op.ROTATE: timm.rotate,
    Op.BRIGHTNESS: timm.brightness,
    Op.SATURATION: timm.color,
    Op.CONTRAST: timm.contrast,
    Op.SHARPNESS: timm.sharpness,
    Op.POSTERIZE: lambda image, bits, **_: timm.posterize(image, int(bits)),
    Op.SOLARIZE: timm.solarize,
    Op.AUTOCONTRAST: lambda image, *_, **__: timm.auto_contrast(image),
    Op.EQUALIZE: lambda image, *_, **__: timm.equalize(image),
    Op.INVERT: lambda image, *_, **__: timm.invert(image),
    Op.SOLARIZE_ADD: lambda image, added, **_: timm.solarize_add(image, min(int(added), 128)),
}
BY_NAME = {it.name.replace("_", ""): it for it in Op} | {"COLOR": Op.SATURATION}
FACTORS = [0.01, 0.37, 1, 1.99]
COLOUR_AMOUNTS = {
    **dict.fromkeys(BLENDS, FACTORS),
    **dict.fromkeys([Op.AUTOCONTRAST, Op.EQUALIZE, Op.INVERT], (0,)),
    Op.POSTERIZE: range(10),
    Op.SOLARIZE: [0, 1, 128, 255, 256, 300],
    Op.SOLARIZE_ADD: [0, 99, 128, 200],
}
# None puts a pixel's centre exactly between two pixels, where either would be right.
MOVE_AMOUNTS = {
    **dict.fromkeys([Op.SHEAR_X, Op.SHEAR_Y], (-0.9871, -0.0313, 0, 0.2719)),
    **dict.fromkeys([Op.TRANSLATE_X, Op.TRANSLATE_Y], (-60, -7.3, -0.2, 0, 0.7, 3, 20.4, 60)),
    Op.ROTATE: (-133, -9, 0, 27),
}


def ours(operations, amounts, interpolation="nearest", pictures=PICTURES, fill=(77,)):
    loop = policies.operations_loop(interpolation)
    return loop(pictures, list(map(int, operations)), list(map(float, amounts)), fill).arrays()


def theirs(picture, operations, amounts, interpolation="nearest", fill=(77, 77, 77)):
    image, resample = pillow(picture), Image.Resampling[interpolation.upper()]
    for operation, amount in zip(operations, amounts, strict=True):
        if operation:
            colour = fill[: picture.shape[2]]
            image = PILLOW[operation](image, amount, resample=resample, fillcolor=colour)
    return image


@pytest.mark.parametrize("operation", COLOUR_AMOUNTS, ids=lambda it: it.name)
def test_colour_operations_have_pillows_bits(operation):
    # Pillow's doubles fall just short of some whole numbers when it stretches the levels.
    allowed = operation == Op.AUTOCONTRAST or (operation in BLENDS and not PILLOW_ROUNDS)
    for amount in COLOUR_AMOUNTS[operation]:
        for picture, result in zip(PICTURES, ours([operation], [amount]), strict=True):
            assert gap(result, theirs(picture, [operation], [amount])).max() <= allowed


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("operation", MOVE_AMOUNTS, ids=lambda it: it.name)
def test_moves_are_within_a_level_of_pillows(operation, interpolation):
    for amount in MOVE_AMOUNTS[operation]:
        program = [operation], [amount], interpolation
        for picture, result in zip(PICTURES, ours(*program), strict=True):
            gaps = gap(result, theirs(picture, *program))
            if interpolation == "nearest":  # Pillow places pixels in 16-bit fixed point.
                assert (gaps > 0).mean() < 0.002
            else:
                assert gaps.max() <= 1  # Pillow rounds down.


@pytest.mark.slow
def test_no_operation_leaves_its_arrays_or_a_gap():
    for operation, amounts in (COLOUR_AMOUNTS | MOVE_AMOUNTS).items():
        for amount in amounts:
            with compiled.checked():
                careful = ours([operation], [amount], "bicubic")
            assert all(map(np.array_equal, careful, ours([operation], [amount], "bicubic")))


@pytest.mark.skipif(not PILLOW_ROUNDS, reason="it needs the bits of Pillow 13.1")
@pytest.mark.parametrize("layers", [2, 3, 4, 5])
def test_operations_follow_each_other_with_a_colour_as_fill(layers):
    operations = [Op.SHARPNESS, Op.TRANSLATE_X, Op.IDENTITY, Op.SHARPNESS, Op.EQUALIZE][:layers]
    amounts, fill = [1.8, 5, 0, 0.2, 0][:layers], (1, 120, 250)
    for picture, result in zip(
        COLOUR, ours(operations, amounts, "nearest", COLOUR, fill), strict=True
    ):
        assert not gap(result, theirs(picture, operations, amounts, fill=fill)).any()


def our_draws(monkeypatch, stage, **arguments):
    """What the stage asks of its loop, as a list of (operation, amount) for each image."""
    drawn = []

    def record(images, operations, amounts, fill, where):
        for row in np.flatnonzero(where):
            pairs = zip(operations[row].tolist(), amounts[row].tolist(), strict=True)
            drawn.append([(operation, amount) for operation, amount in pairs if operation])
        return images

    monkeypatch.setattr(policies, "operations_loop", lambda _: record)
    images = bw.Images.of(COLOUR[-1:]).take(np.zeros(DRAWS, int))
    stage.function({"image": images}, rng=draws(DRAWS), **arguments)
    return drawn + [[]] * (DRAWS - len(drawn))


def from_torchvision(name, magnitude):
    operation = BY_NAME[name.upper()]
    if operation in (Op.TRANSLATE_X, Op.TRANSLATE_Y):
        return operation, -int(magnitude * 1.000001)  # Its float32 makes half of 32 pixels 15.
    if Op.BRIGHTNESS <= operation <= Op.SHARPNESS:
        return operation, 1 + magnitude
    return operation, np.ceil(magnitude) if operation == Op.SOLARIZE else magnitude


def assert_same_draws(one, other, is_discrete):
    def assert_same_counts(key):
        counts = [Counter(map(key, draws)) for draws in (one, other)]
        table = [[count[kind] for count in counts] for kind in counts[0] | counts[1]]
        assert stats.chi2_contingency(table).pvalue > 0.001

    assert_same_counts(lambda pairs: tuple(operation for operation, _ in pairs[:2]))
    assert_same_counts(lambda pairs: tuple(operation for operation, _ in pairs[-1:]))
    assert_same_counts(len)
    for operation in {operation for pairs in one + other for operation, _ in pairs}:
        amounts = [
            np.round([amount for pairs in draws for it, amount in pairs if it == operation], 4)
            for draws in (one, other)
        ]
        assert stats.ks_2samp(*amounts, method="asymp").pvalue > 0.0001, Op(operation)
        if is_discrete:
            neutral = Op.BRIGHTNESS <= operation <= Op.SHARPNESS
            sizes = [set(abs(it - neutral).round(4)) for it in amounts]
            assert sizes[0] == sizes[1], Op(operation)


@pytest.mark.parametrize(
    ("stage", "arguments", "original"),
    [
        (plugins.rand_augment, {}, T.RandAugment()),
        (
            plugins.rand_augment,
            {"num_ops": 3, "magnitude": 6, "num_magnitude_bins": 10},
            T.RandAugment(3, 6, 10),
        ),
        (plugins.trivial_augment, {}, T.TrivialAugmentWide()),
        *(
            (plugins.auto_augment, {"policy": it.value}, T.AutoAugment(it))
            for it in T.AutoAugmentPolicy
        ),
    ],
    ids=["rand", "rand-3-6-10", "trivial", "imagenet", "cifar10", "svhn"],
)
def test_draws_are_torchvisions(monkeypatch, stage, arguments, original):
    def record(image, name, magnitude, **_):
        if name != "Identity":
            drawn[-1].append(from_torchvision(name, magnitude))
        return image

    monkeypatch.setattr(autoaugment, "_apply_op", record)
    monkeypatch.setattr(original, "_augmentation_space", cache(original._augmentation_space))
    torch.manual_seed(0)
    drawn, image = [], pillow(COLOUR[-1])
    for _ in range(DRAWS):
        drawn.append([])
        original.forward(image)
    assert_same_draws(our_draws(monkeypatch, stage, **arguments), drawn, is_discrete=True)


@pytest.mark.parametrize("policy", T.AutoAugmentPolicy)
def test_learned_policies_are_torchvisions(policy):
    expected = [
        [[from_torchvision(name, 0)[0], chance, magnitude or 0] for name, chance, magnitude in pair]
        for pair in T.AutoAugment(policy).policies
    ]
    assert np.dstack(learned(policy.value)).tolist() == expected


@pytest.mark.parametrize(
    "config",
    ["rand-m9-mstd0.5-inc1", "rand", "rand-m7-n3-p0.8-mstd101", "rand-m14-mmax15-mstd2-inc1"],
)
def test_draws_are_timms(monkeypatch, config):
    def recorder(name):
        name = name.removesuffix("Increasing").removesuffix("Rel")
        operation = from_torchvision(name, 0)[0]
        side = {Op.TRANSLATE_X: 53, Op.TRANSLATE_Y: 37}.get(operation, 1)

        def record(image, amount=0, **_):
            amount = max(amount, 0) if operation == Op.POSTERIZE else amount
            drawn[-1].append((operation, amount * side))

        return record

    original, drawn = timm.rand_augment_transform(config, {"img_mean": 0}), []
    for operation in original.ops:
        operation.aug_fn = recorder(operation.name)
    random.seed(0)
    np.random.seed(0)
    for _ in range(DRAWS):
        drawn.append([])
        original(None)
    mine = our_draws(monkeypatch, plugins.rand_augment, config=config)
    mine = [
        [(it, min(amount, 128) if it == Op.SOLARIZE_ADD else amount) for it, amount in pairs]
        for pairs in mine
    ]
    assert_same_draws(mine, drawn, is_discrete="mstd" not in config)


def test_a_config_changes_the_default_interpolation_and_fill():
    def results(**arguments):
        return np.stack(run(plugins.rand_augment, COLOUR[-1:] * 30, **arguments))

    assert np.array_equal(results(), results(interpolation="nearest", fill=0))
    plain = results(config="rand")
    assert np.array_equal(plain, results(config="rand", interpolation="bicubic", fill=128))
    assert not np.array_equal(plain, results(config="rand", fill=0))
    assert not np.array_equal(plain, results(config="rand", interpolation="nearest"))


@pytest.mark.parametrize(
    "stage", [plugins.rand_augment, plugins.trivial_augment, plugins.auto_augment]
)
def test_masks_get_the_moves_alone(monkeypatch, stage):
    mask = np.random.default_rng(0).integers(21, size=(37, 53, 1), dtype=np.uint8)
    batch = {"image": bw.Images.of(COLOUR[-1:] * 60), "mask": bw.Images.of([mask] * 60)}
    real, seen = policies.operations_loop, []

    def spy(interpolation):
        return lambda *given, **where: seen.append(given) or real(interpolation)(*given, **where)

    monkeypatch.setattr(policies, "operations_loop", spy)
    stage.function(batch, rng=draws(60), interpolation="bicubic")  # Alone, it is one call.
    followers = bw.Followers({"mask": bw.Mask(fill=255)})
    batch = stage.function(batch, rng=draws(60), interpolation="bicubic", followers=followers)
    result = batch["mask"].array()
    _, operations, amounts, _ = seen[0]
    for moved, drawn, sizes in zip(result, operations, amounts, strict=True):
        moves = (
            [Op.TRANSLATE_X, 0],
            *((it, size) for it, size in zip(drawn, sizes, strict=True) if it in MOVE_AMOUNTS),
        )
        assert np.array_equal(
            moved, ours(*zip(*moves, strict=True), pictures=[mask], fill=[255])[0]
        )
    assert np.unique(result).tolist() == [*range(21), 255]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": "augmix-m3"}, "start with `rand`"),
        ({"config": "rand-m9-msdt0.5"}, "unknown part 'msdt0.5'"),
        ({"config": "rand-m9-m3"}, "`m` twice"),
        ({"config": "rand-n999999999"}, "at most 100"),
        ({"config": "rand-m9", "num_ops": 3}, "`config` replaces"),
        ({"magnitude": 31}, "below num_magnitude_bins"),
    ],
)
def test_mistakes_are_found_at_build(photos, arguments, message):
    stages = [
        "load_images",
        {"type": "rand_augment", **arguments},
        {"type": "scale", "size": [8, 8]},
    ]
    refused(folder_spec(photos, stages), "transforms[1]", message)


def test_a_colour_does_not_fill_a_grey_image():
    with pytest.raises(ValueError, match="Give one level"):
        run(plugins.trivial_augment, PICTURES, fill=(1, 2, 3))
