import itertools
import json
import random

import numpy as np
import pytest
from PIL import Image
from support import AUGMENT, REPOSITORY, assert_mentions, episode_spec, write_folder, write_image

import batchwright as bw

PLAIN = ["load_images", {"type": "scale", "size": [8, 8]}, "to_tensor"]
CALLS = itertools.count()


@bw.registry.register
@bw.transform
def own_generator(sample):
    return {**sample, "luck": np.random.default_rng().random()}


@bw.registry.register
@bw.transform(pure=True)
def falsely_pure(sample):
    return {**sample, "label": random.randrange(100)}


@bw.registry.register
@bw.collate
def counting_collate(samples):
    return {"count": next(CALLS)}


@bw.registry.register
@bw.sampler
def within_classes(labels, *, rng):
    return np.lexsort((rng.random(len(labels)), labels))


def folder(root="data", **more):
    return {"type": "image_folder", "root": str(root), **more}


@pytest.fixture
def found(run, saved, tmp_path):
    """The problems and the advice of a spec, by kind. The exit status must agree with them."""
    write_folder(tmp_path / "data", {"a": 4, "b": 4})

    def found(*options, status=1, **keys):
        spec = {"dataset": folder(), "transforms": PLAIN, "sampler": "random", "batch_size": 4}
        spec = {key: value for key, value in (spec | keys).items() if value is not None}
        report = json.loads(run("check", saved(spec), "--json", *options, status=status))
        assert not report["errors"]
        assert report["ok"] == (not report["problems"]) == (status == 0)
        return {it["kind"]: it for it in report["problems"] + report["advice"]}

    return found


def halves(train=(), **valid):
    return {"train": {"fraction": 0.5, **dict(train)}, "valid": {"fraction": 0.5, **valid}}


def test_unshuffled_training(found, glyphs):
    kind = {"unshuffled-training"}
    assert found(sampler=None).keys() == kind
    assert found(sampler="sequential", transforms=AUGMENT).keys() == kind
    assert found(sampler="sequential", splits=halves())[min(kind)]["split"] == "train"
    assert found(sampler="sequential", status=0) == {}
    assert found(sampler=None, splits=halves(), status=0) == {}
    episodes = episode_spec(glyphs) | {"batch_size": None}
    episodes["sampler"]["fixed"] = True
    assert found(**episodes, splits={"train": {"fraction": 1}}).keys() == kind


