import gzip
import io
import os
import pickle
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from shard_support import STAGES, numbers, picture, shard_spec, sorted_by_class, write_shards
from support import assert_same, noise, refused

from batchwright import DataError, registry
from batchwright.cli import main
from batchwright.plugins.datasets.shards import webdataset


@pytest.fixture
def shards(tmp_path):
    return write_shards(tmp_path / "shards", sorted_by_class())


def whole(path, transforms=("load_images",), **dataset):
    spec = shard_spec(path, dataset, transforms=list(transforms), batch_size=100)
    pipeline = registry.build(spec)
    return pipeline.batch(0), pipeline.classes


def plain_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return str(path)


def test_the_batches_are_those_of_the_same_files_in_folders(tmp_path):
    samples = []
    for n in range(12):
        extension, kind = [("png", "PNG"), ("jpg", "JPEG"), ("webp", "WEBP")][n % 3]
        (tmp_path / f"files/{n // 4}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"files/{n // 4}/{n:05}.{extension}").write_bytes(picture(n, kind))
        samples.append({extension: picture(n, kind), "cls": n // 4})
    spec = shard_spec(write_shards(tmp_path / "shards", samples, 5), sampler="random")
    folder = {**spec, "dataset": {"type": "image_folder", "root": tmp_path / "files"}}
    for ours, theirs in zip(registry.build(spec), registry.build(folder), strict=True):
        assert_same([ours["image"], ours["label"]], [theirs["image"], theirs["label"]])
        assert numbers([ours]) == numbers([theirs])


def test_braces_a_glob_a_list_and_a_folder_name_the_same_shards(shards, tmp_path):
    folder, expected = tmp_path / "shards", whole(shards)
    assert expected[0]["path"][11] == f"{folder}/train-001.tar/00011.png"
    listed = [folder / "train-000.tar", f"{folder}/train-{{001,002}}.tar"]
    for path in (f"{folder}/train-{{000..002}}.tar", listed, folder):
        assert_same(whole(path), expected)
    refused(shard_spec(f"{folder}/train-{{000..003}}.tar"), "train-003.tar", "no such file")
    refused(shard_spec(f"{folder}/val-*.tar"), "val-*.tar", "Check the path")
    refused(shard_spec([shards, listed[0]]), "train-000.tar is named twice")


def test_json_text_and_masks(tmp_path):
    def sample(n):
        Image.fromarray(np.full((8, 9), n, np.uint8)).save(mask := io.BytesIO(), "PNG")
        about = {"class_id": ["猫", "dog", None][n % 3], "size": {"area": n / 2 if n > 3 else n}}
        return {
            "jpg": picture(n, "JPEG"),
            "mask.png": mask.getvalue(),
            "json": about,
            "txt": f"é{n}",
        }

    path = write_shards(tmp_path / "shards", map(sample, range(6)), 4)
    stages = ["load_images", {"type": "load_images", "field": "mask", "mode": "index"}]
    batch, classes = whole(path, stages, label="json.class_id")
    assert (classes, batch["label"].tolist()) == (["dog", "猫"], [1, 0, -1] * 2)
    assert batch["mask"][:, 0, 0, 0].tolist() == list(range(6))
    assert batch["txt"] == [f"é{n}" for n in range(6)]
    batch, classes = whole(path, fields={"area": "json.size.area"})
    assert (set(batch), classes) == ({"path", "image", "area"}, None)
    assert batch["area"].tolist() == [0, 1, 2, 3, 2, 2.5]
    refused(shard_spec(path, {"label": "json.class"}), "train-000.tar/00000.json", "class_id")
    refused(shard_spec(path, {"label": "json.size"}), "00000", "not an integer or a name")
    refused(shard_spec(path, {"label": "cls"}), "00000 has no member 'cls'", "mask.png")


@pytest.mark.parametrize(
    "values",
    [
        [2**53 + 1, 0.5, 2, 3],
        [2**53 + 1, 1, 0.5, 3],
        [2**63 + 1, 2**63 + 3, 2, 3],
        [2**63 + 1, -1, 2, 3],
        [[2**53 + 1, 1], [1, 2], [0.5, 1], [1, 1]],
    ],
)
def test_integers_in_json_are_exact(tmp_path, values):
    path = write_shards(tmp_path, [{"png": picture(0), "json": {"id": it}} for it in values], 2)
    dataset = {"type": "webdataset", "fields": {"id": "json.id"}}
    halves = [dataset | {"path": path.replace("*", it)} for it in ("000", "001")]
    for whole in (dataset | {"path": path}, {"type": "concat", "datasets": halves}):
        ids = registry.build({"dataset": whole, "batch_size": 4}).batch(0)["id"]
        assert (ids if isinstance(ids, list) else ids.tolist()) == values


def test_where_tells_large_integers_in_json_apart(tmp_path):
    samples = [{"png": picture(0), "json": {"id": it}} for it in (2**53 + 1, 0.5, 2**53, 3)]
    dataset = {"fields": {"id": "json.id"}, "where": {"id": 2**53}}
    assert numbers(registry.build(shard_spec(write_shards(tmp_path, samples, 2), dataset))) == [2]


@pytest.mark.parametrize("per_shard", [1, 2, 3, 5, 6])
@pytest.mark.parametrize(
    "command",
    [
        "mv train-000.tar all.tar; tar -Af all.tar train-*",
        "mv train-000.tar all.tar; for shard in train-*; do tar -Af all.tar $shard; done",
        "cat train-* > all.tar",
    ],
)
def test_shards_that_were_joined_into_one(tmp_path, command, per_shard):
    expected, _ = whole(write_shards(tmp_path, sorted_by_class(12), per_shard))
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    batch, _ = whole(tmp_path / "all.tar")
    assert_same([batch["image"], batch["label"]], [expected["image"], expected["label"]])


def test_a_tar_that_was_packed_from_a_folder(tmp_path):
    members = [("./a.b/1.cls", b"\xef\xbb\xbf7\r\n"), ("./a.b/._1.PNG", b"litter"), ("README", b"")]
    members += [("./a.b/2.PNG", picture(2)), ("./a.b/1.PNG", picture(1)), ("./a.b/2.cls", b"3")]
    batch, _ = whole([plain_tar(tmp_path / "a.tar", members), plain_tar(tmp_path / "b.tar", [])])
    assert batch["label"].tolist() == [7, 3]
    assert np.array_equal(batch["image"][0], noise(8, 9, seed=1))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["0.png", "0.jpg"], "a.tar/0 has several images"),
        (["0.png", "0.cls", "1.png"], "a.tar/1 has no member 'cls'"),
        (["0.png", "1.cls"], "a.tar/1 has no plain image"),
        (["0.png", "1.png", "0.png"], "has 0.png twice"),
        ([], "no samples"),
    ],
)
def test_samples_that_are_not_whole(tmp_path, names, message):
    members = [(name, b"1" if name.endswith("cls") else picture(0)) for name in names]
    refused(shard_spec(plain_tar(tmp_path / "a.tar", members)), message)


def test_a_shard_without_the_labels_of_the_others(shards, tmp_path):
    plain_tar(tmp_path / "shards/train-003.tar", [("0.png", picture(0))])
    refused(shard_spec(shards), "train-003.tar has the fields", "label")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:1600],
        lambda data: data[:4096] + b"x" * 512 + data[4608:],
        gzip.compress,
        lambda data: b"",
    ],
)
def test_a_damaged_shard_is_refused(shards, tmp_path, damage):
    file = tmp_path / "shards/train-001.tar"
    file.write_bytes(damage(file.read_bytes()))
    refused(shard_spec(shards), file, kind=DataError)


