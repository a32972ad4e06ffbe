"""Metadata can turn a picture, but cannot stop it loading. Shortcuts give Pillow's own result."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from support import noise

from batchwright.plugins.transforms.decoding import Decoder

PICTURE = Image.fromarray(noise(8, 16))
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
TURNED = (274, 3, 1, 6)
ODD_TAGS = [
    (271, 2, 100, 1 << 30),  # The maker's name lies outside the block.
    (282, 2, 3, 0x3237),  # A resolution as text.
    (282, 2, 2, 0x37),
    (305, 3, 1, 0),
    (34665, 4, 1, 1 << 30),
    (34853, 2, 2, 0x41),
    (700, 3, 1, 7),
]


def decode(data, mode="RGB", exif=True):
    return Decoder(mode, exif, (255, 255, 255), None)(data)[0]


def encode(kind, image=PICTURE, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tiff(entries, pixels=b"", order="<"):
    start = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 8 + len(pixels))
    rows = [
        struct.pack(f"{order}HHI" + ("H2x" if it[1] == 3 else "I"), *it) for it in sorted(entries)
    ]
    return start + pixels + struct.pack(f"{order}H", len(rows)) + b"".join(rows) + bytes(4)


def grey_tiff(pixels, width, depth, photometric=1, form=1, order="<", more=()):
    tags = {256: width, 257: 1, 258: depth, 262: photometric, 273: 8, 279: len(pixels), 339: form}
    return tiff([*((tag, 3, 1, value) for tag, value in tags.items()), *more], pixels, order)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def assert_turned(data, plain):
    assert np.array_equal(decode(data), np.rot90(decode(plain), -1))
    assert np.array_equal(decode(data, exif=False), decode(plain))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("odd", ODD_TAGS)
def test_an_orientation_beside_an_odd_tag_is_applied(odd):
    tags = [TURNED, odd, (296, 3, 1, 3)]
    for kind in ("JPEG", "PNG", "WEBP"):
        assert_turned(encode(kind, exif=b"Exif\0\0" + tiff(tags)), encode(kind))
    assert_turned(grey_tiff(b"abcd", 4, 8, more=tags), grey_tiff(b"abcd", 4, 8))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"\0\x08\0\x02junkjunk", b"II*\0", tiff([(274, 3, 1, 9)])])
def test_unreadable_exif_is_passed_over(kind, exif):
    assert np.array_equal(decode(encode(kind, exif=b"Exif\0\0" + exif)), decode(encode(kind)))


def test_orientation_wherever_it_is_written():
    for kind in ("JPEG", "WEBP"):
        assert_turned(encode(kind, xmp=XMP), encode(kind))
        assert_turned(encode(kind, xmp=XMP, exif=b"Exif\0\0junk"), encode(kind))
        assert (
            decode(encode(kind, xmp=XMP, exif=b"Exif\0\0" + tiff([(274, 3, 1, 1)]))).shape[0] == 8
        )
    for options in ({}, {"compression": "tiff_lzw"}, {"big_tiff": True}):
        for tags in ({700: XMP}, {274: 6}):
            assert_turned(encode("TIFF", tiffinfo=tags, **options), encode("TIFF"))
    for deflated in (False, True):
        xmp, profile = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
        xmp.add_itxt("XML:com.adobe.xmp", "<tiff:Orientation>6</tiff:Orientation>", zip=deflated)
        profile.add_text(
            "Raw profile type exif", f"\nexif\n 26\n{tiff([TURNED]).hex()}\n", deflated
        )
        for info in (xmp, profile):
            assert_turned(encode("PNG", pnginfo=info), encode("PNG"))


def test_avif_is_turned_whatever_its_exif_holds():
    data = encode("AVIF", exif=b"Exif\0\0" + tiff([TURNED, (305, 2, 2, 0x41)]))
    assert_turned(data, encode("AVIF"))
    assert_turned(data.replace(b"II*\0", b"junk").replace(b"MM\0*", b"junk"), encode("AVIF"))


@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"tEXt", b"a\0b")[:-4] + b"\0\0\0\0",
        chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(5 << 20))),
        chunk(b"iCCP", b"a\0\x07"),
        chunk(b"pHYs", b"\1"),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0"),
    ],
    ids=range(5),
)
def test_broken_png_chunks_before_or_after_the_pixels(extra):
    for image in (PICTURE, PICTURE.convert("P")):
        plain = encode("PNG", image)
        for at in (33, -12):
            assert np.array_equal(decode(plain[:at] + extra + plain[at:]), decode(plain))


@pytest.mark.parametrize(
    ("marker", "body"),
    [
        (0xE0, b"JFIF\0"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xED, b"Photoshop 3.0\x008BIM\0\1"),
        (0xEE, b"Adobe"),
    ],
)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_broken_jpeg_segments(marker, body, mode):
    plain = encode("JPEG")
    data = plain[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + plain[2:]
    assert np.array_equal(decode(data, mode), decode(plain, mode))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("code", "form", "levels"),
    [
        ("u1", 1, [0, 51, 255]),
        ("u2", 1, [0, 13107, 65535]),
        ("i2", 2, [0, 6553, 32767]),
        ("i4", 2, [0, 13107, 65535]),
        ("f4", 3, [0, 0.2, 1]),
    ],
)
def test_grey_of_any_depth_and_polarity(order, code, form, levels):
    stored = np.array([*levels, 0], order + code)
    for photometric, shown in ((1, [0, 51, 255, 0]), (0, [255, 204, 0, 255])):
        data = grey_tiff(stored.tobytes(), 4, 8 * stored.itemsize, photometric, form, order)
        assert decode(data, "L").ravel().tolist() == shown


@pytest.mark.parametrize(
    ("pixels", "depth", "shown", "stored"),
    [
        (b"\x40\0", 1, [0, 255], [0, 1]),
        (b"\x70\0", 2, [85, 255], [1, 3]),
        (b"\x3f\0", 4, [51, 255], [3, 15]),
        (b"\x33\x3f\xff\0", 12, [51, 255], None),
        (b"\x33" * 4 + b"\xff" * 4, 32, [51, 255], None),
    ],
)
def test_grey_of_unusual_depths(pixels, depth, shown, stored):
    black, white = (grey_tiff(pixels, 2, depth, photometric) for photometric in (1, 0))
    assert (
        decode(black, "L").ravel().tolist() == (255 - decode(white, "L")).ravel().tolist() == shown
    )
    if stored:
        assert [decode(it, "index").ravel().tolist() for it in (black, white)] == [stored] * 2


@pytest.mark.parametrize("compression", ["group4", "packbits", "tiff_adobe_deflate", "jpeg"])
def test_compressed_tiffs_keep_the_tags_that_they_need(compression):
    image = PICTURE.convert("1" if compression == "group4" else "RGB")
    data = encode(
        "TIFF", image, compression=compression, tiffinfo={262: 0} if image.mode == "1" else {}
    )
    assert np.array_equal(decode(data), np.asarray(Image.open(io.BytesIO(data)).convert("RGB")))


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize("stored", ["1", "L", "RGB"])
def test_the_shortcuts_agree_with_the_general_route_on_damaged_files(kind, stored):
    def outcome(route, data):
        try:
            pixels, _ = route(data)
        except Exception as error:
            return repr(error)
        return pixels.shape, pixels.tobytes()

    random, whole = np.random.default_rng(0), encode(kind, PICTURE.convert(stored), dpi=(72, 72))
    files = [whole, *(whole[:cut] for cut in range(0, len(whole), 5))]
    if kind == "PNG":  # Two builds of libjpeg need not agree on the pixels of a damaged scan.
        files += [whole[:at] + random.bytes(1) + whole[at + 1 :] for at in range(len(whole))]
    for mode in ("L", "RGB"):
        decoder = Decoder(mode, True, (0, 0, 0), None)
        expected = np.asarray(Image.open(io.BytesIO(whole)).convert(mode))
        assert np.array_equal(decoder(whole)[0], np.atleast_3d(expected))
        for data in files:
            assert outcome(decoder, data) == outcome(decoder._any_format, data)


@pytest.mark.parametrize("white", [20, 255, 1000, 65535])
def test_a_pgm_mask_keeps_its_indices(white):
    data = f"P2\n# 3 ids\n3 1\n{white}\n0 7 20\n".encode()
    assert decode(data, "index").ravel().tolist() == [0, 7, 20]
    mode, scale = ("raw", 1) if white == 65535 else ("L", 255 / white)
    assert decode(data, mode).ravel().tolist() == [round(it * scale) for it in (0, 7, 20)]
