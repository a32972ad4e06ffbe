"""The examples, run as a reader would run them."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from support import REPOSITORY, noise, python
from torch.nn.functional import avg_pool2d

from batchwright import registry


@pytest.mark.slow
def test_lenet_learns(desk):
    printed = python(REPOSITORY / "examples/lenet.py", "flowers", "--epochs", 30, cwd=desk).stdout
    losses = [float(loss) for loss in re.findall(r"train loss ([\d.]+)", printed)]
    assert losses[-1] < losses[0] / 2
    assert np.asarray(Image.open(desk / "loss.png")).std() > 0


@pytest.mark.slow
def test_protonets_learns(data, tmp_path):
    examples = shutil.copytree(
        REPOSITORY / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("data")
    )
    (examples / "data").symlink_to(data)
    printed = python(examples / "protonets.py", "--episodes", 5, "--test-episodes", 10).stdout
    assert float(re.search(r"20-way 5-shot: ([\d.]+) ± ", printed)[1]) > 40


@pytest.mark.parametrize(
    ("recipe", "split", "shapes"),
    [
        ("deit", None, {"image": (30, 3, 224, 224), "label": (30, 3)}),
        ("trivial_augment", None, {"image": (30, 3, 224, 224)}),
        ("simclr", None, {"views": (30, 2, 3, 224, 224)}),
        ("dino", None, {"second": (30, 3, 224, 224), "local": (30, 8, 3, 96, 96)}),
        ("fixmatch", "train_labeled", {"image": (3, 3, 96, 96)}),
        ("fixmatch", "train_unlabeled", {"weak": (24, 3, 96, 96), "strong": (24, 3, 96, 96)}),
    ],
)
def test_recipes(desk, recipe, split, shapes):
    spec = registry.validate(REPOSITORY / f"examples/recipes/{recipe}.yaml").spec
    spec.dataset.root = desk / "flowers"
    batch = registry.build(spec, split=split).batch(0)
    assert {field: batch[field].shape for field in shapes} == shapes


@pytest.mark.slow
def test_the_benchmarks_import():
    modules = ", ".join(file.stem for file in (REPOSITORY / "benchmarks").glob("*.py"))
    assert python("-c", f"import {modules}", paths=[REPOSITORY / "benchmarks"]).stdout == ""


def example_of_fields(name, folder):
    """The spec, with its data in `folder / "data"`."""
    return shutil.copytree(REPOSITORY / "examples/fields", folder / "fields") / f"{name}.yaml"


def test_unet(tmp_path):
    for number in range(5):
        cells = Image.fromarray(noise(8, 8, seed=number)[..., 0]).resize((512, 512))
        for name, picture in {
            "image": cells,
            "label": cells.point(lambda it: 255 * (it > 127)),
        }.items():
            (folder := tmp_path / "data/membrane" / name).mkdir(parents=True, exist_ok=True)
            picture.save(folder / f"{number}.png")
    spec = example_of_fields("unet", tmp_path)
    for split, side in {"train": 384, "valid": 512}.items():
        batch = registry.build(spec, split=split).batch(0)
        image, mask = batch["image"][:, 0], batch["mask"]
        assert mask.shape[1:] == (side, side)
        assert (mask != (image > 0.5))[mask != 255].float().mean() < 0.02


def test_super_resolution(tmp_path):
    large, small = (tmp_path / f"data/DIV2K/DIV2K_train_{it}" for it in ("HR", "LR_bicubic/X4"))
    for folder in (large, small):
        folder.mkdir(parents=True)
    for number in range(1, 4):
        picture = Image.fromarray(noise(240, 200 + 40 * number, seed=number))
        picture.save(large / f"{number:04}.png")
        picture.reduce(4).save(small / f"{number:04}x4.png")
    batch = registry.build(example_of_fields("super_resolution", tmp_path)).batch(0)
    assert batch["target"].shape == (3, 3, 192, 192)
    assert (avg_pool2d(batch["target"], 4) - batch["image"]).abs().max() < 1 / 255
