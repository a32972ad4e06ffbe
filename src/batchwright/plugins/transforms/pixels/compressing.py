"""Lossy encodings, in which a cache holds several times as many images."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, ValidationInfo

import batchwright as bw
from batchwright.plugins.types import uses_named_fields

_TILE = np.array([8, 16])
_LONGEST = 65_500  # libjpeg's limit.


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
    """Baseline JPEG with half-size chroma. A shape's fourth number is the file's length."""

    quality: int

    def sizes(self, shapes: Any) -> Any:
        return shapes[..., 3]

    def encode(self, images: bw.Images) -> bw.Packed:
        import simplejpeg

        files = [
            simplejpeg.encode_jpeg(pixels, self.quality, *_COLOURS[pixels.shape[2]])
            for pixels in images.arrays()
        ]
        sizes = np.array([len(file) for file in files])
        memory = np.frombuffer(b"".join(files), np.uint8)
        return bw.Packed(memory, sizes.cumsum() - sizes, np.column_stack((images.shapes, sizes)))

    def decode(self, packed: bw.Packed, box: bw.Box) -> bw.Images:
        import simplejpeg

        memory, starts, shapes, fetch = packed
        if fetch:
            fetch(starts, starts + shapes[:, 3])
        pixels = [
            simplejpeg.decode_jpeg(memory[start : start + size], _COLOURS[channels][0])
            for start, (_, _, channels, size) in zip(starts.tolist(), shapes.tolist(), strict=True)
        ]
        return bw.Images.of(pixels).crop(*np.array(box))


_COLOURS = {1: ("GRAY", "Gray"), 3: ("RGB", "420")}


def _only_for_jpeg(quality: int | None, info: ValidationInfo) -> int | None:
    if quality is not None and info.data.get("format") == "blocks":
        raise ValueError("the default format has one quality. Add `format: jpeg`, or remove this")
    return quality


Quality = Annotated[Annotated[int, Field(ge=1, le=100)] | None, AfterValidator(_only_for_jpeg)]


@bw.transform(
    pure=True,
    version=1,
    libraries=("simplejpeg",),
    reads=(),
    whole_batch=True,
    releases_gil=True,
    needs="pixels",
    moves_pixels=False,
    refine=uses_named_fields,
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

    `blocks` takes under a quarter of an RGB photograph's bytes and half of a grey one's, and a
    crop decodes only its own part. `jpeg` is smaller and slower; its `quality` is 90 by default.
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
