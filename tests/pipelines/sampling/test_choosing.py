"""`where`, `classes`, `limit`, `folds`, and splits that share rows."""

import json
import pickle
from datetime import datetime
from zoneinfo import ZoneInfo

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import everything, ids, numbers_spec, refused, write_folder

import batchwright as bw
from batchwright import registry
from batchwright.data.datasets import table
from batchwright.plugins.datasets.class_names import CIFAR_100
from batchwright.specs.documents.schema import json_schema

ANIMALS = ["ant", "bee", "cat", "dog"]
COLUMNS = {
    "id": np.arange(12),
    "label": np.arange(12) % 4,
    "fold": ["0", "1", "2.0"] * 4,
    "site": ["007", "7", "north", "north"] * 3,
    "age": ["9", "10", "", "10,5"] * 3,
    "score": np.arange(12, dtype=np.float32) / 10,
    "seen": ["TRUE", "false"] * 6,
    "day": ["2020-01-31", "2020-02-01"] * 6,
}
ARRAYS = {"type": "arrays", "tensors": COLUMNS, "classes": ANIMALS}
EPISODES = {
    "sampler": {"type": "episodic", "n_way": 2},
    "transforms": [{"type": "extract_episode", "n_support": 1, "n_query": 1, "field": "id"}],
}


class Animals:
    labels, classes = COLUMNS["label"], ANIMALS

    def __len__(self):
        return 12

    def __getitem__(self, row):
        return {field: column[row] for field, column in COLUMNS.items()}


def rows(spec, split=None, **options):
    return sorted(ids(registry.build({"batch_size": 1000, **spec}, split=split, **options)))


def named(spec, split=None, **options):
    """The classes, after checking that each sample's label names its own."""
    pipeline = registry.build({"batch_size": 1000, **spec}, split=split, **options)
    batch = pipeline.batch(0)
    assert [pipeline.classes[it] for it in batch["label"]] == [
        ANIMALS[it % 4] for it in batch["id"]
    ]
    return pipeline.classes


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"fold": 0}, [0, 3, 6, 9]),
        ({"fold": [1, 2], "id": {"lt": 5}}, [1, 2, 4]),
        ({"fold": {"not": [0, "1"]}}, [2, 5, 8, 11]),
        ({"site": 7}, [1, 5, 9]),
        ({"site": "007"}, [0, 4, 8]),
        ({"age": {"gt": 9, "le": 10.5}, "id": {"ge": "6"}}, [7, 9, 11]),
        ({"score": [0.1, 0.3]}, [1, 3]),
        ({"score": {"le": 0.1}}, [0, 1]),
        ({"seen": True, "day": {"lt": "2020-02-01"}}, [0, 2, 4, 6, 8, 10]),
        ({"label": "cat"}, [2, 6, 10]),
        ({"label": {"not": [0, 1, 2]}}, [3, 7, 11]),
    ],
)
def test_where(where, expected):
    assert rows({"dataset": ARRAYS | {"where": where}}) == expected
    assert rows({"where": where}, dataset=Animals()) == expected


@pytest.mark.parametrize("keys", [{"where": {"label": "ant"}}, {"limit": {"per_class": 3}}])
def test_rows_that_are_chosen_by_label_must_have_that_label(keys):
    class Mislabelled(Animals):
        def __getitem__(self, row):
            return super().__getitem__(row) | ({"label": 1} if row == 4 else {})

    with pytest.raises(bw.BatchwrightError, match=r"has the label 1.*say 0"):
        rows(keys, dataset=Mislabelled())


