"""Ranks are processes that are forked before any pipeline exists, so they inherit nothing."""

import multiprocessing
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from cache_support import inline
from support import AUGMENT, assert_same, folder_spec, python, write_folder, write_image

from batchwright import memory, registry, storage
from batchwright.pipelines.system import meeting

pytestmark = pytest.mark.skipif(not meeting.CAN_MEET, reason="ranks share memory on Linux only")

SCALE = {"type": "scale", "size": [16, 16]}


class Rank:
    """Runs a method of its own in a process of its own."""

    def __init__(self, rank, count):
        self._pipe, theirs = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        self.process = fork.Process(target=self._serve, args=(theirs,))
        self.process.start()
        theirs.close()
        self.ask("launch", rank, count)

    def send(self, *call):
        self._pipe.send(call)

    def answer(self):
        assert self._pipe.poll(120)
        return self._pipe.recv()

    def ask(self, *call):
        self.send(*call)
        return self.answer()

    def kill(self):
        self.process.kill()
        self.process.join()

    def _serve(self, pipe):
        while call := pipe.recv():
            pipe.send(getattr(self, call[0])(*call[1:]))

    def launch(self, rank, count):
        if count > 1:
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))

    def build(self, spec):
        self.pipeline = registry.build({"loader": {"workers": 0}} | spec)

    def epoch(self):
        return [{key: np.asarray(it) for key, it in batch.items()} for batch in self.pipeline]

    def info(self):
        return self.pipeline.cache_info()

    def files(self):
        return shared_files(os.getpid())


def shared_files(process):
    found = set()
    for link in Path(f"/proc/{process}/fd").glob("*"):
        with suppress(OSError):
            found.add(os.readlink(link))
    return {name for name in found if name.startswith("/memfd:batchwright-")}


@pytest.fixture
def start():
    started = []

    def start(count, ranks=None):
        started.extend(new := [Rank(rank, count) for rank in ranks or range(count)])
        return new

    yield start
    for rank in started:
        rank.kill()


def all_do(ranks, *call):
    for rank in ranks:
        rank.send(*call)
    return [rank.answer() for rank in ranks]


def plain(spec, rank, count, epoch):
    settings = {"cache": False, "loader": {"workers": 0}}
    pipeline = registry.build(spec | settings, rank=rank, world_size=count)
    pipeline.set_epoch(epoch)
    return [{key: np.asarray(it) for key, it in batch.items()} for batch in pipeline]


@pytest.fixture
def spec(tmp_path):
    root = write_folder(tmp_path / "images", {"a": 32, "b": 32})
    return folder_spec(root, ["load_images", SCALE, "random_flip"], batch_size=4)


@pytest.mark.parametrize(
    "loader", [{"workers": 0}, {"workers": 1, "multiprocessing_context": "fork"}]
)
def test_ranks_that_start_together_decode_each_file_once_within_one_budget(spec, start, loader):
    spec |= {"cache": {"max_size": 3 * 64 * 768}, "loader": loader}  # Under 4 private copies.
    all_do(ranks := start(4), "build", spec)
    tried = sum(info.misses for info in all_do(ranks, "info"))
    for epoch in range(3):
        assert_same(all_do(ranks, "epoch"), [plain(spec, rank, 4, epoch) for rank in range(4)])
    infos = all_do(ranks, "info")
    assert {(info.samples, info.bytes) for info in infos} == {(64, infos[0].bytes)}
    assert 64 <= sum(info.misses for info in infos) <= 64 + tried * 3 // 4


@pytest.mark.parametrize("is_alike", [True, False])
def test_the_budget_is_the_machines(spec, start, monkeypatch, is_alike):
    monkeypatch.setattr(memory, "total_memory", lambda: 4 * 32_000)
    monkeypatch.setattr("batchwright.pipelines.cache.budget.MemoryBudget._automatic", {})
    for at, rank in enumerate(ranks := start(2)):
        size = [16, 16] if is_alike else [16, 16 + at]
        rank.ask("build", spec | {"transforms": ["load_images", SCALE | {"size": size}]})
    all_do(ranks, "epoch"), all_do(ranks, "epoch")
    sizes = [info.bytes for info in all_do(ranks, "info")]
    assert 29_000 < (sizes[0] if is_alike else sum(sizes)) <= 32_000


def test_a_rank_that_was_built_before_the_launch_joins_at_its_first_pass(spec, start):
    """As rank 0 does under Lightning's own launcher."""
    (first,), (second,) = start(1), start(2, [1])
    first.ask("build", spec)
    assert not first.ask("files")
    first.ask("launch", 0, 2), second.ask("build", spec)
    all_do([first, second], "epoch")
    assert [info.samples for info in all_do([first, second], "info")] == [64, 64]


