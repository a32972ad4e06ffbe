"""Threads for reads that may wait minutes for a busy server, yet must not hold up Ctrl-C."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

_POLL_SECONDS = 0.1


class _ThreadState(threading.local):
    given_up: tuple[threading.Event, ...] = ()
    """One event for this thread's pool, and one for each pool that waits for that."""


_current = _ThreadState()


@contextmanager
def reading_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """If the block raises, queued work is dropped and each `pause` ends. If not, work goes on."""
    events = (*_current.given_up, threading.Event())
    pool = ThreadPoolExecutor(
        threads, "batchwright-read", lambda: setattr(_current, "given_up", events)
    )
    try:
        yield pool
    except BaseException:
        events[-1].set()
        pool.shutdown(cancel_futures=True)
        raise
    pool.shutdown(wait=False)


def pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        if any(event.is_set() for event in _current.given_up):
            raise CancelledError
        time.sleep(min(left, _POLL_SECONDS))