def test_the_keys_work_in_every_place():
    @bw.dataset
    def theirs():
        return Animals()

    keys = {"where": {"id": {"ge": 4}}, "classes": ["dog", "bee"], "limit": 9}
    nested = {"type": "concat", "datasets": [{"type": theirs, **keys}]}
    for spec, split, options in [
        ({"dataset": {"type": theirs, **keys}}, None, {}),
        ({"dataset": nested}, None, {}),
        ({"dataset": {"type": "concat", "datasets": [ARRAYS], **keys}}, None, {}),
        ({"dataset": ARRAYS, **keys}, None, {}),
        (keys, None, {"dataset": Animals()}),
        ({"dataset": ARRAYS, "splits": {"a": keys}}, "a", {}),
        ({"splits": {"a": keys}}, "a", {"dataset": Animals()}),
    ]:
        assert rows(spec, split, **options) == [5, 7, 9, 11]
        assert named(spec, split, **options) == ["dog", "bee"]
        assert rows(
            dict(registry.validate(spec).spec.model_dump(exclude_unset=True)), split, **options
        ) == [5, 7, 9, 11]


def test_a_datasets_own_arguments_keep_their_meaning(tmp_path):
    @bw.dataset
    def first(*, limit: int):
        return bw.Table({"id": np.arange(limit)})

    @bw.dataset
    def open_ended(**options):
        return bw.Table({"id": np.arange(options["limit"])})

    assert rows({"dataset": {"type": first, "limit": 3, "where": {"id": {"not": 1}}}}) == [0, 2]
    assert rows({"dataset": {"type": open_ended, "limit": 2}}) == [0, 1]
    (tmp_path / "names.txt").write_text("\n".join(ANIMALS))
    spec = {"dataset": ARRAYS | {"classes": tmp_path / "names.txt"}}
    assert named(spec) == ANIMALS
    assert len(ids(pickle.loads(pickle.dumps(registry.build(spec))))) == 12


def test_errors_name_the_line(tmp_path):
    np.savez(tmp_path / "a.npz", id=np.arange(4), site=["007", "7", "north", "North"])

    def spec(line):
        text = f"dataset: {{type: arrays, path: a.npz}}\nsplits:\n  a:\n    where:\n      {line}\n"
        (tmp_path / "s.yaml").write_text(text)
        return tmp_path / "s.yaml"

    assert ids(registry.build(spec("site: 007"), split="a")) == [0]
    for line, message in {
        "site: [7, nort]": "no row has 'nort'. Did you mean",
        "site: {not: 8}": "no row has 8",
        "site: north": "others 'North'",
        "site: {lt: 3}": "is not a number",
        "id: 4": "no row has 4. The values are 0, 1, 2, 3",
        "id: x": "it holds int64",
        "id: {gt: 9}": "no row is left",
        "id: {nott: 1}": "Did you mean 'not'",
        "id: {}": "should have one of",
        "sight: 1": "Did you mean 'site'",
    }.items():
        refused(spec(line), "s.yaml:5: splits.a.where.", message, split="a")
    refused({"dataset": ARRAYS, "classes": ["cta"]}, "classes:", "Did you mean 'cat'")
    refused({"dataset": ARRAYS | {"limit": 0}}, "dataset.limit")
    refused({"limit": {"per_class": 1}}, "one class per sample", dataset=[{"id": 0}])


def test_the_schema_has_the_keys():
    validator = jsonschema.Draft202012Validator(json_schema())
    keys = {"where": {"a": {"not": [0]}}, "classes": "a.txt", "limit": {"per_class": 2}}
    folder = {"type": "image_folder", "root": "x"}
    validator.validate({"dataset": folder | keys, "splits": {"a": keys}, "folds": {"k": 2}, **keys})
    assert not validator.is_valid({"dataset": folder | {"where": {"a": {"nott": 0}}}})


