"""The one place where stored labels become class numbers and class names."""

import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from batchwright.errors import DataError, SpecError, some_of, suggest

ClassOrder = Literal["natural", "text"]
Labels = NDArray[np.int64]

UNLABELLED = -1
"""The label of a sample that has no class."""

LARGEST_LABEL = 1_000_000
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.0+)?")  # pandas writes 3.0 for 3.
_NO_CLASS = re.compile(r"[-\N{MINUS SIGN}]1(\.0+)?")
_FORMATTED = re.compile(  # Integers as a spreadsheet shows them: 1E+03, 1,200, (1) and 1-.
    r"-?[\d.]+[Ee]\+\d+|[1-9]\d{0,2}([,.\s]\d{3})+|\(\d+\)|\d+-|[\uff10-\uff19]+"
)


def number_labels(
    stored: Any, classes: Sequence[str] | None = None, order: ClassOrder = "natural"
) -> tuple[Labels, list[str] | None]:
    """Give each sample's label and the class names, from one integer or one name per sample.

    Integers keep their values. Where they cannot index a list, there are no class names.
    """
    if not (isinstance(stored, np.ndarray) and stored.dtype.kind in "iu"):
        (builder := LabelsBuilder()).extend(map(str, stored))
        return builder.build(lambda row: f"sample {row}", classes, order)
    low, high = (int(stored.min()), int(stored.max())) if len(stored) else (0, UNLABELLED)
    labels = stored.astype(np.int64, copy=False)
    if classes is None:
        return labels, _numbers(high) if low >= UNLABELLED and high <= LARGEST_LABEL else None
    if low < UNLABELLED or high >= len(classes):
        raise DataError(
            f"the label {low if low < UNLABELLED else high} is not one of the {len(classes)} "
            "`classes`, numbered from 0. List every class, and write -1 for no class."
        )
    return labels, list(classes)


class LabelsBuilder:
    """Collects labels written as text, at a few bytes per row however long the list is."""

    def __init__(self) -> None:
        self._code_of: dict[str, int] = {}
        self._codes = array("i")

    def extend(self, names: Iterable[str]) -> None:
        code_of = self._code_of
        self._codes.extend([code_of.setdefault(name, len(code_of)) for name in names])

    def build(
        self,
        place_of: Callable[[int], str],
        classes: Sequence[str] | None = None,
        order: ClassOrder = "natural",
    ) -> tuple[Labels, list[str]]:
        """Give each row's label and the class names. `place_of` names a row in an error."""
        codes = np.frombuffer(self._codes, np.int32)
        names = [unicodedata.normalize("NFC", name) for name in self._code_of]

        def place(name: str) -> str:
            return place_of(int(np.argmax(codes == names.index(name))))

        label_of = dict.fromkeys(filter(_NO_CLASS.fullmatch, names), UNLABELLED)
        named = [name for name in names if name not in label_of]
        are_integers = all(map(_INTEGER.fullmatch, named))
        if classes is not None:
            require_distinct(classes)
            label_of |= {unicodedata.normalize("NFC", name): at for at, name in enumerate(classes)}
        elif not are_integers:
            _require_plain_integers(named, place)
            _require_one_spelling(named, place)
            classes = sort_classes(named, order)
            label_of |= {name: at for at, name in enumerate(classes)}
        # A number is a place in the classes, unless some of those are named by numbers.
        if are_integers and not any(map(str.isdecimal, classes or ())):
            highest = LARGEST_LABEL if classes is None else len(classes) - 1
            for name in (name for name in named if name not in label_of):
                label_of[name] = int(name.partition(".")[0])
                if not 0 <= label_of[name] <= highest:
                    raise DataError(
                        f"{place(name)}: the label {name!r} is not in 0 to {highest:,}. "
                        "Name the labels in `classes`, and write -1 for no class."
                    )
        if classes is None:
            classes = _numbers(max(label_of.values(), default=UNLABELLED))
        if unknown := [name for name in names if name not in label_of]:
            raise DataError(
                f"{place(unknown[0])}: the label {unknown[0]!r} is not in `classes`. "
                f"{suggest(unknown[0], classes)} To keep just some classes, write `classes` in a "
                "split or at the top of the spec."
            )
        return np.array([label_of[name] for name in names], np.int64)[codes], list(classes)


def _numbers(highest: int) -> list[str]:
    return list(map(str, range(highest + 1)))


