"""A transform and the transforms inside it."""

import pickle
from collections.abc import Callable, Iterator
from copy import copy
from types import SimpleNamespace
from typing import Any

_LIBRARIES = ["albumentations", "timm", "torchvision", "torch", "numpy", "PIL"]
_THEIR_PARTS = ["builtins", "collections", "copyreg", "enum", "functools", "random"]


def is_from(value: Any, *modules: str) -> bool:
    """Whether its class, or a base of that, is defined in one of these modules or packages."""
    starts = tuple(f"{it}." for it in modules)
    return any(f"{kind.__module__}.".startswith(starts) for kind in type(value).__mro__)


def with_attributes(transform: Any, /, **attributes: Any) -> Any:
    """A shallow copy, which shares the transform's generators."""
    changed = copy(transform)
    vars(changed).update(attributes)
    return changed


def _parts(transform: Any) -> Any:
    # One with `channels` applies its parts to some of the colours, so it is a colour change.
    return None if hasattr(transform, "channels") else getattr(transform, "transforms", None)


def leaves(transform: Any) -> Iterator[Any]:
    if (parts := _parts(transform)) is None:
        yield transform
    for part in parts or ():
        yield from leaves(part)


def with_steps(transform: Any, step: Callable[[Any], Any], **attributes: Any) -> Any:
    """A copy in which `step(leaf)` stands for each leaf, and containers have these attributes."""
    if (parts := _parts(transform)) is None:
        return step(transform)
    steps = [with_steps(part, step, **attributes) for part in parts]
    return with_attributes(transform, transforms=steps, **attributes)


def is_all_from_libraries(value: Any) -> bool:
    """Whether it holds no class or function of the user's, at any depth."""
    try:
        _LibraryPickler(SimpleNamespace(write=id), 5).dump(value)
    except Exception:
        return False
    return True


class _LibraryPickler(pickle.Pickler):
    def reducer_override(self, part: Any) -> Any:
        module = getattr(part, "__module__", None) or type(part).__module__
        if module.partition(".")[0] not in _LIBRARIES + _THEIR_PARTS:
            raise pickle.PicklingError
        return NotImplemented
