"""Let a parent know that its worker has died, and let a worker die with its parent."""

import fcntl
import multiprocessing
import os
import signal
import threading
from functools import cache
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

_PARENT_POLL_SECONDS = 0.5
_UNKNOWN = 256  # No process exits with it.


def ending_of(process: Any) -> str | None:
    """Give a phrase such as "was killed by SIGKILL", or None while the process lives."""
    if process.exitcode is None and (wait([process.sentinel], 0) or not _exists(process.pid)):
        process.join()
        if process.exitcode is None:
            # SIGCHLD is ignored, or its handler took the status. multiprocessing would count the
            # process as running, and keep its descriptors, for ever.
            process._popen.returncode = _UNKNOWN
    if (code := process.exitcode) is None:
        return None
    if code < 0:
        return f"was killed by {next((it.name for it in signal.Signals if it == -code), -code)}"
    return "died" if code == _UNKNOWN else f"exited with code {code}"


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def die_with_parent() -> None:
    """Call this in a process that multiprocessing has started."""
    _watch(multiprocessing.parent_process())


@cache
def _watch(parent: BaseProcess) -> None:
    if hasattr(fcntl, "F_SETSIG"):
        # Linux kills this process when the parent's end of the pipe closes, whoever holds the GIL.
        # PR_SET_PDEATHSIG would also kill it when just the thread that started it ends.
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=_exit_after, args=(parent, os.getppid()), daemon=True).start()


def _exit_after(parent: BaseProcess, parent_id: int) -> None:
    # The pipe stays open for as long as any process that the parent forked later lives.
    while parent.is_alive() and os.getppid() == parent_id:
        parent.join(_PARENT_POLL_SECONDS)
    os._exit(1)
