"""Any table's columns as text."""

import pytest
from arrow_support import datasets, png

from batchwright.plugins.datasets.tables import find_heading, read_columns

FILES, PETS = ["a.png", "b.png"], ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "text", "dataset", "columns"),
    [
        ("t.csv", "Pets\nphoto;kind\na.png;cat\nb.png;dog", {}, {"photo": FILES, "kind": PETS}),
        ("t.csv", ",photo\n0,a.png\n1,b.png", {}, {"photo": FILES}),
        ("t.csv", "Pets\na.png,cat\nb.png,dog", {"header": False}, {0: FILES, 1: PETS}),
        ("t.txt", "a.png cat\nb.png dog", {"type": "list_file"}, {0: FILES, 1: PETS}),
        ("t.txt", "a.png\nb.png", {"type": "list_file"}, {0: FILES}),
        (
            "t.txt",
            "1 a.png\n2 b.png",
            {"delimiter": " ", "header": False},
            {0: ["1", "2"], 1: FILES},
        ),
        (
            "t.jsonl",
            '{"x": [1], "y": "a"}\n{}',
            {"type": "jsonl"},
            {"x": ["[1]", ""], "y": ["a", ""]},
        ),
    ],
)
def test_text_files(tmp_path, name, text, dataset, columns):
    (path := tmp_path / name).write_text(text)
    found = read_columns(str(path))
    assert found.dataset == {"type": "csv", "path": str(path)} | dataset
    assert found.columns == columns


def test_the_caller_says_which_cells_name_files(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,cat\nb,dog\n")
    assert read_columns(str(path), {"a", "b"}.__contains__).columns == {0: ["a", "b"], 1: PETS}


def test_parquet(tmp_path):
    features = datasets.Features(shot=datasets.Image(), kind=datasets.ClassLabel(names=PETS))
    data = datasets.Dataset.from_dict({"shot": [png()], "kind": [1]}, features)
    data.to_parquet(path := tmp_path / "a.parquet")
    assert read_columns(str(path))[1:] == ({"kind": ["dog"]}, "shot", "kind", ["shot"])


def test_a_heading_is_found_in_any_form():
    assert [find_heading(it, ["A_B", "ab", 0]) for it in ("ab", "Ab", "0", "c")] == [
        "ab",
        "A_B",
        0,
        None,
    ]
