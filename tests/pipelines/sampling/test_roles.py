"""What a split is for, and what follows from that."""

import numpy as np
import pytest
from support import ids, numbers_spec, refused, write_folder

import batchwright as bw
from batchwright import registry

RESAMPLED = {"sampler": {"type": "weighted", "balanced": True}, "collate": "mixup"}


def stages_of(name, inherited, **own):
    spec = numbers_spec(4, splits={name: {"fraction": 1, **own}}, **inherited)
    split = registry.validate(spec).spec.splits[name]
    return split.sampler.type.rpartition(":")[2], split.collate.type.rpartition(":")[2]


@pytest.mark.parametrize(
    "name",
    ["val_unconstrained", "val_new_strain", "valPretrained", "train_val_eval", "query", "gallery"],
)
def test_an_evaluation_split_inherits_no_resampling(name):
    assert stages_of(name, RESAMPLED) == ("sequential", "default")


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        *[(it, {"training"}) for it in ("pretrain", "Train_labeled", "trainval", "metatrain")],
        *[(it, set()) for it in ("new_strain", "unconstrained", "contest", "interval")],
        ("val_query", {"validation"}),
        ("test_eval", {"test"}),
        ("train_eval", {"training", "evaluation"}),
    ],
)
def test_the_roles_in_a_name(name, roles):
    assert bw.roles_in(name) == roles


def test_a_role_outweighs_the_name():
    assert stages_of("base", {}, role="training") == ("random", "default")
    assert stages_of("test", RESAMPLED, role="train") == ("weighted", "mixup")
    assert stages_of("train", RESAMPLED, role="validation") == ("sequential", "default")
    refused(numbers_spec(4, splits={"a": {"fraction": 1, "role": "tset"}}), "splits.a.role")


def test_splits_of_one_role_may_overlap():
    def spec(first, second):
        splits = {"a": {"rows": [0, 1], "role": first}, "b": {"rows": [1, 2], "role": second}}
        return numbers_spec(4, splits=splits)

    assert ids(registry.build(spec("test", "test"), split="b")) == [1, 2]
    for roles in [("training", "test"), ("evaluation", "evaluation"), (None, None)]:
        refused(spec(*roles), "share samples: row 1", split="b")


def test_a_split_may_be_allowed_to_share_groups_but_not_rows():
    splits = {"train": {"rows": [0, 1, 2]}, "test": {"rows": [3]}}
    spec = numbers_spec(4, splits=splits, split_by="patient")
    spec["dataset"]["tensors"]["patient"] = np.arange(4) // 2
    refused(spec, "share values of 'patient'", "may_share_groups", split="test")
    splits["test"]["may_share_groups"] = True
    assert ids(registry.build(spec, split="test")) == [3]
    splits["test"]["rows"] = [2, 3]
    refused(spec, "share samples", split="test")


def test_listed_rows(tmp_path):
    def spec(rows):
        return numbers_spec(6, splits={"test": {"rows": rows}})

    (file := tmp_path / "rows.txt").write_text("\ufeff5\r\n1\r\n\r\n")
    for rows in (file, [5, 1], np.array([5, 1])):
        assert ids(registry.build(spec(rows), split="test")) == [1, 5]
    for mask in (np.arange(6) == 4, [False, True]):
        refused(spec(mask), "rows", "not true or false", split="test")
    refused(spec([6]), "`rows` has 6", "6 rows", split="test")
    file.write_text("1\n2.0e+00\n")
    refused(spec(file), "rows.txt:2", "not a row number", split="test")


def _people_in_folders(root, people):
    return {
        name: {
            "dataset": {
                "type": "image_folder",
                "root": write_folder(root / name, {f"{it:04}": 2 for it in own}),
            }
        }
        for name, own in people.items()
    }, {}


def _people_in_one_table(root, people):
    rows = [(name, it) for name, own in people.items() for it in own * 2]
    tensors = {"part": [name for name, _ in rows], "label": np.array([it for _, it in rows])}
    splits = {name: {"where": {"part": name}} for name in people}
    return splits, {"dataset": {"type": "arrays", "tensors": tensors}}


@pytest.mark.parametrize("layout", [_people_in_folders, _people_in_one_table])
def test_re_identification(tmp_path, layout):
    people = {"train": [2, 7, 11], "query": [3, 9], "gallery": [1, 3, 4, 9]}
    splits, top = layout(tmp_path, people)
    spec = {"splits": splits, "split_by": "class", "sampler": {"type": "pk", "p": 2, "k": 2}, **top}
    train, query, gallery = (registry.build(spec, split=name) for name in people)
    assert list(map(int, train.classes)) == people["train"]
    assert set(train.labels) == {0, 1, 2}
    assert query.classes == gallery.classes
    for pipeline, own in ((query, people["query"]), (gallery, people["gallery"])):
        seen = [int(pipeline.classes[it]) for batch in pipeline for it in batch["label"]]
        assert sorted(seen) == sorted(own * 2)
