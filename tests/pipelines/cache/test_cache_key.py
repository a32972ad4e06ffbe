import importlib.util
import os
from importlib import metadata

import numpy as np
import pytest
import torch
from cache_support import inline, is_complete, on_disk
from support import assert_same, python, write_folder, write_image

import batchwright as bw
from batchwright.pipelines.cache import key
from batchwright.storage.folder_store import stores_in

SCALE = {"type": "scale", "size": [6, 6]}
HELPERS = {
    "function": "def f(x): return x * K",
    "partial": "def g(x, k): return x * k\nf = update_wrapper(partial(g, k=K), g)",
    "decorator": """class Times:
    def __init__(self, inner, k): update_wrapper(self, inner); self.k = k
    def __call__(self, x): return self.__wrapped__(x) * self.k
f = Times(abs, K)""",
    "singledispatch": """f = singledispatch(lambda x: x)
@f.register
def _(x: np.ndarray): return x * K""",
}
PLUGIN = """from functools import partial, singledispatch, update_wrapper
import numpy as np, batchwright as bw
{helper}
@bw.transform(pure=True{options})
def stage(sample):
    return {{**sample, "image": f(sample["image"]){more}}}
"""


def written_stage(file, helper="f = abs", options=", version=1", more=""):
    file.write_text(source := PLUGIN.format(helper=helper, options=options, more=more))
    os.utime(file, ns=(0, abs(hash(source)) >> 4))  # Python remembers source by its time.
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("mine", file))
    exec(compile(source, file, "exec"), vars(module))
    return module.stage


def assert_fresh(spec):
    assert_same(list(inline(spec)), list(inline(spec | {"cache": False})))


@pytest.fixture
def images(tmp_path):
    write_folder(tmp_path / "masks", {"a": 3, "b": 3}, first_seed=50)
    return write_folder(tmp_path / "images", {"a": 3, "b": 3})


