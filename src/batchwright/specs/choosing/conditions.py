"""Which rows meet a condition of `where`."""

import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from functools import cached_property
from itertools import compress
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from batchwright.data.numbers import parse_numbers
from batchwright.data.texts import Texts
from batchwright.data.times import ZonedTimes
from batchwright.errors import DataError, some_of, suggest
from batchwright.specs.spec import fields_of

Flags = NDArray[np.bool_]

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")
}
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,99})(\.\d+|,(?!\d{3}$)\d+)?")  # 007 is a name.
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_WITH_OFFSET = re.compile(r"(.{10}[T ][\d:.]+)(Z|[-+][\d:]+)")
_FIRST_YEAR, _LAST_YEAR = np.datetime64("1678"), np.datetime64("2261")
_FIRST_NS, _LAST_NS = np.datetime64(1 - 2**63, "ns"), np.datetime64(2**63 - 1, "ns")


def meeting(column: Any, condition: Any, is_checked: bool = False) -> Flags:
    """`is_checked` says that texts which differ only in letter case are meant to."""
    if isinstance(column, np.ndarray) and column.ndim > 1:
        raise DataError("it has several values for each sample. Name a field that has one.")
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return _meeting(_Numbers(column), condition)
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        return _meeting(_Times(column, None), condition)
    if isinstance(column, ZonedTimes):
        return _meeting(_Times(column.instants, column.zone), condition)
    if not isinstance(column, Texts):
        column = Texts.of("" if value is None else str(value) for value in column.tolist())
    codes, cells = column.distinct()
    met: Flags = _meeting(_Cells(cells, is_checked), condition)[codes]
    return met


def _meeting(values: "_Numbers | _Cells", condition: Any) -> Flags:
    if not isinstance(condition, BaseModel):
        return values.among(condition if isinstance(condition, list) else [condition])
    masks = [
        ~_meeting(values, given) if key == "not" else values.compared(_COMPARISONS[key], given)
        for key, given in fields_of(condition).items()
        if given is not None
    ]
    met: Flags = np.logical_and.reduce(masks)
    return met


class _Numbers:
    """A column of numbers or booleans."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def among(self, wanted: Sequence[Any]) -> Flags:
        held = np.concatenate([self._held(value) for value in wanted])
        found: Flags = np.isin(self._array, held)
        if not (occur := np.isin(held, self._array[found])).all():
            raise self._absent(wanted[int(occur.argmin())])
        return found

    def compared(self, compare: Callable[[Any, Any], Flags], bound: Any) -> Flags:
        bound = self._stored(bound)
        if self._array.dtype.kind in "iu" and isinstance(bound, float) and bound.is_integer():
            bound = int(bound)  # Beside a float, the column would be rounded.
        return compare(self._array, bound)

    def _stored(self, value: Any) -> Any:
        """The value as the column would hold it, so that 0.1 equals a float32's 0.1."""
        dtype = self._array.dtype
        try:
            number = _as_number(value) if isinstance(value, str) else value
            return dtype.type(number) if dtype.kind == "f" else number
        except (ValueError, OverflowError):
            raise DataError(f"it holds {dtype}, which {value!r} is not. Correct that.") from None

    def _held(self, value: Any) -> NDArray[Any]:
        """In the column's own type, since comparing two types may round both."""
        stored, dtype = self._stored(value), self._array.dtype
        with suppress(ValueError, OverflowError):
            held = np.array([stored], dtype)
            if stored == (held[0] if dtype.kind == "M" else held.item()):
                return held
        raise self._absent(value)

    def _absent(self, value: Any) -> DataError:
        values: Any = np.unique(self._array)
        return DataError(f"no row has {value!r}. The values are {some_of(values, 10)}.")


class _Times(_Numbers):
    """A time that is written without an offset is in the column's zone, as in pandas."""

    def __init__(self, array: NDArray[Any], zone: tzinfo | None) -> None:
        super().__init__(array)
        self._zone = zone

    def _stored(self, value: Any) -> Any:
        written = _WITH_OFFSET.fullmatch(str(value))
        try:
            time = np.datetime64(written[1] if written else str(value))
            zone = datetime.fromisoformat(value).tzinfo if written else self._zone
        except ValueError:
            raise DataError(f"{value!r} is not a time. Write it like 2020-01-31 23:59.") from None
        if written and self._zone is None:
            raise DataError(f"its times have no zone, but {value!r} has. Remove the offset.")
        if zone is not None:
            local = time.astype("M8[s]").item()
            before, after = (zone.utcoffset(local.replace(fold=fold)) for fold in (0, 1))
            if before != after:
                raise DataError(
                    f"the clocks of {zone} skip or repeat {value!r}. Add its offset, as in +01:00."
                )
            time -= np.timedelta64(before)
        if self._array.dtype == "M8[ns]":  # NumPy would overflow in converting a far time.
            year = time.astype("M8[Y]")
            return _FIRST_NS if year < _FIRST_YEAR else _LAST_NS if year > _LAST_YEAR else time
        return time

    def _absent(self, value: Any) -> DataError:
        return DataError(f"no row has the time {value!r}. For a period, use `ge` and `lt`.")


class _Cells:
    """The different texts in a column."""

    def __init__(self, cells: list[str], is_checked: bool) -> None:
        self._cells, self._is_checked = cells, is_checked

    @cached_property
    def _places(self) -> dict[Any, list[int]]:
        """The cells that each value of a spec stands for: 0 for `0` and `0.0`, but not `00`."""
        places: dict[Any, list[int]] = {}
        for at, cell in enumerate(self._cells):
            places.setdefault(normalize("NFC", cell), []).append(at)
            if _PLAIN_NUMBER.fullmatch(cell):
                places.setdefault(_as_number(cell.replace(",", ".")), []).append(at)
            elif cell.lower() in ("true", "false"):
                places.setdefault(cell.lower() == "true", []).append(at)
        return places

    def among(self, wanted: Sequence[Any]) -> Flags:
        found = np.zeros(len(self._cells), bool)
        for value in wanted:
            key = normalize("NFC", value) if isinstance(value, str) else value
            if key not in self._places:
                raise DataError(f"no row has {value!r}. {suggest(value, self._cells)}")
            found[self._places[key]] = True
        # A near miss would put its rows on the wrong side of a split, and say nothing.
        words = {it.casefold(): it for it in wanted if isinstance(it, str) and len(it) > 1}
        for cell in () if self._is_checked else compress(self._cells, ~found):
            if word := words.get(cell.casefold()):
                raise DataError(
                    f"some rows have {word!r} and others {cell!r}. Spell them alike, or list both."
                )
        return found

    def compared(self, compare: Callable[[Any, Any], Flags], bound: Any) -> Flags:
        if not isinstance(bound, str) or _PLAIN_NUMBER.fullmatch(bound):
            with np.errstate(invalid="ignore"):  # An empty cell is NaN.
                number = _as_number(bound.replace(",", ".")) if isinstance(bound, str) else bound
                met: Flags = compare(self._numbers, number)
            return met
        if _ISO_DATE.match(bound):
            for cell in (cell for cell in self._cells if cell and not _ISO_DATE.match(cell)):
                raise DataError(f"{cell!r} cannot be compared as a date. Write it like {bound}.")
        return np.array([cell != "" and compare(cell, bound) for cell in self._cells])

    @cached_property
    def _numbers(self) -> NDArray[Any]:
        return parse_numbers(self._cells, lambda _: "to compare its text", exact=True)


def _as_number(text: str) -> int | float:
    """An integer stays exact."""
    return int(text) if text.lstrip("+-").isdecimal() else float(text)
