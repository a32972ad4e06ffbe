"""A digest of all that goes into a function's machine code.

Numba's own cache watches one source file. It misses an edit to a constant or a function elsewhere.
"""

import dis
import hashlib
import inspect
import re
import weakref
from collections.abc import Iterator
from enum import EnumType
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

_digests: "weakref.WeakKeyDictionary[Dispatcher, bytes]" = weakref.WeakKeyDictionary()


def digest_of(compiled: Any) -> bytes:
    """Covers a Numba function's options and code, and the constants and functions that it reads."""
    if compiled not in _digests:
        function = compiled.py_func
        _digests[compiled] = _instructions(function.__code__)  # In case it calls itself.
        attributes = sorted(set(_names(function.__code__, "LOAD_ATTR", "LOAD_METHOD")))
        read = (
            *globals_read_by(function).values(),
            *(cell.cell_contents for cell in function.__closure__ or ()),
            function.__defaults__,
            *sorted(compiled.targetoptions.items()),
        )
        _digests[compiled] = hashlib.sha256(_digests[compiled] + _frozen(read, attributes)).digest()
    return _digests[compiled]


def globals_read_by(function: Any) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in _names(function.__code__, "LOAD_GLOBAL") if name in scope}


def is_built_into_numba(module: str) -> bool:
    return bool(re.match(r"(numpy|numba|math|random)\b", module))


def is_plain_function(value: Any) -> bool:
    """Whether Numba would need to be told to compile it. `_defn` is what writes an intrinsic."""
    return (
        isinstance(value, FunctionType)
        and not hasattr(value, "_defn")
        and not is_built_into_numba(str(value.__module__))
    )


def _names(code: CodeType, *kinds: str) -> Iterator[str]:
    return (name for kind, name in _operands(code) if kind in kinds)


@cache
def _operands(code: CodeType) -> list[tuple[str, str]]:
    own = [(it.opname, it.argval) for it in dis.get_instructions(code) if it.opcode in dis.hasname]
    inner = (_operands(it) for it in code.co_consts if isinstance(it, CodeType))
    return sum(inner, own)


def _instructions(code: CodeType) -> bytes:
    constants = [_instructions(it) if isinstance(it, CodeType) else it for it in code.co_consts]
    return repr((code.co_name, code.co_code, code.co_names, code.co_argcount, constants)).encode()


def _frozen(value: Any, attributes: list[str], within: tuple[Any, ...] = ()) -> bytes:
    """What Numba would freeze into the machine code."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape}".encode() + value.tobytes()
    if isinstance(value, tuple):
        return repr([_frozen(part, attributes, within) for part in value]).encode()
    if isinstance(value, ModuleType):
        if value in within or is_built_into_numba(value.__name__):
            return value.__name__.encode()
        return _frozen(tuple(map(vars(value).get, attributes)), attributes, (*within, value))
    if isinstance(value, EnumType):
        return repr(list(value)).encode()
    if isinstance(value, Dispatcher):
        return digest_of(value)
    if writer := getattr(value, "_defn", None):
        return str(value.__name__).encode() + _source_of(inspect.getmodule(writer), writer)
    return str(getattr(value, "__qualname__", None) or repr(value)).encode()


@cache
def _source_of(module: Any, function: Any) -> bytes:
    """An intrinsic's instructions may come from anywhere in its module, if that is a file."""
    try:
        return hashlib.sha256(inspect.getsource(module).encode()).digest()
    except (OSError, TypeError):
        return _instructions(function.__code__)
