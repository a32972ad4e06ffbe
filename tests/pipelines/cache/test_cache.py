import multiprocessing
import os
import tracemalloc
from pathlib import Path

import components
import numpy as np
import pytest
from cache_support import inline, is_complete, on_disk
from PIL import Image
from support import (
    AUGMENT,
    assert_same,
    episode_spec,
    epochs,
    folder_spec,
    python,
    write_folder,
)

from batchwright import memory, registry
from batchwright.pipelines.execution import modes
from batchwright.pipelines.execution.modes import JobQueue
from batchwright.pipelines.ops import slicing
from batchwright.pipelines.planning import prefix
from batchwright.pipelines.system import machine


def test_a_file_is_decoded_once_for_all_its_rotations(glyphs, reads):
    pipeline = inline(episode_spec(glyphs, n_episodes=40))
    reads.clear()
    epochs(pipeline)
    assert 20 < len(reads) == len(set(reads))


def test_examples_are_picked_before_they_are_loaded(glyphs, reads):
    pipeline = inline(episode_spec(glyphs, cache=False))
    reads.clear()
    batch = pipeline.batch(0)
    assert sorted(reads) == sorted(
        {path for paths in batch["path_s"] + batch["path_q"] for path in paths}
    )


def test_workers_fill_one_cache_and_then_retire(children, photos, reads, monkeypatch):
    monkeypatch.setattr(modes, "_WORTH_PROCESSES_SECONDS", 0)
    with registry.build(folder_spec(photos, batch_size=1)) as pipeline:
        reads.clear()
        next(batches := iter(pipeline))
        assert children()
        list(batches), list(pipeline)
        assert not reads
        assert not children()


def test_many_workers_fill_one_cache(photos):
    spec = folder_spec(photos, batch_size=2)
    loader = {"workers": 5, "multiprocessing_context": "fork"}
    with registry.build(spec | {"loader": loader}) as pipeline:
        assert_same(epochs(pipeline), epochs(inline(spec | {"cache": False})))
        assert is_complete(pipeline)


@pytest.mark.parametrize(
    "loader", [{"workers": 0}, {"workers": 2}, {"workers": 3, "multiprocessing_context": "fork"}]
)
def test_cache_info_counts_the_workers_too(photos, loader):
    with registry.build(folder_spec(photos, batch_size=2, loader=loader)) as pipeline:
        tried = pipeline.cache_info()
        assert tried.samples == tried.misses < 24
        epochs(pipeline, 3)
        info = pipeline.cache_info()
    assert (info.samples, info.hits - tried.hits, info.misses) == (24, 48 + tried.samples, 24)
    decoded = sum(np.asarray(Image.open(it).convert("RGB")).nbytes for it in photos.glob("*/*.png"))
    assert decoded < info.bytes < decoded + 24 * 1024


def test_cache_info_without_a_cache(photos):
    list(pipeline := inline(folder_spec(photos, cache=False)))
    assert pipeline.cache_info() == (0, 0, 0, 0)


def test_only_the_pure_prefix_is_cached(photos):
    pipeline = inline(
        folder_spec(photos, ["load_images", "tally", "speckle", "tally", *AUGMENT[1:]])
    )
    list(pipeline)
    components.calls.clear()
    list(pipeline)
    assert len(components.calls) == 24


def test_a_set_over_the_budget_is_partly_cached(photos, reads):
    pipeline = inline(folder_spec(photos, cache={"max_size": "30kB"}))
    list(pipeline)
    reads.clear()
    epochs(pipeline)
    assert 0 < len(set(reads)) == len(reads) / 2 < 24
    assert 24_000 < pipeline.cache_info().bytes <= 30_000


def test_the_automatic_budget_is_shared_by_pipelines_and_local_ranks(photos, monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: 640_000)
    monkeypatch.setattr("batchwright.pipelines.cache.budget.MemoryBudget._automatic", {})
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    spec = folder_spec(photos, ["load_images", "negate", *AUGMENT[1:]])
    first, second = inline(spec), inline(spec)
    list(first), list(second)
    assert 75_000 < first.cache_info().bytes + second.cache_info().bytes <= 80_000
    first.close()
    list(second)
    assert is_complete(second)


