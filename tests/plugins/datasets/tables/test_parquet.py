import json
import shutil
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from arrow_support import (
    NAMES,
    SPEC,
    assert_like_the_folder,
    datasets,
    files_of,
    hugging_face,
    png,
    write,
)
from support import assert_mentions, assert_same, everything, noise, python, refused

import batchwright as bw
from batchwright import registry
from batchwright.cli import main


@pytest.fixture(scope="module")
def folder(photos, tmp_path_factory):
    """Three files as Hugging Face writes them, of two row groups each."""
    folder, data = tmp_path_factory.mktemp("parquet"), hugging_face(photos)
    for at in range(3):
        data.shard(3, at, contiguous=True).to_parquet(
            folder / f"train-{at:02}.parquet", batch_size=4
        )
    return folder


def spec_of(path, **more):
    return SPEC | {"dataset": {"type": "parquet", "path": path}} | more


@pytest.mark.parametrize("pattern", ["", "train-*.parquet", "train-{00..02}.parquet", None])
def test_it_gives_the_batches_of_the_folder(photos, folder, pattern):
    path = sorted(folder.iterdir()) if pattern is None else folder / pattern
    assert assert_like_the_folder(photos, spec_of(path)) == NAMES


@pytest.mark.parametrize(
    "more",
    [
        {"cache": False},
        pytest.param(
            {"loader": {"workers": 1, "multiprocessing_context": "spawn"}}, marks=pytest.mark.slow
        ),
    ],
    ids=["uncached", "spawned"],
)
def test_however_it_is_run(photos, folder, more):
    assert_like_the_folder(photos, spec_of(folder, **more))


