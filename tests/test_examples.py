"""The examples, run as a reader would run them."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from support import REPOSITORY, python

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
