from pathlib import Path

import numpy as np
import pytest
import torch
from support import noise, python

import batchwright as bw

STACK = np.stack([noise(4, 5, seed=seed) for seed in range(3)])
FLAT, ROWS = STACK.reshape(-1), np.arange(3)
IMAGES = bw.Images.of(STACK)


def test_no_call_reads_or_writes_out_of_bounds():
    rendered = python(Path(__file__).with_name("fuzz_images.py")).stdout
    assert int(rendered) > 500


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bw.Images(ROWS, ROWS, ()), "Images.of"),
        (lambda: bw.Images.rows_of(STACK[::-1], ROWS), "contiguous"),
        (lambda: bw.Images.rows_of(STACK, ROWS + 1), "from 0 to 2, not 3"),
        (lambda: bw.Images.rows_of(STACK, ROWS - 1), "not -1"),
        (lambda: bw.Images.within(FLAT, ROWS * 60 + 1, (4, 5, 3)), "from 0 to 120, not 121"),
        (lambda: bw.Images.within(FLAT, ROWS * 60, [(4, 5, 3)] * 2), "one for each offset"),
        (lambda: bw.Images.within(FLAT, ROWS * 60, [(4, 5, 4)] * 3), "within the 180 bytes"),
        (lambda: IMAGES.crop(0, 0, 2**62, 4), "height must be from 1"),
        (lambda: IMAGES.crop(0.5, 0, 2, 2), "top must be integers"),
        (lambda: IMAGES.resize(ROWS[1:], 2), "each of 3 images"),
        (lambda: IMAGES.to_float().normalize([0, 0], 1), "one for each"),
        (lambda: IMAGES.packed(lambda size: np.empty(size - 1, np.uint8)), "180 writable bytes"),
        (lambda: IMAGES.stacker(np.empty)(0, 1), "uint8"),
        (lambda: IMAGES.stacker(np.empty)(0, 4), "to 4 of 3"),
        (lambda: IMAGES.resize(ROWS + 1, 2).stacker(np.empty), "differ in size"),
        (lambda: IMAGES.resize(2**24, 2**24).array(), "smaller `size`"),
        (lambda: IMAGES.resize(2**24 - ROWS, 2**24).settled(), "smaller `size`"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises((ValueError, TypeError, IndexError, bw.BatchwrightError), match=message):
        call()


def test_arguments_cannot_be_changed_after_they_are_checked():
    offsets, shapes = ROWS * 60, np.array([(4, 5, 3)] * 3)
    images = bw.Images.within(FLAT, offsets, shapes)
    offsets[:], shapes[:], images.heights[:], images.shapes[:] = [1 << 40] * 4
    assert np.array_equal(images.array(), STACK)


def test_an_integer_index_gives_one_image():
    assert np.array_equal(IMAGES.mirror()[-1], STACK[2, :, ::-1])
    assert torch.equal(
        IMAGES.to_float()[np.int64(1)], torch.tensor(STACK[1]).permute(2, 0, 1) / 255
    )
    with pytest.raises(IndexError):
        IMAGES[3]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("width", [255, 256, 301])
def test_wide_images_are_mirrored(dtype, channels, width):
    images = np.random.default_rng(0).integers(256, size=(2, 3, width, channels)).astype(dtype)
    assert np.array_equal(bw.Images.of(images).mirror().array(), images[:, :, ::-1])


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "datetime64[D]", "timedelta64[ns]", "S3"])
def test_times_and_bytes_stay_what_they_are(dtype):
    column = np.array([1, 200]).astype(dtype)
    expected = [b"1", b"200"] if dtype == "S3" else list(column)
    for stacked in (bw.stack(column), bw.stack(bw.to_values(column))):
        assert stacked == expected
        assert list(map(type, stacked)) == list(map(type, expected))


def test_a_field_of_tuples_of_arrays_is_stacked_part_by_part():
    large, small = bw.stack([(image, image[:2]) for image in STACK], "crops")
    assert np.array_equal(large, STACK)
    assert np.array_equal(small, STACK[:, :2])
    assert bw.stack([(1, "a"), (2, "b")], "pairs") == [(1, "a"), (2, "b")]


def test_replaced_rows_leave_the_others_their_pending_work():
    images = IMAGES.resize(2, 2).replaced(np.array([1]), IMAGES[:1].mirror())
    assert np.array_equal(images[1], STACK[0, :, ::-1])
    assert np.array_equal(images[::2].array(), IMAGES.resize(2, 2).array()[::2])
    assert not images.is_plain
    assert IMAGES.addresses.tolist() == [image.ctypes.data for image in STACK]


def test_a_stacker_keeps_the_pixels_of_images_that_are_gone():
    stack = bw.Images.of([np.zeros((30, 100, 3), np.uint8)[:, ::-1]]).stacker(
        lambda size: np.empty(size, np.uint8)
    )
    others = [np.full((30, 100, 3), 255, np.uint8) for _ in range(8)]  # They take freed memory.
    assert stack(0, 1).max() == 0 < others[0].min()
