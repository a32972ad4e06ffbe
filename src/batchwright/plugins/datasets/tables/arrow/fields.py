"""An Arrow column as a field of the samples, with one type for all its rows."""

import hashlib
from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import batchwright as bw

_EXACT_IN_FLOAT = 2**53
_ROWS_AT_ONCE = 1 << 14


class Values(bw.Column):
    """Lists, mappings or text with gaps, which stay packed until a batch takes them."""

    def __init__(self, array: pa.ChunkedArray) -> None:
        self._chunks = array.chunks
        self._edges = np.cumsum([0, *map(len, self._chunks)])
        self._rows: NDArray[Any] | None = None

    def __len__(self) -> int:
        return int(self._edges[-1]) if self._rows is None else len(self._rows)

    def take(self, rows: slice | NDArray[Any]) -> "Values":
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        elif rows.dtype == bool:
            rows = np.flatnonzero(rows)
        chosen = copy(self)  # Arrow's own `take` would first join all the chunks.
        chosen._rows = rows if self._rows is None else self._rows[rows]
        return chosen

    def values(self) -> list[Any]:
        if (rows := self._rows) is None:
            return [value for chunk in self._chunks for value in chunk.to_pylist()]
        chunks = self._edges.searchsorted(rows, "right") - 1
        places = zip(chunks.tolist(), (rows - self._edges[chunks]).tolist(), strict=True)
        return [self._chunks[chunk][row].as_py() for chunk, row in places]

    def digest(self) -> bytes:
        digest = hashlib.blake2b(digest_size=16)
        for start in range(0, len(self), _ROWS_AT_ONCE):
            digest.update(ascii(self[start : start + _ROWS_AT_ONCE].values()).encode())
        return digest.digest()


def to_field(array: pa.ChunkedArray) -> Any:
    if isinstance(array.type, pa.FixedShapeTensorType) and not array.null_count:
        return array.combine_chunks().to_numpy_ndarray().copy()
    array = plain(array)
    if is_text(array.type) and not array.null_count:
        return to_texts(array)
    numbers = _numbers(array)
    return Values(array) if numbers is None else numbers


def plain(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the wrappings that only say how values are stored."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return plain(pa.chunked_array([it.storage for it in array.chunks], kind.storage_type))
    if pa.types.is_dictionary(kind):
        return plain(array.cast(kind.value_type))
    if pa.types.is_decimal(kind):
        return array.cast(pa.string()).cast(pa.float64())
    return array.cast(pa.large_string()) if str(kind) == "string_view" else array


def to_texts(array: pa.ChunkedArray, prefix: str = "") -> bw.Texts:
    joined = array.cast(pa.large_string()).combine_chunks()
    _, offsets, data = joined.buffers()
    edges = np.frombuffer(offsets, np.int64, len(joined) + 1, 8 * joined.offset)
    letters = np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]
    return bw.Texts(letters, edges - edges[0], prefix)


def _numbers(array: pa.ChunkedArray) -> NDArray[Any] | None:
    """Numbers and times, or lists of them that are all as long. A null number becomes NaN."""
    kind, types = array.type, pa.types
    if is_list(kind):
        sizes = pc.min_max(pc.list_value_length(array)).as_py()
        if array.null_count or not sizes["min"] or sizes["min"] != sizes["max"]:
            return None
        inner = _numbers(plain(pc.list_flatten(array)))
        return None if inner is None else inner.reshape(len(array), -1, *inner.shape[1:])
    if array.null_count and (types.is_boolean(kind) or types.is_integer(kind)):
        array = array.cast(pa.float64(), safe=False)
        if (pc.max(pc.abs(array)).as_py() or 0) >= _EXACT_IN_FLOAT:
            return None
    elif not (is_number(kind) or types.is_timestamp(kind) or types.is_duration(kind)):
        return None
    numbers: NDArray[Any] = array.to_numpy()
    return numbers.copy()  # The caller may go on to change a DataFrame in place.


def is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    )


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return str(kind) in ("string", "large_string", "string_view")


def is_bytes(kind: pa.DataType) -> bool:
    return str(kind) in ("binary", "large_binary", "binary_view")


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def leaves(kind: pa.DataType) -> Iterator[pa.DataType]:
    if not kind.num_fields:
        yield kind
    for at in range(kind.num_fields):
        yield from leaves(kind.field(at).type)
