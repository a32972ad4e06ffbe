"""A cache folder trusts a built-in's version, so its results must not change without it."""

import hashlib

import numpy as np
import pytest
from PIL import Image

import batchwright as bw
from batchwright.plugins import batchwright_components

SAMPLING = ["nearest", "bilinear", "bicubic"]
MASK = {"type": "load_images", "source": "again", "field": "mask", "mode": "L"}
CASES = {
    "load_images": [
        *({"mode": mode} for mode in ("RGB", "L", "RGBA")),
        {"exif": False, "background": [1, 2, 3]},
        {"reduce_to": 8},
    ],
    "load_arrays": [{"source": "array"}],
    "scale": [
        {"size": size, "interpolation": way, "masks": ["mask"]}
        for size in (9, [50, 41])
        for way in [*SAMPLING, "lanczos"]
    ],
    "center_crop": [{"size": size, "fill": 7, "masks": ["mask"]} for size in (10, 33, 50)],
    "pad": [{"padding": [1, 2], "size": 44, "centre": True, "fill": 7, "masks": ["mask"]}],
    "letterbox": [{"size": 44, "masks": ["mask"]}, {"size": [20, 50], "enlarge": False}],
    "rotate": [{"degrees": it, "interpolation": way} for it in (90, 33) for way in SAMPLING],
    "compress": [{}, {"format": "jpeg"}, {"format": "jpeg", "quality": 30}],
    "grayscale": [{"channels": 1}, {"channels": 3}],
    "to_pixels": [{"channels": "first"}, {"channels": "last"}],
    "to_tensor": [{"invert": True}, {"masks": ["mask"]}],
    "normalize": [{"mean": [0.1, 0.2, 0.3], "std": 0.7}],
    "views": [{"views": {"small": {"transforms": [{"type": "scale", "size": 5}], "count": 2}}}],
    "convert_dict": [{}],
    "rename": [{"fields": {"image": "pixels"}}],
    "map_label": [{"mapping": {"0": 4}, "default": 2}],
    "one_hot": [{"num_classes": 9}],
}
RECORDED = {
    "center_crop": (1, "679fcbebb8c8"),
    "compress": (2, "b5c8f1c7eada"),
    "convert_dict": (1, "03d135f1f953"),
    "grayscale": (1, "f51c1b3c8ae9"),
    "letterbox": (1, "2be626c59235"),
    "load_arrays": (1, "191b6b43bffd"),
    "load_images": (2, "dfaee894fb63"),
    "map_label": (1, "97066751cfed"),
    "normalize": (1, "2ccd7fbdc679"),
    "one_hot": (1, "5718e2f08d52"),
    "pad": (1, "a111897977c6"),
    "rename": (1, "d4c391480267"),
    "rotate": (1, "7500367de154"),
    "scale": (1, "edb593d23594"),
    "to_pixels": (1, "f3cd08d4f7bd"),
    "to_tensor": (1, "978e70cb3c63"),
    "views": (1, "ef4b6c6c319d"),
}
VERSIONED = {
    it.name: it.traits.version
    for it in batchwright_components()
    if it.kind == "transform" and it.traits.pure
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    levels = (np.arange(27 * 38 * 4).reshape(27, 38, 4) ** 2 // 97 % 256).astype(np.uint8)
    picture, turned = Image.fromarray(levels), Image.Exif()
    turned[0x0112] = 6
    for mode in ("RGBA", "RGB", "LA", "P", "1"):
        picture.convert(mode).save(folder / f"{mode}.png")
    Image.fromarray(levels[..., 0].astype(np.uint16) * 257).save(folder / "wide.png")
    for mode in ("RGB", "L", "CMYK"):
        picture.convert(mode).save(folder / f"{mode}.jpg", exif=turned)
    paths = sorted(map(str, folder.iterdir()))
    np.save(folder / "levels.npy", levels.T)
    arrays = [str(folder / "levels.npy")] * len(paths)
    return bw.Table(
        {"path": paths, "again": paths, "array": arrays, "label": np.arange(len(paths))}
    )


def results_of(name, table):
    digest = hashlib.blake2b(digest_size=6)
    before = [] if name.startswith("load") else ["load_images"]
    before += ["to_tensor"] if name == "normalize" else []
    for arguments in CASES[name]:
        stages = [*before, *([MASK] if "masks" in arguments else []), {"type": name, **arguments}]
        spec = {"transforms": stages, "batch_size": 1, "cache": False, "loader": {"workers": 0}}
        for batch in bw.registry.build(spec, dataset=table):
            for field in sorted(batch.keys() - {"path", "again", "array"}):
                value = np.asarray(batch[field])
                digest.update(f"{field} {value.dtype} {value.shape}".encode() + value.tobytes())
    return digest.hexdigest()


@pytest.mark.parametrize("name", VERSIONED)
def test_results_change_only_with_the_version(name, table):
    assert name in CASES, "Give each pure built-in a version, and some cases here."
    assert (VERSIONED[name], results_of(name, table)) == RECORDED.get(name), (
        f"If the results of {name} were meant to change, raise its `version`, so that caches "
        "drop the old ones. Then record the new pair. Only new cases may keep the old version."
    )
