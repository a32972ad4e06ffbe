"""What this process really has: its rank and its cores, containers included."""

import os
import re
from functools import cache
from typing import NamedTuple

import torch
import torch.distributed as dist

from batchwright.memory import container_limits
from batchwright.specs.spec import LoaderSpec

_MOST_AUTOMATIC_WORKERS = 16
_LOCAL_COUNTS = (
    "LOCAL_WORLD_SIZE",  # torchrun, Accelerate
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",  # MPICH, Intel MPI
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
)


class Placement(NamedTuple):
    rank: int = 0
    world_size: int = 1


def detect_placement() -> Placement:
    if dist.is_available() and dist.is_initialized():
        return Placement(dist.get_rank(), dist.get_world_size())
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return Placement(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    return Placement()


def local_ranks() -> int:
    """How many ranks share this machine."""
    for name in _LOCAL_COUNTS:
        if os.environ.get(name, "").isdecimal():
            return max(int(os.environ[name]), 1)
    if (tasks := _slurm_tasks()) > 1:  # A lone task may start the ranks itself.
        return tasks
    ranks = max(detect_placement().world_size, int(os.environ.get("WORLD_SIZE", 1)))
    return 1 if ranks == 1 else min(ranks, torch.cuda.device_count() or ranks)


def _slurm_tasks() -> int:
    """The tasks that `srun` started on this node. "8(x2),4" is 8 on two nodes, and 4 on a third."""
    nodes = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, repeats in nodes for _ in range(int(repeats or 1))]
    node = int(os.environ.get("SLURM_NODEID") or 0)
    return counts[node] if node < len(counts) else max(counts, default=1)


def worker_count(loader: LoaderSpec) -> int:
    if loader.workers != "auto":
        return loader.workers
    return min(max(_own_cores(), 1), _MOST_AUTOMATIC_WORKERS)


def jobs_in_flight(loader: LoaderSpec) -> int:
    return worker_count(loader) + loader.prefetch


def _own_cores() -> int:
    """This rank's share. Cores that a launcher has bound it to are not divided again."""
    ranks, usable = local_ranks(), _usable_cores()
    allotted = os.environ.get("SLURM_CPUS_ON_NODE", "")
    if allotted.isdecimal():
        shared = int(allotted)
    elif any(name in os.environ for name in _LOCAL_COUNTS[1:]):
        shared = os.cpu_count() or 1
    else:
        shared = usable
    return min(usable, min([shared, *_quotas()]) // ranks)


def cores() -> int:
    return min([_usable_cores(), *_quotas()])


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _quotas() -> list[int]:
    """The container's limits, in cores."""
    quotas = [text.split() for text in container_limits("", "cpu.max")]
    quotas += map(
        list,
        zip(
            container_limits("cpu", "cpu.cfs_quota_us"),
            container_limits("cpu", "cpu.cfs_period_us"),
            strict=False,
        ),
    )
    return [-(-int(quota) // int(period)) for quota, period in quotas if quota.isdigit()]