def test_a_shuffle_that_leaves_the_classes_sorted(found, tmp_path):
    np.savez(tmp_path / "sorted.npz", x=np.zeros(400), label=np.arange(400) // 100)
    keys = {"dataset": {"type": "arrays", "path": "sorted.npz"}, "transforms": []}
    problems = found(**keys, sampler="within_classes", splits=halves())
    assert "runs of one class" in problems["unshuffled-training"]["message"]


@pytest.mark.parametrize(
    ("stage", "is_random"),
    [
        ({"type": "random_flip", "p": 0.001}, True),
        ({"type": "random_flip", "p": 0}, False),
        ({"type": "random_apply", "p": 0.001, "transforms": ["grayscale"]}, True),
        ({"type": "views", "views": {"image2": {"transforms": ["random_flip"]}}}, True),
        ({"type": "views", "views": {"image2": {"transforms": ["grayscale"]}}}, False),
        ({"type": "torchvision", "name": "ColorJitter", "hue": 0.3}, True),
        ({"type": "torchvision", "name": "Resize", "size": 6}, False),
    ],
)
def test_random_evaluation(found, stage, is_random):
    problems = found(splits=halves(transforms=["load_images", stage]), status=int(is_random))
    assert ("random-evaluation" in problems) == is_random
    assert ("slow-stage" in problems) == (stage["type"] == "torchvision")


def test_only_training_is_advised_to_resample(found, tmp_path):
    write_folder(tmp_path / "uneven", {"a": 16, "b": 4})
    balanced = {"type": "weighted", "balanced": True}
    advice = found(dataset=folder("uneven"), splits=halves(), status=0)["imbalance"]
    assert (advice["split"], advice["message"]) == ("train", "'a' has 8 samples, but 'b' has 2")
    assert found(dataset=folder("uneven"), splits=halves({"sampler": balanced}), status=0) == {}
    padded = {"distributed": {"remainder": "pad"}}
    for keys in ({"sampler": balanced}, {"collate": "mixup"}, {"drop_last": True}, padded):
        assert found(splits=halves(**keys)).keys() == {"resampled-evaluation"}


@pytest.mark.parametrize(
    ("keys", "culprit"),
    [
        ({"transforms": [*PLAIN, "own_generator"]}, "own_generator"),
        ({"transforms": ["falsely_pure", *PLAIN]}, "falsely_pure"),
        (
            {
                "transforms": [
                    *PLAIN,
                    {"type": "random_apply", "p": 1e-6, "transforms": ["falsely_pure"]},
                ]
            },
            "falsely_pure",
        ),
        ({"collate": "counting_collate"}, "counting_collate"),
    ],
)
def test_not_deterministic(found, keys, culprit):
    (case,) = found(**keys)["not-deterministic"]["cases"]
    assert culprit in case


def test_labels_that_are_not_used(found, tmp_path):
    for name in ("flat/x1", "flat/x2", "test/t1", "test/t2"):
        write_image(tmp_path / f"{name}.png")
    assert found(dataset=folder("flat"), status=0) == {}
    (tmp_path / "labels.csv").write_text("id,breed\nx1,old dog\nx2,pup\n")
    assert "labels.csv" in found(dataset=folder("flat"))["unused-labels"]["message"]

    table = {"type": "csv", "path": "labels.csv", "root": "flat", "path_template": "{}.png"}
    splits = {
        "train": {"dataset": table | {"label_column": "breed"}},
        "test": {"dataset": folder("test")},
    }
    (tmp_path / "sample_submission.csv").write_text("id,breed\nt1,pup\nt2,pup\n")
    (tmp_path / "test.csv").write_text("id,camera\nt1,left\nt2,right\n")
    assert found(dataset=None, splits=splits, status=0) == {}
    (tmp_path / "answers.txt").write_text("t1.png\told dog\nt2.png\told dog\n")
    assert found(dataset=None, splits=splits)["unused-labels"]["split"] == "test"


def test_class_folders(found, tmp_path):
    (tmp_path / "data/c").mkdir()
    (tmp_path / "data/d").mkdir()
    (tmp_path / "data/d/notes.pdf").write_text("x")
    assert found(splits=halves())["empty-class"]["cases"] == [
        f"{tmp_path}/data/{it}" for it in "cd"
    ]
    assert found(dataset=folder(classes=["a", "b"]), status=0) == {}
    assert found(classes=["a", "b"], limit=4, folds={"k": 2}, status=0) == {}
    write_folder(tmp_path / "download", {"train_images": 2, "test_images": 2})
    write_folder(tmp_path / "val", {"images": 2})
    write_folder(tmp_path / "vehicles", {"train": 2, "bus": 2})
    assert found(dataset=folder("download")).keys() == {"layout-classes", "test-in-training"}
    assert found(dataset=folder("val")).keys() == {"layout-classes"}
    assert found(dataset=folder("vehicles"), status=0) == {}
    splits = {
        "train": {"dataset": folder(classes=["a", "b"])},
        "test": {"dataset": folder("vehicles")},
    }
    assert "bus, train" in found(dataset=None, splits=splits)["empty-class"]["message"]


def test_repeated_rows(found, tmp_path, glyphs):
    (tmp_path / "list.txt").write_text("data/a/000.png 0\ndata/b/000.png 1\ndata/a/000.png 1\n")
    dataset = {"type": "list_file", "path": "list.txt"}
    assert found(dataset=dataset)["repeated-rows"]["cases"] == [f"{tmp_path}/data/a/000.png"]
    assert found("--ignore", "repeated-rows", dataset=dataset, status=0) == {}
    assert found(**episode_spec(glyphs), batch_size=None, status=0) == {}


def test_the_summary(run, saved, tmp_path):
    write_folder(tmp_path / "data", {"a": 3, "b": 2})
    (tmp_path / "data/a/clip.mp4").write_text("x")
    choice = {"type": "random_apply", "transforms": ["grayscale", "random_flip"]}
    sampler = {"type": "random", "repeats": 2}
    spec = saved({"dataset": folder(), "transforms": ["load_images", choice], "sampler": sampler})
    assert_mentions(
        run("check", spec),
        "random (repeats: 2)",
        "a (3), b (2)",
        "1 file(s): 1 .mp4; such as a/clip.mp4",
        "in random_apply: grayscale, random_flip",
        "No problems found",
    )
    assert "repeated-rows" in run("check", spec, "--ignore", "repeated-row", status=2)


def test_deep(found, run, tmp_path):
    write_folder(tmp_path / "test", {"a": 1}, first_seed=50)
    splits = {"train": {"dataset": folder()}, "test": {"dataset": folder("test")}}
    again = splits | {"train_eval": {"same_rows_as": "train"}}
    assert found("--deep", dataset=None, splits=again, status=0) == {}
    for copy in ("test/a/copy.bmp", "data/b/copy.bmp"):
        Image.open(tmp_path / "data/a/001.png").save(tmp_path / copy)
    for number in range(40):
        (tmp_path / f"data/b/x{number}.png").write_text("<html>")
    problems = found("--deep", dataset=None, splits=splits)
    assert len(problems["broken-file"]["cases"]) == 40
    assert_mentions(
        *problems["identical-images"]["cases"], "a/001.png (train) and", "copy.bmp (test)"
    )
    assert_mentions(*problems["copies"]["cases"], "a/001.png", "b/copy.bmp")
    printed = run("check", "spec.json", "--deep", status=1)
    assert printed.count("cannot decode") == 5
    assert "and 35 more" in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec",
    [
        it
        for it in (
            REPOSITORY / "examples/lenet.yaml",
            *sorted(REPOSITORY.glob("examples/recipes/*")),
        )
        if "type: detection" not in it.read_text()
    ],
    ids=lambda spec: spec.stem,
)
def test_no_false_alarm_on_the_examples(run, tmp_path, spec):
    write_folder(tmp_path / "data", {"a": 10, "b": 10})
    options = ["--set", f"dataset.root={tmp_path}/data", "--set", "batch_size=2"]
    assert json.loads(run("check", spec, "--json", *options))["advice"] == []


