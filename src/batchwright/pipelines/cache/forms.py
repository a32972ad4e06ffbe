"""The form of any column: its own, or that of the plain values in a list, an array or a tensor."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from batchwright.data.batches import same
from batchwright.data.buffers import Allocator, Bytes
from batchwright.data.column import Column
from batchwright.data.forms import Form, Packed
from batchwright.pipelines.sampling.index import Integers

Element = Literal["array", "scalar", "tensor", "json"]


@dataclass(frozen=True)
class Values(Form):
    """Numbers, arrays or tensors of one type and number of axes, or else what JSON keeps."""

    element: Element
    dtype: Any
    ndim: int
    is_stacked: bool = False
    """The column is one array or tensor, not a list of them."""

    @property
    def has_floats(self) -> bool:
        return "float" in str(self.dtype) or "complex" in str(self.dtype)

    def sizes(self, shapes: Integers) -> Any:
        return shapes.prod(axis=-1) * self.dtype.itemsize

    def pack(self, column: Any, allocate: Allocator) -> Packed:
        if self.element == "json":
            column = [np.frombuffer(json.dumps(value).encode(), np.uint8) for value in column]
        shapes = np.array([value.shape for value in column], np.int64)
        sizes = self.sizes(shapes)
        memory = allocate(int(sizes.sum()))
        np.concatenate([_raw(it) for it in ([column] if self.is_stacked else column)], out=memory)
        return Packed(memory, np.cumsum(sizes) - sizes, shapes)

    def unpack(self, packed: Packed) -> Any:
        """They are copied, since a stage may change them."""
        memory, starts, shapes, _ = packed
        if self.is_stacked and shapes.ndim == 1:
            size = int(self.sizes(shapes))
            runs = np.ndarray((len(memory) - size + 1, size), np.uint8, memory, strides=(1, 1))
            return self._value(runs[starts].ravel(), [len(starts), *shapes.tolist()])
        shapes = np.broadcast_to(shapes, (len(starts), self.ndim))
        spans = zip(starts.tolist(), self.sizes(shapes).tolist(), shapes.tolist(), strict=True)
        values = [self._value(memory[at : at + size].copy(), shape) for at, size, shape in spans]
        if self.is_stacked and (shapes == shapes[0]).all():
            return torch.stack(values) if self.element == "tensor" else np.stack(values)
        return values

    def _value(self, raw: Bytes, shape: Sequence[int]) -> Any:
        if self.element == "json":
            return json.loads(raw.tobytes())
        if self.element == "tensor" and not len(raw):
            return torch.empty(shape, dtype=self.dtype)
        if self.element == "tensor":
            return torch.from_numpy(raw).view(self.dtype).reshape(shape)
        array = raw.view(self.dtype).reshape(shape)
        return array[()] if self.element == "scalar" else array


def form_of(column: Any) -> Form | None:
    """None if the column would not come back from bytes exactly as it is."""
    if isinstance(column, Column):
        return column.form()
    if isinstance(column, list):
        forms = set(map(_form_of_value, column))
        return forms.pop() if len(forms) == 1 else None
    form = _form_of_value(column)
    return replace(form, ndim=form.ndim - 1, is_stacked=True) if form and form.ndim else None


def _form_of_value(value: Any) -> Values | None:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        element: Element = "array" if isinstance(value, np.ndarray) else "scalar"
        return Values(element, value.dtype, value.ndim) if value.dtype.kind in "biufc" else None
    if type(value) is torch.Tensor:
        is_dense = value.layout == torch.strided and not (value.is_quantized or value.is_nested)
        is_plain = is_dense and value.is_cpu and not value.requires_grad
        return Values("tensor", value.dtype, value.ndim) if is_plain else None
    try:
        survives = same(json.loads(json.dumps(value)), value)
    except (TypeError, ValueError):
        return None
    return Values("json", np.dtype(np.uint8), 1) if survives else None


def _raw(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        flat = value.resolve_conj().resolve_neg().contiguous().as_strided([value.numel()], [1])
        return flat.view(torch.uint8).numpy()
    return np.ascontiguousarray(value).reshape(-1).view(np.uint8)
