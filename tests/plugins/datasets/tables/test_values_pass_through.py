"""Each reader delivers, and `where` keeps, what pyarrow or pandas does, for every type of column."""

import io
import json
import operator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from arrow_support import datasets, whole, write
from PIL import Image
from support import everything, noise, refused, write_image

from batchwright import registry

ROWS = 12
SIGNED = [-(2**63), -(2**53) - 1, -1, 0, 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1]
UNSIGNED = [0, 1, 2**53, 2**53 + 1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1]
TIMES = [datetime(2020, 1, 31, 12, tzinfo=UTC) + timedelta(hours=3 * at) for at in range(9)]
WORDS, BYTES = ["", "b", "a", "007", "é"], [b"\0\0", b"a\0", b"\xff\xfe"]
COLUMNS = {
    "int64": (pa.int64(), SIGNED),
    "uint64": (pa.uint64(), UNSIGNED),
    "int8": (pa.int8(), [-128, 0, 127]),
    "float64": (pa.float64(), [0.1, -2.0, 1e300]),
    "decimal key": (pa.decimal128(20), list(map(Decimal, UNSIGNED[3:]))),
    "new york": (pa.timestamp("us", "America/New_York"), TIMES),
    "offset": (pa.timestamp("ms", "+05:30"), TIMES),
    "nanoseconds": (
        pa.timestamp("ns", "Asia/Tokyo"),
        [pd.Timestamp(it) + pd.Timedelta(1) for it in TIMES],
    ),
    "date": (pa.date32(), [date(2020, 1, 31), date(2020, 2, 1)]),
    "string": (pa.string(), WORDS),
    "string_view": (pa.string_view(), WORDS),
    "category": (pa.dictionary(pa.int8(), pa.string()), WORDS),
    "binary": (pa.binary(), BYTES),
    "large_binary": (pa.large_binary(), BYTES),
    "binary_view": (pa.binary_view(), BYTES),
    "fixed_size_binary": (pa.binary(2), BYTES),
    "integer lists": (pa.list_(pa.uint64()), [UNSIGNED[:2], UNSIGNED[-2:]]),
    "time lists": (pa.list_(pa.timestamp("us", "Asia/Tokyo")), [TIMES[:1], TIMES[1:2]]),
    "text lists": (pa.list_(pa.string()), [WORDS, []]),
}


def in_parquet(table, folder):
    pq.write_table(table, folder / "t.parquet", row_group_size=5)
    return {"type": "parquet", "path": folder / "t.parquet"}


