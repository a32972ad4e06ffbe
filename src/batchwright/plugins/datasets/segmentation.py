"""Images in one folder, and their masks under the same names in another."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Container

import batchwright as bw
from batchwright.plugins.datasets.folders import endings_of, refuse_unread
from batchwright.plugins.datasets.listings import clean_path
from batchwright.storage.lines import entries


@bw.dataset
def segmentation_folder(
    *,
    root: bw.Location,
    mask_root: bw.Location | None,
    path: bw.Location | None = None,
    mask_suffix: str = "",
    image_pattern: str | None = None,
    mask_pattern: str | None = None,
    skip_unmasked: bool = False,
    paired: bool = False,
    encoding: str | None = None,
) -> bw.Table:
    """Pair `root/NAME.jpg` with `mask_root/NAME.png`, whatever their extensions.

    Samples have `path` and `mask_path`. `path` is a file with a NAME on each line, as in VOC's
    ImageSets; without it every image is taken. `mask_suffix`, such as `_mask`, follows NAME in a
    mask's name. For any other naming, give `image_pattern` and `mask_pattern`, such as
    `*_image.png` and `*_mask.png`: NAME is what the stars stand for, and other files are left
    out. An image without a mask is an error, unless `skip_unmasked` leaves it out.
    `mask_root: null` is for images that have no masks, such as a test set. With `paired` the
    second files are images too, as in super-resolution, and samples have `target_path` for them.
    """
    masks = {} if mask_root is None else _by_name(mask_root, mask_pattern)
    # `*.tif` also fits the masks beside the images, such as `7_mask.tif`.
    is_shared = mask_pattern and mask_root and f"{mask_root}/".startswith(f"{root}/")
    taken = {f"{mask_root}/{it}" for files in masks.values() for it in files if is_shared}
    images = _by_name(root, image_pattern, taken)
    if path is None:
        places = dict.fromkeys(images, root)
    else:
        places = {}
        for number, line in entries(path, encoding):
            name = clean_path(line.strip('"'))
            name = name if name in images else os.path.splitext(name)[0]
            if name in places:
                raise bw.DataError(f"{path}:{number}: {name} is also at {places[name]}. Keep one.")
            places[name] = f"{path}:{number}"
    if skip_unmasked and mask_root is not None:
        places = {name: it for name, it in places.items() if name + mask_suffix in masks} or places
    columns = {"path": _files(root, images, places, "", "Correct the line, or set `root`.")}
    field, kind = ("target_path", bw.Paired()) if paired else ("mask_path", bw.Mask())
    if mask_root is not None:
        remedy = (
            "Set `mask_root` or `mask_suffix`; or `image_pattern` and `mask_pattern`, such as "
            "'*_image.png' and '*_mask.png'; or `skip_unmasked: true`."
        )
        columns[field] = _files(mask_root, masks, places, mask_suffix, remedy)
    return bw.Table(columns, followers={field: kind})


def name_finder(pattern: str | None) -> Callable[[str], str | None]:
    """From a file to its NAME: what the stars stand for, with slashes between them."""
    if pattern is None:
        return lambda file: os.path.splitext(file)[0]
    pieces = map(re.escape, pattern.removesuffix(".*").split("*"))
    form = re.compile("(.+?)".join(pieces) + r"\.\w+" * pattern.endswith(".*"), re.DOTALL)
    return lambda file: (found := form.fullmatch(file)) and "/".join(found.groups())


def _by_name(root: str, pattern: str | None, taken: Container[str] = ()) -> dict[str, list[str]]:
    folders = bw.storage.list_folders(root, endings_of(None))
    name_of, files = name_finder(pattern), defaultdict(list)
    for file in (folder + name for folder, names in folders.items() for name in names):
        if (name := name_of(file)) and f"{root}/{file}" not in taken:
            files[name].append(file)
    refuse_unread(root, [("", [it for alike in files.values() for it in alike])])
    if not files:
        wanted = f"no images like {pattern}" if pattern else "no images"
        raise bw.DataError(f"{root} has {wanted}. Check the path.")
    return dict(files)


def _files(
    root: str, files: dict[str, list[str]], places: dict[str, str], suffix: str, remedy: str
) -> bw.Texts:
    if absent := [name for name in places if name + suffix not in files]:
        raise bw.DataError(
            f"{places[absent[0]]}: {root} has no image for {len(absent):,} name(s): "
            f"{bw.some_of([name + suffix for name in absent], 3)}. {remedy}"
        )
    found = [files[name + suffix] for name in places]
    if twice := next((it for it in found if len(it) > 1), None):
        raise bw.DataError(f"{root} has {bw.some_of(twice)} for one name. Keep one.")
    return bw.Texts.of((it[0] for it in found), f"{root}/")
