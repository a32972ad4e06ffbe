"""What a sampler of episodes is told about the classes, and how it names particular examples."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.texts import Texts, shared_folder
from batchwright.errors import DataError, some_of

Listed = Mapping[str, NDArray[np.int64]]
"""For each role, such as "support", the places of some examples within their class."""


@dataclass(frozen=True, eq=False)
class Episode:
    """An episode whose examples the sampler has chosen. As an array, it is its classes."""

    classes: Sequence[int]
    listed: Sequence[Listed]
    """An entry for each class, which the picking stage finds in its column `listed`."""

    def __len__(self) -> int:
        return len(self.classes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.classes, dtype)


@dataclass(eq=False)
class ByClass:
    """A split's examples, class by class. A sampler gets it as the argument `by_class`."""

    names: Sequence[str]
    sizes: NDArray[np.int64]
    rows: NDArray[np.int64]
    """The dataset's rows: those of the first class, then those of the second, and so on."""
    read: Callable[[str, NDArray[np.int64]], NDArray[Any]]
    """Gives one field of some rows."""
    fields: Collection[str] = ()
    """The names of the samples' fields, as far as they are known without reading one."""
    paths: Texts | None = None
    part_field: str | None = None
    """The field that tells apart the datasets that were joined, if any were."""
    _columns: dict[str, NDArray[Any]] = field(default_factory=dict)

    def column(self, name: str) -> NDArray[Any]:
        """Each class's value of a field, on which all of its examples must agree."""
        if name not in self._columns:
            values = self.read(name, self.rows)
            if values.ndim != 1:
                raise DataError(f"{name!r} must be one number or name for each sample")
            firsts = values[self._starts]
            if len(odd := np.flatnonzero(values != firsts.repeat(self.sizes))):
                at = np.searchsorted(self._starts, odd[0], side="right") - 1
                remedy = (
                    "Give each part its own classes, as `classes: separate` does"
                    if name == self.part_field
                    else "Choose a field that is the same throughout a class"
                )
                raise DataError(
                    f"the class {self.names[at]!r} has several values of {name!r} "
                    f"({some_of([firsts[at], values[odd[0]]])}). {remedy}"
                )
            self._columns[name] = firsts
        return self._columns[name]

    def examples(self, index: int) -> list[str | int]:
        """Names for a class's examples that hold on any machine.

        They are paths from the dataset's root or, for examples that have no file, row numbers.
        """
        rows = self.rows[self._starts[index] :][: self.sizes[index]]
        if self.paths is None:
            return list(rows.tolist())
        source = None if self._sources is None else self._sources[index]
        paths, root = replace(self.paths[rows], prefix="").tolist(), self._roots[source]
        return [
            path.removeprefix(root) or row for path, row in zip(paths, rows.tolist(), strict=True)
        ]

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def _sources(self) -> NDArray[Any] | None:
        """Each class's source, unless there is none or a class spans several."""
        with suppress(DataError):
            return self.column(self.part_field) if self.part_field else None
        return None

    @cached_property
    def _roots(self) -> dict[Any, str]:
        """What to cut from the stored paths: the folder of a source, or that of absolute paths."""
        assert self.paths is not None
        paths = replace(self.paths, prefix="")
        if self._sources is None:
            return {None: shared_folder([it for it in paths if it[:1] == "/" or "://" in it])}
        sources = self._sources.repeat(self.sizes)
        return {it: shared_folder(paths[self.rows[sources == it]].tolist()) for it in set(sources)}