def test_the_key_follows_the_files_and_the_arguments(images, tmp_path):
    def run(*stages):
        assert_fresh(on_disk(images, tmp_path / "cache", ["load_images", *stages, SCALE]))

    run(), run()
    before = os.stat(images / "a/000.png")
    write_image(images / "a/000.png", seed=99)
    os.utime(images / "a/000.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    run()
    for size in (5, 7):
        run({"type": "center_crop", "size": size})
        for amount in (size, [size, 1], np.full(2, size), torch.tensor(size)):
            run({"type": "add", "amount": amount})
        run({"type": "views", "views": {"image": {"transforms": [SCALE | {"size": size}]}}})
    assert len(stores_in(tmp_path / "cache")) == 13


@pytest.mark.parametrize("helper", HELPERS)
def test_a_stage_without_a_version_is_never_stale(images, tmp_path, helper, caplog):
    for factor in "23":
        stage = written_stage(tmp_path / "mine.py", HELPERS[helper].replace("K", factor), "")
        assert_fresh(spec := on_disk(images, tmp_path / "cache", ["load_images", stage, SCALE]))
    assert not stores_in(tmp_path / "cache")
    assert "stage declares no version" in caplog.text
    list(pipeline := inline(spec))
    assert is_complete(pipeline)


def test_a_versioned_stage_is_kept_until_its_source_or_version_changes(images, tmp_path):
    def misses(**edits):
        stages = ["load_images", written_stage(tmp_path / "mine.py", **edits), SCALE]
        pipeline = inline(spec := on_disk(images, tmp_path / "cache", stages))
        assert_same(list(pipeline), list(inline(spec | {"cache": False})))
        return pipeline.cache_info().misses

    assert [misses(), misses(), misses(more=" + 1"), misses()] == [6, 0, 6, 0]
    assert misses(helper="f = np.invert", options=", version=2") == 6


def test_a_file_that_is_edited_after_its_import_does_not_rename_the_old_code(images, tmp_path):
    stages = [written_stage(tmp_path / "mine.py", more=more) for more in ("", " + 1")]
    for stage in stages:
        assert_fresh(on_disk(images, tmp_path / "cache", ["load_images", stage, SCALE]))


def test_the_key_follows_what_a_stage_was_made_with(images, tmp_path):
    def adding(amount):
        @bw.transform(pure=True, version=1)
        def stage(sample):
            return {**sample, "image": sample["image"] + amount}

        return stage

    for amount in (1, 2, 1):
        assert_fresh(on_disk(images, tmp_path / "cache", ["load_images", adding(amount), SCALE]))
    assert len(stores_in(tmp_path / "cache")) == 2


def test_an_argument_that_is_not_data_keeps_results_in_memory(images, tmp_path, caplog):
    stages = ["load_images", {"type": "add", "amount": lambda: 1}, SCALE]
    assert_fresh(on_disk(images, tmp_path / "cache", stages))
    assert not stores_in(tmp_path / "cache")
    assert "the `amount` of add holds a function" in caplog.text


@pytest.mark.parametrize(("library", "stores"), [("simplejpeg", 2), ("typer", 1)])
def test_the_key_follows_only_the_declared_libraries(
    images, tmp_path, monkeypatch, library, stores
):
    monkeypatch.setattr(key, "_installed", key._installed.__wrapped__)
    for release in "12":
        monkeypatch.setattr(metadata, "version", lambda it, new=release: new * (it == library))
        list(inline(on_disk(images, tmp_path / "cache", ["load_images", SCALE])))
    assert len(stores_in(tmp_path / "cache")) == stores


@pytest.mark.slow
def test_a_key_is_the_same_in_every_process(images, tmp_path):
    stages = ["load_images", {"type": "mine", "names": set("abcdef")}, SCALE]
    (script := tmp_path / "job.py").write_text(f"""
import batchwright as bw
@bw.transform(pure=True, version=1)
def mine(sample, *, names: set[str]):
    return sample
bw.registry.register(mine)
dataset = {{"type": "image_folder", "root": {str(images)!r}}}
cache = {{"dir": {str(tmp_path / "cache")!r}}}
list(pipeline := bw.registry.build({{"dataset": dataset, "transforms": {stages}, "cache": cache}}))
print(pipeline.cache_info().misses)
""")
    runs = [python(str(script), env={"PYTHONHASHSEED": seed}) for seed in "12"]
    assert [run.stdout.strip() for run in runs] == ["6", "0"]


def test_a_derived_path_is_not_kept_on_disk(images, tmp_path, caplog):
    masks = {"type": "load_images", "source": "mask_path", "field": "mask"}
    spec = on_disk(images, tmp_path / "cache", ["name_mask", "load_images", masks])
    assert_fresh(spec)
    write_image(tmp_path / "masks/b/001.png", seed=99)
    assert_fresh(spec)
    assert "'mask_path', which an earlier stage derives" in caplog.text


def test_the_key_follows_the_files_that_a_stage_declares(images, tmp_path):
    table = bw.Table({"other": sorted(map(str, tmp_path.glob("masks/*/*")))})
    spec = {"transforms": ["sum_other"], "batch_size": 6, "cache": {"dir": tmp_path / "cache"}}
    for seed in (98, 99):
        write_image(file := tmp_path / "masks/b/001.png", seed=seed)
        assert bw.registry.build(spec, dataset=table).batch(0)["sum"][4] == sum(file.read_bytes())
    assert bw.registry.build(spec, dataset=table).cache_info().samples == 6


def test_a_file_that_changes_during_a_run_is_not_stored_under_its_old_key(images, tmp_path):
    (link := tmp_path / "current").symlink_to(images)
    spec = on_disk(link, tmp_path / "cache", ["load_images"]) | {"batch_size": 1}
    pipeline = inline(spec)
    link.unlink(), link.symlink_to(tmp_path / "masks")
    list(pipeline)
    link.unlink(), link.symlink_to(images)
    assert_fresh(spec)


def test_masks_are_cached_with_their_images(tmp_path):
    pixels = np.random.default_rng(0).integers(9, size=(6, 9, 9, 4), dtype=np.uint8)
    tensors = {"image": pixels[..., :3], "mask": pixels[..., 3]}
    spec = {"dataset": {"type": "arrays", "tensors": tensors}, "cache": {"dir": tmp_path}}
    spec |= {"transforms": [{"type": "center_crop", "size": 11}, "to_tensor"], "batch_size": 4}
    for fill in (255, 255, 7):
        assert_fresh(spec | {"masks": {"mask": {"fill": fill}}})
    assert [store.entries() for store in stores_in(tmp_path)] == [6, 6]
