"""The hooks that a plugin package implements."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pluggy

from batchwright.specs.components import Component
from batchwright.specs.recognition import Download, Guess
from batchwright.specs.spec import SplitSpec

GROUP = "batchwright"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec
def batchwright_components() -> Iterable[Component]:  # type: ignore[empty-body]
    """Return the package's datasets, transforms, samplers and collates."""


@hookspec(firstresult=True)
def batchwright_dataset(data: Any, spec: SplitSpec) -> partial[Any] | None:
    """Offer to open what was passed as `dataset=`, or return None. This hook is optional.

    The offer is a dataset component with arguments, such as `partial(frame, data=data)`. If `spec`,
    the split being built, names that component too, the spec gives its other arguments.
    """


@hookspec(firstresult=True)
def batchwright_recognise(download: Download) -> Guess | None:
    """Say how to read a download of the package's own layout, or return None. It is optional.

    `init` writes a spec from the guess, and `check` compares a spec with it. If the layout fits
    but could mean two things, raise a `DataError` that names the option that decides.
    """


@dataclass(frozen=True)
class ClassFacts:
    """What the hook `batchwright_classes` declares about some classes."""

    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Names that the key `classes` accepts, each for several classes."""
    variants: Mapping[str, str] = field(default_factory=dict)
    """How a class changes its files, such as by a rotation. A file counts once in each variant."""


@hookspec(firstresult=True)
def batchwright_classes(classes: Sequence[str]) -> ClassFacts | None:
    """Say what the package knows about the class names of any dataset. This hook is optional."""
