"""The life of worker processes: how they start, what they hold, and when they are renewed."""

import logging
import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from support import assert_same, folder_spec, ids, numbers_spec, python
from torch.utils.data import get_worker_info
from torchvision import transforms as T

import batchwright as bw
from batchwright import registry

FORK = {"workers": 2, "multiprocessing_context": "fork"}


class Rows:
    """A dataset object whose samples are whatever `make` gives for their number."""

    def __init__(self, count, make):
        self.count, self.make = count, make

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return {"id": index, **self.make(index)}


def over(dataset, loader=FORK, **more):
    spec = {"batch_size": 1, "sampler": "sequential", "loader": loader, **more}
    return registry.build(spec, dataset=dataset)


def pids(children):
    return {child.pid for child in children()}


def describe_worker(_):
    info = get_worker_info()
    return {"seen": info and f"{info.id < info.num_workers} {info.num_workers} {len(info.dataset)}"}


@pytest.mark.parametrize("method", ["fork", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_get_worker_info_answers(method):
    with over(Rows(4, describe_worker), {"workers": 1, "multiprocessing_context": method}) as rows:
        assert [batch["seen"] for batch in rows] == [["True 1 4"]] * 4


def test_a_free_worker_takes_the_jobs_behind_a_slow_one(tmp_path):
    def make(index):
        if get_worker_info():
            (tmp_path / str(index)).touch()
            for _ in range(2000 if index == 0 else 0):
                if (tmp_path / "3").exists():
                    break
                time.sleep(0.005)
        return {"pid": os.getpid()}

    with over(Rows(4, make)) as pipeline:
        slow, *others = (int(batch["pid"]) for batch in pipeline)
    assert slow not in others


def test_a_pass_that_was_left_does_not_show_in_the_next(children):
    spec = numbers_spec(64, batch_size=2, sampler="random", transforms=[])
    expected = registry.build(spec | {"loader": {"workers": 0}})
    expected.set_epoch(1)
    with registry.build(spec | {"loader": FORK}) as pipeline:
        next(iter(pipeline))
        workers = pids(children)
        assert_same(list(pipeline), list(expected))
        assert pids(children) == workers


def test_a_dataset_that_changes_between_epochs_changes_in_the_workers():
    settings = {"epoch": 0}
    with over(Rows(4, lambda _: dict(settings))) as pipeline:
        for settings["epoch"] in range(3):
            assert [int(batch["epoch"]) for batch in pipeline] == [settings["epoch"]] * 4


SCHEDULE = {"strength": 0}


@bw.transform
def add_strength(sample, *, rng):
    return {**sample, **SCHEDULE}


def test_persistent_workers_are_kept_until_a_stage_is_changed(children):
    spec = {
        "transforms": [{"type": "convert_dict", "key": "old"}],
        "loader": {"multiprocessing_context": "fork", "persistent_workers": True},
    }
    with registry.build(spec, dataset=range(4)) as pipeline:
        first, workers = list(pipeline), pids(children)
        assert_same(list(pipeline), first)
        assert workers
        assert pids(children) == workers
        pipeline.change_stage("convert_dict", key="new")
        assert list(next(iter(pipeline))) == ["new"]


def test_a_global_variable_that_changes_between_epochs_changes_in_the_workers():
    registry.register(add_strength)
    with registry.build(numbers_spec(4, transforms=["add_strength"], loader=FORK)) as pipeline:
        for SCHEDULE["strength"] in range(2):
            assert {int(it) for batch in pipeline for it in batch["strength"]} == {
                *SCHEDULE.values()
            }


def brighten(image):
    return image + SCHEDULE["strength"]


def test_a_librarys_transform_keeps_its_workers_until_it_holds_the_users_code(children, photos):
    flip = pytest.importorskip("albumentations").HorizontalFlip()
    compose = T.Compose([T.RandomResizedCrop(4), T.ToTensor()])
    erasing = {"type": "torchvision", "name": "RandomErasing"}
    with registry.build(
        folder_spec(photos, ["load_images", flip, compose, erasing], loader=FORK)
    ) as made:
        list(made)
        workers = pids(children)
        list(made)
        assert workers == pids(children) != set()
        compose.transforms.append(T.Lambda(brighten))
        for SCHEDULE["strength"] in (10, 20):
            assert {int(batch["image"].max()) // 10 for batch in made} == {
                SCHEDULE["strength"] / 10
            }


@bw.transform(self_contained=True)
def add_noise(sample, *, rng):
    return {**sample, "noise": rng.random()}


@pytest.mark.parametrize(("stage", "is_declared"), [(add_noise, True), (add_strength, False)])
def test_only_a_declared_stage_keeps_its_workers(children, stage, is_declared):
    with registry.build(numbers_spec(4, transforms=[stage], loader=FORK)) as pipeline:
        list(pipeline)
        assert bool(children()) == is_declared


@bw.transform
def add_setting(sample, *, settings: object):
    return {**sample, "level": settings.level}


class Settings:
    level = 0


def test_a_stages_argument_that_changes_between_epochs_changes_in_the_workers():
    registry.register(add_setting)
    stage = {"type": "add_setting", "settings": Settings()}
    with registry.build(numbers_spec(4, transforms=[stage], loader=FORK)) as pipeline:
        for level in range(2):
            pipeline.stages[0].keywords["settings"].level = level
            assert {int(it) for batch in pipeline for it in batch["level"]} == {level}


def test_alternating_pipelines_keep_their_workers_and_a_sweep_does_not(children, photos):
    stages = ["load_images", {"type": "scale", "size": [4, 4]}, "random_flip"]
    spec = folder_spec(photos, stages, loader=FORK | {"workers": 1})
    pipelines = [registry.build(spec) for _ in range(8)]
    seen = []
    for pipeline in pipelines[:2] * 2:
        list(pipeline)
        seen.append(pids(children))
    assert seen[1] == seen[2] == seen[3]
    assert len(seen[3]) == 2
    for pipeline in pipelines:
        next(iter(pipeline))
    assert len(children()) == 3
    for pipeline in pipelines:
        pipeline.close()
    assert not children()


def shared_files(pid):
    """The inodes of the files in memory that a process has open or mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    opened = [it for it in Path(f"/proc/{pid}/fd").iterdir() if "memfd:" in os.path.realpath(it)]
    return {int(it.split()[4]) for it in lines if "memfd:batchwright" in it} | {
        it.stat().st_ino for it in opened
    }


@pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")
def test_a_worker_lets_go_of_other_pipelines_files(children, photos):
    before = shared_files(os.getpid())
    with registry.build(folder_spec(photos, loader=FORK)) as first:
        list(first)
        files, workers = shared_files(os.getpid()) - before, pids(children)
        with registry.build(numbers_spec(4, loader=FORK | {"workers": 1})) as second:
            list(second)
            (worker,) = pids(children) - workers
            assert len(files) >= 2
            assert not files & shared_files(worker)


@pytest.mark.slow
def test_a_forked_child_leaves_its_parents_pass_alone():
    script = f"""
import os, sys
from support import ids, numbers_spec
from batchwright import SpecError, registry
pipeline = registry.build(numbers_spec(400, batch_size=1, loader={FORK | {"timeout": 20}}))
seen = [next(batches := iter(pipeline))]
def go_on():
    try:
        list(batches)
    except SpecError as error:
        print("forked" in str(error), flush=True)
for act in (go_on, lambda: print(len(ids(pipeline)), flush=True), pipeline.close, sys.exit):
    if not (child := os.fork()):
        act()
        pipeline.close()
        os._exit(0)
    os.waitpid(child, 0)
print(ids([*seen, *batches]) == list(range(400)))
"""
    assert python("-c", script).stdout.split() == ["True", "400", "True"]


interrupts = []  # Hooks cannot be unregistered.
os.register_at_fork(after_in_parent=lambda: interrupts and signal.raise_signal(interrupts.pop()))


@pytest.mark.parametrize(
    "adapt",
    [lambda it: it, lambda it: it.dataloader(num_workers=1, multiprocessing_context="fork")],
)
def test_ctrl_c_inside_fork_arrives(children, adapt):
    with registry.build(numbers_spec(8, loader=FORK)) as pipeline:
        interrupts.append(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            list(adapt(pipeline))
        assert not children()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert ids(pipeline) == list(range(8))


def test_workers_use_one_thread_after_the_trainer_has_used_several():
    cv2 = pytest.importorskip("cv2")

    def make(_):
        blurred = cv2.GaussianBlur(np.ones((600, 600, 3), np.uint8), (9, 9), 2)
        total = torch.from_numpy(blurred).float().sum()
        return {"threads": cv2.getNumThreads() * torch.get_num_threads(), "total": total}

    threads = cv2.getNumThreads()
    cv2.setNumThreads(4)
    make(0)
    with over(Rows(2, make), FORK | {"timeout": 20}) as pipeline:
        assert [int(batch["threads"]) for batch in pipeline] == [1, 1]
    cv2.setNumThreads(threads)


def test_samples_on_a_device_stay_out_of_workers(children):
    with over(Rows(4, lambda _: {"x": torch.ones(2, device="meta")}), {"workers": 2}) as pipeline:
        assert [batch["x"].device.type for batch in pipeline if not children()] == ["meta"] * 4


tried = []


@bw.transform(pure=True)
def fail_below(sample, *, limit: int):
    tried.append(sample["id"])
    if 0 < sample["id"] <= limit:
        raise ValueError("spoiled")
    return sample


@pytest.mark.parametrize("batch_size", [1, 16, 800])
def test_skipping_takes_linear_time(batch_size, caplog):
    caplog.set_level(logging.ERROR, "batchwright")
    registry.register(fail_below)
    loader = {"workers": 0, "on_error": "skip", "max_skipped": 200}
    stages = [{"type": "fail_below", "limit": 200}]
    spec = numbers_spec(800, batch_size=batch_size, transforms=stages, loader=loader)
    pipeline = registry.build(spec | {"sampler": "random" if batch_size == 800 else "sequential"})
    tried.clear()
    assert set(ids(pipeline)) == {0, *range(201, 800)}
    assert len(pipeline.skipped) == 200
    assert len(tried) < 3 * 800
