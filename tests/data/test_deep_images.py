"""uint16 and float32 images, against NumPy, Pillow and torch."""

import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import python

import batchwright as bw

WHITE = {"uint16": 65535, "float32": 1}
SHAPES = [(5, 7, 1), (70, 90, 3), (33, 150, 2), (81, 67, 13)]
each_type = pytest.mark.parametrize("dtype", WHITE)


def noise(dtype, shape):
    return (np.random.default_rng(sum(shape)).random(shape) * WHITE[dtype]).astype(dtype)


def by_pillow(image, change):
    planes = [change(Image.fromarray(it)) for it in np.moveaxis(image, 2, 0).copy()]
    return np.stack(planes, axis=2)


@each_type
@pytest.mark.parametrize("quarters", range(4))
def test_crops_mirrors_and_turns_copy_levels_exactly(dtype, quarters):
    arrays = [noise(dtype, shape) for shape in SHAPES]
    images = bw.Images.of(arrays).mirror().turn(quarters).crop(-2, 1, 40, 30, 300).mirror()
    for array, result in zip(arrays, images.arrays(), strict=True):
        turned = np.rot90(array[:, ::-1], quarters)
        padded = np.pad(turned, ((2, 40), (0, 40), (0, 0)), constant_values=300)
        np.testing.assert_array_equal(result, padded[:40, 1:31][:, ::-1], strict=True)


@each_type
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(3, 4), (64, 48), (101, 131)])
def test_scaling_agrees_with_pillow(dtype, interpolation, size):
    kind = Image.Resampling[interpolation.upper()]
    for shape in SHAPES:
        array = noise(dtype, shape) // 2 + 16384 if dtype == "uint16" else noise(dtype, shape)
        result = bw.Images.of([array]).resize(*size, interpolation)[0]
        expected = by_pillow(array.astype(np.float32), lambda it: it.resize(size[::-1], kind))
        assert result.dtype == dtype
        assert abs(result - expected).max() <= (1.5 if dtype == "uint16" else 2e-6)


@pytest.mark.parametrize("level", [np.uint16(65535), np.uint16(0), np.float32(-1234.567)])
def test_a_flat_image_stays_flat(level):
    assert (bw.Images.of([np.full((90, 70, 5), level)]).resize(37, 99, "lanczos")[0] == level).all()


def test_overshoot_is_clipped_in_uint16_and_never_wraps_round():
    edge = np.repeat([[0, 65535]], 8, axis=1).repeat(4, axis=0).astype(np.uint16)
    row = bw.Images.of([edge]).resize(4, 64, "bicubic")[0][0, :, 0]
    assert (np.diff(row.astype(int)) >= 0).all()


def test_a_missing_value_reaches_only_the_pixels_that_it_is_part_of():
    array = np.ones((8, 8), np.float32)
    array[4, 4] = np.nan
    result = bw.Images.of([array]).resize(8, 16)[0]
    assert set(np.argwhere(np.isnan(result))[:, 0]) == {4}


@each_type
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_warps_agree_with_pillow(dtype, interpolation):
    back, kind = (0.9, 0.31, -4.13, -0.27, 1.1, 3.21), Image.Resampling[interpolation.upper()]
    forward = np.linalg.inv(np.reshape([*back, 0, 0, 1], (3, 3)))[:2]
    for shape in SHAPES:
        images = bw.Images.of([array := noise(dtype, shape)])
        move = bw.Warp.of(forward, images, interpolation=interpolation, fill=7)
        expected = by_pillow(
            array.astype(np.float32),
            lambda it: it.transform(it.size, Image.Transform.AFFINE, back, kind, fillcolor=7),
        )
        result = move.pixels(images, None)[0]
        if dtype == "uint16":
            expected = expected.clip(0, 65535)
        # Pillow finds nearest neighbours in fixed point, so a few lie on the other side of an edge.
        is_far = abs(result - expected) > (0.6 if dtype == "uint16" else 2e-6)
        assert result.dtype == dtype
        assert is_far.mean() <= (0.02 if interpolation == "nearest" else 0)


@pytest.mark.parametrize("dtype", ["uint8", *WHITE])
@pytest.mark.parametrize("bounds", [None, (100, 4095)])
def test_floats_have_the_bits_that_torch_gives(dtype, bounds):
    low, high = bounds or (0, WHITE.get(dtype, 255))
    for shape in SHAPES:
        array = noise("uint16", shape).astype(dtype)
        images = bw.Images.of([array]).mirror().to_float(True, bounds).normalize(0.3, 0.7)
        levels = torch.from_numpy(array.astype(np.float32)).permute(2, 0, 1).flip(2)
        unit = (levels - low) / torch.tensor(float(high - low))
        expected = (1 - unit - 0.3) / torch.tensor(0.7)
        assert torch.equal(images[0], expected)
        assert torch.equal(pickle.loads(pickle.dumps(images))[0], expected)


@each_type
def test_erasing_and_mixing_give_what_they_give_on_tensors(dtype):
    images = bw.Images.of(noise(dtype, (3, 60, 50, 5))).mirror().to_float()
    images = bw.erase(images, bw.Box(3, 4, 10, 9), 0.5)
    how = [1, 2, 0], 0.3, bw.Box(5, 2, 50, 40)
    expected = bw.mix(torch.from_numpy(images.array()), *how)
    assert np.array_equal(bw.mix(images, *how).array(), expected)


def test_images_of_two_types_are_never_read_as_one():
    narrow, wide = np.ones((4, 4, 1), np.uint8), np.full((4, 4, 1), 999, np.uint16)
    with pytest.raises(bw.DataError, match="some images are uint16 and others uint8"):
        bw.Images.of([narrow, wide])
    with pytest.raises(ValueError, match="one uint16 image"):
        bw.Images.of([wide]).replaced(np.array([0]), bw.Images.of([narrow]))
    joined = bw.Images.join([bw.Images.of([narrow]), bw.Images.of([wide])])
    assert [it.max() for it in joined] == [1, 999]


def digest_of_each_kernel():
    results = []
    for dtype in WHITE:
        images = bw.Images.of([noise(dtype, shape) for shape in SHAPES])
        results += [images.resize(37, 99, it) for it in ("bilinear", "bicubic", "lanczos")]
        results += [
            bw.Warp.of([[0.9, 0.3, 1], [-0.2, 1.1, 2]], images, interpolation=it).pixels(
                images, None
            )
            for it in ("bilinear", "bicubic")
        ]
        results.append(images.to_float(range=(3, 4095)).normalize(0.3, 0.7))
    return f"{zlib.crc32(b''.join(it.tobytes() for each in results for it in each.arrays()))}\n"


@pytest.mark.slow
def test_a_cpu_without_vector_extensions_gives_the_same_bits(tmp_path):
    script = "import test_deep_images as it; print(end=it.digest_of_each_kernel())"
    generic = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    printed = python("-c", script, paths=[Path(__file__).parent], env=generic).stdout
    assert printed == digest_of_each_kernel()
