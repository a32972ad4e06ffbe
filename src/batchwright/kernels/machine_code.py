"""Machine code on disk. Whatever happens to the files, the worst result is compiling again.

A file's name is a digest of all that its code depends on, the CPU included, and a file appears
whole or not at all. Numba's own cache numbers its files in an index, and two machines that write
that at once can leave one with the other's code.
"""

import hashlib
import pickle
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite.binding import address_of_symbol
from numba.core import config
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from batchwright.kernels.digest import digest_of

_TOOLS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class MachineCode(FunctionCache):  # type: ignore[misc]
    """Stands in for the cache of a Numba function, in the folder that Numba chose for it."""

    def __init__(self, compiled: Any) -> None:
        super().__init__(compiled.py_func)
        self._compiled = compiled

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
            try:
                unfinished.write_bytes(hashlib.sha256(contents).digest() + contents)
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)

    def _path(self, signature: Any) -> Path:
        cpu = self._compiled.targetctx.codegen().magic_tuple()
        settings = config.BOUNDSCHECK, config.OPT
        facts = repr((digest_of(self._compiled), signature, cpu, settings, _TOOLS))
        name = hashlib.sha256(facts.encode()).hexdigest()[:32]
        return Path(self.cache_path, f"{self._compiled.__name__}-{name}.code")


def _symbols_needed_by(library: Any) -> list[str]:
    module = library._final_module
    named = (*module.functions, *module.global_variables)
    return [it.name for it in named if it.is_declaration and not it.name.startswith("llvm.")]
