"""Give files and arrays the form that shards have, so that one `load_images` serves them all."""

import hashlib
import io
from typing import Any

import numpy as np
from PIL import Image

import batchwright as bw

_ROWS_IN_BLOCK = 256
_ROWS_IN_NAME = 64


def with_one_kind_of_image(tables: dict[Any, dict[str, Any]]) -> dict[Any, dict[str, Any]]:
    """Where the parts hold their images in different ways, each gets a `path` and encoded bytes."""
    kinds = {name: _kind_of(columns) for name, columns in tables.items()}
    if None in kinds.values() or len(set(kinds.values())) == 1:
        return tables
    paths = [it["path"][:0] for it in tables.values() if isinstance(it.get("path"), bw.Texts)]
    prefix = bw.Texts.concatenate(paths).prefix if paths else ""
    unified = {}
    for name, columns in tables.items():
        image = columns.get("image")
        if image is None:
            image = bw.storage.EncodedFiles(columns["path"], _block_sizes(len(columns["path"])))
        elif kinds[name] == "arrays":
            image = _Arrays(image, name)
        path = columns["path"] if "path" in columns else _names(name, image, prefix)
        unified[name] = {"path": path, **columns, "image": image}
    return unified


def _kind_of(columns: dict[str, Any]) -> str | None:
    if "image" not in columns:
        return "files" if isinstance(columns.get("path"), bw.Texts) else None
    return "encoded" if isinstance(columns["image"], bw.Encoded) else "arrays"


def _names(source: Any, image: bw.Encoded, prefix: str) -> bw.Texts:
    """They stand in for paths, so they differ between arrays and agree for the same one."""
    spread = np.linspace(0, len(image) - 1, _ROWS_IN_NAME).astype(np.int64)
    content = b"".join(filter(None, image.read(spread)))
    mark = hashlib.blake2b(content, digest_size=4).hexdigest()
    return bw.Texts.of((f"<{source} {mark}>/{row}" for row in range(len(image))), prefix)


def _block_sizes(count: int) -> Any:
    return np.diff([*range(0, count, _ROWS_IN_BLOCK), count])


class _Arrays(bw.Encoded):
    """Pixels in an uncompressed format, so that they are converted to `mode` as files are."""

    def __init__(self, images: Any, source: Any) -> None:
        super().__init__(_block_sizes(len(images)))
        self._images = images
        (first,) = bw.to_values(bw.take(images, slice(1)))
        is_pixels = (
            getattr(first, "dtype", None) == np.uint8 and first.ndim == 3 and first.shape[2] <= 4
        )
        if not (is_pixels or isinstance(first, bytes)):
            raise bw.DataError(
                f"the images of datasets[{source!r}] are not uint8 pixels, as those of the other "
                "parts are once loaded. Convert them to uint8."
            )

    def read_block(self, block: int, rows: Any) -> list[bytes]:
        return list(map(_encode, bw.to_values(bw.take(self._images, self.edges[block] + rows))))

    def digest(self) -> bytes:
        digest = hashlib.blake2b(digest_size=16)
        for start in range(0, len(self), _ROWS_IN_BLOCK):
            for it in bw.to_values(bw.take(self._images, slice(start, start + _ROWS_IN_BLOCK))):
                digest.update(_encode(it))
        return digest.digest()


def _encode(image: Any) -> bytes:
    if isinstance(image, bytes):
        return image
    height, width, channels = image.shape
    if channels in (1, 3):
        return b"P%d %d %d 255\n%b" % (5 if channels == 1 else 6, width, height, image.tobytes())
    Image.fromarray(image).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()
