import json
import shutil

import pytest
from arrow_support import assert_like_the_folder, datasets, files_of
from support import everything, refused, write_image


def test_a_metadata_file_in_each_folder(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "copy")
    for name in "abc":
        rows = [
            {"file_name": it.name, "label": name} for it in files_of(root) if it.parent.name == name
        ]
        datasets.Dataset.from_list(rows).to_json(root / name / "metadata.jsonl")
    assert_like_the_folder(photos, {"dataset": {"type": "jsonl", "path": root}})


@pytest.fixture
def listing(tmp_path):
    write_image(tmp_path / "é.png")

    def listing(*rows, encoding="utf-8", **arguments):
        lines = [
            it
            if isinstance(it, str)
            else json.dumps({"file_name": "é.png", **it}, ensure_ascii=False)
            for it in rows
        ]
        (tmp_path / "m.jsonl").write_bytes("\r\n".join(lines).encode(encoding))
        return {"type": "jsonl", "path": tmp_path / "m.jsonl", **arguments}

    return listing


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_values_keep_their_types(listing, tmp_path, encoding):
    first = {"label": "x", "day": "2020-01-02", "n": 1, "mask_file_name": "./é.png"}
    second = {"label": -1, "day": "2021-01-02", "n": 2.5, "mask_file_name": "é.png", "late": ["a"]}
    batch, classes = everything(listing(first, "", second, encoding=encoding))
    assert (batch["label"].tolist(), classes, batch["n"].tolist()) == ([0, -1], ["x"], [1, 2.5])
    assert (batch["day"], batch["late"]) == (["2020-01-02", "2021-01-02"], [None, ["a"]])
    assert batch["mask_file_name"] == batch["path"] == [f"{tmp_path}/é.png"] * 2


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ('{"file_name": "é.png", "label"', "not JSON"),
        ("[1]", "not an object"),
        ("[" * 100_000, "cannot be read"),
        ({"lable": 1}, "no 'label'"),
        ({"label": 1, "n": "many"}, '"many"'),
        ({"label": 1, "n": 10**30}, "'n'"),
        ({"label": 1, "file_name": "gone.png"}, "no file"),
        ({"label": 1, "file_name": 7}, "'file_name' is 7"),
        ('{"label": 1}', "no 'file_name'"),
        ('{"file_name": "é.png", "label": 1, "label": 2}', "'label' twice"),
    ],
    ids=range(10),
)
def test_an_error_names_the_line(listing, row, problem):
    good = {"label": 0, "n": 1}
    refused({"dataset": listing(good, "", row, good)}, "m.jsonl:3:", problem)


def test_a_column_of_mixed_types_can_be_left_out(listing):
    assert list(everything(listing({"n": 1}, {"n": "a"}, keep=[]))[0]) == ["path"]


def test_an_empty_file(listing):
    refused({"dataset": listing("")}, "m.jsonl", "no rows")
