"""Real jobs on gloo, with a collective in each step."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import REPOSITORY, epochs, free_ports, ids, numbers_spec, python, torchrun

from batchwright import registry

pytestmark = pytest.mark.slow

JOBS = REPOSITORY / "tests/jobs"


def logged(folder, phase):
    return [
        list(map(json.loads, file.read_text().splitlines()))
        for file in sorted(folder.glob(f"{phase}-*.jsonl"))
    ]


def in_step_order(ranks):
    """The samples of each step, rank by rank. It fails unless the ranks took equal steps."""
    return [number for step in zip(*ranks, strict=True) for batch in step for number in batch]


def two_epochs():
    return [
        n
        for epoch in epochs(registry.build(numbers_spec(50, sampler="random")))
        for n in ids(epoch)
    ]


def test_killed_on_three_ranks_and_resumed_on_two(tmp_path):
    crashed = torchrun(3, JOBS / "ddp.py", tmp_path, "crash", check=False)
    assert "SIGKILL" in crashed.stderr
    torchrun(2, JOBS / "ddp.py", tmp_path, "resume")
    before, after = logged(tmp_path, "crash"), logged(tmp_path, "resume")
    assert (len(before), len(after), len(in_step_order(before))) == (3, 2, 24)
    assert in_step_order(before) + in_step_order(after) == two_epochs()


def test_two_nodes_on_loopback(tmp_path):
    (port,) = free_ports(1)

    def node(number):
        torchrun(1, JOBS / "ddp.py", tmp_path, "loader", nodes=2, node=number, port=port)

    with ThreadPoolExecutor() as pool:
        list(pool.map(node, range(2)))
    assert in_step_order(logged(tmp_path, "loader")) == two_epochs()


def test_a_datapipe_is_not_sharded_twice(tmp_path):
    torchrun(2, JOBS / "ddp.py", tmp_path, "datapipe")
    assert in_step_order(logged(tmp_path, "datapipe")) == two_epochs()


def test_the_recipe_for_slurm(photos, tmp_path):
    page = (REPOSITORY / "docs/distributed.md").read_text()
    for name, code in re.findall(r'title="(.+?)"\n(.*?)^```', page, re.MULTILINE | re.DOTALL):
        (tmp_path / name).write_text(code)
    (tmp_path / "flowers").symlink_to(photos)
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0]), "SLURM_NTASKS": "2"}

    def task(number):
        env = {**job, "SLURM_PROCID": str(number), "GLOO_SOCKET_IFNAME": "lo"}
        return python("with_slurm.py", cwd=tmp_path, env=env).stdout

    with ThreadPoolExecutor() as pool:
        assert all("12 samples" in printed for printed in pool.map(task, range(2)))
