"""Train under DDP with a checkpoint after each step; record the samples that were trained on."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from support import numbers_spec

from batchwright import registry
from batchwright.pipelines.system.forking import worker_context

folder, phase = Path(sys.argv[1]), sys.argv[2]
pipeline = registry.build(numbers_spec(50, sampler="random", batch_size=4))
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
if phase == "resume":
    dcp.load({"data": pipeline}, checkpoint_id=folder / "checkpoint")
loader = (
    pipeline.dataloader(num_workers=1, multiprocessing_context="fork")
    if phase == "loader"
    else pipeline
)
if phase == "datapipe":
    # It forks just after a collective, when another thread may hold a lock.
    forking = {"num_workers": 2, "multiprocessing_context": worker_context("fork")}
    loader = torch.utils.data.DataLoader(pipeline.datapipe(), batch_size=None, **forking)

for _ in range(2):
    for step, batch in enumerate(loader):
        model(batch["id"][:, None].float()).sum().backward()
        if phase == "crash" and step == 3 and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if phase != "crash" or step < 2:
            with (folder / f"{phase}-{dist.get_rank()}.jsonl").open("a") as log:
                print(json.dumps(batch["id"].tolist()), file=log)
        if phase == "crash" and step == 1:
            dcp.save({"data": pipeline}, checkpoint_id=folder / "checkpoint")
del model
dist.barrier()
dist.destroy_process_group()
