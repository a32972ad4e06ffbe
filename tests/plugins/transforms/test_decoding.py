import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support import everything, folder_spec, noise, refused, write_folder

from batchwright import DataError, plugins, registry


def load(path, **arguments):
    return plugins.load_images({"path": str(path)}, **arguments)["image"]


def saved(tmp_path, image, name="x.png", **options):
    image.save(tmp_path / name, **options)
    return tmp_path / name


def test_exif_orientations(data):
    upright = load(data / "formats/exif/Landscape_1.jpg").astype(int)
    for number in range(2, 9):
        path = data / f"formats/exif/Landscape_{number}.jpg"
        assert np.abs(load(path) - upright).mean() < 4
        assert np.array_equal(load(path, exif=False), np.asarray(Image.open(path)))


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.webp", "x.jpg"])
def test_orientation_in_every_format_that_has_it(tmp_path, name):
    (exif := Image.Exif())[0x0112] = 6
    assert load(saved(tmp_path, Image.new("RGB", (8, 4)), name, exif=exif)).shape == (8, 4, 3)


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.pgm"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_16_bit_grey_is_scaled_not_clipped(tmp_path, name, mode):
    path = saved(tmp_path, Image.fromarray(np.array([[0, 32768, 65535]], np.uint16)), name)
    assert load(path, mode=mode)[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("RGB", 3), ("RGBA", 4)])
def test_all_formats_arrive_in_the_asked_mode(data, mode, channels):
    stages = [{"type": "load_images", "mode": mode}, {"type": "scale", "size": [8, 8]}]
    paths = [str(it) for it in (data / "formats").glob("*/*.*") if not it.name.startswith("16bit.")]
    batch, _ = everything({"type": "arrays", "tensors": {"path": paths}}, transforms=stages)
    assert batch["image"].shape == (len(paths), 8, 8, channels)


def test_formats_agree_with_each_other_and_with_pillow(data):
    suite, other = data / "formats/pngsuite", data / "formats/other"
    for interlaced in suite.glob("basi*"):
        assert np.array_equal(
            load(interlaced), load(suite / interlaced.name.replace("basi", "basn"))
        )
    for path in [
        *other.glob("*.jpg"),
        other / "tiff_16bit_RGB.tiff",
        suite / "basn3p08.png",
        suite / "basn0g01.png",
    ]:
        assert np.array_equal(load(path), np.asarray(Image.open(path).convert("RGB")))
    for path in other.glob("16bit.*"):
        assert np.array_equal(load(path, mode="raw")[..., 0], np.asarray(Image.open(path)))
    assert 100 < load(suite / "basn0g16.png").mean() < 160
    for name in ("tbwn0g16", "tbbn0g04", "tbbn2c16", "tbrn2c08", "tbbn3p08"):  # Clear corners.
        assert load(suite / f"{name}.png", background=(1, 2, 3))[0, 0].tolist() == [1, 2, 3], name


@pytest.mark.parametrize("kept", [10, 30, 60, -30])
def test_a_truncated_png_is_refused(tmp_path, kept):
    path = saved(tmp_path, Image.fromarray(noise(16, 16)))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"cannot decode .*x\.png"):
        load(path)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_strokes_on_a_transparent_background_stay_visible(tmp_path, mode):
    image = Image.fromarray(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)).convert(mode)
    assert load(saved(tmp_path, image), mode="L").ravel().tolist() == [0, 255]
    assert load(saved(tmp_path, image), background=(9, 8, 7))[0, 1].tolist() == [9, 8, 7]


def test_a_1_bit_image_is_antialiased(tmp_path):
    stripes = load(saved(tmp_path, Image.fromarray(np.indices((16, 16))[1] % 2 == 0)), mode="L")
    assert np.abs(plugins.scale({"image": stripes}, size=4)["image"].astype(int) - 128).max() < 12


def test_a_mask_keeps_its_indices(tmp_path):
    mask = Image.fromarray(np.array([[0, 1, 2]], np.uint8)).convert("P")
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    assert load(saved(tmp_path, mask), mode="index").ravel().tolist() == [0, 1, 2]


def test_reduced_jpeg_decoding(tmp_path):
    path = saved(tmp_path, Image.fromarray(noise(6, 8)).resize((800, 600)), "x.jpg")
    assert [load(path, reduce_to=side).shape[:2] for side in (70, 150, 151, 700)] == [
        (75, 100),
        (150, 200),
        (300, 400),
        (600, 800),
    ]


def huge_png(_):
    header = b"IHDR" + struct.pack(">IIBBBBB", 100_000, 100_000, 8, 2, 0, 0, 0)
    chunks = (
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c))
        for c in (header, b"IDAT")
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def huge_jpeg(whole):
    at = whole.index(b"\xff\xc0") + 5
    return whole[:at] + struct.pack(">HH", 60_000, 60_000) + whole[at + 4 :]


@pytest.mark.parametrize(
    "loader", [{"workers": 0}, {"workers": 2}, {"multiprocessing_context": "fork"}]
)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: whole[: len(whole) // 2], "truncated"),
        (lambda _: b"", "empty"),
        (lambda _: b"<!DOCTYPE html><html>", "DOCTYPE"),
        (huge_png, "pixels"),
        (huge_jpeg, "pixels"),
    ],
)
def test_a_broken_file_is_named_from_any_worker(tmp_path, loader, spoil, cause):
    write_folder(tmp_path, {"a": 30})
    path = saved(tmp_path, Image.fromarray(noise(64, 64)), "a/0205.jpg")
    path.write_bytes(spoil(path.read_bytes()))
    batches = iter(
        registry.build(folder_spec(tmp_path, sampler="sequential", batch_size=2, loader=loader))
    )
    assert len([next(batches) for _ in range(10)]) == 10
    with pytest.raises(DataError, match=f"0205.jpg.*{cause}"):
        next(batches)


def test_images_of_different_sizes(photos):
    refused(
        folder_spec(photos, ["load_images", "to_tensor"], sampler="sequential"),
        "a/000.png",
        "a/005.png",
        "scale",
    )
    stages = ["load_images", {"type": "extract_episode", "n_support": 2, "n_query": 2}]
    message = refused(
        folder_spec(photos, stages, sampler={"type": "episodic", "n_way": 2}, batch_size=None),
        "scale",
    )
    assert message.count(".png") == 2
