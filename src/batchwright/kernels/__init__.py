"""Compiled loops. Importing this package imports Numba, so callers do that at first use."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numba
from numba.core.compiler_lock import global_compiler_lock as _compiling
from numba.types import unliteral

from batchwright.kernels.linking import for_callers_only
from batchwright.kernels.machine_code import MachineCode

# A child that is forked while another thread loads a kernel would wait for that thread for ever.
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a long loop, which releases the GIL."""
    return _compile(function, nogil=True)


def quick_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop of microseconds, which keeps the GIL: winning it back would take longer."""
    return _compile(function, nogil=False)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels and other helpers call."""
    compiled = for_callers_only(function)
    # Numba would compile it again for each constant that it is given.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: typed([*map(unliteral, args)], kws)
    return cast(Function, compiled)


def _compile[Function: Callable[..., Any]](function: Function, nogil: bool) -> Function:
    compiled = numba.njit(function, nogil=nogil, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        compiled._cache = MachineCode(compiled)
        compiled.compile = partial(compiled._cache.load_or_compile, compiled.compile)
    return cast(Function, compiled)
