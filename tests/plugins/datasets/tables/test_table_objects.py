"""DataFrames, Arrow tables and Hugging Face datasets through `dataset=`."""

import pickle
from functools import partial
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from arrow_support import (
    NAMES,
    SPEC,
    assert_like_the_folder,
    datasets,
    files_of,
    hugging_face,
    png,
    whole,
)
from PIL import Image
from support import assert_same, noise, refused

import batchwright as bw
from batchwright import registry


@pytest.fixture(scope="module")
def mapped(photos, tmp_path_factory):
    hugging_face(photos).save_to_disk(folder := tmp_path_factory.mktemp("saved"), num_shards=2)
    return datasets.load_from_disk(folder)


def frame_of(photos, convert):
    files = files_of(photos)
    labels = pd.Categorical([it.parent.name for it in files], NAMES)
    return pd.DataFrame({"image": list(map(convert, files)), "label": labels}, index=[7, 3] * 12)


@pytest.mark.parametrize(
    "convert",
    [str, lambda it: it, lambda it: it.read_bytes(), Image.open],
    ids=["str", "Path", "bytes", "Pillow"],
)
def test_a_dataframe(photos, convert):
    assert assert_like_the_folder(photos, {}, dataset=frame_of(photos, convert)) == NAMES


def test_the_spec_names_the_columns_and_the_root(photos):
    frame = frame_of(photos, lambda it: str(it.relative_to(photos)))
    load = [{"type": "load_images", "root": photos}]
    assert registry.build({"transforms": load}, dataset=frame).num_samples == 24
    frame = frame.set_axis(["photo", 5], axis=1).set_index("photo")
    dataset = {"type": "table", "root": photos, "image_column": "photo", "label_column": "5"}
    assert_like_the_folder(photos, {"dataset": dataset}, dataset=frame)
    for top, parts in [(dataset, {"fraction": 0.5}), (None, {"dataset": dataset})]:
        spec = SPEC | {"dataset": top, "splits": {"train": parts, "val": parts}}
        assert registry.build(spec, split="val", dataset=frame).num_samples == (12 if top else 24)
    refused({"dataset": dataset}, "dataset=...")


def test_other_things_in_a_dataframe():
    frame = pd.DataFrame(
        {
            "image": [noise(3, 4), noise(3, 4, seed=1)],
            "odd": [1, "a"],
            "n": pd.array([1, None], "Int64"),
            "x": [1, 2],
        }
    )
    pipeline = registry.build({"batch_size": 2}, dataset=frame)
    frame.loc[0, "x"] = 9
    batch = pipeline.batch(0)
    assert np.array_equal(batch["image"][1], noise(3, 4, seed=1))
    assert (batch["odd"], batch["n"].isnan().tolist(), batch["x"].tolist()) == (
        [1, "a"],
        [False, True],
        [1, 2],
    )
    refused({}, "two columns have the name 'x'", dataset=frame.set_axis(list("abxx"), axis=1))


def test_a_pillow_mask_keeps_its_class_numbers():
    mask = Image.fromarray(np.array([[0, 1], [2, 255]], np.uint8))
    mask.putpalette(noise(256, 1).tobytes())
    spec = {
        "transforms": [{"type": "load_images", "field": "mask", "mode": "index"}],
        "batch_size": 1,
    }
    batch = registry.build(spec, dataset=pd.DataFrame({"image": [png()], "mask": [mask]})).batch(0)
    assert batch["mask"].flatten().tolist() == [0, 1, 2, 255]


def test_an_arrow_table(photos):
    table = pa.Table.from_pandas(frame_of(photos, lambda it: it.read_bytes()))
    assert (
        assert_like_the_folder(photos, {}, dataset=pa.concat_tables([table[:5], table[5:]]))
        == NAMES
    )


@pytest.mark.parametrize("embedded", [True, False])
def test_a_hugging_face_dataset(photos, embedded):
    assert assert_like_the_folder(photos, {}, dataset=hugging_face(photos, embedded)) == NAMES


@pytest.mark.slow
def test_a_mapped_dataset_reaches_spawned_workers_as_its_files(photos, mapped):
    loader = {"workers": 1, "multiprocessing_context": "spawn"}
    assert_like_the_folder(photos, {"loader": loader, "cache": False}, dataset=mapped)
    pipeline = registry.build(SPEC | {"cache": False}, dataset=mapped)
    pipeline.batch(0)
    assert files_of(photos)[9].read_bytes() not in pickle.dumps(pipeline.runtime)


@pytest.mark.parametrize(
    "derive",
    [
        lambda it: it.select([20, 3, 3, 9]),
        lambda it: it.select(range(5, 15)),
        lambda it: it.shuffle(seed=0).filter(lambda row: row % 3, input_columns="row"),
        lambda it: it.train_test_split(0.25, seed=0)["test"],
        lambda it: datasets.concatenate_datasets([it.shuffle(seed=1), it]),
    ],
)
def test_a_derived_dataset_gives_its_own_rows(mapped, derive):
    data = derive(mapped)
    batches = list(registry.build({"transforms": ["load_images"], "batch_size": 1}, dataset=data))
    assert_same(
        [(it["image"][0].numpy(), int(it["label"]), int(it["row"])) for it in batches],
        [(np.array(it["image"]), it["label"], it["row"]) for it in data],
    )


