"""Each fault ends in one clear error, leaves nothing behind, and can be resumed from."""

import ctypes
import gc
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from support import (
    REPOSITORY,
    assert_mentions,
    assert_same,
    episode_spec,
    folder_spec,
    ids,
    numbers_spec,
    python,
    refused,
    write_folder,
)

from batchwright import DataError, SpecError, registry

FORK = {"workers": 2, "multiprocessing_context": "fork"}
MODES = [{"workers": 0}, {"workers": 2}, {"multiprocessing_context": "fork"}]


def resources():
    gc.collect()
    mapped = {
        line.split()[4]
        for line in Path("/proc/self/maps").read_text().splitlines()
        if "memfd:batchwright" in line or "/dev/shm/" in line
    }
    return (
        {child.pid for child in multiprocessing.active_children()},
        set(threading.enumerate()),
        {
            f"{entry.name} {os.readlink(entry)}"
            for entry in os.scandir("/proc/self/fd")
            if "/proc/" not in os.readlink(entry)
        },
        # Other jobs come and go with their semaphores. Our own are among the mapped.
        mapped | {name for name in os.listdir("/dev/shm") if not name.startswith("sem.")},
    )


@pytest.fixture(autouse=True)
def _nothing_is_left_behind():
    before = resources()
    yield
    for _ in range(100):  # A thread takes a moment to end.
        try:
            if not any(left := [now - then for now, then in zip(resources(), before, strict=True)]):
                return
        except FileNotFoundError:
            continue
        time.sleep(0.02)
    pytest.fail(f"left behind: {left}")


def faulty(how, **loader):
    return numbers_spec(
        40, batch_size=4, transforms=[{"type": "misbehave", "on": 21, "how": how}], loader=loader
    )


@pytest.mark.parametrize(
    ("spec", "parts"),
    [
        (faulty("raise", workers=0), ["misbehave", "sample 21", "KeyError: 'boom'"]),
        (faulty("raise", workers=2), ["misbehave", "sample 21", "KeyError: 'boom'"]),
        (faulty("die", workers=2), ["misbehave", "sample 21", "SIGKILL"]),
        (faulty("hang", timeout=0.5), ["misbehave", "sample 21", "loader.timeout"]),
        (faulty("lock", workers=2), ["misbehave", "sample 21", "'extra'", "workers: 0"]),
    ],
    ids=["raise-inline", "raise", "die", "hang", "unpicklable"],
)
def test_a_failing_stage(children, spec, parts):
    seen = []
    with registry.build(spec) as pipeline:
        with pytest.raises(DataError) as caught:
            seen.extend(pipeline)
        assert_mentions(str(caught.value), *parts)
        assert not children()
    mended = registry.build(numbers_spec(40, batch_size=4))
    mended.load_state_dict(pipeline.state_dict())
    assert ids(seen) + ids(mended) == list(range(40))


def test_ctrl_c(children):
    with registry.build(faulty("interrupt", workers=2)) as pipeline:
        with pytest.raises(KeyboardInterrupt):
            list(pipeline)
        assert not children()
        assert pipeline.state_dict()["offset"] <= 20


def test_a_worker_killed_between_steps_is_reported_by_the_pipeline(children):
    with registry.build(
        numbers_spec(4000, transforms=["roll_dice"], loader={"workers": 2})
    ) as pipeline:
        next(batches := iter(pipeline))
        children()[0].kill()
        time.sleep(0.1)
        with pytest.raises(DataError, match="SIGKILL"):
            list(batches)
        assert len(ids(pipeline)) == 4000


def test_a_file_that_hangs_is_named(tmp_path):
    pipeline = registry.build(
        folder_spec(
            write_folder(tmp_path, {"a": 40}), sampler="sequential", loader={"timeout": 0.5}
        )
    )
    (tmp_path / "a/021.png").unlink()
    os.mkfifo(tmp_path / "a/021.png")
    with pipeline, pytest.raises(DataError, match=r"load_images on .*021\.png"):
        list(pipeline)
    refused(numbers_spec(4, loader={"timeout": 1, "workers": 0}), "timeout needs workers")


@pytest.mark.parametrize("loader", MODES)
def test_a_file_that_vanishes(tmp_path, loader):
    spec = folder_spec(write_folder(tmp_path, {"a": 40}), sampler="sequential", loader=loader)
    expected, seen = list(registry.build(spec)), []
    with registry.build(spec) as pipeline:
        (tmp_path / "a/021.png").rename(tmp_path / "away")
        with pytest.raises(DataError, match=r"load_images.*a/021\.png: no such file"):
            seen.extend(pipeline)
        (tmp_path / "away").rename(tmp_path / "a/021.png")
        pipeline.load_state_dict(pipeline.state_dict())
        assert_same(seen + list(pipeline), expected)


