import hashlib
import io
import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import plain_epoch
from PIL import Image
from support import assert_same, epochs, folder_spec, noise, write_folder

import batchwright as bw
from batchwright.compiled.loops import checked
from batchwright.plugins import compress, scale

FORMATS = ["blocks", "jpeg"]
CROP = {"type": "random_resized_crop", "size": 12}


def compressed(arrays, **options):
    return compress.function({"image": bw.Images.of(arrays)}, **options)["image"]


def stored_bytes(images):
    return len(images.form().pack(images, lambda size: np.empty(size, np.uint8)).memory)


def decibels(one, other):
    return 10 * np.log10(255**2 / np.mean((one - other.astype(float)) ** 2))


def through_pillow(pixels, quality):
    Image.fromarray(pixels.squeeze()).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.atleast_3d(Image.open(file))


@pytest.mark.parametrize(("mode", "share"), [("RGB", 0.25), ("L", 0.52)])
def test_photographs_are_smaller_and_as_faithful_as_a_good_jpeg(data, mode, share):
    files = sorted(data.glob("flowers/images/*/*"))[::5]
    images = bw.Images.of([np.asarray(Image.open(file).convert(mode)) for file in files])
    photos = scale.function({"image": images}, longest=400, enlarge=False)["image"].arrays()
    result = compressed(photos)
    ours = np.mean(list(map(decibels, photos, result.arrays())))
    assert ours > max(36, np.mean([decibels(it, through_pillow(it, 90)) for it in photos]))
    assert stored_bytes(result) < share * sum(it.size for it in photos)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("quality", [None, 40])
def test_jpeg_loses_what_pillow_does_at_that_quality(channels, quality):
    pixels = noise(8, 9, channels).repeat(5, axis=0).repeat(5, axis=1)
    ours = decibels(pixels, compressed([pixels], format="jpeg", quality=quality)[0])
    assert ours == pytest.approx(decibels(pixels, through_pillow(pixels, quality or 90)), abs=0.3)