def test_the_second_epoch_reads_no_file(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    with registry.build(spec_of(copy, loader={"workers": 0})) as pipeline:
        list(pipeline)
        shutil.rmtree(copy)
        assert sum(len(batch["label"]) for batch in pipeline) == 24


def test_a_path_names_the_file_the_row_and_the_image(folder):
    batch, _ = everything({"type": "parquet", "path": folder})
    assert batch["path"][9] == f"{folder}/train-01.parquet#1:001.png"


def test_the_columns_that_pandas_moves_into_folder_names(tmp_path):
    columns = {"label": ["a/b", "c d=", None], "fold": [-1, 10, 2], "site": ["007", "7", "7"]}
    frame = pd.DataFrame({"image": [b"0", b"1", b"2"], **columns})
    frame.to_parquet(folder := tmp_path / "rate=1" / "all", partition_cols=list(columns))
    batch, classes = everything({"type": "parquet", "path": folder})
    assert list(batch) == ["path", "image", "label", "fold", "site"]
    assert classes == ["a/b", "c d="]
    numbers = batch["label"].tolist(), batch["fold"].tolist()
    rows = zip(batch["image"], *numbers, batch["site"], strict=True)
    assert sorted(rows) == [(b"0", 0, -1, "007"), (b"1", 1, 10, "7"), (b"2", -1, 2, "7")]
    only_labels = {"type": "parquet", "path": folder, "image_column": False, "keep": []}
    assert sorted(everything(only_labels)[0]["label"].tolist()) == [-1, 0, 1]
    frame.to_parquet(stray := tmp_path / "stray.parquet")
    with pytest.raises(bw.DataError, match=r"stray\.parquet .* no folder label="):
        everything({"type": "parquet", "path": [folder, stray]})


def test_a_stored_name_loses_its_folders_and_may_be_absent(tmp_path):
    images = [{"bytes": b"1", "path": it} for it in ("/x/a.jpg", None, "C:\\y\\b.jpg")]
    batch, _ = everything(write(tmp_path / "t", {"image": images}))
    assert batch["path"] == [f"{tmp_path}/t#{it}" for it in ("0:a.jpg", "1", "2:b.jpg")]


@pytest.mark.parametrize("held", ["bytes", "paths", "some of each"])
def test_as_pandas_writes_it(photos, tmp_path, held):
    files = files_of(photos)
    images = {
        "bytes": [it.read_bytes() for it in files],
        "paths": [str(it.relative_to(photos)) for it in files],
        "some of each": [
            {"bytes": it.read_bytes() if at % 3 else None, "path": str(it.relative_to(photos))}
            for at, it in enumerate(files)
        ],
    }[held]
    labels = pd.Categorical([it.parent.name for it in files], NAMES)
    frame = pd.DataFrame({"img": images, "Class": labels}, index=np.arange(24) ** 2)
    frame.to_parquet(tmp_path / "a.parquet")
    dataset = {"type": "parquet", "path": tmp_path / "a.parquet", "root": photos}
    assert assert_like_the_folder(photos, {"dataset": dataset}) == NAMES
    assert set(everything(dataset)[0]) <= {"path", "image", "label"}


def test_hugging_face_images_that_are_only_paths(photos, tmp_path):
    hugging_face(photos, embedded=False).to_parquet(tmp_path / "a.parquet")
    assert_like_the_folder(photos, spec_of(tmp_path))
    assert everything(spec_of(tmp_path)["dataset"])[0]["path"] == list(map(str, files_of(photos)))


def test_a_mask_and_an_unlabelled_row(tmp_path):
    features = datasets.Features(
        image=datasets.Image(),
        annotation=datasets.Image(),
        scene=datasets.ClassLabel(names=["z", "y"]),
    )
    columns = {
        "image": [png(0), png(1)],
        "annotation": [png(2, "L"), png(3, "L")],
        "scene": [1, -1],
    }
    datasets.Dataset.from_dict(columns, features).to_parquet(tmp_path / "a.parquet")
    load = ["load_images", {"type": "load_images", "field": "annotation", "mode": "index"}]
    batch, classes = everything({"type": "parquet", "path": tmp_path}, transforms=load)
    assert (batch["label"].tolist(), classes) == ([1, -1], ["z", "y"])
    assert np.array_equal(batch["image"][1], noise(6, 7, seed=1))
    assert (
        np.abs(
            batch["annotation"][1, ..., 0].numpy() - noise(6, 7, seed=3) @ [0.299, 0.587, 0.114]
        ).max()
        < 1
    )


def test_splits_balancing_episodes_and_inspection(folder):
    spec = spec_of(
        folder,
        splits={
            "train": {"fraction": 0.75, "sampler": {"type": "weighted", "balanced": True}},
            "val": {"fraction": 0.25},
        },
    )
    train, val = (registry.build(spec, split=name) for name in ("train", "val"))
    assert val.class_counts.tolist() == [2, 2, 0, 2]
    rows = [{int(row) for batch in it for row in batch["row"]} for it in (train, val)]
    assert rows[0]
    assert not rows[0] & rows[1]
    assert train._repr_png_().startswith(b"\x89PNG")
    pick = {"type": "extract_episode", "n_support": 2, "n_query": 3, "keep": ["row"]}
    episodic = {"type": "episodic", "n_way": 2, "n_episodes": 2}
    spec = {
        "dataset": spec["dataset"],
        "transforms": [*SPEC["transforms"], pick],
        "sampler": episodic,
    }
    assert registry.build(spec).batch(0)["xq"].shape == (2, 3, 3, 12, 12)


def test_a_deep_check_names_the_row_that_is_no_image(tmp_path, monkeypatch, capsys):
    dataset = write(
        tmp_path / "a.parquet",
        {"image": [*map(png, range(40)), b"junk", None, *map(png, range(90))]},
    )
    spec = SPEC | {"dataset": dataset | {"path": "a.parquet"}, "sampler": "sequential"}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    monkeypatch.setattr(
        sys, "argv", ["batchwright", "check", "--deep", "--json", f"{tmp_path}/spec.json"]
    )
    with pytest.raises(SystemExit, match="1"):
        main()
    assert_mentions(capsys.readouterr().out, "a.parquet#40", "a.parquet#41")


def test_state_follows_the_data_and_not_its_folder(folder, tmp_path):
    pipeline = registry.build(spec_of(folder))
    batches = iter(pipeline)
    next(batches)
    state = pipeline.state_dict()
    moved = registry.build(spec_of(shutil.copytree(folder, tmp_path / "moved")))
    moved.load_state_dict(state)
    assert_same([it["image"] for it in moved], [it["image"] for it in batches])

    dataset = write(tmp_path / "a.parquet", {"image": [png(0), png(1)]})
    state = registry.build({"dataset": dataset}).state_dict()
    write(tmp_path / "a.parquet", {"image": [png(0), png(1, "L")]})
    with pytest.raises(bw.SpecError, match="the data"):
        registry.build({"dataset": dataset}).load_state_dict(state)


def test_a_cache_folder_notices_a_rewritten_file(tmp_path):
    for seed in range(2):
        dataset = write(tmp_path / "a.parquet", {"image": [png(seed)]}, compression="none")
        batch, _ = everything(
            dataset, transforms=["load_images"], cache={"dir": tmp_path / "cache"}
        )
        assert np.array_equal(batch["image"][0], noise(6, 7, seed=seed))


def test_a_file_that_is_missing_cut_or_changed_is_named(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    pipeline, last = registry.build(spec_of(copy, cache=False)), copy / "train-02.parquet"
    shutil.copy(copy / "train-01.parquet", last)
    with pytest.raises(bw.DataError, match=r"train-02\.parquet has changed"):
        list(pipeline)
    last.write_bytes(last.read_bytes()[:-100])
    refused(spec_of(copy), last, "damaged")
    last.unlink()
    refused(spec_of(copy / "train-{00..02}.parquet"), last, "no such file")


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"image": [b"1"]}, "no column 'label'"),
        ({"image": ["a.png"], "label": [0]}, "'image' has another type"),
        ({"image": [b"1"], "label": ["cat"]}, "label"),
    ],
)
def test_files_that_differ(tmp_path, columns, problem):
    write(tmp_path / "a.parquet", {"image": [png()], "label": [0]})
    write(tmp_path / "b.parquet", columns)
    refused(spec_of(tmp_path), "b.parquet", problem)


