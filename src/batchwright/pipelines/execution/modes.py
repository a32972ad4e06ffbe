"""Choose how the steps ahead should run: inline, in threads or in processes."""

import multiprocessing
import sys
from collections.abc import Generator, Iterator
from typing import Literal, NamedTuple

import numpy as np

from batchwright.pipelines.execution.read_ahead import reading_ahead
from batchwright.pipelines.planning.plan import Plan
from batchwright.pipelines.sampling.order import Job, Schedule
from batchwright.pipelines.system.machine import worker_count
from batchwright.storage.remote import CONCURRENT_READS

Mode = Literal["inline", "threads", "processes"]

_WORTH_PROCESSES_SECONDS = 0.1  # Of Python in an epoch; starting workers takes about half that.
_WORTH_THREADS_BYTES = 4 << 20  # In a step; less is done sooner than it is handed over.
_WORTH_THREADS_SECONDS = 0.0005
_WORTH_A_SPARE_THREAD_BYTES = 32 << 20  # In a pass; less is done before the thread has paid off.
_JOB_SECONDS = 0.025
_JOB_SAMPLES = 1 << 15
# Inline jobs are rendered a step at a time, so most of their bytes never exist at once.
# As floats, 64 MB is what `Sliced` takes in one go; a larger job would cost it an extra pass.
_JOB_BYTES: dict[Mode, int] = {"inline": 64 << 20, "threads": 64 << 20, "processes": 16 << 20}
# Warm episodes are not sliced, and drawing them costs much for each job and little for each step.
_WARM_EPISODE_JOBS = 4
_CALLERS_THREAD: tuple[Mode, str] = ("inline", "another loader decides how it runs")


class ExecutionChoice(NamedTuple):
    mode: Mode
    reason: str
    steps_per_job: int


class JobQueue:
    """Steps that are left to run, cut into jobs. The best mode changes as the cache fills."""

    def __init__(
        self, plan: Plan, schedule: Schedule, steps: range, inline_only: bool = False
    ) -> None:
        self._plan, self._schedule = plan, schedule
        self._samples_per_step = max(schedule.items_per_step * plan.costs.samples_per_item, 1)
        self._witnesses = None
        cached = plan.cached
        if cached and steps and not cached.is_complete:
            count = min(len(steps), max(int(1024 / self._samples_per_step), 2))
            spread = np.linspace(steps[0], steps[-1], count).astype(np.int64)
            self._witnesses = plan.rows_of(schedule.job(spread.tolist()))
        self._inline_only = inline_only
        self.steps, self.choice = steps, self._choose()

    @property
    def has_spare_core(self) -> bool:
        """Whether a second thread should render some of the steps that run inline."""
        size = self._plan.costs.bytes_out * self._samples_per_step * len(self.steps)
        is_long = self.choice.mode == "inline" and size > _WORTH_A_SPARE_THREAD_BYTES
        return is_long and worker_count(self._plan.loader) > 1

    def jobs(self) -> Generator[Job, None, None]:
        """Give jobs until another mode would be better."""
        return reading_ahead(self._plan, self._schedule, self.steps, self._cut())

    def _cut(self) -> Iterator[Job]:
        mode = self.choice.mode
        while self.steps and self.choice.mode == mode:
            count = self.choice.steps_per_job
            taken, self.steps = self.steps[:count], self.steps[count:]
            yield self._schedule.job(taken)
            self.choice = self._choose()

    def _choose(self) -> ExecutionChoice:
        costs, cached = self._plan.costs, self._plan.cached
        misses = 0.0
        if cached and self._witnesses is not None:
            misses = cached.missing_share(self._witnesses)
        seconds = costs.python_seconds + misses * costs.fill_seconds
        mode, reason = _CALLERS_THREAD if self._inline_only else self._mode(misses)
        samples: float = min(_JOB_BYTES[mode] / max(costs.bytes_out, 1), _JOB_SAMPLES)
        if mode == "inline" and costs.is_deferred and self._plan.source.is_episodic and not misses:
            samples *= _WARM_EPISODE_JOBS
        if seconds or costs.free_seconds:
            samples = min(samples, _JOB_SECONDS / (seconds + costs.free_seconds))
        if seconds and self._plan.index.is_remote:  # Reads wait side by side.
            samples = max(samples, 2 * CONCURRENT_READS)
        steps = int(samples / self._samples_per_step)
        if mode != "inline":  # Leave a job for every worker.
            steps = min(steps, len(self._schedule) // (2 * worker_count(self._plan.loader)))
        if self._plan.loader.timeout or (mode == "inline" and costs.python_seconds):
            steps = 1
        return ExecutionChoice(mode, reason, max(steps, 1))

    def _mode(self, misses: float) -> tuple[Mode, str]:
        costs, loader, cached = self._plan.costs, self._plan.loader, self._plan.cached
        is_automatic = loader.workers == "auto"
        if loader.workers == 0:
            return "inline", "loader.workers is 0"
        samples = self._samples_per_step * len(self._schedule)
        to_fill = misses * samples
        if cached and to_fill > len(self._plan.index) and cached.has_room:
            to_fill = misses * len(self._plan.index)
        python = costs.python_seconds * samples + costs.fill_seconds * to_fill
        if not (multiprocessing.current_process().daemon or self._plan.is_on_device):
            if loader.multiprocessing_context:
                return "processes", "loader.multiprocessing_context asks for them"
            if loader.timeout and (python or costs.free_seconds):
                return "processes", "only a process can be stopped at loader.timeout"
            if not is_automatic and costs.python_seconds:
                return "processes", "some stages hold the GIL"
            # Elsewhere a child imports the main module again, which a user must opt in to.
            if python > _WORTH_PROCESSES_SECONDS and (sys.platform == "linux" or not is_automatic):
                held_by = "some stages hold" if costs.python_seconds else "decoding files holds"
                return "processes", f"{held_by} the GIL"
        if self._plan.is_on_device:
            return "inline", "the samples are on a device that workers cannot use"
        is_full = cached is not None and cached.is_complete
        if costs.needs_own_process or (costs.fills_in_own_process and not is_full):
            return "inline", "threads would share the global generators, and the epoch is short"
        is_light = (
            (costs.bytes_in + costs.bytes_out) * self._samples_per_step < _WORTH_THREADS_BYTES
            and costs.free_seconds * self._samples_per_step < _WORTH_THREADS_SECONDS
        )
        if is_automatic and is_light and not (loader.timeout or loader.device or loader.pin_memory):
            return "inline", "a step takes less time than handing it to a thread"
        return "threads", "the work that is left releases the GIL"
