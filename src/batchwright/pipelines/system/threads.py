"""Threads that last for one pass, and jobs run on them with their results in order."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from batchwright.data import activity
from batchwright.errors import DataError
from batchwright.pipelines.system.torch_modes import threads_have_default_modes

_JOIN_SECONDS = 2
# A thread that is inside torch when the interpreter shuts down aborts the process.
_JOIN_AT_EXIT_SECONDS = 30

type Outcome[Result] = Callable[[float | None], Result]
"""Waits at most so many seconds for a call, and gives its result or raises its error."""


class TooSlow(Exception):
    """Unlike a `TimeoutError`, it cannot have come from the call itself."""


class Threads:
    """Up to `count` threads, each started when a call first needs it.

    It is no `ThreadPoolExecutor`, whose threads keep the interpreter from exiting if a stage hangs,
    and whose futures take a tenth of a small step's time.
    """

    def __init__(self, count: int) -> None:
        self._count, self._owner, self._is_open = count, os.getpid(), True
        self._waiting: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]] | None] = (
            SimpleQueue()
        )
        self._threads: list[threading.Thread] = []

    def submit[Result](self, call: Callable[[], Result]) -> Outcome[Result]:
        if not threads_have_default_modes():
            return lambda _: call()
        done: SimpleQueue[tuple[Result, BaseException | None]] = SimpleQueue()
        self._waiting.put((call, done))
        if len(self._threads) < self._count:
            thread = threading.Thread(target=self._serve, name="batchwright", daemon=True)
            self._threads.append(thread)
            thread.start()

        def outcome(timeout: float | None) -> Result:
            if os.getpid() != self._owner:  # A fork has none of the threads.
                return call()
            try:
                result, error = done.get(timeout=timeout)
            except Empty:
                raise TooSlow from None
            if error:
                raise error
            return result

        return outcome

    def close(self) -> None:
        """Drop the calls that have not begun, and wait a little for the others."""
        self._is_open = False
        for _ in self._threads:
            self._waiting.put(None)
        is_exiting = not threading.main_thread().is_alive()
        for thread in self._threads:
            if thread is not threading.current_thread() and thread.is_alive():
                thread.join(_JOIN_AT_EXIT_SECONDS if is_exiting else _JOIN_SECONDS)

    def _serve(self) -> None:
        while (task := self._waiting.get()) and self._is_open:
            call, done = task
            try:
                done.put((call(), None))
            except BaseException as error:
                done.put((None, error))
            del task, call, done  # An idle thread must not keep a batch from being recycled.


def in_threads[Job, Result](
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    count: int,
    in_flight: int,
    timeout: float | None,
    name_of: Callable[[int], str],
) -> Generator[Result, None, None]:
    """`name_of` names a dataset's row, for the error if a job takes longer than `timeout`."""
    pending: deque[tuple[Outcome[Result], memoryview]] = deque()

    def recorded(job: Job, slot: memoryview) -> Result:
        with activity.recorded_in(slot):
            return function(job)

    def oldest() -> Result:
        outcome, slot = pending.popleft()
        try:
            return outcome(timeout)
        except TooSlow:
            raise timed_out(timeout, activity.read(slot, name_of)) from None

    with closing(Threads(count)) as threads:
        for job in jobs:
            slot = memoryview(bytearray(activity.SIZE))
            pending.append((threads.submit(partial(recorded, job, slot)), slot))
            if len(pending) >= in_flight:
                yield oldest()
        while pending:
            yield oldest()


def timed_out(timeout: float | None, whereabouts: str) -> DataError:
    return DataError(
        f"no batch came within {timeout:g} s: a worker is stuck{whereabouts}. Fix that, or raise "
        "`loader.timeout`."
    )