@pytest.mark.parametrize("how", ["close", "forget"])
@pytest.mark.parametrize("loader", MODES)
@pytest.mark.slow
def test_leaving_in_the_middle_of_a_pass(children, photos, loader, how):
    pipeline = registry.build(folder_spec(photos, batch_size=1, loader=loader))
    pipeline.datapipe()
    next(batches := iter(pipeline))
    if how == "close":
        pipeline.close()
        with pytest.raises(SpecError, match="closed"):
            list(pipeline)
    else:
        del pipeline, batches
        gc.collect()
    assert not children()


class HoldsTheGil:
    """In a worker, it says so and then never lets go."""

    def __init__(self, report):
        self.report, self.trainer = report, os.getpid()

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if os.getpid() != self.trainer:
            (self.report / str(os.getpid())).touch()
            ctypes.PyDLL(None).sleep(60)
        return {"id": index}


def soon(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "loader"),
    [
        *[(method, "pipeline") for method in ("fork", "spawn", "forkserver")],
        *[
            ("fork", f"pipeline.dataloader(num_workers=2, multiprocessing_context={method!r})")
            for method in ("fork", "forkserver")
        ],
    ],
)
def test_workers_that_hold_the_gil_end_when_the_trainer_is_killed(tmp_path, method, loader):
    script = f"""
import pathlib
from test_faults import HoldsTheGil
from batchwright import registry
spec = {{"batch_size": 1, "loader": {FORK | {"multiprocessing_context": method}}}}
pipeline = registry.build(spec, dataset=HoldsTheGil(pathlib.Path({str(tmp_path)!r})))
list({loader})
"""
    folders = [
        os.environ.get("PYTHONPATH", ""),
        str(Path(__file__).parent),
        str(REPOSITORY / "tests"),
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    trainer = subprocess.Popen([sys.executable, "-c", script], env=environment)
    assert soon(lambda: len(os.listdir(tmp_path)) == 2, 120)
    workers = [psutil.Process(int(pid)) for pid in os.listdir(tmp_path)]
    time.sleep(0.1)
    trainer.kill()
    assert soon(lambda: all(map(is_dead, workers)), 10)
    trainer.wait()


def test_workers_outlive_the_thread_that_started_them():
    with registry.build(numbers_spec(400, batch_size=1, loader=FORK | {"timeout": 20})) as pipeline:
        batches = iter(pipeline)
        with ThreadPoolExecutor(1) as thread:
            first = thread.submit(next, batches).result()
        assert ids([first, *batches]) == list(range(400))


def reap_all(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


@pytest.mark.parametrize("handler", [signal.SIG_IGN, reap_all])
@pytest.mark.slow
def test_a_trainer_that_takes_no_status_of_its_children(handler):
    earlier = signal.signal(signal.SIGCHLD, handler)
    try:
        with registry.build(numbers_spec(8, loader=FORK)) as pipeline:
            assert ids(pipeline) == list(range(8))
        with pytest.raises(DataError, match=r"a worker process .* on sample 21"):
            list(registry.build(faulty("die", workers=2)))
    finally:
        signal.signal(signal.SIGCHLD, earlier)


def test_a_worker_that_stops_between_jobs_times_out(children):
    loader = FORK | {"workers": 1, "timeout": 1}
    with registry.build(numbers_spec(400, batch_size=1, loader=loader)) as pipeline:
        next(batches := iter(pipeline))
        time.sleep(0.2)
        os.kill(children()[0].pid, signal.SIGSTOP)
        with pytest.raises(DataError, match=r"loader\.timeout"):
            list(batches)


STARTS_BADLY = """
import sys, time
if __name__ != "__main__":
    time.sleep(60) if sys.argv[1] == "hang" else sys.exit(3)
from batchwright import registry
from batchwright.pipelines.execution import pool
pool._START_SECONDS = 2
loader = {"workers": 1, "timeout": 1, "multiprocessing_context": "spawn"}
more_than_a_pipe_holds = [{"id": at} for at in range(50_000)]
list(registry.build({"batch_size": 1, "loader": loader}, dataset=more_than_a_pipe_holds))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("how", "message"), [("hang", "stuck as it imports"), ("exit", "code 3")])
def test_a_spawned_worker_that_never_starts(tmp_path, how, message):
    (tmp_path / "train.py").write_text(STARTS_BADLY)
    assert message in python(str(tmp_path / "train.py"), how, check=False).stderr


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_limit_on_the_size_of_files(photos):
    expected = list(registry.build(folder_spec(photos)))
    with files_of_at_most(100 << 30), registry.build(folder_spec(photos, loader=FORK)) as pipeline:
        assert_same(list(pipeline), expected)
        pipeline.set_epoch(0)
        loader = pipeline.dataloader(num_workers=2, multiprocessing_context="fork")
        assert_same(list(loader), expected)
    large = [{"x": bytes(20 << 20)}]
    with files_of_at_most(16 << 20), pytest.raises(DataError, match="ulimit -f"):
        list(registry.build({"batch_size": 1, "loader": FORK}, dataset=large))


def with_small_mount(folder, size, script):
    mount = f'mount -t tmpfs -o size={size} none "$0" && exec "$@"'
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-rm", "sh", "-c", mount, folder, "true"]).returncode
    ):
        pytest.skip("needs mount namespaces")
    launcher = f"import os; os.execvp('unshare', {['unshare', '-rm', 'sh', '-c', mount, str(folder), sys.executable, '-c', script]!r})"
    return python("-c", launcher)


@pytest.mark.slow
def test_a_small_or_full_dev_shm(photos):
    script = f"""
from support import folder_spec
from batchwright import registry
spec = folder_spec({str(photos)!r}, ["load_images", {{"type": "scale", "size": [300, 300]}}], loader={{"multiprocessing_context": "fork", "workers": 2}})
with registry.build(spec) as pipeline:
    print(len(list(pipeline)), len(list(pipeline.dataloader(num_workers=1))))
import os
import resource
os.system("cat /dev/zero > /dev/shm/ballast")
print(len(list(registry.build(spec))))
"""
    assert with_small_mount("/dev/shm", "256k", script).stdout.splitlines() == ["5 5", "5"]


@pytest.mark.slow
def test_a_full_cache_disk(photos, tmp_path):
    script = f"""
from support import assert_same, epochs, folder_spec
from batchwright import registry
expected = epochs(registry.build(folder_spec({str(photos)!r})))
for _ in range(2):
    spec = folder_spec({str(photos)!r}, cache={{"dir": {str(tmp_path)!r}, "max_size": "1GB"}})
    assert_same(epochs(registry.build(spec)), expected)
"""
    assert "No space left" in with_small_mount(tmp_path, "24k", script).stderr


@pytest.fixture
def spoiled(tmp_path):
    write_folder(tmp_path, {"a": 8, "b": 8})
    for name in ("a/000", "a/001", "b/003"):
        (tmp_path / f"{name}.png").write_bytes(b"")
    return tmp_path


def test_skipping_is_counted_deterministic_and_bounded(spoiled, caplog):
    runs = []
    for loader in MODES:
        with registry.build(folder_spec(spoiled, loader=loader | {"on_error": "skip"})) as pipeline:
            runs.append(list(pipeline))
            assert sorted(skip.sample[-9:] for skip in pipeline.skipped) == [
                "a/000.png",
                "a/001.png",
                "b/003.png",
            ]
    assert_same(runs[1:], runs[:-1])
    assert len({path for batch in runs[0] for path in batch["path"]}) == 13
    assert "b/003.png" in caplog.text
    with pytest.raises(DataError, match="more than 2 samples"):
        list(registry.build(folder_spec(spoiled, loader={"on_error": "skip", "max_skipped": 2})))


def test_an_episode_that_has_no_spare_image_names_the_skipped_file(spoiled):
    spec = episode_spec(
        None,
        2,
        10,
        dataset={"type": "image_folder", "root": spoiled},
        transforms=["load_images", {"type": "extract_episode", "n_support": 2, "n_query": 6}],
        loader={"on_error": "skip"},
    )
    with pytest.raises(DataError, match=rf"cannot do without .*{spoiled}/a/000.png.*has 6"):
        list(registry.build(spec))


def test_skipping_keeps_ranks_in_step_and_episodes_whole(spoiled):
    skip = {"loader": {"on_error": "skip"}}
    ranks = [
        registry.build(
            folder_spec(spoiled, sampler="sequential", batch_size=2, **skip), rank=r, world_size=2
        )
        for r in range(2)
    ]
    assert [[len(batch["path"]) for batch in rank] for rank in ranks] == [
        [1, 2, 2, 2],
        [2, 2, 1, 2],
    ]
    stages = [
        "load_images",
        {"type": "extract_episode", "n_support": 2, "n_query": 4, "keep": ["path"]},
    ]
    spec = episode_spec(
        None, 2, 10, dataset={"type": "image_folder", "root": spoiled}, transforms=stages, **skip
    )
    for batch in registry.build(spec):
        assert [len({*s, *q}) for s, q in zip(batch["path_s"], batch["path_q"], strict=True)] == [
            6,
            6,
        ]


def test_a_skipped_sample_is_replaced_only_by_one_that_the_sampler_draws():
    spec = faulty("raise", on_error="skip") | {"batch_size": 1}
    spec["sampler"] = {"type": "subset_random", "indices": [3, 21, 30]}
    assert sorted(ids(registry.build(spec))) == [3, 30, 30]
