"""A package's own layout joins `init` and `check` by being installed."""

import json

import pytest
from support import REPOSITORY, assert_mentions, write_folder, write_image

from batchwright import registry

HOOKS = """
import numpy as np
import batchwright as bw

@bw.dataset
def heights(*, root: bw.Location):
    return bw.Table({"image": np.zeros((30, 4, 4, 3), np.uint8), "height": np.arange(30)})

@bw.hookimpl
def batchwright_components():
    return [heights]

@bw.hookimpl
def batchwright_recognise(download):
    return """


@pytest.fixture
def install(tmp_path, monkeypatch, rediscover, request):
    """Lay out a distribution as pip would."""
    (packages := tmp_path / "packages").mkdir()
    monkeypatch.syspath_prepend(packages)

    def install(source):
        name = f"own_{abs(hash(request.node.name))}"
        (info := packages / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[batchwright]\nmain = {name}\n")
        (packages / f"{name}.py").write_text(source)
        rediscover()

    return install


def test_the_example_plugin(run, saved, install, tmp_path):
    book = {f"pictures/{n}.png": ("level", "upright")[n % 2] for n in range(20)}
    for file in book:
        write_image(tmp_path / "data" / file)
    (tmp_path / "data/all.swatches").write_text(json.dumps(book))
    plain = saved({"dataset": {"type": "image_folder", "root": "data/pictures"}})
    assert "No problems" in run("check", plain)

    install((REPOSITORY / "examples/plugin/batchwright_stripes.py").read_text())
    assert_mentions(run("check", plain, status=1), "unused-labels", "all.swatches")
    assert_mentions(run("init", "data"), "Read as a swatch book", "train 16, valid 2, test 2")
    valid = registry.build("spec.yaml", split="valid")
    batch = valid.batch(0)
    names = [book[path.partition("/data/")[2]] for path in batch["path"]]
    assert [valid.classes[label] for label in batch["label"]] == names
    assert "No problems" in run("check", "spec.yaml")


def test_a_layout_may_have_its_own_fields_and_stages(run, saved, install, tmp_path):
    install(
        HOOKS
        + """bw.Guess(
        "a survey",
        {"train": {"type": "heights", "root": download.root}},
        fields={"height": "number"},
        keys={"transforms": ["to_tensor"], "batch_size": 5},
        training_keys={"transforms": ["random_flip", "to_tensor"]},
    )"""
    )
    write_folder(tmp_path / "data", {"north": 2, "south": 2})
    run("init", "data")
    train, valid = (registry.build("spec.yaml", split=it) for it in ("train", "valid"))
    assert [it.name for it in train.stages] == ["random_flip", "to_tensor"]
    assert (train.batch(0)["height"].shape, valid.num_samples, len(valid.stages)) == ((5,), 3, 1)
    folders = saved({"dataset": {"type": "image_folder", "root": "data"}, "sampler": "random"})
    assert_mentions(run("check", folders, status=1), "layout-classes", "holds a survey")


@pytest.mark.parametrize(("answer", "said"), [("1 / 0", "ZeroDivision"), ("{}", "Guess or None")])
def test_a_faulty_recogniser_is_named_and_does_not_stop_check(
    run, saved, install, tmp_path, answer, said
):
    install(HOOKS + answer)
    write_folder(tmp_path / "data", {"a": 2, "b": 2})
    assert_mentions(run("init", "data", status=1), "batchwright_recognise of own_", said)
    run("check", saved({"dataset": {"type": "image_folder", "root": "data"}, "sampler": "random"}))


def test_a_layout_whose_dataset_is_a_plain_object(run, install, tmp_path):
    example = (REPOSITORY / "examples/plugin/batchwright_stripes.py").read_text()
    hook = HOOKS[HOOKS.rindex("@bw.hookimpl") :]
    install(f'{example}\n{hook} bw.Guess("stripes", {{"train": {{"type": "stripes"}}}})')
    write_image(tmp_path / "data/x.png")
    run("init", "data")
    assert registry.build("spec.yaml", split="train").batch(0)["image"].shape == (32, 1, 16, 16)
