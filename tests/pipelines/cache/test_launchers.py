import os

import pytest

from batchwright.pipelines.system import machine
from batchwright.specs.spec import LoaderSpec

SRUN = {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4", "SLURM_CPUS_ON_NODE": "64", "WORLD_SIZE": "20"}


@pytest.mark.parametrize(
    ("environment", "usable", "ranks", "workers"),
    [
        (SRUN | {"SLURM_NODEID": "1"}, 8, 8, 8),
        (SRUN | {"SLURM_NODEID": "1"}, 64, 8, 8),
        (SRUN | {"SLURM_NODEID": "2"}, 8, 4, 8),
        ({"SLURM_CPUS_ON_NODE": "16", "LOCAL_WORLD_SIZE": "4"}, 16, 4, 4),
        ({"SLURM_TASKS_PER_NODE": "8", "SLURM_CPUS_ON_NODE": "8"}, 8, 1, 8),  # Without srun.
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 8, 8, 8),
        ({"MPI_LOCALNRANKS": "8"}, 64, 8, 8),
        ({"LOCAL_WORLD_SIZE": "4"}, 8, 4, 2),
    ],
)
def test_ranks_and_workers_follow_the_launcher(monkeypatch, environment, usable, ranks, workers):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(usable))
    monkeypatch.setattr(machine, "_quotas", list)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    assert (machine.local_ranks(), machine.worker_count(LoaderSpec())) == (ranks, workers)
