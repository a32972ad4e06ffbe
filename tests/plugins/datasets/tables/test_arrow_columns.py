"""The one conversion from typed columns to fields and labels."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import torch
from arrow_support import datasets, png, whole, write
from support import assert_mentions, assert_same, everything

import batchwright as bw

NAN = float("nan")
FIELDS = {
    "count": (pa.array([1, 2, 3], pa.int16()), torch.tensor([1, 2, 3], dtype=torch.int16)),
    "score": (pa.array([0.5, None, 2], pa.float32()), torch.tensor([0.5, NAN, 2])),
    "flag": ([True, False, True], torch.tensor([True, False, True])),
    "gaps": ([1, None, 3], torch.tensor([1, NAN, 3], dtype=torch.float64)),
    "huge": ([2**60 + 1, None, 3], [2**60 + 1, None, 3]),
    "price": ([Decimal("0.10")] * 3, torch.tensor([0.1] * 3, dtype=torch.float64)),
    "text": (["é", "", "007"], ["é", "", "007"]),
    "note": (["a", None, "c"], ["a", None, "c"]),
    "site": (pa.array(["x", "y", "x"]).dictionary_encode(), ["x", "y", "x"]),
    "vector": ([[1, 2], [3, 4], [5, 6]], torch.tensor([[1, 2], [3, 4], [5, 6]])),
    "boxes": ([[[1, 2]], [], None], [[[1, 2]], [], None]),
    "tags": ([["a"], ["b"], ["c"]], [["a"], ["b"], ["c"]]),
    "more": ([{"k": "a"}, {"k": "b"}, {"k": "c"}], {"k": ["a", "b", "c"]}),
    "nothing": (pa.nulls(3), [None] * 3),
    "when": ([datetime(2020, 1, 2)] * 3, [np.datetime64("2020-01-02", "us")] * 3),
}


def test_columns_keep_their_types(tmp_path):
    table = pa.table({name: given for name, (given, _) in FIELDS.items()})
    expected = {name: field for name, (_, field) in FIELDS.items()}
    assert_same(whole(table)[0], expected)
    assert_same(whole(pa.concat_tables([table[:1], table[1:1], table[1:]]))[0], expected)
    assert_same(everything(write(tmp_path / "a.parquet", table, row_group_size=2))[0], expected)


def test_arrays_keep_their_shape():
    arrays = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    tensors = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(arrays)})
    features = datasets.Features(x=datasets.Array2D((2, 3), "float32"))
    for data in (tensors, datasets.Dataset.from_dict({"x": arrays}, features)):
        assert_same(whole(data)[0]["x"], torch.from_numpy(arrays))


@pytest.mark.parametrize(
    ("given", "arguments", "labels", "classes"),
    [
        (["dog", "cat", None, ""], {}, [1, 0, -1, -1], ["cat", "dog"]),
        (["dog", "cat"], {"classes": ["dog", "cat"]}, [0, 1], ["dog", "cat"]),
        (pa.array(["dog", "cat"]).dictionary_encode(), {}, [1, 0], ["cat", "dog"]),
        ([2, -1, None], {}, [2, -1, -1], ["0", "1", "2"]),
        ([1.0, NAN], {}, [1, -1], ["0", "1"]),
        ([True, False], {}, [1, 0], ["0", "1"]),
        ([None, None], {}, [-1, -1], []),
        ([0.5, 2], {"target": "number"}, [0.5, 2], None),
        ([["b", "a"], [], ["b"]], {"target": "multi_label"}, [[1, 1], [0, 0], [0, 1]], ["a", "b"]),
        ([1, 2], {"label_column": ["label"]}, [[1], [2]], None),
    ],
)
def test_labels(given, arguments, labels, classes):
    batch, found = whole(pa.table({"label": given}), **arguments)
    assert (batch["label"].tolist(), found) == (labels, classes)


def test_lists_of_hugging_face_class_labels():
    features = datasets.Features(
        labels=datasets.Sequence(datasets.ClassLabel(names=["z", "y", "x"]))
    )
    batch, classes = whole(
        datasets.Dataset.from_dict({"labels": [[0, 2]]}, features), target="multi_label"
    )
    assert (batch["label"].tolist(), classes) == ([[1, 0, 1]], ["z", "y", "x"])


@pytest.mark.parametrize(
    ("columns", "arguments", "parts"),
    [
        ({"label": [1, 0.5]}, {}, ["the table:1", "target: number"]),
        ({"label": [1, -2]}, {}, ["the table:1", "-2"]),
        ({"label": ["Cat", "cat"]}, {}, ["the table:1", "'Cat'"]),
        ({"label": [[1], [2]]}, {}, ["multi_label"]),
        ({"label": [1, None]}, {"target": "number"}, ["the table:1", "finite"]),
        ({"breed": [1]}, {"label_column": "bread"}, ["label_column", "'breed'"]),
        ({"one": [b""], "two": [b""]}, {}, ["image_column", "one, two"]),
        ({"x": [1]}, {"image_column": "x"}, ["neither paths nor images"]),
        ({"path": ["a.png", None]}, {}, ["the table:1", "no 'path'"]),
        ({"path": ["a.png"]}, {}, ["the table:0", "no file", "root"]),
    ],
)
def test_mistakes(columns, arguments, parts):
    with pytest.raises(bw.DataError) as caught:
        whole(pa.table(columns), **arguments)
    assert_mentions(str(caught.value), *parts)


def test_no_column_takes_the_place_of_another():
    table = pa.table({"jpg": [png()], "path": ["p"], "label": ["x"], "y": [3], "frames": [[b"1"]]})
    batch, _ = whole(table, label_column="y")
    assert list(batch) == ["path", "image", "label", "path_column", "label_column"]
    assert whole(table, keep=["frames"])[0]["frames"] == [[b"1"]]


def test_choosing_rows_changes_no_type():
    table = pa.table({name: given for name, (given, _) in FIELDS.items()})
    batch, _ = whole(table, where={"count": 1})
    assert (batch["boxes"], batch["note"], batch["huge"].tolist()) == (
        [[[1, 2]]],
        ["a"],
        [2**60 + 1],
    )
    assert whole(table, where={"note": {"not": "a"}})[0]["count"].tolist() == [2, 3]
    assert whole(table, where={"gaps": {"ge": 2}})[0]["count"].tolist() == [3]


@pytest.mark.parametrize("missing", [["x", "x", None, "y"], [1, 1, None, 2]])
def test_splitting_by_a_column_with_nulls(missing):
    spec = {"splits": {"a": {"fraction": 0.5}, "b": {"fraction": 0.5}}, "split_by": "key"}
    table = pa.table({"key": missing, "n": range(4)})
    parts = [
        {int(it["n"]) for it in bw.registry.build(spec, split=name, dataset=table)} for name in "ab"
    ]
    assert sorted([*parts[0], *parts[1]]) == [0, 1, 2, 3]
    assert any({0, 1} <= part for part in parts)


def test_sound_is_not_taken_for_images():
    metadata = datasets.Features(clip=datasets.Audio()).arrow_schema.metadata
    table = pa.table({"clip": [{"bytes": b"RIFF", "path": "a.wav"}]}, metadata=metadata)
    assert whole(table)[0] == {"clip": [b"RIFF"]}