def _require_plain_integers(names: list[str], place: Callable[[str], str]) -> None:
    """One formatted number would make names of them all, and so move every label."""
    odd = [name for name in names if not _INTEGER.fullmatch(name)]
    if all(map(_FORMATTED.fullmatch, odd)):
        raise DataError(
            f"{place(odd[0])}: the label {odd[0]!r} looks like a formatted number. Write it in "
            "plain digits, or list the labels in `classes` if they are names."
        )


def _require_one_spelling(names: list[str], place: Callable[[str], str]) -> None:
    first_spelling: dict[str, str] = {}
    for name in names:
        if (other := first_spelling.setdefault(_loosely(name), name)) != name:
            raise DataError(
                f"{place(name)}: the label {name!r} looks like {other!r} at {place(other)}. "
                "Spell them alike, or list the labels in `classes` if they do differ."
            )


def _loosely(name: str) -> str:
    """Single characters are left alone, since `a` and `A` are classes of their own."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".") if len(name) > 1 else name


def require_distinct(values: Iterable[Hashable], problem: str | None = None) -> None:
    """For the spec's `classes`. For data, give a `problem` such as "two images have the id"."""
    for twice in (value for value, count in Counter(values).items() if count > 1):
        if problem:
            raise DataError(f"{problem} {twice!r}. Give each its own.")
        raise SpecError(f"`classes` has {twice!r} twice. Keep one.")


def sort_classes(names: Iterable[str], order: ClassOrder = "natural") -> list[str]:
    """Sort by value if every name is a number, and otherwise as text, like torchvision."""
    ordered = sorted(set(names))
    if order == "natural" and all(name.isdecimal() for name in ordered):
        ordered.sort(key=int)
    return ordered


def merge_classes(datasets: Sequence[Any]) -> list[str]:
    """One list of classes for several datasets: the one that has them all, or the sorted union."""
    lists = [dataset.classes for dataset in datasets]
    union = {_key(name): name for names in reversed(lists) for name in names}
    for names in lists:
        if len(set(map(_key, names))) == len(union):
            return list(names)
    as_text = any(getattr(dataset, "class_order", None) == "text" for dataset in datasets)
    return sort_classes(union.values(), "text" if as_text else "natural")


def require_one_kind(datasets: Sequence[Any], noun: str, remedy: str) -> None:
    """Plain integers beside names most likely stand for those names, so they do not merge."""
    lists = [dataset.classes for dataset in datasets if dataset.classes]
    numbered = [names for names in lists if all(map(str.isdecimal, names))]
    named = [names for names in lists if not any(map(str.isdecimal, names))]
    if numbered and named:
        raise DataError(
            f"one {noun}'s classes are numbers ({some_of(numbered[0], 3)}) and another's are names "
            f"({some_of(named[0], 3)}). Name the numbers with `classes`, or {remedy}."
        )


def positions_in(classes: Sequence[str], names: Iterable[str]) -> Labels:
    """The label of each name."""
    position = {_key(name): at for at, name in enumerate(classes)}
    return np.array([position[_key(name)] for name in names], np.int64)


def _key(name: str) -> str:
    """A folder from macOS and a table spell one accent differently."""
    return unicodedata.normalize("NFC", name)


def renumber(labels: Labels, old: Sequence[str], new: Sequence[str]) -> Labels:
    """The same samples' labels under another list of classes, which has all the old ones."""
    moved: Labels = np.append(positions_in(new, old), UNLABELLED)[labels]
    return moved


def own_classes(labels: Labels, classes: Sequence[str] | None) -> tuple[Labels, list[str]]:
    """Number just the classes that have samples, from 0 and in the same order."""
    if classes is None:
        present = np.unique(labels[labels != UNLABELLED])
        places = np.where(labels == UNLABELLED, UNLABELLED, np.searchsorted(present, labels))
        return places, list(map(str, present.tolist()))
    occurs = np.bincount(labels + 1, minlength=1)[1:] > 0
    names = [classes[label] for label in np.flatnonzero(occurs).tolist()]
    return np.append(np.cumsum(occurs) - 1, UNLABELLED)[labels], names


def labels_among(new: Sequence[str], labels: Labels, classes: Sequence[str] | None) -> Labels:
    """The same samples' labels under a list that has at least the classes that occur."""
    labels, present = own_classes(labels, classes)
    return renumber(labels, present, new)