@pytest.mark.parametrize(
    ("name", "label", "sampler", "said"),
    [
        ("labels.csv", lambda n: 0, "random", "one class"),
        ("labels.csv", lambda n: n % 2 * 2 - 1, "random", "-1 means no class"),
        ("labels.csv", lambda n: n, "random", "may be ids"),
        ("sample_submission.csv", lambda n: 0, "sequential", "form of an answer"),
    ],
)
def test_suspect_labels(found, tmp_path, name, label, sampler, said):
    write_folder(tmp_path / "flat", {"a": 12})
    rows = [f"flat/a/{n:03}.png,{label(n)}" for n in range(12)]
    (tmp_path / name).write_text("\n".join(["file,label", *rows]))
    problem = found(dataset={"type": "csv", "path": name}, sampler=sampler)["suspect-labels"]
    assert said in problem["message"] + problem["remedy"]


def test_test_files_in_training(found, tmp_path):
    write_folder(tmp_path / "whole", {"seg_train": 4, "seg_test": 4})
    assert "seg_test" in found(dataset=folder("whole"))["test-in-training"]["message"]
    assert found(dataset=folder("whole"), sampler="sequential", status=0) == {}
    write_folder(tmp_path / "things", {"bullet train": 4, "test tube": 4})
    assert found(dataset=folder("things"), status=0) == {}


def test_other_normalisation(found):
    train = {"transforms": [*PLAIN, {"type": "normalize", "mean": [0.5], "std": [0.2]}]}
    assert found(splits=halves(train))["other-normalisation"]["split"] == "valid"
    assert found(splits=halves(train, **train), status=0) == {}