def test_any_rank_may_be_killed_and_the_last_frees_the_memory(spec, start):
    for rank in (ranks := start(3)):
        rank.ask("build", spec)
    files = ranks[0].ask("files")
    for rank in ranks:
        rank.send("epoch")
    ranks[0].kill()  # It made the cache, and may be writing to it.
    assert_same([it.answer() for it in ranks[1:]], [plain(spec, rank, 3, 0) for rank in (1, 2)])
    (again,) = start(3, [0])
    again.ask("build", spec)
    assert again.ask("files") == files != set()
    assert_same(again.ask("epoch"), plain(spec, 0, 3, 0))
    assert again.ask("info").samples == 64
    for rank in (*ranks, again):
        rank.kill()
    assert not any(shared_files(it.name) & files for it in Path("/proc").glob("[0-9]*"))


def test_a_later_job_shares_only_while_the_files_are_as_they_were(spec, start):
    all_do(early := start(2), "build", spec), all_do(early, "epoch")
    all_do(same := start(2), "build", spec), all_do(same, "epoch")
    assert [info.misses for info in all_do(same, "info")] == [0, 0]
    write_image(Path(spec["dataset"]["root"]) / "b/007.png", seed=99)
    all_do(late := start(2), "build", spec)
    assert_same(all_do(late, "epoch"), [plain(spec, rank, 2, 0) for rank in range(2)])
    assert late[0].ask("files") == late[1].ask("files") != early[0].ask("files")


def test_different_data_never_meet(start):
    def spec_of(last):
        pixels = np.zeros((16, 8, 8, 3), np.uint8)
        pixels[-1] = last
        dataset = {"type": "arrays", "tensors": {"image": pixels}}
        return {"dataset": dataset, "transforms": [SCALE], "batch_size": 4, "distributed": False}

    for last, rank in zip([1, 1, 2], ranks := start(3), strict=True):
        rank.ask("build", spec_of(last))
        assert rank.ask("epoch")[-1]["image"].max() == last
    first, second, third = all_do(ranks, "files")
    assert first == second
    assert third
    assert not first & third


def test_a_stage_without_a_version_stays_in_its_rank(spec, start):
    all_do(ranks := start(2), "build", spec | {"transforms": ["load_images", "negate", SCALE]})
    all_do(ranks, "epoch")
    assert all(info.samples < 64 for info in all_do(ranks, "info"))
    assert all_do(ranks, "files") == [set(), set()]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_can_neither_open_the_memory_nor_offer_their_own():
    fork, name = multiprocessing.get_context("fork"), os.urandom(16)
    (ours,) = meeting.meet(name, ["part"]).values()
    path, (here, there) = ours.path, multiprocessing.Pipe()
    lookalike = os.readlink(path).removeprefix("/memfd:").split(" ")[0]

    def other_user():
        ours.close(), os.setuid(65534)
        file = meeting.SharedFile(name=lookalike)
        there.send((os.access(path, os.R_OK) or os.access(path, os.W_OK), file.path))
        there.recv()

    (process := fork.Process(target=other_user, daemon=True)).start()
    assert here.poll(60)
    has_access, theirs = here.recv()
    ours.close()
    (found,) = meeting.meet(name, ["part"]).values()
    assert not has_access
    assert not os.path.samefile(found.path, theirs)
    here.send(None), process.join()


def test_ranks_look_at_each_file_of_a_folder_once(spec, start, tmp_path, monkeypatch):
    list(inline(spec := spec | {"cache": {"dir": tmp_path / "cache", "memory": 0}}))
    log, versions = tmp_path / "looks", storage.versions

    def logged(locations):
        with log.open("a") as file:
            file.writelines(f"{it}\n" for it in locations)
        return versions(locations)

    monkeypatch.setattr("batchwright.storage.versions", logged)
    for rank in (ranks := start(4)):
        rank.ask("build", spec)
    log.write_text("")
    for rank in ranks * 2:
        rank.ask("epoch")
    assert 32 < len(looks := log.read_text().split()) == len(set(looks))
    assert not any(info.misses for info in all_do(ranks, "info"))


@pytest.mark.slow
def test_under_torchrun(photos, tmp_path):
    (script := tmp_path / "job.py").write_text(f"""
import torch.distributed as dist
from support import folder_spec
from batchwright import registry
dist.init_process_group("gloo")
pipeline = registry.build(folder_spec({str(photos)!r}, {AUGMENT}))
list(pipeline), dist.barrier()
first = pipeline.cache_info()
list(pipeline), dist.barrier()
print(f"[{{first.samples}} {{pipeline.cache_info().misses - first.misses}}]")
""")
    launch = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert python("-m", "torch.distributed.run", *launch, str(script)).stdout.count("[24 0]") == 2
