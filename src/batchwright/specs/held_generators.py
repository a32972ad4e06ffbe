"""Find the random generators that a user's object holds, whichever library made them."""

import gc
import hashlib
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

_MOST_OBJECTS = 20_000
_LONG = 32
"""A longer list or dict is taken for data, unless that many of its entries show a generator."""
_CACHED_FUNCTION = type(cache(len))
_PLAIN = (str, bytes, int, float, type(None), np.ndarray, np.generic)
_LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
)


class _Kind(NamedTuple):
    get_state: Callable[[Any], Any]
    set_state: Callable[[Any, Any], Any]
    seed: Callable[[Any, int], Any]


class HeldGenerators:
    """The generators that can be reached from an object, apart from the global ones.

    Those that are in one state, in objects of one type, get one seed: that is how people keep a
    transform of images in step with its twin for masks.
    """

    def __init__(self, holder: object) -> None:
        import torch

        shared = (random.random.__self__, np.random.rand.__self__, torch.default_generator)  # type: ignore[attr-defined]
        self._found: list[tuple[Any, _Kind, Any, int]] = []
        twins: dict[Any, int] = {}
        for generator, kind, owner in _search(holder, type(holder), {id(it): it for it in shared}):
            state = kind.get_state(generator)
            number = twins.setdefault((owner, _hashable(state)), len(twins))
            self._found.append((generator, kind, state, number))

    def seed(self, key: int) -> None:
        for generator, kind, _, number in self._found:
            digest = hashlib.blake2b(b"%d/%d" % (key, number), digest_size=32).digest()
            kind.seed(generator, int.from_bytes(digest))

    def restore(self) -> None:
        for generator, kind, state, _ in self._found:
            kind.set_state(generator, state)


def _hashable(state: Any) -> Any:
    if isinstance(state, dict):
        return tuple(map(_hashable, state.values()))
    return np.asarray(state).tobytes() if hasattr(state, "dtype") else state


def _seed_bits(bits: Any, seed: int) -> None:
    if bits.state["bit_generator"] == "PCG64":  # The usual one, and slow to make anew.
        state = {"state": seed >> 128, "inc": seed % 2**128 | 1}
        bits.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
    else:
        bits.state = type(bits)(seed).state


@cache
def _kinds() -> dict[type, _Kind]:
    import torch

    return {
        random.Random: _Kind(random.Random.getstate, random.Random.setstate, random.Random.seed),
        np.random.BitGenerator: _Kind(
            lambda it: it.state, lambda it, state: setattr(it, "state", state), _seed_bits
        ),
        np.random.RandomState: _Kind(
            lambda it: it.get_state(legacy=False),
            np.random.RandomState.set_state,
            lambda it, seed: it.seed(np.frombuffer(seed.to_bytes(32), "<u4")),
        ),
        torch.Generator: _Kind(
            lambda it: it.get_state(),
            lambda it, state: it.set_state(state),
            lambda it, seed: it.manual_seed(seed % 2**64),
        ),
    }


def _kind_of(value: Any) -> _Kind | None:
    return next((kind for base, kind in _kinds().items() if base in type(value).__mro__), None)


def _search(holder: object, owner: type, seen: dict[int, Any]) -> list[tuple[Any, _Kind, type]]:
    """Breadth first, so that nothing far away changes the order of the near generators."""
    found, long_lists = [], []
    queue, most = deque([(holder, owner)]), len(seen) + _MOST_OBJECTS
    while queue and len(seen) < most:
        value, owner = queue.popleft()
        if type(value) is np.random.Generator:
            value = value.bit_generator
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if kind := _kind_of(value):
            found.append((value, kind, owner))
            continue
        if type(value) not in (list, tuple, dict):
            owner = type(value)
        queue += ((it, owner) for it in _parts(value) if not issubclass(type(it), _PLAIN))
        if len(entries := _entries(value)) > _LONG and _is_part(next(iter(entries))):
            long_lists.append((list(entries), owner))
    for entries, owner in long_lists:
        spread = entries[:: -(len(entries) // _LONG)]
        if some := [it for entry in (entries[0], *spread) for it in _search(entry, owner, seen)]:
            found += some + [it for entry in entries for it in _search(entry, owner, seen)]
    return found


def _entries(value: Any) -> Any:
    if issubclass(type(value), dict):
        return dict.values(value)
    return value if issubclass(type(value), list | tuple) else ()


def _parts(value: Any) -> Iterable[Any]:
    kind: Any = type(value)
    if issubclass(kind, type):
        return _class_attributes(value) if _is_users(value) else _library_attributes(value)
    if kind is FunctionType:
        return _used_by(value)
    if kind in (MethodType, BuiltinMethodType):
        return getattr(value, "__self__", None), getattr(value, "__func__", None)
    if issubclass(kind, ModuleType):
        return ()
    parts: list[Any] = []
    if issubclass(kind, list | tuple | dict):
        entries = _entries(value)
        if len(entries) <= _LONG or (issubclass(kind, dict) and not _is_part(next(iter(entries)))):
            parts += islice(entries, _LONG)
        if kind in (list, tuple, dict):
            return parts
    elif issubclass(kind, partial):
        parts += value.func, value.args, value.keywords
    elif kind is _CACHED_FUNCTION:
        parts += gc.get_referents(value)[:_LONG]  # Nothing else shows the results that it keeps.
    with suppress(AttributeError):
        parts += object.__getattribute__(value, "__dict__").values()
    parts += (getattr(value, name, None) for name in getattr(kind, "__slots__", ()))
    return *parts, kind


def _is_part(value: Any) -> bool:
    is_dataset = hasattr(value, "__getitem__") and hasattr(value, "__dict__")
    is_generator = isinstance(value, np.random.Generator) or _kind_of(value) is not None
    return callable(value) or is_generator or (is_dataset and not hasattr(value, "dtype"))


def _class_attributes(kind: type) -> list[Any]:
    own = (getattr(it, "__func__", getattr(it, "fget", it)) for it in vars(kind).values())
    return [*own, *kind.__bases__]


@cache
def _library_attributes(kind: Any) -> list[Any]:
    """A library's class may keep a generator for all its instances, as MONAI's do."""
    values = (it for base in kind.__mro__ for it in vars(base).values())
    return [it for it in values if type(it) is np.random.Generator or _kind_of(it)]


def _used_by(function: FunctionType) -> list[Any]:
    """What it closes over and, in a user's code, the global variables that it names."""
    parts = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is not set yet.
            parts.append(cell.cell_contents)
    if _is_users(function):
        names = _names_in(function.__code__)
        named = [function.__globals__.get(name) for name in names]
        modules = [it for it in named if type(it) is ModuleType and _is_users(it)]
        parts += *named, *(vars(module).get(name) for module in modules for name in names)
    return parts


@cache
def _names_in(code: CodeType) -> tuple[str, ...]:
    inner = (name for it in code.co_consts if isinstance(it, CodeType) for name in _names_in(it))
    return *code.co_names, *inner


def _is_users(value: Callable[..., Any] | ModuleType) -> bool:
    """Whether it is defined outside the installed libraries, whose code is too much to follow."""
    return _is_users_module(value.__name__ if type(value) is ModuleType else value.__module__)


@cache
def _is_users_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or not (file is None or file.startswith(_LIBRARIES))
