import errno
import fcntl
import multiprocessing
import os
import random
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
from cache_support import inline, on_disk
from support import assert_same, epochs, refused

from batchwright import DataError, registry
from batchwright.inspection.sweep import fill_cache
from batchwright.storage.folder_store import stores_in


def assert_read_from_disk(spec, expected, reads):
    later = inline(spec)
    reads.clear()
    assert_same(list(later), expected)
    assert not reads


def test_a_later_run_reads_no_file(photos, tmp_path, reads):
    spec = on_disk(photos, tmp_path)
    assert_read_from_disk(spec, list(inline(spec)), reads)


DAMAGE = {
    "flipped": lambda data: bytes(byte ^ (at % 199 == 0) for at, byte in enumerate(data)),
    "noise": lambda data: random.Random(0).randbytes(len(data)),
    "shifted": lambda data: data[24:] + data[:24],
    "truncated": lambda data: data[: len(data) // 2 + 1],
    "empty": lambda data: b"",
}


@pytest.mark.parametrize("file", ["index", "cache"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_miss_and_is_mended(photos, tmp_path, file, damage, reads):
    spec = on_disk(photos, tmp_path)
    expected, warm, cold = list(inline(spec)), inline(spec), inline(spec)
    warm.batch(0)
    (path,) = tmp_path.glob(f"*.{file}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert_same([list(warm), list(cold), list(inline(spec))], [expected] * 3)
    assert_read_from_disk(spec, expected, reads)


def unsupported(*_):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.parametrize("flock", [fcntl.flock, lambda *_: None, unsupported])
def test_jobs_of_different_budgets_share_a_folder(tmp_path, monkeypatch, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    pixels = np.random.default_rng(0).integers(256, size=(256, 8, 8, 3), dtype=np.uint8)
    fork = multiprocessing.get_context("fork")
    start = fork.Barrier(4)

    def job(seed, side, budget, workers):
        spec = {
            "dataset": {"type": "arrays", "tensors": {"image": pixels}},
            "transforms": [{"type": "scale", "size": side}],
            "sampler": "random",
            "batch_size": 8,
            "seed": seed,
        }
        expected = epochs(inline(spec | {"cache": False}))
        start.wait(60)
        for _ in range(2):
            loader = {"workers": workers, "multiprocessing_context": "fork" if workers else None}
            more = {"cache": {"dir": tmp_path, "max_size": budget}, "loader": loader}
            with registry.build(spec | more) as pipeline:
                assert_same(epochs(pipeline), expected)

    settings = [(0, 32, "300kB", 0), (1, 32, "2GB", 2), (2, 32, "2GB", 0), (3, 31, "100kB", 0)]
    jobs = [fork.Process(target=job, args=each) for each in settings]
    for each in jobs:
        each.start()
    assert [each.join() or each.exitcode for each in jobs] == [0] * 4
    assert sum(cache.size for cache in stores_in(tmp_path)) < 4 * 16 * pixels.nbytes


def test_a_folder_that_is_deleted_fills_again(photos, tmp_path, reads):
    spec = on_disk(photos, tmp_path / "cache")
    expected, got = list(inline(spec | {"cache": False})), []
    for batch in inline(spec):
        got.append(batch)
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    assert_same(got, expected)
    pipeline = inline(spec)
    shutil.rmtree(tmp_path / "cache")
    assert_same(list(pipeline), expected)
    assert stores_in(tmp_path / "cache")[0].entries() > 12


@pytest.mark.parametrize("cache", [{}, {"max_size": "30TB"}])
def test_a_huge_volume(photos, tmp_path, monkeypatch, reads, cache):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=600e12))
    spec = on_disk(photos, tmp_path, **cache)
    assert_read_from_disk(spec, list(inline(spec)), reads)


def test_a_full_disk_only_stops_the_filling(photos, tmp_path, monkeypatch, caplog):
    spec = on_disk(photos, tmp_path)
    expected = list(inline(spec | {"cache": False}))
    with monkeypatch.context() as patch:
        patch.setattr(os, "writev", lambda file, parts: os.write(file, parts[0]))
        assert_same(list(inline(spec)), expected)
    assert caplog.text.count("stopped filling") == 1
    assert_same(list(inline(spec)), expected)


def test_concurrent_writers_that_get_killed(photos, tmp_path):
    stages = [
        "load_images",
        {"type": "scale", "size": [400, 400]},
        {"type": "random_crop", "size": 390},
    ]
    spec, pauses = on_disk(photos, tmp_path, stages), random.Random(0)
    expected = list(inline(spec | {"cache": False}))
    for _ in range(2):
        shutil.rmtree(tmp_path)
        fork = multiprocessing.get_context("fork")
        writers = [
            fork.Process(target=lambda seed=seed: epochs(inline(spec | {"seed": seed}), 99))
            for seed in range(3)
        ]
        for writer in writers:
            writer.start()
        while not any(file.stat().st_size > 1e6 for file in tmp_path.glob("*")):
            time.sleep(0.001)
        for writer in writers:
            time.sleep(pauses.random() / 200)
            writer.kill()
            writer.join()
        assert_same(list(inline(spec)), expected)


def test_a_folder_stays_within_its_size_and_spares_other_files(photos, tmp_path):
    (tmp_path / "notes.cache").write_bytes(bytes(100_000))
    for side in (20, 21, 22):
        with inline(
            on_disk(
                photos,
                tmp_path,
                ["load_images", {"type": "scale", "size": [side, side]}],
                max_size=50_000,
            )
        ) as pipeline:
            list(pipeline)
            assert max(stores_in(tmp_path), key=lambda it: it.last_used).entries() == 24
    assert sum(file.stat().st_size for file in tmp_path.glob("batchwright-*")) <= 50_000
    assert (tmp_path / "notes.cache").exists()
    refused(on_disk(photos, tmp_path / "notes.cache"), "must be a local folder")


def test_fill_skips_what_the_spec_skips(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "data")
    spec = on_disk(root, tmp_path / "cache")
    strict = inline(spec)
    for name in ("a/000.png", "a/003.png"):
        (root / name).write_bytes(b"broken")
    with pytest.raises(DataError, match="cannot decode"):
        fill_cache(strict, lambda _: None)
    lenient = registry.build(spec | {"loader": {"on_error": "skip"}})
    assert len(fill_cache(lenient, lambda _: None)) == 2
    assert registry.build(spec | {"loader": {"on_error": "skip"}}).cache_info().samples == 22