def test_limit_is_seeded_nested_and_in_proportion():
    labels = np.repeat([0, 1, 2, -1], [100, 50, 3, 47])
    spec = {"dataset": {"type": "arrays", "tensors": {"id": np.arange(200), "label": labels}}}
    few, more = rows(spec | {"limit": 20}), rows(spec | {"limit": 100})
    assert (len(few), len(more), set(few) < set(more)) == (20, 100, True)
    assert np.abs(np.bincount(labels[more] + 1) - [23.5, 50, 25, 1.5]).max() <= 1
    assert (
        few == rows(spec | {"limit": 20, "seed": 1}) != rows(spec | {"limit": 20, "split_seed": 1})
    )
    each = rows(spec | {"limit": {"per_class": 5}})
    assert np.bincount(labels[each] + 1).tolist() == [47, 5, 5, 3]
    assert each[:5] != [0, 1, 2, 3, 4]


@pytest.mark.parametrize("order", "CF")
def test_a_large_array_is_not_copied(monkeypatch, order):
    monkeypatch.setattr(table, "_MOST_BYTES_COPIED", 0)
    pixels = np.arange(96, dtype=np.uint8).reshape(4, 4, 6, 1).copy(order)
    dataset = {"type": "arrays", "tensors": {"image": pixels, "id": np.arange(4)}}
    batch, _ = everything(dataset | {"where": {"id": [1, 3]}}, transforms=["to_tensor"])
    assert (batch["image"][:, 0, 0, 0] * 255).round().tolist() == [24, 72]
    joined = {"type": "concat", "datasets": [dataset | {"where": {"id": [it, 3]}} for it in (0, 2)]}
    batch, _ = everything(joined, transforms=["to_tensor"], where={"id": [2, 3]})
    assert (batch["image"][:, 0, 0, 0] * 255).round().tolist() == [72, 48, 72]


@pytest.mark.parametrize("keys", [{"folds": {"k": 4}}, {"splits": {"valid": {"fraction": 0.25}}}])
def test_an_unstratified_split_does_not_depend_on_the_labels(keys):
    def held_out(labels, stratify):
        dataset = {"type": "arrays", "tensors": {"id": np.arange(60), "label": labels}}
        return rows({"dataset": dataset, "stratify": stratify, **keys}, "valid")

    one, other = np.arange(60) % 3, np.arange(60) // 20
    assert held_out(one, False) == held_out(other, False)
    assert held_out(one, True) != held_out(other, True)


def test_only_an_unlabelled_split_may_lack_the_field_that_keeps_rows_together():
    def spec(**test):
        known = {"id": np.arange(4), "label": np.arange(4) % 2, "patient": np.arange(4)}
        tensors = {"train": known, "test": {"id": np.arange(4, 6), **test}}
        splits = {
            name: {"dataset": {"type": "arrays", "tensors": it}} for name, it in tensors.items()
        }
        return {"splits": splits, "split_by": "patient"}

    assert rows(spec(), "test") == [4, 5]
    refused(spec(label=np.arange(2), Patient=np.arange(2)), "no field 'patient'", split="test")
    refused(spec(patient=np.arange(2)), "share values of 'patient'", split="test")


def test_folds_are_stratified_grouped_and_leave_the_test_split_out():
    spec = numbers_spec(120, split_by="patient", splits={"test": {"where": {"id": {"ge": 100}}}})
    spec["dataset"]["tensors"]["patient"] = np.arange(120) // 4 * 2 + np.arange(120) % 2
    held_out = []
    for index in range(5):
        fold = spec | {"folds": {"k": 5, "index": index}}
        train, valid = rows(fold, "train"), rows(fold, "valid")
        assert sorted(train + valid) == list(range(100))
        assert np.bincount(np.array(valid) % 2).tolist() == [10, 10]
        assert {row ^ 2 for row in valid} == set(valid)
        held_out += valid
    assert sorted(held_out) == list(range(100))
    refused(spec | {"folds": {"k": 5, "index": 5}}, "folds.index", "0 to 4", split="train")
    refused(spec | {"folds": {"k": 51}}, "50 groups", split="train")
    taken = {"folds": {"k": 2}, "splits": {"train": {"fraction": 0.5}}}
    refused(spec | taken, "Remove `fraction`", split="train")


