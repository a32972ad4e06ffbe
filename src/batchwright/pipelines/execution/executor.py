"""Run a pass in the mode that suits it, and change mode as the cache fills."""

import hashlib
import os
import pickle
import weakref
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from batchwright.errors import SpecError
from batchwright.pipelines.execution.modes import JobQueue
from batchwright.pipelines.execution.pool import Pool, open_plans, start_method
from batchwright.pipelines.ops.device import Destination
from batchwright.pipelines.ops.outputs import Failed, Output, Skipped
from batchwright.pipelines.ops.stages import Apply
from batchwright.pipelines.planning.plan import Plan
from batchwright.pipelines.planning.skipping import innermost
from batchwright.pipelines.sampling.order import Job, Schedule
from batchwright.pipelines.system.machine import jobs_in_flight, worker_count
from batchwright.pipelines.system.threads import Threads, in_threads
from batchwright.specs.stages import Stage

_WORKERS_PER_THREAD = 4  # Making floats of their pixels is much less work than decoding them.
_MOST_IDLE_POOLS = 3  # For training, validation and a test set.

_idle: "weakref.WeakKeyDictionary[Executor, tuple[Pool, bytes]]" = weakref.WeakKeyDictionary()
"""Pools between passes, the longest idle first, each with the digest of the stages it copied."""
os.register_at_fork(after_in_child=_idle.clear)


class Executor:
    def __init__(self, plan: Plan) -> None:
        self._plan = open_plans[id(plan)] = plan

    def batches(
        self, schedule: Schedule, skipped: dict[str, Skipped]
    ) -> Generator[Any, None, None]:
        plan, destination = self._plan, Destination.of(self._plan.loader)
        queue = JobQueue(plan, schedule, range(len(schedule)))
        while queue.steps:
            if queue.choice.mode != "processes":
                self.close()
            jobs = queue.jobs()
            if queue.choice.mode == "inline":
                outputs = (output for job in jobs for output in plan.prepare(job))
            elif queue.choice.mode == "threads":
                outputs = self._in_threads(jobs, destination)
            else:
                outputs = self._in_processes(jobs, destination)
            with closing(jobs), closing(outputs), closing(Threads(1)) as spare:
                collate = replace(plan.collate, spare=spare if queue.has_spare_core else None)
                yield from replace(plan, collate=collate).deliver(outputs, skipped, destination)

    def close(self) -> None:
        if idle := _idle.pop(self, None):
            idle[0].close()

    def _in_threads(
        self, jobs: Iterator[Job], destination: Destination | None
    ) -> Generator[Output, None, None]:
        plan, loader = self._plan, self._plan.loader
        yield from _flattened(
            in_threads(
                lambda job: plan.finish(plan.prepare(job), destination),
                jobs,
                worker_count(loader),
                jobs_in_flight(loader),
                loader.timeout,
                plan.index.name_of,
            )
        )

    def _in_processes(
        self, jobs: Iterator[Job], destination: Destination | None
    ) -> Generator[Output, None, None]:
        plan, count = self._plan, worker_count(self._plan.loader)
        threads, digest = -(-count // _WORKERS_PER_THREAD), _digest_of_stages(plan)
        pool, copied = _idle.pop(self, (None, None))
        if pool and copied != digest:
            pool.close()
        if not pool or copied != digest:
            pool = Pool(plan, count, jobs_in_flight(plan.loader), unfetched=threads)
        is_healthy = False
        try:
            finished = in_threads(
                lambda fetch: plan.finish(fetch(), destination),
                pool.run(jobs),
                threads,
                threads + 1,
                plan.loader.timeout,
                plan.index.name_of,
            )
            with closing(_flattened(finished)) as outputs:
                for output in outputs:
                    is_healthy = not isinstance(output, Failed)
                    yield output
        except (Exception, KeyboardInterrupt):
            is_healthy = False
            raise
        finally:
            if is_healthy and digest and pool.owner == os.getpid():
                self._keep(pool, digest)
            else:
                pool.close()

    def _keep(self, pool: Pool, digest: bytes) -> None:
        self.close()
        _idle[self] = pool, digest
        for executor in list(_idle)[:-_MOST_IDLE_POOLS]:
            executor.close()


def _flattened(results: Generator[list[Output], None, None]) -> Generator[Output, None, None]:
    owner = os.getpid()
    with closing(results):
        for outputs in results:
            yield from outputs
            if os.getpid() != owner:
                raise SpecError(
                    "this pass began before the process was forked, and its workers are the "
                    "parent's. Begin a new pass over the pipeline."
                )


def _is_self_contained(stage: Stage) -> bool:
    """The traits are worked out anew, since an argument may have been changed in place."""
    return all(it.pure or it.self_contained for it in map(Stage.current_traits, stage.walk()))


def _digest_of_stages(plan: Plan) -> bytes | None:
    """Tells whether workers' copies are out of date. None if that cannot be known."""
    if plan.loader.persistent_workers:
        return b"whatever changes"
    if plan.index.table is None:  # A dataset object may change in ways that nothing shows.
        return None
    stages = [op.stage for op in innermost(plan.ops) if isinstance(op, Apply)]
    stages.append(plan.collate.stage)
    # So may the global variables that a stage reads. Only a fork would inherit their new values.
    if start_method(plan.loader) == "fork" and not all(map(_is_self_contained, stages)):
        return None
    digest = hashlib.blake2b()
    with suppress(Exception):
        pickle.dump(stages, SimpleNamespace(write=digest.update), 5)
        return digest.digest()
    return None
