"""`init` and `check` on pictures with boxes."""

import json

import pytest
from annotated import (
    CLASSES,
    WRITERS,
    coco_file,
    spec_of,
    write_coco,
    write_pictures,
    write_voc,
    write_yolo,
)
from support import REPOSITORY, assert_mentions, write_folder

from batchwright import registry

MANY = {f"p{at:02}": [(at % 3, [at, 5, at + 20, 25])] for at in range(20)}
FEW = {"v": [(2, [5, 5, 25, 25])]}


def sizes():
    splits = registry.validate("spec.yaml").by_split
    return {it: registry.build("spec.yaml", split=it).num_samples for it in splits}


@pytest.mark.parametrize("write", WRITERS)
def test_each_layout(run, tmp_path, write):
    write(tmp_path / "data", MANY)
    run("init", "data")
    assert sizes() == {"train": 16, "valid": 2, "test": 2}
    valid = registry.build("spec.yaml", split="valid")
    for target in valid.batch(0)[1]:
        assert target["labels"] - 1 == target["boxes"][0, 0] % 3
    assert valid.classes == CLASSES
    run("check", "spec.yaml")


@pytest.mark.parametrize("write", [write_coco, write_voc])
def test_a_folder_for_each_split(run, tmp_path, write):
    write(tmp_path / "data/train", MANY)
    write(tmp_path / "data/valid", FEW)
    run("init", "data")
    assert sizes() == {"train": 20, "valid": 1}


def test_cocos_own_download(run, tmp_path):
    (tmp_path / "data/annotations").mkdir(parents=True)
    for split, objects in {"train": MANY, "val": FEW}.items():
        write_pictures(tmp_path / f"data/{split}2017", objects)
        files = dict.fromkeys(("instances", "person_keypoints"), coco_file(objects))
        files["captions"] = {
            "images": files["instances"]["images"],
            "annotations": [{"caption": "a"}],
        }
        for name, file in files.items():
            (tmp_path / f"data/annotations/{name}_{split}2017.json").write_text(json.dumps(file))
    assert "instances_val2017.json" in run("init", "data")
    assert sizes() == {"train": 20, "valid": 1}
    assert "data/train2017" in run(
        "init", "data/annotations/person_keypoints_train2017.json", "--out", "-"
    )


def test_splits_that_a_data_yaml_names_in_vain(run, tmp_path):
    dataset = write_yolo(tmp_path / "data", MANY)
    dataset["path"].write_text(dataset["path"].read_text() + "val: images/train\ntest: images/test")
    assert_mentions(run("init", "data/data.yaml"), "pictures of another split", "are not there")
    assert sizes() == {"train": 16, "valid": 2, "test": 2}


def test_yolos_labels_without_a_data_yaml(run, tmp_path):
    write_yolo(tmp_path / "data", MANY)["path"].unlink()
    assert "no data.yaml" in run("init", "data", status=1)


@pytest.mark.parametrize(("recipe", "field"), [("yolo", "img"), ("rt_detr", "pixel_values")])
def test_the_recipes_are_those_of_the_examples(run, tmp_path, recipe, field):
    write_coco(tmp_path / "data", MANY)
    run("init", "data", "--recipe", recipe)
    example = registry.validate(REPOSITORY / f"examples/recipes/{recipe}.yaml").spec
    written = registry.validate("spec.yaml").spec
    assert (written.splits["train"].transforms, written.collate) == (
        example.transforms,
        example.collate,
    )
    assert registry.build("spec.yaml", split="valid").batch(0)[field].shape == (2, 3, 640, 640)


def test_a_recipe_for_boxes_needs_boxes(run, tmp_path):
    write_folder(tmp_path / "data", {"a": 2, "b": 2})
    assert "needs boxes" in run("init", "data", "--recipe", "yolo", status=1)


def test_check_counts_what_was_mended(run, saved, tmp_path):
    dataset = write_yolo(tmp_path / "data", {"a": [(0, [60, 0, 80.25, 10]), (1, [5, 5, 5, 9])]})
    printed = " ".join(run("check", saved(spec_of(dataset))).split())
    assert_mentions(printed, "1 box(es) reach beyond", "a.txt:1", "1 box(es) have no size")
