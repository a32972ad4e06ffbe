"""What a worker process does: take a job's number from a pipe, run the job, and answer."""

import ctypes
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
from torch.utils.data._utils import worker as torch_worker

from batchwright.data import activity
from batchwright.data.batches import to_samples
from batchwright.data.buffers import fresh
from batchwright.errors import DataError, explain
from batchwright.pipelines.execution.channel import Channel
from batchwright.pipelines.ops.chunk import Chunk
from batchwright.pipelines.ops.outputs import Failed, Output
from batchwright.pipelines.planning.plan import Plan
from batchwright.pipelines.sampling.order import Job
from batchwright.pipelines.system import transport
from batchwright.pipelines.system.lifetime import die_with_parent
from batchwright.pipelines.system.shared_pickle import SharedPickle
from batchwright.pipelines.system.torch_modes import without_torch_modes

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


@without_torch_modes
def serve(
    shared: SharedPickle[Plan],
    channel: Channel,
    worker: int,
    drop_inherited: Callable[[Plan], None],
) -> None:
    plan, board = shared.contents, channel.board(worker)
    _set_up_process()
    drop_inherited(plan)
    # The one use of torch's internals here: `get_worker_info()` has no public setter.
    torch_worker._worker_info = torch_worker.WorkerInfo(
        id=worker,
        num_workers=channel.workers,
        seed=plan.source.seed + worker,
        dataset=cast(Any, plan.index.dataset),
    )
    while message := channel.receive():
        number, count = message
        board.begin(number)
        job = transport.receive(count, channel.slot_of(number), fresh)
        with activity.recorded_in(board.activity):
            parts = _run(plan, job)
        try:
            channel.send(number, parts)
        except OSError as error:
            problem = DataError(
                f"a worker process cannot hand over its batches ({explain(error)}). Raise "
                "`ulimit -f` or the limit on memory, or set `loader: {workers: 0}`."
            )
            channel.send(number, transport.pickled([Failed(job, problem)]))
        del parts


def _set_up_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the trainer's to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The trainer's own handler is not for us.
    signal.set_wakeup_fd(-1)
    multiprocessing.current_process().daemon = True  # A pipeline in a stage starts no workers.
    die_with_parent()
    # The workers use the cores already, and a thread pool from before a fork has no threads.
    torch.set_num_threads(1)
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)  # With 1 it would wait for those threads to end.
    # Keep one job's pages for the next: faulting them in anew costs more than filling them.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def _run(plan: Plan, job: Job) -> list[memoryview]:
    outputs = plan.prepare(job)
    if not any(map(plan.is_compact, outputs)):
        outputs = plan.finish(outputs)
    activity.note_stage("")
    return _pickled(plan, job, outputs)


def _pickled(plan: Plan, job: Job, outputs: list[Output]) -> list[memoryview]:
    if isinstance(last := outputs[-1], Failed) and (cause := last.error.__cause__):
        # A cause does not survive pickling.
        last.error.add_note("".join(traceback.format_exception(cause)).rstrip())
    try:
        return transport.pickled(outputs)
    except Exception as error:
        culprit = next(_unpicklable(plan, job), f"what the collate {plan.collate.stage.name} made")
        message = (
            f"{culprit} cannot be sent from a worker process ({explain(error)}). Keep samples to "
            "arrays, numbers and text, or set `loader: {workers: 0}`."
        )
        return transport.pickled([Failed(job, DataError(message))])


def _unpicklable(plan: Plan, job: Job) -> Iterator[str]:
    for chunk in plan.prepare(job):
        if not isinstance(chunk, Chunk):
            continue
        for at, sample in enumerate(to_samples(chunk.data)):
            for field, value in (
                sample.items() if isinstance(sample, dict) else [("sample", sample)]
            ):
                try:
                    transport.pickled(value)
                except Exception:
                    maker = f" from stage {plan.makers[field]}" if field in plan.makers else ""
                    yield f"the field {field!r} of {plan.source.name_of(chunk, at)}{maker}"
