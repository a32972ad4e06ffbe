"""On a machine with no machine code yet, let a second process compile the usual kernels."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache

before_compiling: ContextVar[Callable[[], None]] = ContextVar("compiling", default=lambda: None)


@contextmanager
def aside(module: str) -> Iterator[None]:
    """Run a module from the first time that this block has to compile, until the block ends.

    The two processes meet only in the files of machine code, so its failure changes nothing.
    """

    @cache
    def start() -> None:
        if getattr(sys, "frozen", False):  # Its executable is the user's own program.
            return
        with suppress(OSError):
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
            stack.enter_context(child)
            stack.callback(child.kill)

    with ExitStack() as stack:
        stack.callback(before_compiling.reset, before_compiling.set(start))
        yield