def in_jsonl(table, folder):
    (folder / "t.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    return {"type": "jsonl", "path": folder / "t.jsonl"}


def in_csv(table, folder):
    write_image(folder / "a.png")
    rows = "".join(f"a.png,{it['row']},{it['x']}\n" for it in table.to_pylist())
    (folder / "t.csv").write_text(f"file,row,x\n{rows}")
    numbers = {"row": "int64", "x": str(table["x"].type)}
    return {"type": "csv", "path": folder / "t.csv", "label_column": False, "numbers": numbers}


def in_arrays(table, folder):
    return {"type": "arrays", "tensors": table.to_pydict()}


def in_halves(table, folder):
    halves = [in_arrays(table[:1], folder), in_arrays(table[1:], folder)]
    return {"type": "concat", "datasets": halves}


def in_memory(convert):
    return lambda table, folder: {"type": "table", "data": convert(table)}


def reversed_twice(table):
    backwards = range(ROWS - 1, -1, -1)
    data = datasets.Dataset(pa.concat_tables([table[at : at + 1] for at in backwards]))
    return data.select(list(backwards))


TYPED = {
    "parquet": in_parquet,
    "arrow": in_memory(lambda it: pa.concat_tables([it[:5], it[5:]])),
    "pandas": in_memory(lambda it: it.to_pandas(integer_object_nulls=True)),
    "polars": in_memory(pl.from_arrow),
    "hugging face": in_memory(reversed_twice),
}
UNTYPED = {"jsonl": in_jsonl, "csv": in_csv, "arrays": in_arrays, "concat": in_halves}
UNKNOWN_TO = {
    "pandas": ["time lists"],
    "polars": ["offset"],
    "hugging face": ["fixed_size_binary", "category"],
}
CASES = [
    *(
        (it, kind, gaps)
        for it in TYPED
        for kind in COLUMNS
        for gaps in (0, 1)
        if kind not in UNKNOWN_TO.get(it, ())
    ),
    *((it, kind, 0) for it in UNTYPED for kind in ("int64", "uint64")),
    *(("jsonl", kind, 1) for kind in ("int64", "uint64")),
]


def delivered(dataset, **spec):
    if dataset["type"] in ("table", "parquet"):
        dataset = dataset | {"image_column": False}
    batch = everything(dataset, **spec)[0]
    values = batch["x"].tolist() if hasattr(batch["x"], "tolist") else batch["x"]
    return batch["row"].tolist(), [None if it != it else it for it in values]


@pytest.mark.parametrize(("reader", "kind", "has_gaps"), CASES)
def test_values_and_conditions(tmp_path, reader, kind, has_gaps):
    rng, (arrow_type, pool) = np.random.default_rng(0), COLUMNS[kind]
    values = [pool[at % len(pool)] for at in rng.permutation(ROWS)]
    if has_gaps:
        values[3] = None
    table = pa.table({"row": range(ROWS), "x": pa.array(values, arrow_type)})
    dataset, expected = (TYPED | UNTYPED)[reader](table, tmp_path), table["x"].to_pylist()
    found = delivered(dataset)[1]
    assert found == expected
    if getattr(arrow_type, "tz", None):
        assert list(map(str, found)) == list(map(str, expected))
    if not isinstance(pool[0], int | float | date | Decimal):
        return
    present = sorted({it for it in expected if it is not None})
    for name in ("lt", "ge", "eq"):
        bound = present[rng.integers(1, len(present))]
        written = bound
        if isinstance(bound, date):
            written = str(bound.replace(tzinfo=None) if isinstance(bound, datetime) else bound)
        elif isinstance(bound, Decimal):
            written = int(bound)
        kept = delivered(dataset, where={"x": [written] if name == "eq" else {name: written}})
        rows = [
            at
            for at, it in enumerate(expected)
            if it is not None and getattr(operator, name)(it, bound)
        ]
        assert kept == (rows, [expected[at] for at in rows])


@pytest.mark.parametrize(
    "bound", ["2020-02-01", "2020-02", "2020-01-31T22:00", "2020-02-01T00:00Z"]
)
def test_where_on_zoned_times_keeps_the_rows_of_pandas(bound):
    frame = pd.DataFrame({"t": pd.to_datetime(TIMES).tz_convert("America/New_York"), "n": range(9)})
    batch, _ = whole(frame, where={"t": {"lt": bound}})
    expected = frame[frame.t < bound]
    assert (batch["n"].tolist(), batch["t"]) == (expected.n.tolist(), expected.t.tolist())


def test_times_that_cannot_be_placed():
    naive = pd.DataFrame({"t": pd.to_datetime(["2020-11-01"]).as_unit("ns")})
    zoned = naive.assign(t=naive.t.dt.tz_localize("America/New_York"))
    refused({"where": {"t": {"lt": "2020-11-01 01:30"}}}, "skip or repeat", dataset=zoned)
    refused({"where": {"t": {"lt": "2021-01-01T00:00Z"}}}, "no zone", dataset=naive)
    refused({"where": {"t": {"lt": "soon"}}}, "not a time", dataset=naive)
    assert len(whole(naive, where={"t": {"gt": "1000-01-01", "lt": "9999-01-01"}})[0]["t"]) == 1


def test_integers_beside_floats_are_not_rounded():
    table = pa.table({"x": [2**53, 2**53 + 1]})
    assert whole(table, where={"x": {"gt": 2.0**53}})[0]["x"].tolist() == [2**53 + 1]
    for absent in (0.5, 2**64):
        refused({"where": {"x": [2**53, absent]}}, f"no row has {absent}", dataset=table)
    mixed = [2**53 + 1, 0.5]
    assert everything({"type": "arrays", "tensors": {"x": mixed}})[0]["x"] == mixed
    assert whole(pd.DataFrame({"x": pd.Series(mixed, dtype=object)}))[0]["x"] == mixed
    samples = [{"x": it} for it in UNSIGNED]
    assert registry.build({"batch_size": 9}, dataset=samples).batch(0)["x"].tolist() == UNSIGNED


def bitmap(seed):
    Image.fromarray(noise(6, 7, seed=seed)).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


@pytest.mark.parametrize("reader", ["parquet", "arrow", "polars"])
@pytest.mark.parametrize(
    "kind",
    [
        pa.binary(),
        pa.large_binary(),
        pa.binary_view(),
        pa.binary(len(bitmap(0))),
        pa.dictionary(pa.int8(), pa.binary()),
        pa.struct({"bytes": pa.binary_view(), "path": pa.string_view()}),
    ],
    ids=str,
)
def test_every_type_that_holds_an_image(tmp_path, reader, kind):
    files = list(map(bitmap, range(7)))
    column = pa.array(
        [{"bytes": it, "path": "a"} for it in files] if kind.num_fields else files, kind
    )
    table = pa.table({"image": column, "other": column})
    dataset = (
        write(tmp_path / "a.parquet", table)
        if reader == "parquet"
        else TYPED[reader](table, tmp_path)
    )
    batch, _ = everything(
        dataset, transforms=["load_images", {"type": "load_images", "field": "other"}]
    )
    for field in ("image", "other"):
        assert np.array_equal(batch[field], [noise(6, 7, seed=seed) for seed in range(7)])


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    ("kind", "classes"),
    [
        (pl.Enum(["z", "b", "a"]), "zba"),
        (pl.Categorical, "ab"),
        (pl.String, "ab"),
        (pl.Binary, "ab"),
    ],
)
def test_labels_from_polars(tmp_path, kind, classes, as_file):
    def read(column, **arguments):
        frame = pl.DataFrame({"y": column})
        frame.write_parquet(path := tmp_path / f"{len(arguments)}.parquet", row_group_size=2)
        dataset = {"type": "parquet", "path": path} if as_file else {"type": "table", "data": frame}
        batch, found = everything(
            dataset | {"image_column": False, "label_column": "y", **arguments}
        )
        assert found == list(classes)
        return batch["label"].tolist()

    labels = read(pl.Series(["b", "b", "a", None]).cast(kind))
    assert labels == [*map(classes.index, "bba"), -1]
    vectors = read(pl.Series([["b"], ["a", "b"]]).cast(pl.List(kind)), target="multi_label")
    assert vectors == [[it in row for it in classes] for row in ("b", "ab")]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1, 0], pa.uint64()),
        pa.array(np.array([1, 0], np.float16)),
        pa.array([1, 0], pa.decimal128(3)),
        pa.array([b"b", b"a"], pa.binary(1)),
        pa.RunEndEncodedArray.from_arrays([1, 2], ["b", "a"]),
    ],
    ids=lambda it: str(it.type),
)
def test_every_type_that_holds_a_label(column):
    assert whole(pa.table({"label": column}))[0]["label"].tolist() == [1, 0]


def test_where_finds_a_column_in_every_part_of_concat():
    parts = [{"type": "table", "data": pa.table({"AGE": [at, 9], "n": [at, 5]})} for at in (1, 2)]
    joined = {"type": "concat", "datasets": parts, "keep": ["n"]}
    for name in ("AGE", "age"):
        assert everything(joined, where={name: {"lt": 9}})[0]["n"].tolist() == [1, 2]
    refused({"dataset": joined, "where": {"agee": 1}}, "where.agee", "'AGE'")


def test_zoned_times_pass_through_the_cache_and_a_worker():
    times = pd.to_datetime(TIMES).tz_convert("Asia/Tokyo")
    frame = pd.DataFrame({"image": list(map(bitmap, range(9))), "t": times})
    loader = {"workers": 1, "multiprocessing_context": "fork"}
    spec = {"transforms": ["load_images"], "batch_size": 4, "loader": loader}
    with registry.build(spec, dataset=frame) as pipeline:
        for _ in range(2):
            assert [str(it) for batch in pipeline for it in batch["t"]] == list(map(str, times))
