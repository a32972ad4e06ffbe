"""Lists and tables as people really save them."""

import os

import pytest
from support import everything, python, refused, write_image

from batchwright import DataError, registry

NAMES = ["my cat.png", "dir/a.png", "é.png"]
LIST = "my cat.png 3\ndir/a.png 0\né.png 3\n"
TABLE = "filename,label\nmy cat.png,cat\ndir/a.png,dog\né.png,cat\n"


@pytest.fixture
def source(tmp_path):
    for name in NAMES:
        write_image(tmp_path / name)

    def source(kind, text, saved_as="utf-8", **options):
        (tmp_path / "rows").write_bytes(text.replace("ROOT", str(tmp_path)).encode(saved_as))
        return {"type": kind, "path": tmp_path / "rows", **options}

    return source


def rows(dataset):
    batch, classes = everything(dataset)
    names = [os.path.relpath(path, dataset["path"].parent) for path in batch["path"]]
    return list(zip(names, (classes[label] for label in batch["label"]), strict=True))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (LIST, "utf-8"),
        (LIST.replace("g ", "g\t"), "utf-8-sig"),
        (LIST.replace("g ", "g,"), "utf-8"),
        (LIST.replace("\n", "  \r\n\r\n").replace("g ", "g   "), "cp1252"),
        (LIST.replace("\n", "\r\n").replace("/", "\\"), "utf-16"),
        (LIST.replace("\n", "\r"), "utf-8"),
        ('# photos\n"my cat.png" 3\n./dir/a.png 0\nROOT/é.png 3', "utf-8"),
    ],
)
def test_lists(source, text, encoding):
    dataset = source("list_file", text, encoding)
    assert rows(dataset) == list(zip(NAMES, "303", strict=True))
    assert everything(dataset)[0]["label"].tolist() == [3, 0, 3]


def test_lists_with_named_labels_or_none(source):
    assert rows(source("list_file", "my cat.png tabby cat\né.png 007\n")) == [
        ("my cat.png", "tabby cat"),
        ("é.png", "007"),
    ]
    assert list(everything(source("list_file", "\n".join(NAMES)))[0]) == ["path"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE, "utf-8"),
        (TABLE.replace(",", ";").replace("\n", "\r\n"), "utf-8-sig"),
        (TABLE.replace(",", "\t"), "utf-16"),
        (TABLE.replace(",", " , ").replace("/", "\\"), "cp1252"),
        (TABLE.replace("filename,label", "File Name,LABEL"), "utf-8"),
        (TABLE.replace("\n", ",,\n,,,\n\n"), "utf-8"),
        ("My photos, 2027\n\n" + TABLE, "utf-8"),
        ("My photos, sorted;\n" + TABLE.replace(",", ";"), "utf-8"),
        ("sep=;\n" + TABLE.replace(",", ";"), "utf-8"),
        (TABLE.partition("\n")[2], "utf-8"),
        ("My photos\n" + TABLE.partition("\n")[2].replace(",", ";"), "utf-8"),
        ("cat,my cat.png\ndog,dir/a.png\ncat,é.png", "utf-8"),
        (',label,"filename"\n0,"cat","my cat.png"\n1,dog,dir/a.png\n2,cat,é.png', "utf-8"),
    ],
)
def test_tables(source, text, encoding):
    assert rows(source("csv", text, encoding)) == list(
        zip(NAMES, ["cat", "dog", "cat"], strict=True)
    )


def test_ids_without_an_extension(source):
    text = "id,folder,breed\na,dir,pug\n"
    refused({"dataset": source("csv", text)}, "label_column", "breed")
    refused({"dataset": source("csv", text, label_column="breed")}, "rows:2", "path_template")
    for template in ("{folder}/{}.png", "dir/{id}.png"):
        assert rows(source("csv", text, label_column="breed", path_template=template)) == [
            ("dir/a.png", "pug")
        ]
    refused({"dataset": source("csv", "a,pug\n")}, "header: false")
    assert rows(source("csv", "a,pug\n", header=False, path_template="dir/{}.png")) == [
        ("dir/a.png", "pug")
    ]
    refused(
        {"dataset": source("csv", text, label_column="breed", path_template="{id.__class__}")},
        "no column",
    )


