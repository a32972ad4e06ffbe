"""Carry results out of a worker process through shared memory that is used again and again.

torch's own way maps fresh memory and passes a descriptor for every tensor, which can take longer
than making the batch.
"""

import io
import pickle
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from batchwright.data.buffers import Allocator, Buffers, fresh
from batchwright.data.encoded import Encoded
from batchwright.data.texts import Texts
from batchwright.pipelines.system.shared_memory import LargeBuffers, SharedFile
from batchwright.pipelines.system.torch_modes import without_torch_modes

_SMALLEST_OUT_OF_BAND = 1 << 12

_destinations: weakref.WeakValueDictionary[int, Buffers] = weakref.WeakValueDictionary()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if _is_plain_tensor(value):
            return _reduced(value)
        if isinstance(value, Texts | Encoded):  # Just these rows, not the dataset's whole column.
            return list, (value.values(),)
        return NotImplemented


def _is_plain_tensor(value: Any) -> bool:
    """Whether its bytes, type, shape and strides are all there is to it. torch pickles the rest."""
    return (
        type(value) is torch.Tensor
        and value.layout == torch.strided
        and value.is_cpu
        and not (value.requires_grad or value.is_quantized or value.is_nested or vars(value))
        and not (value.is_conj() or value.is_neg())
    )


def _reduced(tensor: torch.Tensor) -> tuple[Any, ...]:
    shape, strides = tuple(tensor.shape), tensor.stride()
    if not tensor.numel():
        return _empty, (tensor.dtype, shape, strides)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if span > tensor.numel():  # What lies in the gaps, perhaps a whole dataset, stays behind.
        values = _without_repeats(tensor).clone(memory_format=torch.contiguous_format)
        return _with_gaps, (values, shape, strides)
    data = tensor.as_strided((span,), (1,)).view(torch.uint8).numpy()
    return _tensor, (data, tensor.dtype, shape, strides)


def _without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """Undo `expand`."""
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _empty(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype)


def _with_gaps(values: torch.Tensor, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    tensor = _empty(values.dtype, shape, strides)
    _without_repeats(tensor).copy_(values)
    return tensor


def _tensor(
    data: Any, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
) -> torch.Tensor:
    return torch.from_numpy(data).view(dtype).as_strided(shape, strides)


def pickled(value: Any) -> list[memoryview]:
    """The pickle, and then its large buffers."""
    stream, buffers = io.BytesIO(), LargeBuffers(_SMALLEST_OUT_OF_BAND)
    _Pickler(stream, 5, buffer_callback=buffers).dump(value)
    return [stream.getbuffer(), *buffers]


def send(parts: list[memoryview], file: SharedFile) -> int:
    """Write what `pickled` gave. The small number that it returns is for `receive`."""
    offset = 0
    for part in [np.array([len(part) for part in parts], np.int64).data, *parts]:
        file.write(part, offset)
        offset += part.nbytes
    return len(parts)


@without_torch_modes
def receive(count: int, file: SharedFile, allocate: Allocator) -> Any:
    sizes = np.empty(count, np.int64)
    file.read_into(sizes.view(np.uint8), 0)
    offset, parts = sizes.nbytes, []
    for size in sizes.tolist():
        parts.append(allocate(size))
        file.read_into(parts[-1], offset)
        offset += size
    return pickle.loads(parts[0].data, buffers=parts[1:])


class SharedMemoryCollate:
    """A `collate_fn` whose result turns back into the batch as the main process unpickles it."""

    def __init__(self, then: Callable[[Any], Any], slots: int, buffers: Buffers) -> None:
        self._then, self._slots, self._address = then, slots, id(buffers)
        _destinations[self._address] = buffers
        self._files: defaultdict[int, SharedFile] = defaultdict(SharedFile)  # A worker's own.
        self._sent = 0

    def __call__(self, batch: Any) -> Any:
        self._sent += 1
        file = self._files[self._sent % self._slots]
        return _Receipt(send(pickled(self._then(batch)), file), file.path, self._address)


class _Receipt:
    def __init__(self, *details: Any) -> None:
        self._details = details

    def __reduce__(self) -> tuple[Any, ...]:
        return _collect, self._details


def _collect(count: int, path: str, address: int) -> Any:
    return receive(count, SharedFile(path), _destinations.get(address, fresh))


def unchanged(value: Any) -> Any:
    return value