@pytest.mark.parametrize("change", ["one bit", "deleted", "cut"])
def test_a_shard_that_changes_during_a_run(shards, tmp_path, change):
    pipeline, file = (
        registry.build(shard_spec(shards, cache=False)),
        tmp_path / "shards/train-002.tar",
    )
    data = bytearray(file.read_bytes())
    data[data.rindex(b"IDAT") + 100] ^= 1
    file.unlink()
    if change != "deleted":
        file.write_bytes(data[:5000] if change == "cut" else data)
    with pytest.raises(DataError, match=r"train-002\.tar( has changed| ends before|: no such)"):
        list(pipeline)


def test_a_broken_image_is_named_and_can_be_skipped(tmp_path):
    samples = sorted_by_class()
    samples[17]["png"] = b"<html>"
    path = write_shards(tmp_path / "shards", samples)
    with pytest.raises(DataError, match=r"cannot decode .*train-001\.tar/00017\.png"):
        list(registry.build(shard_spec(path)))
    seen = numbers(registry.build(shard_spec(path, loader={"on_error": "skip"})))
    assert set(seen) == set(range(30)) - {17}


def test_each_shard_is_read_once_for_its_index(shards, tmp_path, indexes, reads):
    with ThreadPoolExecutor(4) as pool:
        tables = list(pool.map(lambda _: webdataset(path=shards), range(4)))
    assert sum(reads()) == sum(map(os.path.getsize, (tmp_path / "shards").iterdir()))
    assert len({table.columns["image"].digest() for table in tables}) == 1
    assert "label" not in webdataset(path=shards, label=False).columns
    assert not reads()
    for file in indexes.glob("*.cache"):
        file.write_bytes(file.read_bytes().replace(b"0", b"1"))
    assert webdataset(path=shards).labels.tolist() == tables[0].labels.tolist()