def test_files_with_other_class_names(tmp_path):
    for file, names in {"a": ["x", "y"], "b": ["y", "x"]}.items():
        features = datasets.Features(label=datasets.ClassLabel(names=names))
        datasets.Dataset.from_dict({"label": [0]}, features).to_parquet(
            tmp_path / f"{file}.parquet"
        )
    refused(spec_of(tmp_path), "b.parquet", "other class names")


def test_an_empty_file(tmp_path):
    frame = pd.DataFrame({"image": [png()], "label": pd.Categorical(["x"], ["y", "x"])})
    frame.to_parquet(tmp_path / "b.parquet")
    frame[:0].to_parquet(tmp_path / "a.parquet")
    refused(spec_of(tmp_path / "a.parquet"), "a.parquet", "no rows")
    batch, classes = everything({"type": "parquet", "path": tmp_path})
    assert (batch["image"], classes[batch["label"][0]]) == ([png()], "x")


def test_pyarrow_is_imported_at_first_use(folder):
    script = f"""
import sys, batchwright as bw
spec = {{"dataset": {{"type": "parquet", "path": "{folder}"}}}}
opened = bw.registry.validate(spec).choose(None).dataset
assert "pyarrow" not in sys.modules
sys.modules["pyarrow"] = None
opened()"""
    assert "pip install 'batchwright[parquet]'" in python("-c", script, check=False).stderr


@pytest.mark.parametrize("pattern", ["", "**/*.parquet"])
def test_what_spark_sets_aside_is_not_read(tmp_path, pattern):
    folder = tmp_path / "_out"
    pd.DataFrame({"n": [1, 2], "site": ["a", "b"]}).to_parquet(folder, partition_cols=["site"])
    shutil.copytree(folder, tmp_path / "draft")
    shutil.copytree(tmp_path / "draft", folder / "_temporary" / "0" / "task_1")
    batch, _ = everything({"type": "parquet", "path": folder / pattern})
    assert {**batch, "n": batch["n"].tolist()} == pq.read_table(folder).to_pydict()
    assert len(everything({"type": "parquet", "path": folder / "_temporary"})[0]["n"]) == 2
    for site in "ab":
        shutil.rmtree(folder / f"site={site}")
    refused(spec_of(folder), "unfinished")


def test_a_folder_that_names_a_column_need_not_be_the_last(tmp_path):
    for site in "ab":
        (folder := tmp_path / f"site={site}" / "batch_1").mkdir(parents=True)
        write(folder / "0.parquet", {"name": [site.upper()]})
    assert (
        everything({"type": "parquet", "path": tmp_path})[0] == pq.read_table(tmp_path).to_pydict()
    )


def test_where_and_split_by_find_any_column(tmp_path):
    columns = {"AGE": [10, 20, 30, 40], "Kind": list("abab"), "n": range(4)}
    dataset = write(tmp_path / "a.parquet", columns) | {"label_column": "kind", "keep": ["n"]}
    halves = {"train": {"where": {"kind": "a"}}, "val": {"where": {"kind": "b"}}}
    spec = {"dataset": dataset, "where": {"age": {"gt": 10}}, "splits": halves, "batch_size": 9}
    batch = registry.build(spec, split="val").batch(0)
    assert (list(batch), batch["n"].tolist()) == (["label", "n"], [1, 3])
    spec |= {"split_by": "kind", "splits": {"a": {}, "b": {}}}
    assert registry.build(spec, split="a").batch(0)["n"].tolist() == [2]
    refused({"dataset": dataset, "where": {"agee": 1}}, "where.agee", "'AGE'")
