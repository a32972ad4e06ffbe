import json

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shard_support import numbers, picture, shard_spec, sorted_by_class, write_shards
from support import REPOSITORY, assert_same, torchrun

import batchwright as bw
from batchwright import registry
from batchwright.data.encoded import spool
from batchwright.plugins.samplers.blocks import block_shuffle


def shuffled(blocks, seed=0, **options):
    return block_shuffle(len(blocks), blocks=blocks, rng=np.random.default_rng(seed), **options)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=200), st.integers(1, 70))
def test_each_item_comes_once(blocks, lanes):
    assert sorted(shuffled(np.array(blocks), lanes=lanes)) == list(range(len(blocks)))


def test_few_blocks_are_open_and_sorted_classes_are_mixed():
    items = np.arange(100_003)
    order = shuffled(items // 100)
    times = np.argsort(order)[:100_000].reshape(-1, 100)
    opened, closed = np.sort(times.min(axis=1)), np.sort(times.max(axis=1))
    assert (np.arange(1000) - np.searchsorted(closed, opened)).max() <= 96
    classes = [len(set(batch)) for batch in order[:99_968].reshape(-1, 64) // 1000]
    assert np.mean(classes) > 44  # A plain shuffle of these 100 classes has 47.
    assert abs(np.corrcoef(items, order)[0, 1]) < 0.1
    assert abs(np.corrcoef(np.argsort(order), np.argsort(shuffled(items // 100, 1)))[0, 1]) < 0.1


@pytest.fixture
def bucket(tmp_path):
    """Fsspec's `file://` takes the same way as an object store."""
    samples = [{"png": picture(n, size=(40, 40)), "cls": n // 40} for n in range(400)]
    return f"file://{write_shards(tmp_path / 'shards', samples, 5)}"


def size_of(pattern):
    return sum(it["size"] for it in fsspec.filesystem("file").glob(pattern, detail=True).values())


@pytest.mark.parametrize(
    ("sampler", "ranks"), [("block_shuffle", 8), ("block_shuffle", 3), ("random", 4)]
)
def test_ranks_together_fetch_the_shards_once(bucket, reads, sampler, ranks):
    spec = shard_spec(bucket, sampler=sampler, cache=False, loader={"workers": 0})
    pipelines = [registry.build(spec, rank=rank, world_size=ranks) for rank in range(ranks)]
    reads()
    assert sorted(n for pipeline in pipelines for n in numbers(pipeline)) == list(range(400))
    fetched = reads()
    assert sum(fetched) < 1.05 * size_of(bucket)
    assert ranks != 8 or len(fetched) < 120  # There are 80 blocks.


class RowGroups(bw.Encoded):
    def __init__(self, log):
        super().__init__([5] * 80, is_remote=True, reads_whole_blocks=True)
        self.log = log

    def digest(self):
        return b"row groups"

    def read_block(self, block, rows):
        assert len(rows) == 5
        with self.log.open("a") as file:
            file.write(f"{block}\n")
        return [picture(5 * block + row) for row in range(5)]


def row_groups(log, **more):
    spec = shard_spec("", **more)
    del spec["dataset"]
    return spec, bw.Table(
        {"image": RowGroups(log), "id": np.arange(400), "path": map(str, range(400))}
    )


def test_ranks_and_their_workers_fetch_a_row_group_about_once(tmp_path):
    log, seen, fetched = tmp_path / "log", [], 0
    loader = {"workers": 2, "multiprocessing_context": "fork"}
    for rank in range(8):
        spec, table = row_groups(log, sampler="block_shuffle", cache=False, loader=loader)
        with registry.build(spec, dataset=table, rank=rank, world_size=8) as pipeline:
            log.write_text("")
            seen += [int(n) for batch in pipeline for n in batch["id"]]
        fetched += len(log.read_text().split())
    assert sorted(seen) == list(range(400))
    assert fetched <= 80 + 7


def test_the_spool_is_bounded_and_goes_with_its_column(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MOST_BLOCKS", 4)
    monkeypatch.setattr(spool.tempfile, "tempdir", str(tmp_path))
    (tmp_path / "batchwright-blocks-of-a-killed-job").mkdir()
    column, other = RowGroups(tmp_path / "log"), RowGroups(tmp_path / "log")
    for row in range(0, 100, 3):
        assert column.read(np.array([row])) == [picture(row)]
    assert (len(list(tmp_path.glob("*/"))), len(list(tmp_path.glob("*/*")))) == (2, 4)
    del column, other
    assert not list(tmp_path.glob("*/"))


def test_a_cache_folder_keeps_whole_row_groups(tmp_path):
    log, cache = tmp_path / "log", {"dir": tmp_path / "cache"}
    for rank in range(2):
        spec, table = row_groups(log, sampler="random", batch_size=50, cache=cache)
        list(registry.build(spec, dataset=table, rank=rank, world_size=2))
    assert sorted(map(int, log.read_text().split())) == list(range(80))


def test_a_cache_folder_keeps_remote_bytes_where_pixels_would_not_fit(tmp_path, reads):
    samples = [{"jpg": picture(n, "JPEG", (64, 64))} for n in range(40)]
    path, folder = write_shards(tmp_path / "shards", samples), tmp_path / "cache"
    spec = shard_spec(
        f"file://{path}", sampler="random", cache={"dir": folder, "max_size": 200_000}
    )
    expected = list(registry.build(spec | {"cache": False}))
    assert_same(list(registry.build(spec)), expected)
    assert reads()
    assert_same(list(registry.build(spec)), expected)
    list(registry.build(spec | {"transforms": [{"type": "load_images", "mode": "L"}]}))
    assert not reads()
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 200_000


@pytest.mark.slow
def test_killed_on_three_ranks_and_resumed_on_two(tmp_path):
    path = write_shards(tmp_path / "shards", sorted_by_class(71))
    (tmp_path / "spec.json").write_text(json.dumps(shard_spec(path, sampler="block_shuffle")))
    job = REPOSITORY / "tests/plugins/datasets/shards/shard_job.py"
    assert "SIGKILL" in torchrun(3, job, tmp_path, check=False).stderr
    before = json.loads((tmp_path / "checkpoint.json").read_text())["seen"]
    torchrun(2, job, tmp_path)
    after = json.loads((tmp_path / "checkpoint.json").read_text())["seen"]
    assert (len(before), sorted(after)) == (30, list(range(71)))
