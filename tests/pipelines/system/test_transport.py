"""Worker processes give what inline gives: types, containers, values and strides."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import numbers_spec

import batchwright as bw
from batchwright import registry

Pair = namedtuple("Pair", "first second")


@dataclass
class Box:
    held: object


DTYPES = [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.complex64]
VIEWS = [
    lambda it: it[:, 0] if it.ndim > 1 and it.shape[1] else it,
    lambda it: it[..., ::2] if it.ndim else it,
    lambda it: it[1:] if it.ndim else it,
    lambda it: it.movedim(0, -1) if it.ndim else it,
    lambda it: it.expand(2, *it.shape),
    lambda it: it.unfold(0, 2, 1) if it.ndim and len(it) > 1 else it,
    lambda it: it.contiguous(memory_format=torch.channels_last) if it.ndim == 4 else it,
    lambda it: it.conj(),
    lambda it: it.imag if it.is_complex() else it,
]


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 9, 0]), max_size=4))
    tensor = (torch.arange(int(np.prod(shape))) % 7).view(shape).to(draw(st.sampled_from(DTYPES)))
    for view in draw(st.lists(st.sampled_from(VIEWS), max_size=3)):
        tensor = view(tensor)
    return tensor


batches = st.recursive(
    tensors() | st.sampled_from([None, "text", b"bytes", 2**63, np.float32(0.5)]),
    lambda parts: st.one_of(
        st.lists(parts, max_size=2),
        st.builds(Pair, parts, parts),
        st.builds(Box, parts),
        st.builds(OrderedDict, z=parts, a=parts),
    ),
    max_leaves=4,
)


def described(value):
    if isinstance(value, torch.Tensor):
        if value.is_nested:
            return "nested", described(value.unbind())
        if value.is_sparse or value.is_quantized:
            return str(value)
        facts = type(value), value.dtype, value.shape, value.stride(), value.requires_grad
        return facts, vars(value), value.is_meta or value.tolist()
    if isinstance(value, np.ndarray):
        return value.dtype, value.strides, value.flags.writeable, value.tolist()
    if isinstance(value, list | tuple):
        return type(value), [described(part) for part in value]
    if isinstance(value, dict | Box):
        parts = vars(value) if isinstance(value, Box) else value
        return type(value), described(list(parts.items()))
    return type(value), value


@bw.collate
def give(samples, *, make: object):
    return make()


def assert_workers_give_the_same(make):
    registry.register(give)
    spec = numbers_spec(1, batch_size=1, collate={"type": "give", "make": make})
    forked = {"workers": 1, "multiprocessing_context": "fork"}
    with registry.build(spec | {"loader": forked}) as pipeline:
        for loader in (
            pipeline,
            pipeline.dataloader(num_workers=1, multiprocessing_context="fork"),
        ):
            assert described(list(loader)) == described([make()])


@settings(max_examples=6)
@given(st.lists(batches, min_size=40, max_size=40))
def test_any_strides_types_and_containers(batch):
    assert_workers_give_the_same(lambda: batch)


def with_attribute():
    tensor = torch.ones(2)
    tensor.origin = "camera"
    return tensor


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_and_arrays_of_other_kinds():
    assert_workers_give_the_same(
        lambda: [
            torch.arange(5)[None][:, 0],
            torch.ones(1, 3, 40, 40).contiguous(memory_format=torch.channels_last),
            torch.eye(3).to_sparse(),
            torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
            torch.ones(2, device="meta"),
            torch.ones(2, requires_grad=True),
            torch.nn.Parameter(torch.ones(2)),
            with_attribute(),
            np.arange(6000).reshape(2, -1).T,
            np.array(["a", None]),
        ]
    )
