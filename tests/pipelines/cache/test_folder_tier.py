"""A folder behind a memory that is too small, whose rows are keyed and read one by one."""

import os
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
from cache_support import inline, on_disk
from PIL import Image
from support import assert_same, epochs, write_folder, write_image

import batchwright as bw
from batchwright.storage.folder_store import stores_in

CROP = {"type": "random_crop", "size": 40}
LATER = {
    "crop": [CROP, "random_flip", "to_tensor"],
    "padded": [{"type": "random_crop", "size": 250, "padding": 60}],
    "resized": ["random_flip", {"type": "random_resized_crop", "size": 32}],
    "turned": [CROP | {"size": 150}, {"type": "rotate", "degrees": 90}, "random_flip", CROP],
    "compiled": [CROP, {"type": "color_jitter", "brightness": 0.4}],
    "chosen": [{"type": "random_apply", "transforms": [CROP | {"size": 99}, "grayscale"]}, CROP],
    "views": [{"type": "views", "views": {"image": {"transforms": [CROP], "count": 3}}}],
    "per sample": ["speckle", CROP],
}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    (root := tmp_path_factory.mktemp("large")).joinpath("a").mkdir()
    for number in range(8):
        pixels = np.random.default_rng(number).integers(256, size=(400 + number, 200, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(root / f"a/{number}.bmp")
    return root


@pytest.fixture(autouse=True)
def _no_right_pixels_by_chance(monkeypatch):
    monkeypatch.setattr("batchwright.data.buffers.fresh", lambda size: np.full(size, 77, np.uint8))


def filled(root, folder, stages, **more):
    spec = on_disk(root, folder, ["load_images", *stages], memory=0) | {"batch_size": 4} | more
    expected = epochs(inline(spec | {"cache": False}))
    assert_same(epochs(inline(spec)), expected)
    return spec, expected


def misses_of(spec):
    assert_same(list(pipeline := inline(spec)), list(inline(spec | {"cache": False})))
    return pipeline.cache_info().misses


@pytest.mark.parametrize("later", LATER)
def test_what_is_read_late_gives_the_same_batches(large, tmp_path, later):
    spec, expected = filled(large, tmp_path, LATER[later])
    assert_same(epochs(pipeline := inline(spec)), expected)
    assert pipeline.cache_info().misses == 0


@pytest.mark.parametrize("memory", [0, 800_000])
@pytest.mark.parametrize("context", [None, "fork"])
def test_workers_and_a_part_in_memory(large, tmp_path, memory, context):
    spec, expected = filled(large, tmp_path, LATER["crop"])
    loader = {"workers": 2, "multiprocessing_context": context}
    with bw.registry.build(
        spec | {"cache": {"dir": tmp_path, "memory": memory}, "loader": loader}
    ) as it:
        assert_same(epochs(it), expected)
        assert it.cache_info().misses == 0


def test_only_the_rows_under_a_crop_are_read(large, tmp_path, monkeypatch):
    pipeline, counts, preadv = inline(filled(large, tmp_path, [CROP])[0]), [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *given: counts.append(preadv(*given)) or counts[-1])
    list(pipeline)
    assert 8 * 40 * 600 < sum(counts) < 8 * 400 * 600 / 3


def test_damage_that_shows_only_under_a_crop_is_mended(large, tmp_path):
    spec, expected = filled(large, tmp_path, [CROP | {"size": 200}])
    (file,) = tmp_path.glob("*.cache")
    data = np.fromfile(file, np.uint8)
    data[120_000 :: len(data) // 8] ^= 1
    data.tofile(file)
    assert_same(epochs(pipeline := inline(spec)), expected)
    assert pipeline.cache_info().misses == 8
    assert misses_of(spec) == 0


def test_the_folder_may_go_between_a_crop_and_its_pixels(large, tmp_path):
    @bw.transform(whole_batch=True)
    def delete(batch, *, rng):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        return batch

    filled(large, tmp_path / "cache", [CROP])
    filled(large, tmp_path / "cache", [CROP, delete])


@pytest.fixture
def small(tmp_path):
    root = write_folder(tmp_path / "images", {"b": 6, "c": 6})
    spec = on_disk(root, tmp_path / "cache", ["load_images", {"type": "scale", "size": [8, 8]}])
    assert misses_of(spec) == 12
    return root, spec


def test_other_files_coming_changing_or_going_keep_a_row(small):
    root, spec = small
    write_folder(root, {"a": 2}, first_seed=70)  # Every other label moves up.
    os.utime(root / "b/001.png")
    write_image(root / "c/002.png", seed=99)
    (root / "b/000.png").unlink()
    assert [misses_of(spec), misses_of(spec)] == [4, 0]


def test_a_stage_that_may_use_the_label_is_run_again_when_it_moves(small):
    @bw.transform(pure=True, version=1)
    def stamp(sample):
        return {**sample, "image": sample["image"][:8, :8] + np.uint8(sample["label"])}

    root, spec = small
    assert misses_of(spec := spec | {"transforms": ["load_images", stamp]}) == 12
    write_folder(root, {"a": 2}, first_seed=70)
    assert misses_of(spec) == 14


def test_a_new_mode_keeps_a_row_but_hides_no_rewrite(tmp_path):
    (file := tmp_path / "images/a/0.bmp").parent.mkdir(parents=True)
    Image.new("RGB", (4, 4), 1).save(file)
    spec, before = on_disk(tmp_path / "images", tmp_path / "cache", ["load_images"]), file.stat()
    assert misses_of(spec) == 1
    file.chmod(0o600)
    assert [misses_of(spec), misses_of(spec)] == [0, 0]
    Image.new("RGB", (4, 4), 2).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [misses_of(spec), misses_of(spec)] == [1, 0]


def test_build_looks_at_few_files(tmp_path, monkeypatch):
    write_image(tmp_path / "0.png")
    table, looks, versions = (
        bw.Table({"path": [str(tmp_path / "0.png")] * 9999}),
        [],
        bw.storage.versions,
    )
    monkeypatch.setattr(bw.storage, "versions", lambda it: looks.extend(it) or versions(it))
    bw.registry.build({"transforms": ["load_images"], "cache": {"dir": tmp_path}}, dataset=table)
    assert 0 < len(looks) < 20


def test_a_full_folder_of_stale_rows_starts_again(small):
    root, spec = small
    (store,) = stores_in(spec["cache"]["dir"])
    spec["cache"]["max_size"] = store.size + 200
    assert misses_of(spec) == 0
    for file in root.glob("*/*"):
        os.utime(file)
    assert [misses_of(spec), misses_of(spec)] == [12, 0]


class Runs(bw.Column):
    """Each value is one level, repeated."""

    def __init__(self, pairs):
        self.pairs = pairs

    def __len__(self):
        return len(self.pairs)

    def take(self, rows):
        return Runs(self.pairs[rows])

    def values(self):
        return [np.full(count, level) for level, count in self.pairs]

    @classmethod
    def join(cls, parts):
        return Runs(np.concatenate([part.pairs for part in parts]))

    def form(self):
        return RunsForm()


@dataclass(frozen=True)
class RunsForm(bw.Form):
    def sizes(self, shapes):
        return np.ones(shapes.shape[:-1], np.int64)

    def pack(self, column, allocate):
        memory = allocate(len(column))
        memory[:] = column.pairs[:, 0]
        return bw.Packed(memory, np.arange(len(column)), column.pairs[:, 1:])

    def unpack(self, packed):
        counts = np.broadcast_to(packed.shapes, (len(packed.starts), 1))
        return Runs(np.column_stack((packed.memory[packed.starts], counts)))


@bw.transform(pure=True, version=1, whole_batch=True)
def as_runs(batch):
    return {**batch, "run": Runs(np.column_stack((batch["id"], 10_000 + batch["id"] % 3)))}


def test_a_plugins_column_is_kept_in_its_own_form(tmp_path):
    dataset = {"type": "arrays", "tensors": {"id": np.arange(20)}}
    spec = {"dataset": dataset, "transforms": [as_runs], "batch_size": 6, "collate": "as_given"}
    expected = epochs(inline(spec | {"cache": False}))
    for cache in ("auto", {"dir": tmp_path}, {"dir": tmp_path, "memory": 0}):
        assert_same(epochs(pipeline := inline(spec | {"cache": cache})), expected)
        assert pipeline.cache_info().samples == 20
        assert pipeline.cache_info().bytes < 10_000
