"""Files in memory that unrelated processes of one user find by name, with nothing set up.

The name is part of each file's own, which Linux shows under /proc to that user alone. So there is
no server and no owner: any holder may die, and the kernel frees the files with the last one.
"""

import errno
import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from batchwright.pipelines.system.shared_memory import HAS_MEMORY_FILES, SharedFile

CAN_MEET = HAS_MEMORY_FILES and sys.platform == "linux"

_PATIENCE_SECONDS = 10


def meet(name: bytes, parts: Sequence[str]) -> dict[str, SharedFile]:
    """A file for each part: those that a process holds under this name, or else new ones."""
    stem = f"batchwright-{os.geteuid()}-{name.hex()}"
    with _one_at_a_time(stem):
        for links in _held(f"/memfd:{stem}-"):
            with suppress(OSError, KeyError):  # It has just ended, or holds only some of them.
                return {part: _opened(*links[part]) for part in parts}
        instance = os.urandom(8).hex()
        return {part: SharedFile(name=f"{stem}-{instance}-{part}") for part in parts}


def _held(prefix: str) -> Iterator[dict[str, tuple[str, str]]]:
    """For each process and instance, where each part is open and what that link says."""
    for process in filter(str.isdecimal, os.listdir("/proc")):
        instances: defaultdict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
        folder = f"/proc/{process}/fd"
        with suppress(OSError):
            for number in os.listdir(folder) if os.stat(folder).st_uid == os.geteuid() else ():
                with suppress(OSError):
                    if (target := os.readlink(link := f"{folder}/{number}")).startswith(prefix):
                        instance, _, part = target[len(prefix) :].split(" ")[0].partition("-")
                        instances[instance][part] = link, target
        yield from instances.values()


def _opened(link: str, target: str) -> SharedFile:
    file = SharedFile(link)  # By now the number may stand for another file.
    if os.readlink(file.path) != target or os.fstat(file.descriptor).st_uid != os.geteuid():
        raise OSError("not the file that was listed")
    return file


@contextmanager
def _one_at_a_time(name: str) -> Iterator[None]:
    """Ranks that start together would each find nothing. Without this lock, they only share less.

    It is an abstract socket's name, which goes with its process. Nobody listens or connects.
    """
    with socket.socket(socket.AF_UNIX) as lock:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                lock.bind(f"\0{name}")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    break
                time.sleep(0.002)
        yield