def test_a_dataset_that_formats_or_decodes_gives_what_it_gives(mapped):
    spec = {"batch_size": 3}
    doubled = mapped.with_transform(lambda rows: {"twice": [2 * it for it in rows["row"]]})
    assert registry.build(spec, dataset=doubled).batch(0)["twice"].tolist() == [0, 2, 4]
    for kind in ("torch", None):
        assert list(registry.build(spec, dataset=mapped.with_format(kind, ["row"])).batch(0)) == [
            "row"
        ]
    scaled = registry.build(
        spec | {"transforms": [{"type": "scale", "size": [4, 4]}]}, dataset=mapped
    )
    assert scaled.batch(0)["image"].shape == (3, 4, 4, 3)
    refused({"dataset": "table"}, "with_format(None)", dataset=doubled)
    refused({}, "train, test", dataset=mapped.train_test_split(0.5))


def test_state_and_the_cache_folder_tell_other_data_apart(mapped, tmp_path):
    unlabelled = mapped.select_columns("image")
    frames = [pd.DataFrame({"image": [png(seed)]}) for seed in range(2)]
    spec = {"transforms": ["load_images"], "batch_size": 1, "cache": {"dir": tmp_path}}
    for one, other in (frames, [unlabelled.shuffle(seed=seed) for seed in range(2)]):
        first, second = (registry.build(spec, dataset=it) for it in (one, other))
        assert first.batch(0)["image"].tolist() != second.batch(0)["image"].tolist()
        registry.build(spec, dataset=one).load_state_dict(first.state_dict())
        with pytest.raises(bw.SpecError, match="the data"):
            second.load_state_dict(first.state_dict())


def test_a_third_party_opens_its_own_kind_of_object(monkeypatch, rediscover):
    @bw.dataset
    def numbers(*, data=None, times: int = 1):
        return bw.Table({"x": sorted(it * times for it in data)})

    class Plugin:
        @bw.hookimpl
        def batchwright_components(self):
            return [numbers]

        @bw.hookimpl
        def batchwright_dataset(self, data):
            return partial(numbers, data=data) if isinstance(data, set) else data or None

    point = SimpleNamespace(name="sets", dist=None, load=Plugin)
    monkeypatch.setattr(metadata, "entry_points", lambda group: [point])
    rediscover()
    spec = {"batch_size": 2}
    assert registry.build(spec, dataset={1, 2}).batch(0)["x"].tolist() == [1, 2]
    spec["dataset"] = {"type": "numbers", "times": 3}
    assert registry.build(spec, dataset={1, 2}).batch(0)["x"].tolist() == [3, 6]
    refused(spec, "batchwright_dataset of sets", kind=bw.PluginError, dataset=[1])


def test_tables_in_a_spec_given_from_python(photos, mapped):
    frame = frame_of(photos, lambda it: it.read_bytes())
    parts = [{"type": "table", "data": it} for it in (frame[::2], frame[1::2])]
    spec = SPEC | {"splits": {"train": {"dataset": parts[0]}, "val": {"dataset": parts[1]}}}
    assert registry.build(spec, split="val").num_samples == 12
    parts = [{"type": "table", "data": it, "keep": []} for it in (frame[:7], mapped.skip(7))]
    assert_like_the_folder(photos, {"dataset": {"type": "concat", "datasets": parts}})


def test_what_only_resembles_a_table_is_read_by_index(mapped):
    class Own(datasets.Dataset):
        def __getitem__(self, row):
            return {"image": png(), "own": row}

    spec = {"batch_size": 2}
    assert registry.build(spec, dataset=pd.Series([4, 5])).batch(0).tolist() == [4, 5]
    pipeline = registry.build(spec | {"transforms": ["load_images"]}, dataset=Own(mapped.data))
    assert pipeline.batch(0)["own"].tolist() == [0, 1]


@pytest.mark.parametrize("embedded", [True, False])
@pytest.mark.parametrize("mode", ["L", "1", "RGB"])
def test_the_mode_of_a_hugging_face_image_applies(photos, tmp_path, embedded, mode):
    data = hugging_face(photos, embedded).cast_column("image", datasets.Image(mode=mode))
    data.to_parquet(tmp_path / "a.parquet")
    expected = [np.array(it["image"].convert("RGB")) for it in data]
    for dataset in ({"type": "table", "data": data}, {"type": "parquet", "path": tmp_path}):
        pipeline = registry.build({"dataset": dataset, "transforms": ["load_images"]})
        assert_same([batch["image"][0].numpy() for batch in pipeline], expected)


@pytest.mark.slow
def test_a_selection_from_over_two_gibibytes_of_text():
    chunk = pa.table({"text": ["a" * (1 << 26), "b"], "words": [["c" * (1 << 26)], ["d"]]})
    table = datasets.table.InMemoryTable(pa.concat_tables([chunk] * 33))
    data = datasets.Dataset(table, fingerprint="large").select([65, 1])
    assert whole(data)[0] == {"text": ["b", "b"], "words": [["d"], ["d"]]}
