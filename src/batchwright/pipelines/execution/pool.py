"""A pool of worker processes. Whichever is free takes the next job, and results come in order."""

import multiprocessing.util
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from multiprocessing.connection import wait
from typing import Any

from batchwright.data import activity
from batchwright.errors import DataError, explain
from batchwright.pipelines.execution.channel import Board, Channel
from batchwright.pipelines.execution.worker import serve
from batchwright.pipelines.ops.outputs import Output
from batchwright.pipelines.planning.plan import Plan
from batchwright.pipelines.sampling.order import Job
from batchwright.pipelines.system import transport
from batchwright.pipelines.system.forking import signals_deferred, stop, worker_context
from batchwright.pipelines.system.lifetime import ending_of
from batchwright.pipelines.system.shared_pickle import SharedPickle
from batchwright.pipelines.system.threads import timed_out
from batchwright.specs.spec import LoaderSpec

_POLL_SECONDS = 0.1
_START_SECONDS = 20  # Beyond `loader.timeout`, for a spawned worker to import and unpickle.

Fetch = Callable[[], list[Output]]
"""Copies a finished job's outputs out of shared memory."""

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
open_plans: "weakref.WeakValueDictionary[int, Plan]" = weakref.WeakValueDictionary()


class Pool:
    """The workers start with the first job. The caller may hold `unfetched` results at a time."""

    def __init__(self, plan: Plan, count: int, in_flight: int, unfetched: int) -> None:
        self._plan, self._shared, self.owner = plan, SharedPickle(plan), os.getpid()
        self._in_flight = max(in_flight, 2 * count)
        self._sent = self._taken = 0
        self._finished: dict[int, int] = {}
        self._processes: list[Any] = []
        with signals_deferred():
            try:
                self._ours, self._theirs = Channel.pair(self._in_flight + unfetched + 1, count)
            except OSError as error:
                raise _cannot_start(error) from error
            # Unlike `atexit`, this runs in a process that multiprocessing started, and in no fork.
            self._stop = multiprocessing.util.Finalize(
                self, _stop, (self._processes, self._ours, self._theirs), exitpriority=0
            )
            _pools.add(self)

    def run(self, jobs: Iterable[Job]) -> Iterator[Fetch]:
        if not self._processes:
            self._start()
        while self._taken < self._sent:  # These were for a pass that was left.
            self._take()
        for job in jobs:
            self._ours.send(self._sent, transport.pickled(job))
            self._sent += 1
            if self._sent - self._taken > self._in_flight:
                yield self._take()
        while self._taken < self._sent:
            yield self._take()

    def close(self) -> None:
        with signals_deferred():
            self._stop()
            self._shared.release()

    def _start(self) -> None:
        context = worker_context(start_method(self._plan.loader))
        for worker in range(self._ours.workers):
            arguments = (self._shared, self._theirs, worker, _drop_inherited)
            # No daemon, because any fork of this process would terminate those as it exits.
            self._processes.append(context.Process(target=serve, args=arguments, daemon=False))
            try:
                self._processes[-1].start()
            except OSError as error:
                raise _cannot_start(error) from error

    def _take(self) -> Fetch:
        channel, number, timeout = self._ours, self._taken, self._plan.loader.timeout
        since, has_started = time.monotonic(), False
        while number not in self._finished:
            is_ready = wait([channel.incoming], _POLL_SECONDS)
            self._require_alive()
            if is_ready and (message := channel.receive()):
                self._finished[message[0]] = message[1]
            elif timeout:
                boards = {board.job: board for board in map(channel.board, range(channel.workers))}
                if not has_started and max(boards) >= 0:
                    has_started, since = True, since if number else time.monotonic()
                waited = time.monotonic() - since
                if has_started and waited > timeout:
                    raise timed_out(
                        timeout, self._whereabouts(boards[number]) if number in boards else ""
                    )
                if waited > timeout + _START_SECONDS:
                    raise timed_out(timeout, " as it imports your code or unpickles the dataset")
        self._taken += 1
        count, buffers = self._finished.pop(number), self._plan.collate.buffers
        return partial(transport.receive, count, channel.slot_of(number), buffers)

    def _require_alive(self) -> None:
        for worker, process in enumerate(self._processes):
            if ending := ending_of(process):
                raise DataError(
                    f"a worker process {ending}{self._whereabouts(self._ours.board(worker))}. If "
                    "memory ran out, lower `loader.workers` or `cache.max_size`; "
                    "`loader: {workers: 0}` runs inline."
                )

    def _whereabouts(self, board: Board) -> str:
        return activity.read(board.activity, self._plan.index.name_of)


def start_method(loader: LoaderSpec) -> str | None:
    return loader.multiprocessing_context or ("fork" if sys.platform == "linux" else None)


def _cannot_start(error: OSError) -> DataError:
    return DataError(
        f"cannot start a worker process ({explain(error)}). Lower `loader.workers` or "
        "`loader.prefetch`; `loader: {workers: 0}` runs inline."
    )


def _stop(processes: list[Any], *channels: Channel) -> None:
    stop(*processes)
    for channel in channels:
        channel.close()


def _drop_inherited(plan: Plan) -> None:
    """In a forked worker, let go of what belongs to other pipelines, so that they can free it."""
    for pool in _pools:
        if pool._plan is not plan:
            _stop([], pool._ours, pool._theirs)
            pool._shared.release()
    for other in open_plans.values():
        if other is not plan and other.cached:
            other.cached.cache = None
