"""Any table's columns as text."""

import pytest

from batchwright.plugins.recognisers.cells import find_heading, read_columns

FILES, PETS = ["a.png", "b.png"], ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "text", "dataset", "columns"),
    [
        ("t.csv", "Pets\nphoto;kind\na.png;cat\nb.png;dog", {}, {"photo": FILES, "kind": PETS}),
        ("t.csv", ",photo\n0,a.png\n1,b.png", {}, {"photo": FILES}),
        ("t.csv", "Pets\na.png,cat\nb.png,dog", {"header": False}, {0: FILES, 1: PETS}),
        ("t.txt", "a.png cat\nb.png dog", {"type": "list_file"}, {0: FILES, 1: PETS}),
        ("t.txt", "a.png\nb.png", {"type": "list_file"}, {0: FILES, 1: ["", ""]}),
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
    start = {"type": "csv", "path": str(path)} | dataset
    assert read_columns(str(path)) == (start, columns)


def test_the_caller_says_which_cells_name_files(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,cat\nb,dog\n")
    assert read_columns(str(path), {"a", "b"}.__contains__)[1] == {0: ["a", "b"], 1: PETS}


def test_a_heading_is_found_in_any_form():
    assert [find_heading(it, ["A_B", "ab", 0]) for it in ("ab", "Ab", "0", "c")] == [
        "ab",
        "A_B",
        0,
        None,
    ]
