"""Stages that read each sample's file."""

import io
import os
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo

import batchwright as bw
from batchwright.memory import note_decoded
from batchwright.plugins.datasets.class_lists import class_folder, images_by_folder
from batchwright.plugins.types import Level, Mode, uses_named_fields

Colour = tuple[Level, Level, Level]
Decode = Callable[[bytes], tuple[Any, int]]
"""From a file to an array, and the EXIF orientation from which it was turned."""


def _usable(palette: list[Colour], info: ValidationInfo) -> list[Colour]:
    if info.data.get("mode", "index") != "index":
        raise ValueError("needs `mode: index`")
    if len(set(palette)) < len(palette):
        raise ValueError("should list each colour once. Merge classes with map_label")
    return palette


Palette = Annotated[list[Colour], Field(min_length=1, max_length=256), AfterValidator(_usable)]


def _traits(arguments: Mapping[str, Any]) -> dict[str, Any]:
    source, field = arguments["source"], arguments["field"]
    readers = [
        it for it in ("tifffile", "imagecodecs") if arguments["mode"] == "raw" and find_spec(it)
    ]
    return {
        "libraries": ("pillow", "simplejpeg", *readers),
        "gives_mask": arguments["mode"] == "index",
        "renames": {field: [field], source: [field]},
    } | uses_named_fields(arguments)


@bw.transform(
    pure=True,
    version=2,
    libraries=("pillow", "simplejpeg"),
    whole_batch=True,
    gives="pixels",
    loads=True,
    moves_pixels=False,
    refine=_traits,
)
def load_images(
    batch: bw.Batch,
    *,
    mode: Mode = "RGB",
    palette: Palette | None = None,
    exif: bool | None = None,
    background: Level | Colour = 255,
    reduce_to: PositiveInt | None = None,
    root: bw.Location | None = None,
    source: str = "path",
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Batch:
    """Decode the bytes in `field`, or else the file named by `source`, into pixels.

    They are uint8, height x width x channels. `mode: raw` keeps the stored type and channels.
    `mode: index` keeps a mask's stored values, or gives each colour's place in `palette`.
    Photographs are turned upright, unless their masks or boxes were made for the stored view;
    `exif` settles it. Transparent parts show `background`.

    `reduce_to` decodes a JPEG at 1/2, 1/4 or 1/8 size as long as its shorter side stays
    at least that long: faster and smaller, but not the same pixels. Relative paths start at `root`.
    """
    from batchwright.plugins.transforms.decoding import Decoder

    colour = (background,) * 3 if isinstance(background, int) else background
    decode = Decoder(
        mode, exif is not False, (colour[0], colour[1], colour[2]), reduce_to, tuple(palette or ())
    )
    if source not in batch and "class" in batch and root:  # Called alone, on names of classes.
        examples = [_load_class(name, str(root), decode, source, field) for name in batch["class"]]
        return {**batch, bw.EXAMPLES: examples}
    if reduce_to and field not in followers and (left := [*followers.keys() - followers.fields]):
        raise ValueError(f"`reduce_to` would shrink the image and not {min(left)!r}. Use scale")
    decoded, rows = _load(batch, source, field, root, decode)
    arrays, turns = zip(*decoded, strict=True)
    unsettled = np.array(turns)[rows] if exif is None else np.ones_like(rows)
    return followers.loaded({**batch, field: bw.Images.of(arrays)[rows]}, field, unsettled)


@bw.transform(pure=True, version=1, whole_batch=True, refine=uses_named_fields)
def load_arrays(
    batch: bw.Batch, *, root: bw.Location | None = None, source: str = "path", field: str = "image"
) -> bw.Batch:
    """Read `.npy` bytes from `field`, or else the file named by `source`. Pickles are refused."""
    arrays, rows = _load(
        batch, source, field, root, lambda data: (np.lib.format.read_array(io.BytesIO(data)), 1)
    )
    return {**batch, field: [arrays[row][0].copy() for row in rows]}


def upright_size(location: str, data: bytes) -> tuple[int, int]:
    """The height and width that `load_images` gives a file, without decoding it."""
    from batchwright.plugins.transforms.decoding import size_in_header

    try:
        return size_in_header(data)
    except Exception as error:  # Decoders raise many types for a broken file.
        raise bw.DataError(f"cannot decode {location}: {error}. Replace or remove it.") from error


def _load(
    batch: bw.Batch, source: str, field: str, root: str | None, decode: Decode
) -> tuple[list[Any], Any]:
    held = next((name for name in (field, source) if _holds_bytes(batch.get(name))), None)
    if held is None:
        return _read(_paths(batch, source, root), decode)
    values = bw.to_values(batch[held])
    names = bw.to_values(batch["path"]) if "path" in batch else ["a sample"] * len(values)
    if held != "image":
        names = [f"the {held!r} of {name}" for name in names]
    return _decoded(names, values, decode), np.arange(len(values))


def _holds_bytes(column: Any) -> bool:
    is_list = isinstance(column, list) and any(isinstance(value, bytes) for value in column)
    return is_list or isinstance(column, bw.Encoded)


def _paths(batch: bw.Batch, source: str, root: str | None) -> list[str]:
    if source not in batch:
        raise ValueError(
            f"the samples have no field {source!r} that names a file. Set `source`, or remove "
            "this stage if the dataset has loaded them already"
        )
    paths = [str(path) for path in bw.to_values(batch[source])]
    if root:
        return [bw.storage.join(str(root), path) for path in paths]
    if not ("://" in paths[0] or os.path.isabs(paths[0]) or os.path.exists(paths[0].split("/")[0])):
        raise bw.DataError(
            f"cannot read {paths[0]}: it is not in the working folder. Set this stage's `root` to "
            f"the folder that {source!r} starts at."
        )
    return paths


def _load_class(name: str, root: str, decode: Decode, source: str, field: str) -> list[bw.Sample]:
    folder = bw.storage.join(root, class_folder(name))
    paths = [f"{folder}/{file}" for file in images_by_folder(folder).get("", [])]
    images = bw.Images.of([pixels for pixels, _ in _read(paths, decode)[0]])
    return bw.to_samples({source: paths, "class": [name] * len(paths), field: images})


def _read(paths: list[str], decode: Decode) -> tuple[list[Any], Any]:
    """Decode each file once, however many samples name it; also say which result is whose."""
    places: dict[str, int] = {}
    rows = np.array([places.setdefault(path, len(places)) for path in paths])
    return _decoded(places, bw.storage.read_each(list(places)), decode), rows


def _decoded(names: Iterable[str], values: Iterable[bytes | None], decode: Decode) -> list[Any]:
    decoded = []
    for path, data in zip(names, values, strict=True):
        try:
            decoded.append(decode(data or b""))
        except bw.PluginError:
            raise
        except Exception as error:  # Decoders raise many types for a broken file.
            raise bw.DataError(
                f"cannot decode {path}: {error}. Replace or remove the file; "
                "`loader: {on_error: skip}` carries on without it."
            ) from error
        note_decoded(decoded[-1][0].nbytes)
    return decoded