def test_a_containers_limits_are_read(monkeypatch):
    settings = {"memory.max": ["max", "1000000"], "cpu.max": ["max 100000", "50000 100000"]}
    for module in (machine, memory):
        monkeypatch.setattr(
            module, "container_limits", lambda _, name: iter(settings.get(name, []))
        )
    assert (memory.total_memory.__wrapped__(), machine._quotas.__wrapped__()) == (1_000_000, [1])


@pytest.mark.parametrize(
    ("stage", "loader", "mode"),
    [
        ("random_flip", {}, "inline"),
        ("speckle", {"workers": 2}, "threads"),
        ("roll_dice", {"workers": 2}, "processes"),
    ],
)
def test_the_mode_follows_the_traits(stage, loader, mode):
    dataset = {"type": "arrays", "tensors": {"image": np.zeros((8, 4, 4), np.uint8)}}
    runtime = registry.build({"dataset": dataset, "transforms": [stage], "loader": loader}).runtime
    assert (
        JobQueue(
            runtime.plan, runtime.scheduler.schedule(0, 0, runtime.placement()), range(8)
        ).choice.mode
        == mode
    )


def test_a_closed_pipelines_memory_is_freed_while_other_workers_live(photos, children):
    def holders(file):
        pids = [os.getpid(), *(child.pid for child in children())]
        return [pid for pid in pids if f" {file} " in Path(f"/proc/{pid}/maps").read_text()]

    first = inline(folder_spec(photos))
    list(first)
    address = first.plan.cached.cache.memory.get(np.arange(1))[0].memory.ctypes.data
    maps = map(str.split, Path("/proc/self/maps").read_text().splitlines())
    (file,) = (it[4] for it in maps if int(it[0].partition("-")[0], 16) == address)
    stages = ["load_images", "roll_dice", *AUGMENT[1:]]
    with registry.build(folder_spec(photos, stages, loader={"workers": 1})) as second:
        next(batches := iter(second))
        assert children()
        assert holders(file) == [os.getpid()]
        first.close()
        assert not holders(file)
        batches.close()


def test_a_forked_reader_outlives_the_close_of_its_parent(photos):
    pipeline, fork = inline(folder_spec(photos)), multiprocessing.get_context("fork")
    expected = list(pipeline)

    def read(early):
        if early:
            pipeline.batch(0)
        turns.wait(), turns.wait()
        assert_same(pipeline.batch(1), expected[1])

    turns = fork.Barrier(3)
    readers = [fork.Process(target=read, args=(early,)) for early in (True, False)]
    for reader in readers:
        reader.start()
    turns.wait(), pipeline.close(), turns.wait()
    assert [reader.join() or reader.exitcode for reader in readers] == [0, 0]


@pytest.mark.parametrize("cache", ["auto", False])
@pytest.mark.parametrize("thumbnails", [1, 70])
def test_photographs_after_thumbnails_are_decoded_a_few_at_a_time(
    tmp_path, monkeypatch, cache, thumbnails
):
    write_folder(tmp_path, {"a": thumbnails})
    (tmp_path / "b").mkdir()
    for number in range(40):
        Image.new("RGB", (600, 500), number).save(tmp_path / f"b/{number}.jpg")
    monkeypatch.setattr(slicing, "_MOST_DECODED_BYTES", 4 << 20)
    monkeypatch.setattr(prefix, "_DECODED_BYTES_AT_ONCE", 1 << 20)
    stages = ["load_images", {"type": "scale", "size": [8, 8]}, "to_tensor"]
    pipeline = inline(
        folder_spec(tmp_path, stages, sampler="sequential", batch_size=128, cache=cache)
    )
    tracemalloc.start()
    (batch,) = pipeline
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(batch["image"]) == thumbnails + 40
    assert peak < 10e6  # The photographs together are 36 MB.


@pytest.mark.slow
def test_spawned_workers_share_the_cache_and_the_index(photos, tmp_path, reads):
    for spec in (folder_spec(photos), on_disk(photos, tmp_path)):
        pipeline = inline(spec)
        list(pipeline.dataloader(num_workers=1, multiprocessing_context="spawn"))
        reads.clear()
        list(pipeline)
        assert not reads


@pytest.mark.slow
def test_kernels_are_compiled_once(photos):
    script = f"""
from support import folder_spec
from batchwright import registry
from batchwright.kernels.render import render
list(registry.build(folder_spec({str(photos)!r})))
print(len(render.stats.cache_hits), len(render.stats.cache_misses))
"""
    list(inline(folder_spec(photos)))
    assert python("-c", script).stdout.split() == ["1", "0"]