def test_an_unknown_header_is_not_taken_for_a_sample(source):
    text = "photo,species\né.png,cat\n"
    refused({"dataset": source("csv", text)}, "rows:1", "path_column")
    assert rows(source("csv", text, path_column="photo", label_column="species")) == [
        ("é.png", "cat")
    ]
    assert rows(source("csv", text, path_column=0, label_column=1, header=True)) == [
        ("é.png", "cat")
    ]


def test_column_zero_is_not_false(source):
    dataset = source("csv", "cat,é.png,x\n", path_column=1, label_column=0)
    assert rows(dataset) == [("é.png", "cat")]
    assert "label" not in everything(dataset | {"label_column": False})[0]


def test_cells_are_kept_as_written(source):
    batch, classes = everything(
        source("csv", 'file,label,site\né.png,007,NA\ndir/a.png,NA,1e3\nmy cat.png,1e3,"0, 07"\n')
    )
    assert (classes, batch["site"]) == (["007", "1e3", "NA"], ["NA", "1e3", "0, 07"])


def test_spellings_that_mean_the_same(source):
    decomposed = source("csv", "file,label\ne\u0301.png,cafe\u0301\ndir/a.png,café\n")
    assert rows(decomposed) == [("é.png", "café"), ("dir/a.png", "café")]
    floats = source("csv", "file,label\né.png,10.0\ndir/a.png,2.0\n")
    assert everything(floats)[0]["label"].tolist() == [10, 2]
    cased = "file,label\né.png,cat\ndir/a.png,CAT\n"
    refused({"dataset": source("csv", cased)}, "rows:3", "'CAT' looks like 'cat'", "rows:2")
    assert everything(source("csv", cased, classes=["CAT", "cat"]))[0]["label"].tolist() == [1, 0]


@pytest.mark.parametrize("cell", ["1E+03", "1,200", "1.200", "1\xa0200", "(1)", "1-", "\uff11"])
def test_a_formatted_number_does_not_move_the_other_labels(source, cell):
    text = f'file,label\né.png,5\ndir/a.png,"{cell}"\n'
    refused({"dataset": source("csv", text)}, "rows:3", "plain digits")
    assert everything(source("csv", text, classes=[cell, "5"]))[0]["label"].tolist() == [1, 0]


@pytest.mark.parametrize("cell", ["-1", "-1.0", "\N{MINUS SIGN}1"])
def test_rows_without_a_class(source, cell):
    batch, classes = everything(source("csv", f"file,label\né.png,2\ndir/a.png,{cell}\n"))
    assert (batch["label"].tolist(), classes) == ([2, -1], ["0", "1", "2"])


def test_multi_label_and_numeric_targets(source):
    text = "file,tags,x,y\né.png,b a,1.5,2\ndir/a.png,,-1,1e3\n"
    batch, classes = everything(source("csv", text, label_column="tags", target="multi_label"))
    assert (classes, batch["label"].tolist()) == (["a", "b"], [[1, 1], [0, 0]])
    assert everything(source("csv", text, label_column="x", target="number"))[0][
        "label"
    ].tolist() == [1.5, -1]
    assert everything(source("csv", text, label_column=["x", "y"]))[0]["label"].tolist() == [
        [1.5, 2],
        [-1, 1000],
    ]
    refused(
        {"dataset": source("csv", "file;x\né.png;1,500\n", label_column="x", target="number")},
        "rows:2",
        "'1,500'",
    )


