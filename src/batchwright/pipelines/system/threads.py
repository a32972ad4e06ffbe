"""Run jobs on threads that last for one pass, and give their results in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from batchwright.data import activity
from batchwright.errors import DataError
from batchwright.pipelines.system.torch_modes import threads_have_default_modes

_JOIN_SECONDS = 2
# A thread that is inside torch when the interpreter shuts down aborts the process.
_JOIN_AT_EXIT_SECONDS = 30


def in_threads[Job, Result](
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    threads: int,
    in_flight: int,
    timeout: float | None,
    name_of: Callable[[int], str] = "sample {}".format,
) -> Generator[Result, None, None]:
    # Not ThreadPoolExecutor: its threads would keep the interpreter from exiting if a stage hung.
    waiting: SimpleQueue[tuple[Future[Result], Job, memoryview] | None] = SimpleQueue()
    pending: deque[tuple[Future[Result], memoryview]] = deque()
    pool: list[threading.Thread] = []

    def oldest() -> Result:
        future, slot = pending[0]
        try:
            future.exception(timeout)
        except TimeoutError:
            raise timed_out(timeout, activity.read(slot, name_of)) from None
        return pending.popleft()[0].result()

    try:
        for job in jobs:
            if not threads_have_default_modes():
                while pending:
                    yield oldest()
                yield function(job)
                continue
            pending.append((Future(), memoryview(bytearray(activity.SIZE))))
            waiting.put((pending[-1][0], job, pending[-1][1]))
            if len(pool) < threads:
                pool.append(
                    threading.Thread(
                        target=_serve, args=(function, waiting), name="batchwright", daemon=True
                    )
                )
                pool[-1].start()
            if len(pending) >= in_flight:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        for future, _ in pending:
            future.cancel()
        for _ in pool:
            waiting.put(None)
        is_exiting = not threading.main_thread().is_alive()
        for thread in pool:
            if thread is not threading.current_thread() and thread.is_alive():
                thread.join(_JOIN_AT_EXIT_SECONDS if is_exiting else _JOIN_SECONDS)


def _serve(function: Callable[[Any], Any], waiting: SimpleQueue[Any]) -> None:
    while task := waiting.get():
        future, job, slot = task
        if future.set_running_or_notify_cancel():
            try:
                with activity.recorded_in(slot):
                    future.set_result(function(job))
            except BaseException as error:
                future.set_exception(error)
        del task, future, job  # An idle thread must not keep a batch from being recycled.


def timed_out(timeout: float | None, whereabouts: str) -> DataError:
    return DataError(
        f"no batch came within {timeout:g} s: a worker is stuck{whereabouts}. Fix that, or raise "
        "`loader.timeout`."
    )
