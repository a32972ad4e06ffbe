"""uint16 and float32 images in a pipeline, from each source."""

import numpy as np
import pytest
import torch
from support import assert_same, epochs

import batchwright as bw
from batchwright import registry
from batchwright.pipelines.ops.device import Destination

LEVELS = np.random.default_rng(0).integers(4096, size=(4, 20, 24, 5), dtype=np.uint16)
FLIP = {"type": "random_flip", "p": 1}
NORMALIZE = {"type": "normalize", "mean": 0.5, "std": 0.25}
each_type = pytest.mark.parametrize("dtype", ["uint16", "float32"])


def batch_of(transforms, samples, **settings):
    spec = {"transforms": transforms, "batch_size": 4, **settings}
    return registry.build(spec, dataset=samples).batch(0)


def images(arrays):
    return [{"image": it} for it in arrays]


def planes(levels):
    return torch.from_numpy(levels.astype(np.float32)).permute(0, 3, 1, 2)


@each_type
@pytest.mark.parametrize("source", ["arrays", "load_arrays", "samples"])
def test_every_source_is_mirrored_and_scaled_by_its_range(tmp_path, dtype, source):
    levels, stages = LEVELS.astype(dtype), [FLIP, {"type": "to_tensor", "range": [0, 4095]}]
    if source == "arrays":
        batch = batch_of(stages, None, dataset={"type": "arrays", "tensors": {"image": levels}})
    elif source == "samples":
        batch = batch_of(stages, images(levels))
    else:
        paths = [str(tmp_path / f"{at}.npy") for at in range(4)]
        list(map(np.save, paths, levels))
        batch = batch_of(["load_arrays", *stages], bw.Table({"path": paths}))
    assert torch.equal(batch["image"], planes(LEVELS).flip(3) / torch.tensor(4095.0))


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535.0), ("float32", 1.0)])
def test_without_a_range_nothing_is_lost(dtype, white):
    batch = batch_of(["to_tensor"], images(LEVELS.astype(dtype)))
    assert torch.equal(batch["image"], planes(LEVELS) / torch.tensor(white))


def test_a_range_is_not_for_a_pair_of_another_type():
    samples = [{"image": it, "colour": np.full((20, 24, 3), 255, np.uint8)} for it in LEVELS]
    batch = batch_of([{"type": "to_tensor", "range": [0, 4095]}], samples, paired=["colour"])
    assert (batch["colour"] == 1).all()


@each_type
@pytest.mark.parametrize(
    "stage",
    [
        {"type": "random_affine", "degrees": 40, "shear": 20},
        {"type": "random_resized_crop", "size": 16, "interpolation": "nearest"},
        {"type": "random_crop", "size": 20, "padding": 3},
        {"type": "rand_augment", "magnitude": 23},
    ],
)
def test_a_deep_pair_goes_where_the_mask_goes(dtype, stage):
    grey = (LEVELS[..., :1] >> 4).astype(np.uint8)
    samples = [{"image": it, "mask": it, "depth": it.astype(dtype) * 200} for it in grey]
    batch = batch_of([stage], samples, masks=["mask"], paired=["depth"])
    assert (batch["depth"].numpy() == batch["mask"].numpy() * 200.0).mean() > 0.99


def test_a_float_array_that_no_stage_takes_as_pixels_has_its_channels_first():
    stage = {"type": "normalize", "mean": [0, 1, 2, 3, 4], "std": 1}
    batch = batch_of([stage], images(planes(LEVELS).numpy()))
    assert torch.equal(batch["image"], planes(LEVELS) - torch.arange(5.0).view(5, 1, 1))


@pytest.mark.parametrize("dtype", ["uint16", "float32", "int16", "float64"])
def test_channels_that_may_be_first_must_be_stated(dtype):
    first = np.ascontiguousarray(LEVELS.transpose(0, 3, 1, 2), dtype)
    for samples in (images(first), bw.Table({"image": first})):
        with pytest.raises(bw.SpecError, match="to_pixels, channels: first"):
            batch_of([FLIP], samples)
        batch = batch_of([{"type": "to_pixels", "channels": "first"}, FLIP], samples)
        assert np.array_equal(batch["image"].numpy(), LEVELS[:, :, ::-1])


@each_type
@pytest.mark.parametrize(
    "stage",
    ["color_jitter", "grayscale", "random_solarize", "gaussian_blur", "rand_augment", "compress"],
)
def test_a_stage_for_8_bits_says_so_at_build(dtype, stage):
    with pytest.raises(bw.SpecError, match=f"levels of 0 to 255, and these images are {dtype}"):
        registry.build({"transforms": [stage]}, dataset=images(LEVELS[..., :3].astype(dtype)))


def test_pixels_that_were_cropped_must_go_through_to_tensor():
    with pytest.raises(bw.SpecError, match="to_tensor before it"):
        batch_of([FLIP, NORMALIZE], images(LEVELS.astype(np.float32)))


@each_type
def test_a_device_gives_the_same_bits(dtype):
    levels = (LEVELS * 16).astype(dtype)
    floats = bw.Images.of(levels).mirror().to_float(range=(9, 60000)).normalize(range(5), 0.23)
    converted = Destination(torch.device("cpu")).convert(floats)
    assert torch.equal(converted, torch.from_numpy(floats.array()))


@each_type
def test_a_cache_folder_gives_the_same_batches(tmp_path, dtype):
    paths = [str(tmp_path / f"{at}.npy") for at in range(4)]
    list(map(np.save, paths, LEVELS.astype(dtype)))
    loading = ["load_arrays", {"type": "to_pixels", "channels": "last"}]
    spec = {"transforms": [*loading, {"type": "random_crop", "size": 9}, FLIP], "batch_size": 2}
    table = bw.Table({"path": paths})
    expected = epochs(registry.build(spec | {"cache": False}, dataset=table))
    for _ in range(2):
        cache = {"dir": str(tmp_path / "cache"), "memory": 0}
        with registry.build(spec | {"cache": cache}, dataset=table) as pipeline:
            assert_same(epochs(pipeline), expected)
    assert any((tmp_path / "cache").iterdir())


COLOURS = images((LEVELS[..., :3] >> 4).astype(np.uint8))
IN_LEVELS = {"mean": [123.7, 116.3, 103.5], "std": [58.4, 57.1, 57.4]}


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([{"type": "normalize", **IN_LEVELS}], "Divide them by 255"),
        (["random_erasing", {"type": "normalize", "mean": 0, "std": 255}], "Divide them by 255"),
        ([{"type": "torchvision", "name": "Normalize", **IN_LEVELS}], "Divide them by 255"),
        ([NORMALIZE, NORMALIZE], "normalise 'image' again"),
        ([{"type": "random_apply", "transforms": NORMALIZE}, NORMALIZE], "again"),
    ],
)
def test_a_normalisation_that_nobody_wants_is_refused(stages, message):
    with pytest.raises(bw.SpecError, match=message):
        batch_of(["to_tensor", *stages], COLOURS)


def test_levels_may_be_normalised_as_levels():
    stages = [{"type": "to_tensor", "range": [0, 1]}, {"type": "normalize", **IN_LEVELS}]
    assert 1 < batch_of(stages, COLOURS)["image"].std() < 1.5
