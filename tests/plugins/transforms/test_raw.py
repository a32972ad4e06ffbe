"""`mode: raw`, on files that tifffile, OpenCV and Pillow wrote."""

import sys

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support import REPOSITORY

import batchwright as bw
from batchwright import registry

BANDS = np.random.default_rng(0).integers(4096, size=(20, 24, 13), dtype=np.uint16)
FIRST = np.moveaxis(BANDS, 2, 0)
GREY = {"photometric": "minisblack"}


def load(path, mode="raw", **settings):
    spec = {"transforms": [{"type": "load_images", "mode": mode}], **settings}
    return registry.build(spec, dataset=[{"path": str(path)}]).batch(0)["image"][0].numpy()


def assert_loads_as(path, expected):
    np.testing.assert_array_equal(load(path), expected, strict=True)


@pytest.mark.parametrize(
    ("levels", "options"),
    [
        (BANDS, {}),
        (FIRST, {}),
        (FIRST, {"metadata": None}),
        (BANDS, {**GREY, "planarconfig": "contig", "metadata": None}),
        (BANDS, {**GREY, "planarconfig": "contig", "compression": "lzw", "predictor": True}),
        (BANDS, {**GREY, "planarconfig": "contig", "byteorder": ">", "bigtiff": True}),
        (FIRST, {**GREY, "planarconfig": "separate", "tile": (16, 16), "compression": "zstd"}),
        (FIRST, {"imagej": True}),
        (FIRST, {"ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_bands_come_last_however_a_tiff_stores_them(tmp_path, levels, options):
    tifffile.imwrite(tmp_path / "a.tif", levels, **options)
    assert_loads_as(tmp_path / "a.tif", BANDS)


@pytest.mark.parametrize("dtype", ["int16", "int32", "float16", "float32", "float64"])
def test_other_numbers_become_float32(tmp_path, dtype):
    heights = (BANDS[..., 0].astype(int) - 2048).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", heights)
    assert_loads_as(tmp_path / "a.tif", heights.astype(np.float32)[..., None])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("order", [[0], [2, 1, 0], [2, 1, 0, 3]])
def test_a_png_keeps_its_depth_and_channels(tmp_path, dtype, order):
    levels = BANDS[..., : len(order)].astype(dtype)
    cv2.imwrite(str(tmp_path / "a.png"), levels[..., order])
    assert_loads_as(tmp_path / "a.png", levels)


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.jpeg2k_encode])
@pytest.mark.parametrize("channels", [2, 3])
def test_what_pillow_would_narrow_is_kept(tmp_path, encode, channels):
    (tmp_path / "a").write_bytes(encode(levels := BANDS[..., :channels].copy()))
    assert_loads_as(tmp_path / "a", levels)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_it_is_turned_upright(tmp_path, orientation, name):
    picture = Image.fromarray(BANDS[..., 0].copy())
    picture.getexif()[274] = orientation
    picture.save(tmp_path / name, exif=picture.getexif())
    assert_loads_as(tmp_path / name, np.asarray(ImageOps.exif_transpose(picture))[..., None])


def cut_short(path):
    tifffile.imwrite(path, BANDS, **GREY, planarconfig="contig")
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (cut_short, "cannot decode"),
        (lambda it: tifffile.imwrite(it, np.zeros((2, 5, 8, 8), "u2")), "Save each image by"),
        (lambda it: tifffile.imwrite(it, np.full((8, 8), 2**24 + 1, "i4")), "too large for float"),
        (lambda it: tifffile.imwrite(it, shape=(30_000, 30_000), dtype="u2"), "over 1 GiB"),
        (lambda it: Image.new("P", (8, 8)).save(it, "PNG"), "has a palette"),
        (lambda it: Image.new("RGB", (8, 8)).save(it, "PPM"), "is PPM"),
    ],
)
def test_what_it_cannot_keep_is_refused_by_name(tmp_path, write, message):
    if "GiB" in message:  # Only its header, since the size must be refused before any reading.
        write(tmp_path / "odd.tif")
        with open(tmp_path / "odd.tif", "r+b") as file:
            file.truncate(4096)
    else:
        write(tmp_path / "odd.tif")
    with pytest.raises(bw.DataError, match=message) as caught:
        load(tmp_path / "odd.tif")
    assert "odd.tif" in str(caught.value)


def test_a_missing_library_is_no_reason_to_skip_files(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", BANDS)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(bw.PluginError, match=r"batchwright\[raw\]"):
        load(tmp_path / "a.tif", loader={"on_error": "skip"})


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_12_bits_in_a_16_bit_file_are_not_crushed(tmp_path, name, channels, mode):
    cv2.imwrite(str(tmp_path / name), BANDS[..., :channels].copy())
    with pytest.raises(bw.DataError, match=f"{name}.*`mode: raw`"):
        load(tmp_path / name, mode)
    for factor, brightest in ((16, 200), (0, -1)):
        cv2.imwrite(str(tmp_path / name), BANDS[..., :channels] * factor)
        assert load(tmp_path / name, mode).max() > brightest


def test_the_example_keeps_each_band_and_its_reflectance(tmp_path):
    spectra = {"Forest": np.arange(13) * 300 + 200, "River": 9000 - np.arange(13) * 650}
    rng, tiff = np.random.default_rng(0), {**GREY, "planarconfig": "contig", "metadata": None}
    for name, spectrum in spectra.items():
        (tmp_path / name).mkdir()
        for at in range(3):
            scene = rng.normal(spectrum, 30, (64, 64, 13)).astype(np.uint16)
            tifffile.imwrite(tmp_path / name / f"{name}_{at}.tif", scene, **tiff)
    spec = registry.validate(REPOSITORY / "examples/fields/many_bands.yaml").spec
    spec.dataset.root = tmp_path
    batch = registry.build(spec).batch(0)
    assert batch["image"].shape == (6, 13, 56, 56)
    expected = np.array(list(spectra.values()))[batch["label"]] / 10000
    assert abs(batch["image"].mean((2, 3)).numpy() - expected).max() < 0.001


def test_many_bands_in_another_mode_are_pointed_to_raw(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BANDS, **GREY, planarconfig="contig")
    with pytest.raises(bw.DataError, match="bands that only `mode: raw` reads"):
        load(tmp_path / "a.tif", "RGB")
