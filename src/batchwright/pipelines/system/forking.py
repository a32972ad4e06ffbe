"""Fork workers from a process that has other threads, and make sure that each comes alive.

A child hangs inside `fork` if it needs a lock that another thread, such as gloo's after a
collective, held at that moment.
"""

import gc
import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from multiprocessing.context import BaseContext, ForkContext
from typing import Any

from batchwright.errors import DataError
from batchwright.pipelines.system.lifetime import die_with_parent, ending_of

_PATIENCE_SECONDS = (1, 4, 30)


def worker_context(method: str | BaseContext | None) -> Any:
    """The context of a start method, with a safer fork."""
    context = method if isinstance(method, BaseContext) else multiprocessing.get_context(method)
    return _Context() if type(context) is ForkContext else context


@contextmanager
def signals_deferred() -> Iterator[dict[int, Any]]:
    """Handle signals afterwards: Python drops what a handler raises in a fork hook or `__del__`."""
    is_main = threading.current_thread() is threading.main_thread()
    found = {number: signal.getsignal(number) for number in signal.valid_signals() if is_main}
    handlers: dict[int, Any] = {number: it for number, it in found.items() if callable(it)}
    received: list[tuple[int, Any]] = []
    try:
        for number in handlers:
            signal.signal(number, lambda *arguments: received.append(arguments))
        yield handlers
    finally:
        _install(handlers)
        for number, frame in received:
            handlers[number](number, frame)


def _install(handlers: dict[int, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)


class _Process:
    """Stands for the first forked process that answers. No other runs its target."""

    def __init__(self, target: Callable[..., Any], args: Any = (), daemon: bool = False) -> None:
        self._call: Any = (target, args)
        self._process, self.daemon = ForkContext.Process(), daemon

    def __getattr__(self, name: str) -> Any:
        return getattr(self._process, name)

    def start(self) -> None:
        for seconds in _PATIENCE_SECONDS:
            try:
                with signals_deferred() as handlers:
                    if self._fork(seconds, handlers):
                        self._call = None
                        return
            except BaseException:  # Such as Ctrl-C. The caller takes the process for unstarted.
                started, self._process = self._process, ForkContext.Process()
                stop(started)
                raise
        raise DataError(
            "worker processes hang as soon as they are forked. Set the multiprocessing_context "
            "to spawn, or run without workers."
        )

    def _fork(self, patience: float, handlers: dict[int, Any]) -> bool:
        ours, theirs = multiprocessing.Pipe()
        with ours, theirs:
            arguments = (ours, theirs, handlers, *self._call)
            process = ForkContext.Process(target=_run, args=arguments, daemon=self.daemon)
            process.start()
            if not ours.poll(patience):
                stop(process)
                return False
            ours.send(ours.recv())
            self._process = process
            return True


def _run(
    parents: Connection, own: Connection, handlers: dict[int, Any], target: Any, args: Any
) -> None:
    gc.freeze()  # The parent's garbage may hold CUDA memory or threads, which are not ours.
    parents.close()
    with own:
        own.send(None)
        own.recv()
    _install(handlers)
    die_with_parent()
    target(*args)


def stop(*processes: Any) -> None:
    """Kill processes that hold nothing that needs a graceful end."""
    started = [process for process in processes if process.pid is not None]
    for process in started:
        if not ending_of(process):  # Otherwise its id may be another process's by now.
            process.kill()
    for process in started:
        while not ending_of(process):
            process.join()
        process.close()


class _Context(ForkContext):
    Process = _Process  # type: ignore[assignment]
