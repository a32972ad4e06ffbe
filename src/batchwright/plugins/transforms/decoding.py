"""Bytes to upright pixels in the mode that was asked for."""

import io
import struct
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from batchwright.plugins.transforms import headers, raw
from batchwright.plugins.types import Mode

MOST_PIXELS = 150_000_000

Colour = tuple[int, int, int]

_TO_UPRIGHT: dict[int | None, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PLAIN_JPEGS = {("YCbCr", "RGB"), ("RGB", "RGB"), ("Gray", "RGB"), ("Gray", "L")}
_PNG_HEADER = struct.Struct(">16xII5sI")
# By the header's depth and colour type; its three methods are 0 unless the file is interlaced.
_PLAIN_PNGS = {b"\1\0\0\0\0": "1", b"\x08\0\0\0\0": "L", b"\x08\2\0\0\0": "RGB"}
_PLAIN_PNG_CHUNKS = {b"bKGD", b"cHRM", b"gAMA", b"iCCP", b"pHYs", b"sBIT", b"sRGB", b"tIME"}
# Naming them keeps out formats such as EPS, for which Pillow runs another program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")


@dataclass(frozen=True)
class Decoder:
    mode: Mode
    exif: bool
    background: Colour
    reduce_to: int | None
    palette: tuple[Colour, ...] = ()

    def __call__(self, data: bytes) -> tuple[NDArray[Any], int]:
        """The pixels, and the EXIF orientation from which they were turned, or else 1."""
        if self.mode == "raw":
            return self._as_stored(data)
        pixels = None
        if data.startswith(headers.JPEG_START):
            pixels = self._plain_jpeg(data)
        elif data.startswith(headers.PNG_START):
            pixels = self._plain_png(data)
        return self._any_format(data) if pixels is None else (pixels, 1)

    def _plain_jpeg(self, data: bytes) -> NDArray[np.uint8] | None:
        """Pillow's pixels in two thirds of the time, for a JPEG that needs no conversion."""
        if self.reduce_to or (self.exif and headers.jpeg_orientation(data) in _TO_UPRIGHT):
            return None
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
            if (colours, self.mode) not in _PLAIN_JPEGS or height * width > MOST_PIXELS:
                return None
            return simplejpeg.decode_jpeg(data, "GRAY" if self.mode == "L" else "RGB")  # type: ignore[no-any-return]
        except (ValueError, KeyError):  # It also rejects oddities, so Pillow has the last word.
            return None

    def _plain_png(self, data: bytes) -> NDArray[np.uint8] | None:
        """Pillow's decoder without its parser, which takes most of the time of a small file."""
        if self.mode == "index" or len(data) < _PNG_HEADER.size:
            return None
        width, height, form, checksum = _PNG_HEADER.unpack_from(data)
        mode = _PLAIN_PNGS.get(form)
        if not mode or not 0 < width * height <= MOST_PIXELS or zlib.crc32(data[12:29]) != checksum:
            return None
        parts, end = [], 0
        for kind, start, end in headers.png_chunks(data):
            if kind == b"IDAT":
                parts.append(data[start:end])
            elif kind not in _PLAIN_PNG_CHUNKS and (kind, start, end) != (b"IHDR", 16, 29):
                return None
        if not data.startswith(b"IEND", end + 8):
            return None
        try:
            image = Image.frombytes(mode, (width, height), b"".join(parts), "zip", mode)
        except ValueError:
            return None
        return _pixels(image, self.mode)

    def _as_stored(self, data: bytes) -> tuple[NDArray[Any], int]:
        file = headers.strip(data)
        levels = raw.tiff_levels(data) if data.startswith(headers.TIFF_STARTS) else _levels(file)
        _require_few_pixels(*levels.shape[1::-1])
        turn = self._turn(file.orientation)
        levels = levels.swapaxes(0, 1) if turn > 4 else levels
        down, across = (-1 if turn in it else 1 for it in ((3, 4, 7, 8), (2, 3, 6, 7)))
        return np.ascontiguousarray(raw.in_pixel_type(levels[::down, ::across])), turn

    def _turn(self, orientation: int | None) -> int:
        return orientation if self.exif and orientation else 1

    def _any_format(self, data: bytes) -> tuple[NDArray[np.uint8], int]:
        file = headers.strip(data)
        image = _open(file.data)
        is_narrowed = image.mode.startswith("RGB") and ";16" in str(image.tile)
        if self.reduce_to:
            image.draft(None, (self.reduce_to, self.reduce_to))
        image.load()
        if is_narrowed and image.format != "BMP":  # Pillow has kept each level's upper byte.
            _refuse_dim(int(np.asarray(image)[..., :3].max()) * 256, 65535)
        if (turn := self._turn(_orientation(image, file))) > 1:
            return self._in_mode(image.transpose(_TO_UPRIGHT[turn]), file), turn
        return self._in_mode(image, file), turn

    def _in_mode(self, image: Image.Image, file: headers.Bare) -> NDArray[np.uint8]:
        if self.mode == "index":
            return _by_palette(image, self.palette) if self.palette else _indices(image, file)
        if image.mode == "L" and file.depth:
            _rescale_clear_level(image, file.depth)
        if image.mode.startswith(("I", "F")):
            image = _to_eight_bits(image, file)
        if file.is_inverted:  # The grey, and not its alpha.
            image = image.point([*range(255, -1, -1), *range(256)][: 256 * len(image.getbands())])
        if image.has_transparency_data and self.mode != "RGBA":
            backdrop = Image.new("RGBA", image.size, self.background)
            image = Image.alpha_composite(backdrop, image.convert("RGBA"))
        return _pixels(image, self.mode)


def size_in_header(data: bytes) -> tuple[int, int]:
    """The height and width of the upright picture."""
    image = _open((file := headers.strip(data)).data)
    return image.size if (_orientation(image, file) or 1) > 4 else image.size[::-1]


def _orientation(image: Image.Image, file: headers.Bare) -> int | None:
    metadata = image.info.get("exif", b""), image.info.get("xmp", b"")
    return file.orientation or headers.orientation(*metadata)


def _open(data: bytes) -> ImageFile.ImageFile:
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        if data.startswith(headers.TIFF_STARTS):
            raise ValueError(
                "it is a damaged TIFF, or has bands that only `mode: raw` reads"
            ) from None
        start = f"it starts with {data[:15]!r}" if data else "it is empty"
        raise ValueError(f"it is not an image: {start}") from None
    _require_few_pixels(*image.size)
    return image


def _require_few_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise ValueError(f"{width} x {height} is over {MOST_PIXELS:,} pixels")


def _levels(file: headers.Bare) -> NDArray[Any]:
    image = _open(file.data)
    if headers.pgm_white(file.data) == 65535:  # Pillow would stretch the levels of any other.
        return np.asarray(image, np.uint16)[..., None]
    if image.format not in ("PNG", "JPEG", "JPEG2000") or image.mode == "P":
        found = "has a palette" if image.mode == "P" else f"is {image.format}"
        raise ValueError(
            f"`mode: raw` reads the levels of TIFF, PNG, JPEG and JPEG 2000, but it {found}. Use "
            "`mode: RGB`, or `mode: index` for a mask"
        )
    channels = len(image.getbands())
    if image.format == "JPEG2000" or (file.depth == 16 and channels > 1):
        raw.require_small((*image.size, channels), 2)
        codecs = raw.library("imagecodecs")
        decode = codecs.png_decode if image.format == "PNG" else codecs.jpeg2k_decode
        levels: NDArray[Any] = np.atleast_3d(decode(file.data))
        return levels[..., :channels]  # A clear colour is no channel.
    return _indices(image, file) if (file.depth or 8) < 8 else np.atleast_3d(np.asarray(image))


def _pixels(image: Image.Image, mode: str) -> NDArray[np.uint8]:
    if image.mode != mode and (image.mode, mode) != ("1", "L"):  # That one packs as it is.
        image = image.convert(mode)
    width, height = image.size
    return np.ndarray((height, width, len(mode)), np.uint8, image.tobytes("raw", mode))


def _indices(image: Image.Image, file: headers.Bare) -> NDArray[np.uint8]:
    stored: NDArray[Any] = np.asarray(image)
    if white := headers.pgm_white(file.data):  # Pillow has stretched them to 8 or 16 bits.
        stored = np.rint(stored * (white / (255 if image.mode == "L" else 65535)))
    if stored.ndim != 2 or stored.min() < 0 or stored.max() > 255:
        remedy = "List its colours as `palette`" if stored.ndim != 2 else "Use `mode: raw`"
        raise ValueError(
            f"`mode: index` needs one channel of 0 to 255, but the file is {image.mode}. {remedy}"
        )
    if image.mode == "L" and file.depth in (2, 4):  # And these to 8 bits.
        stored = stored >> (8 - file.depth)
    return (stored != 0 if image.mode == "1" else stored).astype(np.uint8)[..., None]


def _by_palette(image: Image.Image, palette: tuple[Colour, ...]) -> NDArray[np.uint8]:
    """Each pixel's place in the list. Its transparency does not count."""
    codes = _pixels(image, "RGBA").view("<u4") & 0xFFFFFF
    listed = np.array([red | green << 8 | blue << 16 for red, green, blue in palette], np.uint32)
    order = listed.argsort().astype(np.uint8)
    places: NDArray[np.uint8] = order.take(np.searchsorted(listed[order], codes), mode="clip")
    if len(unlisted := np.argwhere(listed[places] != codes)):
        y, x, _ = unlisted[0]
        colour = list(int(codes[y, x, 0]).to_bytes(3, "little"))
        raise ValueError(f"the colour {colour}, at x {x} and y {y}, is not in `palette`")
    return places


def _rescale_clear_level(image: Image.Image, depth: int) -> None:
    """Pillow stretches 2- and 4-bit grey to 8 bits, but not the level that is transparent."""
    if (clear := image.info.get("transparency")) is not None and clear < 1 << depth:
        image.info["transparency"] = clear * 255 // ((1 << depth) - 1)


def _refuse_dim(brightest: float, white: int) -> None:
    """Cameras and scanners save 10 or 12 bits in files that say they have 16."""
    if 0 < brightest < 4096 and white >= 32767:
        raise ValueError(
            f"its levels stay below 4096 of {white}, so 8 bits would lose most of them. Load it "
            "with `mode: raw`, and give to_tensor their range, such as `range: [0, 4095]`"
        )


def _to_eight_bits(image: Image.Image, file: headers.Bare) -> Image.Image:
    """Scale deep or floating-point grey, which Pillow's own conversion would clip."""
    stored, white = np.asarray(image), (1 << (file.depth or 16) - file.is_signed) - 1
    if image.mode == "F":
        white = 1
    elif file.depth == 32 and file.is_signed:  # How Pillow saves 16-bit levels from its mode I.
        white = 65535
    elif file.depth == 32:
        stored = stored.view(np.uint32)
    if not 0 <= stored.min() <= stored.max() <= white:
        raise ValueError(f"its levels lie outside 0 to {white}. Keep them with `mode: raw`")
    _refuse_dim(stored.max(), headers.pgm_white(file.data) or white)
    grey = Image.fromarray(np.rint(stored * (255 / white)).astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(stored != clear))
    return grey
