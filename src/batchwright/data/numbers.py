"""Numbers from text, with a decimal point or a decimal comma, and from Python's objects."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from batchwright.errors import DataError

Decimal = Literal[".", ","]

EXACT_IN_FLOAT = 2**53

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}'\s]\d{{3}})+([{decimal}]\d*)?")
    for decimal, mark in (".,", ",.")
}


def exact_array(values: Sequence[Any]) -> NDArray[Any]:
    """As `np.array`, which would round large integers that are beside floats or of mixed sign.

    Where no type of number holds every value, the array has Python objects.
    """
    array = np.array(values)
    if array.dtype == np.uint64:  # NumPy picks a twin of the type, which torch refuses.
        return array.view(np.uint64)
    if array.dtype != np.float64 or not (np.abs(array) >= EXACT_IN_FLOAT).any():
        return array
    objects = np.array(values, object)
    integers = [int(it) for it in objects.flat if isinstance(it, int | np.integer)]
    if len(integers) == objects.size:
        for dtype in (np.int64, np.uint64):
            with suppress(OverflowError):
                return np.array(integers, dtype).reshape(array.shape)
    return array if all(float(it) == it for it in integers) else objects


def parse_numbers(
    cells: Sequence[str],
    place_of: Callable[[int], str],
    decimal: Decimal | None = None,
    usual: Decimal | None = ".",
    *,
    exact: bool = False,
) -> NDArray[Any]:
    """One column's values, with NaN where a cell is empty or says `NA`.

    Without `decimal`, a cell such as `0,5` settles the mark. If all that have one are like
    `1,234`, it must be the `usual` one. `place_of` names a cell in an error. The result is
    float64, or with `exact` has Python objects, among which whole numbers are integers.
    """
    mark = decimal or _decimal_mark(cells, place_of, usual)
    marks_thousands = decimal is not None or any("," in cell and "." in cell for cell in cells)
    numbers = np.empty(len(cells), object if exact else np.float64)
    for at, cell in enumerate(cells):
        try:
            text = _plain(cell, mark, marks_thousands or not _THOUSANDS.fullmatch(cell))
            if not math.isfinite(number := float(text)):
                raise ValueError(text)
            numbers[at] = _exact(text, number) if exact else number
        except ValueError:
            if cell.lower() not in _MISSING:
                problem = f"{cell!r} is not a number. Write it like 1234{mark}5."
                raise DataError(f"{place_of(at)}: {problem}") from None
            numbers[at] = np.nan
    return numbers


def _decimal_mark(
    cells: Sequence[str], place_of: Callable[[int], str], usual: Decimal | None
) -> Decimal:
    unclear = None
    for at, cell in enumerate(cells):
        if _THOUSANDS.fullmatch(cell):
            if unclear is None and not (usual and usual in cell):
                unclear = at
        elif (last := max(cell.rfind(","), cell.rfind("."))) >= 0:
            is_decimal = cell.count(cell[last]) == 1  # One that recurs marks thousands.
            return "," if (cell[last] == ",") == is_decimal else "."
    if unclear is not None:
        raise DataError(
            f"{place_of(unclear)}: {cells[unclear]!r} could have a decimal mark or a thousands "
            'mark. Set `decimal: "."` or `decimal: ","` on the table.'
        )
    return usual or "."


def _plain(cell: str, decimal: Decimal, may_be_grouped: bool) -> str:
    """The number as Python writes one."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if may_be_grouped and (grouped := _GROUPED[decimal].fullmatch(cell)):
        cell = cell.replace(grouped[1][0], "")
    return cell.replace(".", "?").replace(",", ".") if decimal == "," else cell


def _exact(text: str, rounded: float) -> int | float:
    if not rounded.is_integer():
        return rounded
    return int(rounded) if abs(rounded) < EXACT_IN_FLOAT else round(Fraction(text))
