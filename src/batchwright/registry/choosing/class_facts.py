"""What plugins know about a dataset's classes beyond their names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from batchwright.errors import PluginError


@dataclass(frozen=True)
class ClassFacts:
    """What the hook `batchwright_classes` declares about some classes."""

    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Names that the key `classes` accepts, each for several classes."""
    variants: Mapping[str, str] = field(default_factory=dict)
    """How a class changes its files, such as by a rotation. A file counts once in each variant."""


Describer = Callable[[Sequence[str]], ClassFacts | None]


def describe(classes: Sequence[str], describers: Iterable[Describer]) -> ClassFacts:
    """All that is declared. A group counts only if the dataset has all its members."""
    groups: dict[str, Sequence[str]] = {}
    variants: dict[str, str] = {}
    known = set(classes)
    for describer in describers:
        if not isinstance(facts := describer(classes) or ClassFacts(), ClassFacts):
            raise PluginError(
                f"batchwright_classes of {describer.__module__} must give ClassFacts or None."
            )
        groups |= {name: own for name, own in facts.groups.items() if known.issuperset(own)}
        variants |= facts.variants
    return ClassFacts(groups, variants)