@pytest.mark.parametrize(
    ("kind", "text", "parts"),
    [
        ("list_file", "é.png 1\n\nmy cat.png\ndir/a.png\n", ["rows:3", "no label", "1 more"]),
        ("list_file", "é.png 1\nx.png 1\nno/y.png 1\nz.png 2\n", ["rows:2", "x.png", "2 more"]),
        ("list_file", "é.png 1\ndir/a.png -2\n", ["rows:2", "'-2'", "`classes`"]),
        ("list_file", "é.png 20270102\n", ["rows:1", "1,000,000"]),
        ("list_file", "é.png 1\ndir/a.png 0 1 0\n", ["rows:2", "more than a path and a label"]),
        ("list_file", "dir 1\n", ["rows:1", "no file"]),
        ("list_file", "\n\n", ["lists nothing"]),
        ("list_file", "a\0b\0", ["UTF-8"]),
        ("csv", "file,label\né.png,1\nmy cat.png\ndir/a.png,\n", ["rows:3", "no label", "1 more"]),
        (
            "csv",
            'file,label\né.png,"two\nlines"\nx.png,1\ny.png,1\n',
            ["rows:4", "x.png", "1 more"],
        ),
        ("csv", "file,label\né.png,1\ndir/a.png,2\nmy cat.png,a,b\n", ["rows:4", "3 cells"]),
        ("csv", 'file,label\né.png,"open\ndir/a.png,2\n', ["rows:2", "quotes"]),
        ("csv", "file,label,label\né.png,1,2\n", ["two columns"]),
        ("csv", "file,label\n", ["no rows"]),
    ],
)
def test_mistakes_name_their_line(source, kind, text, parts):
    refused({"dataset": source(kind, text)}, *parts, kind=DataError)


@pytest.mark.parametrize("kind", ["list_file", "csv"])
def test_episodes_from_lists_and_tables(source, kind, tmp_path):
    write_image(tmp_path / "b.png")
    dataset = source(kind, "é.png,x\ndir/a.png,x\nmy cat.png,y\nb.png,y\n")
    stages = ["load_images", {"type": "extract_episode", "n_support": 1, "n_query": 1}]
    batch = registry.build(
        {"dataset": dataset, "transforms": stages, "sampler": {"type": "episodic", "n_way": 2}}
    ).batch(0)
    assert (sorted(batch["class"]), batch["xq"].shape) == (["x", "y"], (2, 1, 8, 8, 3))


@pytest.mark.parametrize(
    ("name", "line"),
    [("t.tsv", "{}\t{}"), ("t.txt", "{}\t{}"), ("t.csv", "{};{}"), ("t.tsv", "{1}\t{0}")],
)
def test_commas_in_the_labels_of_a_table_without_a_header(source, tmp_path, name, line):
    pairs = list(
        zip(NAMES, ["tench, Tinca tinca", "goldfish, Carassius", "hen, Gallus"], strict=True)
    )
    (tmp_path / name).write_text("".join(line.format(*pair) + "\n" for pair in pairs))
    assert rows({"type": "csv", "path": tmp_path / name}) == pairs


@pytest.mark.parametrize("options", [{}, {"keep": []}, {"numbers": ["AGE"]}])
def test_where_finds_a_column_by_its_heading(source, options):
    dataset = source("csv", "file,label,AGE\né.png,a,9\ndir/a.png,b,10\n", **options)
    assert rows(dataset | {"where": {"age": {"ge": 10}}}) == [("dir/a.png", "b")]


@pytest.mark.parametrize("cell", [2**63, "0.5", "1e30"])
def test_a_number_that_does_not_fit_its_type(source, cell):
    dataset = source("csv", f"file,label,n\né.png,a,{cell}\n", numbers={"n": "int64"})
    refused({"dataset": dataset}, "rows:2", "does not fit int64")


def test_a_locale_that_cannot_spell_a_folder(source, tmp_path):
    write_image(tmp_path / "café/a.png")
    path = source("list_file", "café/a.png 0\n")["path"]
    script = f"from batchwright.plugins import list_file; list_file(path='{path}')"
    in_ascii = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Set PYTHONUTF8=1" in python("-c", script, check=False, env=in_ascii).stderr
