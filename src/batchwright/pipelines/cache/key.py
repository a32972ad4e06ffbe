"""The digest of what stages declare that their results depend on."""

import inspect
import os
import sys
from collections.abc import Mapping
from enum import Enum
from functools import cache
from importlib import metadata
from types import ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from batchwright.data.column import as_column, digest_of
from batchwright.followers.kind import Follower
from batchwright.specs.spec import fields_of
from batchwright.specs.stages import Stage, Stages


class NoKey(Exception):
    """Why some results must stay in the process that made them."""


def stage_key(stage: Stage) -> bytes:
    """It covers the stage's arguments, its own source, its version and its libraries'."""
    component, traits = stage.func, stage.traits
    if traits.version is None:
        raise NoKey(
            f"{stage.name} declares no version. Write `@bw.transform(pure=True, version=1)`, "
            "and raise the number whenever its results change."
        )
    if component.source is None:
        raise NoKey(f"{stage.name} has no source to read. Make it a function in a file.")
    function = inspect.unwrap(component.function)
    # What a function takes from the one that made it is as good as an argument.
    values = {**inspect.getclosurevars(function).nonlocals, **stage.keywords}
    described = []
    for name, value in sorted(values.items()):
        try:
            described.append((name, _described(value)))
        except TypeError as error:
            raise NoKey(
                f"the `{name}` of {stage.name} holds a {error}, which no key can describe. "
                "Pass numbers, text, arrays, or lists and dicts of them."
            ) from None
    libraries = [(name, _installed(name, stage.name)) for name in traits.libraries]
    parts = function.__module__, component.source, traits.version, libraries, described
    return digest_of(ascii((sys.byteorder, *parts)).encode())


def value_key(value: Any) -> bytes:
    """A `NoKey` stands for a value that nobody has declared."""
    if isinstance(value, NoKey):
        raise value
    try:
        return digest_of(ascii(_described(value)).encode())
    except TypeError as error:
        raise NoKey(f"the samples hold a {error}, which no key can describe") from None


def _described(value: Any) -> Any:
    """Something whose `ascii` is the same in every process, and differs when the value does."""
    kind = type(value).__qualname__
    if isinstance(value, Enum):
        return kind, _described(value.value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return kind, as_column(np.asarray(value)).digest()
    if isinstance(value, str | bytes | int | float | complex | range | torch.dtype | None):
        return kind, repr(value)
    if isinstance(value, os.PathLike):
        return kind, os.path.abspath(value)
    if type(value) is torch.Tensor and value.layout == torch.strided:
        raw = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
        return kind, value.dtype, list(value.shape), digest_of(raw)
    if isinstance(value, ModuleType):
        return kind, value.__name__
    if isinstance(value, Stages):
        return kind, list(map(stage_key, value.stages))
    if isinstance(value, Follower):
        if value.version is None:
            raise NoKey(f"{kind} declares no version. Give the class `version = 1`.")
        return type(value).__module__, kind, value.version, _described(fields_of(value))
    if isinstance(value, BaseModel):
        return kind, _described(fields_of(value))
    if isinstance(value, Mapping):
        return kind, list(map(_described, value.items()))
    if isinstance(value, list | tuple):
        return kind, list(map(_described, value))
    if isinstance(value, set | frozenset):
        return kind, sorted(ascii(_described(it)) for it in value)
    raise TypeError(kind)


@cache
def _installed(library: str, stage: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        raise NoKey(
            f"{stage} lists {library!r} in `libraries`, but no such package is installed. "
            "Give the name that pip knows."
        ) from None