def test_indexes_that_cannot_be_kept(shards, indexes, caplog):
    indexes.write_text("a file")
    assert len(webdataset(path=shards)) == 30
    assert caplog.text.count("cannot keep indexes") == 1


def test_a_rewritten_shard_gives_its_new_contents(shards, tmp_path):
    spec = shard_spec(shards, cache={"dir": tmp_path / "cache"})
    list(registry.build(spec))
    write_shards(tmp_path / "shards", sorted_by_class()[::-1])
    again = list(registry.build(spec))
    assert again[0]["label"].tolist() == [2] * 5
    assert_same(again, list(registry.build(spec | {"cache": False})))


def test_a_warm_cache_reads_nothing(shards, tmp_path, reads):
    spec = shard_spec(shards, sampler="random", cache={"dir": tmp_path / "cache"})
    first = list(pipeline := registry.build(spec))
    later = registry.build(spec)
    assert reads()
    list(pipeline)
    assert_same(list(later), first)
    assert not reads()


def test_taking_reads_nothing_and_neighbours_are_read_together(shards, reads):
    column = pickle.loads(pickle.dumps(webdataset(path=shards).columns["image"]))
    reads()
    taken = column.take(np.array([14, 3, 12, 13, 3]))[:4]
    joined = type(column).join([taken, column])
    assert joined.blocks_of(np.array([0, 1, 4, 33])).tolist() == [1, 0, 3, 5]
    assert len({it.digest() for it in (column, taken, joined)}) == 3
    assert not reads()
    assert taken.values() == [picture(n) for n in (14, 3, 12, 13)]
    assert len(reads()) == 2
    assert joined.read(np.array([33, 1])) == [picture(29), picture(3)]


def test_splits_balancing_and_episodes(shards):
    spec = shard_spec(shards, splits={"train": {"fraction": 0.8}, "val": {"fraction": 0.2}})
    train, val = (numbers(registry.build(spec, split=it)) for it in ("train", "val"))
    assert (len(val), sorted(train + val)) == (6, list(range(30)))
    for batch in registry.build(shard_spec(shards, sampler={"type": "weighted", "balanced": True})):
        assert batch["label"].tolist() == [n // 10 for n in numbers([batch])]
    episodes = {
        "dataset": spec["dataset"],
        "transforms": [*STAGES, {"type": "extract_episode", "n_support": 2, "n_query": 3}],
        "sampler": {"type": "episodic", "n_way": 3, "n_episodes": 4},
    }
    cached, uncached = (list(registry.build(episodes | {"cache": it})) for it in ("auto", False))
    assert cached[0]["xq"].shape == (3, 3, 3, 6, 6)
    assert_same(cached, uncached)


def test_a_deep_check_and_a_preview(tmp_path, capsys, monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["batchwright", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code

    samples = sorted_by_class()
    path, spec = write_shards(tmp_path / "shards", samples), tmp_path / "spec.yaml"
    spec.write_text(str(shard_spec(path)))
    assert run("preview", spec, "--out", tmp_path / "preview.png") == 0
    assert Image.open(tmp_path / "preview.png").width > 30
    samples[21]["png"] = b""
    write_shards(tmp_path / "shards", samples)
    assert run("check", spec, "--deep") == 1
    assert "train-002.tar/00021.png" in "".join(capsys.readouterr())