def test_the_bits_of_blocks_are_these_on_every_machine():
    levels = (np.arange(27 * 38 * 3).reshape(27, 38, 3) ** 2 // 97 % 256).astype(np.uint8)
    found = b"".join(it.tobytes() for it in compressed([levels, levels[..., :1]]).arrays())
    assert hashlib.blake2b(found, digest_size=6).hexdigest() == "75dc1410b670"


@pytest.mark.parametrize("size", [(1, 1), (3, 17), (8, 16), (9, 15), (41, 2)])
def test_flat_colours_and_drawings_of_two_greys_survive_at_any_size(size):
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * 255
    flat = [np.full((*size, 3), it, np.uint8) for it in [*corners, *noise(1, 20)[0]]]
    for before, after in zip(flat, compressed(flat).arrays(), strict=True):
        assert np.abs(after - before.astype(int)).max() <= 2
    drawing = np.where(noise(*size, 1) < 99, 3, 255).astype(np.uint8)
    drawings = [drawing, drawing.repeat(3, axis=2)]
    assert_same(compressed(drawings).arrays(), drawings)


sides, places = st.integers(1, 45), st.integers(-4, 30)
moves = st.one_of(
    st.tuples(st.just("crop"), places, places, sides, sides),
    st.tuples(st.just("resize"), sides, sides, st.sampled_from(["nearest", "bicubic"])),
    st.tuples(st.just("turn"), st.integers(0, 3)),
    st.tuples(st.just("mirror")),
    st.tuples(st.just("take"), st.just([2, 0, 0])),
)


@given(
    st.lists(st.tuples(sides, sides, st.sampled_from([1, 3])), min_size=3, max_size=3),
    st.sampled_from(FORMATS),
    st.lists(moves, max_size=4),
    st.booleans(),
)
def test_decoding_a_part_gives_the_pixels_of_decoding_all(shapes, format, steps, as_floats):
    arrays = [noise(*shape) for shape in shapes]
    parts = [compressed(arrays[:2], format=format), bw.Images.of(arrays), compressed(arrays[2:])]
    late = bw.join(parts)[[5, 1, 3, 0]]
    early = bw.Images.of(late.arrays())
    for name, *arguments in [*steps, *[("to_float",)] * as_floats]:
        late, early = (getattr(it, name)(*arguments) for it in (late, early))
    assert_same(late.arrays(), early.arrays())
    assert_same(pickle.loads(pickle.dumps(late)).arrays(), early.arrays())


@given(st.data(), st.integers(1, 90), st.integers(1, 140), st.sampled_from([1, 3]))
def test_a_crop_of_a_jpeg_is_that_of_the_whole_file(data, height, width, channels):
    images = compressed([noise(height, width, channels)], format="jpeg")
    file = images.form().pack(images, lambda size: np.empty(size, np.uint8)).memory
    whole = np.atleast_3d(Image.open(io.BytesIO(file)))
    top, bottom, left, right = (
        edge
        for side in (height, width)
        for edge in sorted(data.draw(st.sets(st.integers(0, side), min_size=2, max_size=2)))
    )
    with checked():
        part = images.crop(top, left, bottom - top, right - left)[0]
    assert np.array_equal(part, whole[top:bottom, left:right])


@pytest.mark.parametrize("length", [40, 160, 640, 900])
def test_a_jpeg_that_is_cut_short_is_not_read_past_its_end(length):
    images = compressed([noise(40, 70)], format="jpeg")
    packed = images.form().pack(images, lambda size: np.empty(size, np.uint8))
    packed.shapes[:, 3] = length
    with checked(), pytest.raises(ValueError, match=r"(?i)jpeg|marker"):
        images.form().unpack(packed).array()


def test_a_crop_reads_only_the_rows_of_tiles_under_it():
    images, read = compressed([noise(64, 32)]), []
    packed = images.form().pack(images, lambda size: np.empty(size, np.uint8))
    late = images.form().unpack(packed._replace(fetch=lambda *ends: read.append(np.ravel(ends))))
    assert np.array_equal(late.crop(17, 3, 10, 5)[0], images[0][17:27, 3:8])
    assert np.array_equal(read, [np.array([2, 4]) * len(packed.memory) // 8])


def test_a_batch_too_large_to_decode_at_once():
    images = compressed([noise(1000, 1000, seed=seed) for seed in range(7)])
    whole = bw.Images.of([images[row] for row in range(7)])
    late, early = (it.resize(9, 9).to_float() for it in (images, whole))
    assert np.array_equal(late.array(), early.array())


def test_only_whole_images_keep_the_encoded_form():
    images = compressed([noise(16, 16), noise(9, 40)])
    raw = bw.Images.of([noise(4, 4)])
    assert bw.join([images[1:], compressed([noise(5, 5)])]).form() == images.form() != raw.form()
    changed = [images.mirror(), images.turn(2), images.crop(0, 0, 8, 16).resize(8, 16)]
    for other in [*changed, bw.join([images, raw])]:
        assert other.form() == raw.form()


@pytest.mark.parametrize("format", FORMATS)
def test_values_outside_their_memory_are_refused(format):
    images = compressed([noise(16, 16)], format=format)
    packed = images.form().pack(images, lambda size: np.empty(size, np.uint8))
    with pytest.raises(ValueError, match="must lie within"):
        images.form().unpack(packed._replace(starts=packed.starts + 1))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("memory", [0, 9000, "1MB"])
def test_batches_are_the_same_from_a_folder(photos, tmp_path, format, memory):
    stages = ["load_images", {"type": "compress", "format": format}, CROP, "to_tensor"]
    mixing = {"type": "mixup", "num_classes": 3}
    spec = folder_spec(photos, stages, cache={"dir": tmp_path, "memory": memory}, collate=mixing)
    expected = [plain_epoch(spec, epoch) for epoch in range(2)]
    for _ in range(2):
        with bw.registry.build(spec) as pipeline:
            assert_same(epochs(pipeline), expected)
            info = pipeline.cache_info()
    assert (info.samples, info.misses) == (24, 0)


@pytest.mark.parametrize("after", [[CROP], [{"type": "center_crop", "size": 120}, "to_tensor"]])
def test_the_cache_keeps_the_encoded_form(tmp_path, after):
    root = write_folder(tmp_path, {"a": 20}, size=(128, 128))
    spec = folder_spec(root, ["load_images", "compress", *after])
    list(pipeline := bw.registry.build(spec | {"cache": {"max_size": 20 * 128 * 128 * 3 // 4}}))
    assert pipeline.cache_info().samples == 20


def test_many_views_of_one_compressed_image(photos):
    views = {"type": "views", "views": {"small": {"transforms": [CROP], "count": 3}}}
    spec = folder_spec(photos, ["load_images", "compress", views])
    assert_same(epochs(bw.registry.build(spec)), [plain_epoch(spec, epoch) for epoch in range(2)])


def test_masks_and_paired_images_are_left_exact(photos):
    loading = [{"type": "load_images", "field": it} for it in ("image", "depth")] + ["add_mask"]
    exact, lossy = (
        bw.registry.build(
            folder_spec(photos, [*loading, stage, CROP], masks=["mask"], paired=["depth"])
        ).batch(0)
        for stage in ("pad", "compress")
    )
    assert not exact.pop("image").equal(lossy.pop("image"))
    assert_same(lossy, exact)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([{"type": "load_images", "mode": "RGBA"}, "compress"], "has 4 channels.*mode: RGB"),
        (["load_images", "to_tensor", "compress"], "compress.*pixels"),
        (["load_images", "add_mask", {"type": "compress", "field": "mask"}], "'mask' is a mask"),
        (["load_images", {"type": "compress", "quality": 80}], "Add `format: jpeg`"),
        (["load_images", {"type": "compress", "format": "jpeg", "quality": 0}], "quality"),
    ],
)
def test_what_it_cannot_take_is_refused_by_build(photos, stages, message):
    masks = ["mask"] * ("add_mask" in stages)
    with pytest.raises(bw.BatchwrightError, match=f"(?s){message}"):
        bw.registry.build(folder_spec(photos, stages, batch_size=1, masks=masks))


def test_a_side_too_long_for_jpeg_is_refused():
    with pytest.raises(ValueError, match="65,472 pixels"):
        compressed([noise(1, 65_473)], format="jpeg")


@dataclass(frozen=True)
class Halved(bw.Codec):
    """A third party's codec, which keeps every other row."""

    extra: int = field(default=0, repr=False)

    def sizes(self, shapes):
        return shapes.prod(axis=-1) // 2

    def encode(self, images):
        kept = bw.Images.of([it[::2] for it in images.arrays()])
        return bw.Packed(*kept.packed(), images.shapes)

    def decode(self, packed, box):
        kept = bw.Images.within(packed.memory, packed.starts, packed.shapes // (2, 1, 1))
        whole = bw.Images.of([it.repeat(2, axis=0) for it in kept.arrays()])
        return whole.crop(*box._replace(height=box.height + self.extra))


def test_a_codec_of_ones_own_must_give_the_box_that_is_asked_for():
    images = bw.Images.of([pixels := noise(8, 5)])
    turned = Halved().round_trip(images).crop(1, 1, 4, 3).turn(1)
    assert np.array_equal(turned[0], np.rot90(pixels[[0, 2, 2, 4], 1:4]))
    with pytest.raises(bw.PluginError, match="just the box"):
        Halved(-1).round_trip(images).array()