def test_a_column_of_split_names_needs_no_fraction():
    spec = numbers_spec(4, split_by="part", splits={"train": {}, "test": {"limit": 1}})
    spec["dataset"]["tensors"]["part"] = ["train", "test", "train", "val"]
    assert (rows(spec, "train"), rows(spec, "test")) == ([0, 2], [1])
    both = {"train": {"where": {"part": ["train", "val"]}}, "test": {}}
    assert rows(spec | {"splits": both}, "train") == [0, 2, 3]
    refused(spec | {"split_by": "id"}, "not names of splits", split="train")


def test_fractions_divide_what_they_all_choose():
    early = {"where": {"id": {"lt": 20}}}
    splits = {"train": early | {"fraction": 0.8}, "val": early | {"fraction": 0.2}}
    spec = numbers_spec(100, splits=splits | {"test": {"where": {"id": {"ge": 20}}}})
    assert [len(rows(spec, name)) for name in spec["splits"]] == [16, 4, 80]


def test_one_spec_for_a_whole_paper():
    splits = {
        "train": {"classes": ["dog", "bee"], **EPISODES},
        "pretrain": {"same_rows_as": "train"},
        "test_1shot": {"classes": ["ant", "cat"], **EPISODES},
        "test_5shot": {"classes": ["ant", "cat"], **EPISODES},
        "train_eval": {"same_rows_as": "train", "limit": {"per_class": 1}},
    }
    spec = {"dataset": ARRAYS, "splits": splits}
    assert named(spec, "pretrain") == named(spec, "train_eval") == ["dog", "bee"]
    assert rows(spec, "pretrain") == [1, 3, 5, 7, 9, 11]
    assert registry.build(spec, split="train").classes == ["dog", "bee"]
    assert registry.build(spec, split="test_5shot").classes == ["ant", "cat"]
    splits["test_5shot"]["classes"] = ["ant", "bee"]
    refused(spec, "'train' and 'test_5shot' share samples: row 1", split="pretrain")
    splits["test_5shot"] = {"same_rows_as": "train"}
    refused(spec, "must not have the rows of the training split", split="pretrain")


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"train": {"where": {"fold": [0, 1]}}, "test": {"where": {"fold": 1}}}, "share samples"),
        ({"train": {"fraction": 0.9}, "test": {"where": {"fold": 1}}}, "share samples"),
        ({"val": {"classes": ["ant"]}, "test": {"classes": ["ant"]}}, "share samples"),
        ({"pretrain": {"classes": ["ant"]}, "pretrain_val": {"classes": ["ant"]}}, "share samples"),
        (
            {"train": {"dataset": ARRAYS}, "test": {"dataset": ARRAYS | {"limit": 1}}},
            "share samples",
        ),
        (
            {
                "base": {"fraction": 1},
                "train": {"same_rows_as": "base"},
                "test": {"same_rows_as": "base"},
            },
            "share samples",
        ),
        (
            {"train": {"where": {"fold": 0}}, "test": {"where": {"fold": 1}, **EPISODES}},
            "'class': ant",
        ),
    ],
)
def test_leaks(splits, message):
    refused({"dataset": ARRAYS, "splits": splits}, message, split=next(iter(splits)))


def test_joined_arrays_are_compared_by_value():
    def joined(first):
        part = {"type": "arrays", "tensors": {"id": np.arange(first, first + 2)}}
        return {"dataset": {"type": "concat", "datasets": [part]}}

    assert rows({"splits": {"train": joined(0), "test": joined(2)}}, "test") == [2, 3]
    refused({"splits": {"train": joined(0), "test": joined(0)}}, "share samples", split="test")


def test_a_filled_in_spec_with_folds_builds_again():
    spec = {"dataset": ARRAYS, "folds": {"k": 3, "index": 1}, "where": {"id": {"not": 0}}}
    again = registry.build(registry.validate(spec).spec, split="valid")
    assert ids(again) == rows(spec, "valid")


