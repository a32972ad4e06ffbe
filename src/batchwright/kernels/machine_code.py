"""Machine code on disk. Whatever happens to the files, the worst result is compiling again.

A file's name is a digest of all that its code depends on, the CPU included, and a file appears
whole or not at all. Numba's own cache numbers its files in an index, and two machines that write
that at once can leave one with the other's code.
"""

import fcntl
import gc
import hashlib
import logging
import os
import pickle
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite.binding import address_of_symbol
from numba.core import config
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from batchwright.kernels.digest import digest_of
from batchwright.precompiling import before_compiling

_TOOLS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.02

_log = logging.getLogger("batchwright")


class MachineCode(FunctionCache):  # type: ignore[misc]
    """Stands in for the cache of a Numba function, in the folder that Numba chose for it."""

    def __init__(self, compiled: Any) -> None:
        super().__init__(compiled.py_func)
        self._compiled = compiled

    def load_or_compile(self, compile: Callable[[Any], Any], signature: Any) -> Any:
        """Of the processes that need the same code, one compiles it and the others wait."""
        with global_compiler_lock:
            if os.path.exists(path := self._path(signature)):
                return compile(signature)
            _say_why_it_takes_long()
            before_compiling.get()()
            with _first_or_after(path.with_suffix(".lock")), _collector_paused():
                return compile(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = self._path(signature).read_bytes()
        except OSError:
            return None
        checksum, contents = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(contents).digest() != checksum:
            return None
        rtsys.initialize(context)
        try:
            symbols, code = pickle.loads(contents)
        except (ImportError, AttributeError):  # It names a module that only its writer had.
            return None
        if not all(map(address_of_symbol, symbols)):
            # This imports all that compiling needs, SciPy too, which takes a third of a second.
            context.refresh()
        return self._impl.rebuild(context, code)

    def save_overload(self, signature: Any, result: Any) -> None:
        if not self._impl.check_cachable(result):
            return
        contents = dumps((_symbols_needed_by(result.library), self._impl.reduce(result)))
        path = self._path(signature)
        unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            unfinished.write_bytes(hashlib.sha256(contents).digest() + contents)
            unfinished.replace(path)
        _remove(unfinished)

    def _path(self, signature: Any) -> Path:
        cpu = self._compiled.targetctx.codegen().magic_tuple()
        settings = config.BOUNDSCHECK, config.OPT
        facts = repr((digest_of(self._compiled), signature, cpu, settings, _TOOLS))
        name = hashlib.sha256(facts.encode()).hexdigest()[:32]
        return Path(self.cache_path, f"{self._compiled.__name__}-{name}.code")


@cache
def _say_why_it_takes_long() -> None:
    _log.warning("compiling for this CPU, which takes some seconds. Later runs load the result.")


@contextmanager
def _first_or_after(path: Path) -> Iterator[None]:
    """Hold a lock, or else wait until its holder has finished, died or taken too long."""
    with ExitStack() as stack:
        with suppress(OSError):  # The disk is full, or has no locks.
            file = stack.enter_context(path.open("a+b"))
            if _locks(file, fcntl.LOCK_EX):
                stack.callback(_remove, path)
            else:  # All who wait go on together, so that a failure does not make a queue of them.
                deadline = time.monotonic() + _PATIENCE_SECONDS
                while not _locks(file, fcntl.LOCK_SH) and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
        yield


def _locks(file: Any, kind: int) -> bool:
    try:
        fcntl.lockf(file, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes so many objects that Python would search all of torch's several times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _symbols_needed_by(library: Any) -> list[str]:
    module = library._final_module
    named = (*module.functions, *module.global_variables)
    return [it.name for it in named if it.is_declaration and not it.name.startswith("llvm.")]
