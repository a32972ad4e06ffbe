"""Lossy encodings, in which a cache holds several times as many images."""

import io
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, ValidationInfo

import batchwright as bw
from batchwright.plugins.transforms.decorators import pure_on_pixels
from batchwright.plugins.types import uses_named_fields

_TILE = np.array([8, 16])
_JPEG_TILE_WIDTH = 32
_LONGEST = 65_472  # libjpeg's limit, in whole tiles.
_PAGE = 4096  # A file is a loop's target in rows of so many bytes.
_COLOURS = {1: "GRAY", 3: "RGB"}


@dataclass(frozen=True)
class Blocks(bw.Codec):
    """Tiles of a fixed size, in rows. See `loops/tiles.py`."""

    def sizes(self, shapes: Any) -> Any:
        return _in_tiles(shapes).prod(axis=-1)

    def encode(self, images: bw.Images) -> bw.Packed:
        from batchwright.plugins.transforms.pixels.loops import tiles

        shapes = images.shapes
        return bw.Packed(*tiles.encode(images, shapes=_in_tiles(shapes)).packed(), shapes)

    def decode(self, packed: bw.Packed, box: bw.Box) -> bw.Images:
        from batchwright.plugins.transforms.pixels.loops import tiles

        corner, size = np.column_stack(box[:2]), np.column_stack(box[2:])
        first, inset = np.divmod(corner, _TILE)
        counts, stored = -(-(inset + size) // _TILE), _in_tiles(packed.shapes)
        starts = packed.starts + first[:, 0] * stored[:, 1] * stored[:, 2]
        stored[:, 0] = counts[:, 0]
        if packed.fetch:
            packed.fetch(starts, starts + stored.prod(axis=1))
        rows = bw.Images.within(packed.memory, starts, stored)
        shapes = np.column_stack((counts * _TILE, packed.shapes[:, 2]))
        return tiles.decode(rows, first[:, 1], shapes=shapes).crop(*inset.T, *size.T)


def _in_tiles(shapes: Any) -> Any:
    """Rows of tiles, tiles in a row, and bytes in a tile."""
    return np.concatenate(
        (-(-shapes[..., :2] // _TILE), np.where(shapes[..., 2:] == 3, 88, 64)), -1
    )


@dataclass(frozen=True)
class Jpeg(bw.Codec):
    """Baseline JPEG with half-size chroma, in whole tiles across. See `loops/restarts.py`.

    A shape's fourth number is the file's length.
    """

    quality: int

    def sizes(self, shapes: Any) -> Any:
        return shapes[..., 3]

    def encode(self, images: bw.Images) -> bw.Packed:
        files = [self._file(pixels) for pixels in images.arrays()]
        return bw.Packed.of(files, np.column_stack((images.shapes, list(map(len, files)))))

    def _file(self, pixels: Any) -> bytes:
        from PIL import Image

        _, width, channels = pixels.shape
        pixels = np.pad(pixels, [(0, 0), (0, -width % _JPEG_TILE_WIDTH), (0, 0)], "edge")
        Image.fromarray(pixels[..., 0] if channels == 1 else pixels).save(
            file := io.BytesIO(),
            "JPEG",
            quality=self.quality,
            restart_marker_blocks=int(_JPEG_TILE_WIDTH // _jpeg_block_side(channels)),
        )
        return file.getvalue()

    def decode(self, packed: bw.Packed, box: bw.Box) -> bw.Images:
        import simplejpeg

        from batchwright.plugins.transforms.pixels.loops import restarts

        memory, starts, shapes, fetch = packed
        channels, lengths, ones = shapes[:, 2], shapes[:, 3], np.ones_like(starts)
        if fetch:
            fetch(starts, starts + lengths)
        tile = np.column_stack((_jpeg_block_side(channels), ones * _JPEG_TILE_WIDTH))
        corner, size = np.column_stack(box[:2]), np.column_stack(box[2:])
        counts = -(-shapes[:, :2] // tile)
        # One more pixel all round, since a pixel's chroma is blended with its neighbours'.
        first = np.maximum(corner - 1, 0) // tile
        stop = np.minimum((corner + size) // tile + 1, counts)
        kept = (stop - first) * tile
        kept[:, 0] = np.minimum(kept[:, 0], shapes[:, 0] - first[:, 0] * tile[:, 0])
        files = bw.Images.within(memory, starts, np.column_stack((ones, lengths, ones)))
        room = np.column_stack((-(-lengths // _PAGE), ones * _PAGE, ones))
        files = restarts.cut(files, counts[:, 1], first, stop, kept, shapes=room)
        pixels = [
            simplejpeg.decode_jpeg(file.reshape(-1), _COLOURS[each])
            for file, each in zip(files.arrays(), channels.tolist(), strict=True)
        ]
        return bw.Images.of(pixels).crop(*(corner - first * tile).T, *size.T)


def _jpeg_block_side(channels: Any) -> Any:
    return np.where(channels == 3, 16, 8)


def _only_for_jpeg(quality: int | None, info: ValidationInfo) -> int | None:
    if quality is not None and info.data.get("format") == "blocks":
        raise ValueError("the default format has one quality. Add `format: jpeg`, or remove this")
    return quality


Quality = Annotated[Annotated[int, Field(ge=1, le=100)] | None, AfterValidator(_only_for_jpeg)]


@pure_on_pixels(
    version=2, libraries=("pillow", "simplejpeg"), moves_pixels=False, refine=uses_named_fields
)
def compress(
    batch: bw.Batch,
    *,
    format: Literal["blocks", "jpeg"] = "blocks",
    quality: Quality = None,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Encode and decode, which loses detail. The cache then keeps the encoded form.

    `blocks` takes under a quarter of an RGB photograph's bytes and half of a grey one's. `jpeg`
    is smaller and slower; its `quality` is 90 by default. A crop decodes only its own part.
    """
    images: bw.Images = batch[field]
    if isinstance(followers.get(field), bw.Mask):
        raise ValueError(f"{field!r} is a mask, whose classes it would change. Remove this stage")
    if others := set(images.channels.tolist()) - set(_COLOURS):
        raise ValueError(
            f"it takes grey or RGB images, but {field!r} has {min(others)} channels. Load it with "
            "`mode: RGB`, or remove this stage"
        )
    if images.shapes[:, :2].max() > _LONGEST:
        raise ValueError(f"it takes sides of up to {_LONGEST:,} pixels. Put scale before it")
    codec = Blocks() if format == "blocks" else Jpeg(quality or 90)
    return {**batch, field: codec.round_trip(images)}