def test_a_class_has_one_label_in_splits_that_both_have_it():
    splits = {
        "train": {"where": {"id": {"lt": 8}}, "classes": ["dog", "bee"]},
        "test": {"where": {"id": {"ge": 8}}},
    }
    spec = {"dataset": ARRAYS, "splits": splits}
    assert (named(spec, "train"), named(spec, "test")) == (
        ["dog", "bee"],
        ["dog", "bee", "ant", "cat"],
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "dog\r\nbee\r\n\r\n"),
        ("a.csv", "filename,label\n1.jpg,dog\n2.jpg,dog\n3.jpg,bee\n"),
        ("a.json", json.dumps([["mammals", "dog"], ["insects", "bee"]])),
        ("a.json", json.dumps({"class_names": ["dog", "bee"], "class_roots": ["./d", "./b"]})),
        (
            "a.json",
            json.dumps(
                {"label_names": ANIMALS, "image_names": ["/1", "/2"], "image_labels": [3, 1]}
            ),
        ),
    ],
)
def test_published_files_choose_classes(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    splits = {"test": {"classes": tmp_path / name}}
    assert named({"dataset": ARRAYS, "splits": splits}, "test") == ["dog", "bee"]
    folder = {
        "type": "image_folder",
        "root": write_folder(tmp_path / "x", dict.fromkeys(ANIMALS, 1)),
    }
    for spec in (
        {"dataset": folder, "classes": tmp_path / name},
        {"dataset": folder | splits["test"]},
    ):
        assert registry.build(spec).classes == ["dog", "bee"]


def test_a_name_may_stand_for_several_classes():
    fine = sorted(name for members in CIFAR_100.values() for name in members)
    assert (len(set(fine)), fine[0], fine[30], fine[99]) == (100, "apple", "dolphin", "worm")
    cifar = {"type": "arrays", "tensors": {"label": np.arange(100)}, "classes": fine}
    chosen = registry.build({"dataset": cifar, "classes": ["people", "fish"]}).classes
    assert chosen == ["baby", "boy", "girl", "man", "woman", *CIFAR_100["fish"]]
    nested = {"type": "arrays", "tensors": {"label": ["a/1", "a/2", "ab/1"]}}
    assert registry.build({"dataset": nested, "classes": ["a"]}).classes == ["a/1", "a/2"]


@given(st.lists(st.text("ab\0é", max_size=9) | st.text("a", min_size=60, max_size=70)), st.data())
def test_distinct_texts(strings, data):
    picks = data.draw(st.lists(st.integers(0, len(strings) - 1), max_size=30)) if strings else []
    for texts in (bw.Texts.of(strings), bw.Texts.of(strings)[np.array(picks, int)]):
        codes, found = texts.distinct()
        assert [found[code] for code in codes] == texts.tolist()
        assert len(found) == len(set(texts))
        assert bw.Texts.concatenate([texts, texts]).tolist() == texts.tolist() * 2


@pytest.mark.parametrize(
    ("zone", "condition", "kept"),
    [
        (ZoneInfo("Asia/Tokyo"), {"lt": "2020-02-01T08:00"}, [0]),
        (ZoneInfo("Asia/Tokyo"), {"lt": "2020-02-01T03:00Z"}, [0, 1]),
        (None, {"le": "2020-02-01"}, [0]),
    ],
)
def test_a_dataset_objects_times_are_compared_as_times(zone, condition, kept):
    times = [*(datetime(2020, 2, 1, hour, tzinfo=zone) for hour in (0, 10, 20)), None]
    samples = [{"n": n, "t": time} for n, time in enumerate(times)]
    pipeline = registry.build({"where": {"t": condition}, "batch_size": 4}, dataset=samples)
    assert pipeline.batch(0)["n"].tolist() == kept
