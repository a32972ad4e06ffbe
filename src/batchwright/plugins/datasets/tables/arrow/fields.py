"""An Arrow column as a field of the samples, with one type for all its rows."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import batchwright as bw

NOT_CONVERTIBLE = (pa.ArrowException, OverflowError, UnicodeError, TypeError)

_EXACT_IN_FLOAT = 2**53
_LONGEST_KEY = 64
_ROWS_AT_ONCE = 1 << 14


class ArrowValues(bw.Column):
    """Lists, mappings or text with gaps, which stay packed until a batch takes them."""

    def __init__(self, array: pa.ChunkedArray) -> None:
        self._chunks = array.chunks
        self._edges = np.cumsum([0, *map(len, self._chunks)])
        self._rows: NDArray[Any] | None = None

    def __len__(self) -> int:
        return int(self._edges[-1]) if self._rows is None else len(self._rows)

    def take(self, rows: slice | NDArray[Any]) -> "ArrowValues":
        rows = self.row_numbers(rows)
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


def array_of(values: Any, from_pandas: bool = False) -> Any:
    """As `pa.array`, which by itself takes no integer from 2**63 up."""
    try:
        return pa.array(values, from_pandas=from_pandas)
    except OverflowError:
        if any(isinstance(it, float) and it == it for it in values):  # It would be cut.
            raise
        return pa.array(values, pa.uint64(), from_pandas=from_pandas)


def to_field(array: pa.ChunkedArray) -> Any:
    if isinstance(array.type, pa.FixedShapeTensorType) and not array.null_count:
        return array.combine_chunks().to_numpy_ndarray().copy()
    array = plain(array)
    if is_text(array.type) and not array.null_count:
        return to_texts(array)
    if getattr(array.type, "tz", None):
        return bw.ZonedTimes(array.to_numpy().copy(), pa.scalar(0, array.type).as_py().tzinfo)
    if is_fixed_bytes(array.type) and array.type.byte_width > _LONGEST_KEY:
        return array.to_pylist()  # As `load_images` takes them.
    numbers = _numbers(array)
    return ArrowValues(array) if numbers is None else numbers


def plain(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the wrappings that only say how values are stored."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return plain(pa.chunked_array([it.storage for it in array.chunks], kind.storage_type))
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(array))
    array = _without_views(array)
    if pa.types.is_dictionary(kind):
        return plain(array.cast(_widened(kind.value_type)))
    return _from_decimals(array) if pa.types.is_decimal(kind) else array


def take(array: pa.ChunkedArray, rows: NDArray[np.int64]) -> pa.ChunkedArray:
    """Arrow's own `take` joins all the chunks first, which fails beyond 2 GiB of text."""
    is_wanted = np.zeros(len(array), bool)
    is_wanted[rows] = True
    wanted = _without_views(array).filter(is_wanted).cast(_widened(array.type))
    return wanted.take(is_wanted.cumsum()[rows] - 1)


def _without_views(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Few of Arrow's functions take text or bytes in the form that polars gives them."""
    return array.cast(_widened(array.type)) if "_view" in str(array.type) else array


def _widened(kind: pa.DataType) -> pa.DataType:
    """The same type, with its text and bytes at 64-bit offsets."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _widened(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([it.with_type(_widened(it.type)) for it in kind])
    if isinstance(kind, pa.ListType | pa.LargeListType):
        return pa.large_list(_widened(kind.value_type))
    return pa.large_string() if is_text(kind) else pa.large_binary() if is_bytes(kind) else kind


def _from_decimals(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Floats, unless they would round whole numbers: databases store long keys as decimals."""
    floats = array.cast(pa.string()).cast(pa.float64())
    if array.type.scale or not _is_beyond_floats(floats):
        return floats
    for kind in (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            return array.cast(kind)
    return array


def _is_beyond_floats(floats: pa.ChunkedArray) -> bool:
    return bool((pc.max(pc.abs(floats)).as_py() or 0) >= _EXACT_IN_FLOAT)


def to_texts(array: pa.ChunkedArray, prefix: str = "") -> bw.Texts:
    joined = array.cast(pa.large_string()).combine_chunks()
    _, offsets, data = joined.buffers()
    edges = np.frombuffer(offsets, np.int64, len(joined) + 1, 8 * joined.offset)
    letters = np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]
    return bw.Texts(letters, edges - edges[0], prefix)


def _numbers(array: pa.ChunkedArray) -> NDArray[Any] | None:
    """Numbers and times without a zone, or equally long lists of them. A null becomes NaN."""
    kind, types = array.type, pa.types
    if is_list(kind):
        sizes = pc.min_max(pc.list_value_length(array)).as_py()
        if array.null_count or not sizes["min"] or sizes["min"] != sizes["max"]:
            return None
        inner = _numbers(plain(pc.list_flatten(array)))
        return None if inner is None else inner.reshape(len(array), -1, *inner.shape[1:])
    if array.null_count and (types.is_boolean(kind) or types.is_integer(kind)):
        array = array.cast(pa.float64(), safe=False)
        if _is_beyond_floats(array):
            return None
    elif not (is_number(kind) or types.is_duration(kind) or getattr(kind, "tz", "") is None):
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


def is_fixed_bytes(kind: pa.DataType) -> bool:
    """More often a key than an image."""
    return bool(pa.types.is_fixed_size_binary(kind))


def is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists | pa.ListViewType | pa.LargeListViewType)


def leaves(kind: pa.DataType) -> Iterator[pa.DataType]:
    if not kind.num_fields:
        yield kind
    for at in range(kind.num_fields):
        yield from leaves(kind.field(at).type)
