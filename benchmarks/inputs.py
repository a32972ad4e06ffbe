"""The benchmarks' data, made once in a scratch folder from BATCHWRIGHT_TEST_DATA."""

import os
import shutil
import tempfile
import zipfile
from functools import wraps
from pathlib import Path

import numpy as np
from PIL import Image

SCRATCH = Path(tempfile.gettempdir()) / f"batchwright-benchmarks-{os.getuid()}"
CACHING = {"cached": "auto", "`cache: false`": False}


def source():
    if "BATCHWRIGHT_TEST_DATA" not in os.environ:
        raise SystemExit("Set BATCHWRIGHT_TEST_DATA; see docs/contributing.md.")
    return Path(os.environ["BATCHWRIGHT_TEST_DATA"])


def made_once(make):
    @wraps(make)
    def folder(*arguments):
        target = SCRATCH / "-".join(map(str, (make.__name__, *arguments)))
        if not target.exists():
            partial = target.with_name(f"{target.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            make(partial, *arguments)
            partial.rename(target)
        return target

    return folder


def _flowers():
    return sorted((source() / "flowers/images").glob("*/*"))


@made_once
def omniglot(folder):
    for name in ("images_background", "images_evaluation"):
        zipfile.ZipFile(source() / f"omniglot/{name}.zip").extractall(folder)
        shutil.copytree(folder / name, folder / "data", dirs_exist_ok=True)
        shutil.rmtree(folder / name)
    shutil.copyfile(source() / "omniglot/splits/vinyals/train.txt", folder / "train.txt")


@made_once
def photos(folder, copies):
    """Copies of the 250 photographs, so that the set is far larger than any CPU cache."""
    for copy in range(copies):
        for file in _flowers():
            (folder / file.parent.name).mkdir(exist_ok=True)
            shutil.copyfile(file, folder / file.parent.name / f"{copy}-{file.name}")


@made_once
def linked_photos(folder, copies):
    """As `photos`, in the disk space of one copy. A cache still keeps each name's own pixels."""
    for file in photos(1).glob("*/*"):
        (folder / file.parent.name).mkdir(exist_ok=True)
        for copy in range(copies):
            os.link(file, folder / file.parent.name / f"{copy}-{file.name}")


@made_once
def resized(folder, count, classes, width, height, extension):
    files = _flowers()
    for number in range(count):
        (home := folder / f"class{number % classes:02}").mkdir(exist_ok=True)
        image = Image.open(files[number % len(files)]).resize(
            (width, height), Image.Resampling.BICUBIC
        )
        image.save(home / f"{number}.{extension}", quality=90, icc_profile=None)


@made_once
def small_arrays(folder):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(50_000, 32, 32, 3), dtype=np.uint8)
    np.savez(folder / "data.npz", image=images, label=rng.integers(10, size=len(images)))
