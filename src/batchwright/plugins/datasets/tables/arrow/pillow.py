"""Pillow's images as files, so that `load_images` treats them as any other."""

import io
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import batchwright as bw
from batchwright.plugins.transforms.decoding import FORMATS, MOST_PIXELS

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def lossless_file(image: Image.Image) -> bytes:
    file = io.BytesIO()
    if image.mode in _PNG_MODES:
        image.save(file, "PNG", compress_level=0, exif=image.info.get("exif", b""))
    else:
        (image if image.mode in ("I", "I;16B", "F") else image.convert("RGB")).save(file, "TIFF")
    return file.getvalue()


def in_mode(images: bw.Texts | bw.Encoded, mode: str | None) -> bw.Texts | bw.Encoded:
    """Files or bytes, converted to a mode as Hugging Face's `Image(mode=...)` does."""
    if not mode:
        return images
    encoded = bw.storage.EncodedFiles(images) if isinstance(images, bw.Texts) else images
    return encoded.with_sources(lambda it: _Converted(it, mode))


class _Converted(bw.Encoded):
    def __init__(self, stored: bw.Encoded, mode: str) -> None:
        super().__init__(
            np.diff(stored.edges),
            is_remote=stored.is_remote,
            reads_whole_blocks=stored.reads_whole_blocks,
        )
        self._stored, self._mode = stored, mode

    def read_block(self, block: int, rows: NDArray[np.int64]) -> Sequence[bytes | None]:
        return [it and self._converted(it) for it in self._stored.read_block(block, rows)]

    def _converted(self, data: bytes) -> bytes:
        with suppress(Exception):  # `load_images` will say what is wrong with it, and where.
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            if image.mode != self._mode and image.width * image.height <= MOST_PIXELS:
                converted = image.convert(self._mode)
                converted.info = {"exif": image.getexif().tobytes()}
                return lossless_file(converted)
        return data

    def digest(self) -> bytes:
        return self._stored.digest() + self._mode.encode()

    def checksum(self) -> bytes:
        return self._stored.checksum()
