"""The caller's torch modes reach no dataset, stage or collate, and are there again afterwards."""

from contextlib import contextmanager

import pytest
import torch
from support import numbers_spec
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import batchwright as bw
from batchwright import registry


def modes():
    product = torch.ones(2, 2) @ torch.ones(2, 2)
    facts = (product.dtype, product.device, product.is_inference(), torch.is_grad_enabled())
    return f"{facts} {product.is_meta or product[0, 0].item()}"


PLAIN = modes()


def require_plain():
    assert modes() == PLAIN


@bw.transform(releases_gil=True)
def stage_in_plain_modes(sample, *, rng):
    require_plain()
    return sample


@bw.collate(releases_gil=True)
def collate_in_plain_modes(samples, *, rng):
    require_plain()
    return torch.ones(len(samples))


class PlainDataset:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        require_plain()
        return {"id": index}


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


class Doubling(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return 2 * result if function is torch.ones else result


class DoublingProducts(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return 2 * result if function is torch.ops.aten.mm.default else result


MODES = {
    "autocast": lambda: torch.autocast("cpu"),
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "device": lambda: torch.device("meta"),
    "dtype": doubles,
    "function": Doubling,
    "dispatch": DoublingProducts,
}
WAYS = {
    "inline": ({"workers": 0}, list),
    "threads": ({"workers": 2}, list),
    "processes": ({"workers": 1, "multiprocessing_context": "fork"}, list),
    "batch": ({}, lambda pipeline: [pipeline.batch(0), pipeline.batch(1)]),
    "datapipe": ({}, lambda pipeline: list(pipeline.datapipe())),
    "dataloader": ({}, lambda pipeline: list(pipeline.dataloader(num_workers=1))),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mode", MODES)
def test_modes_stay_with_the_caller(mode, way):
    registry.register(stage_in_plain_modes)
    registry.register(collate_in_plain_modes)
    (loader, run), parts = WAYS[way], {"collate": "collate_in_plain_modes", "batch_size": 2}
    spec = numbers_spec(4, transforms=["stage_in_plain_modes"], loader=loader, **parts)
    with MODES[mode]():
        callers = modes()
        with registry.build(spec, dataset=None if way == "threads" else PlainDataset()) as pipeline:
            batches = run(pipeline)
        assert modes() == callers != PLAIN
    assert [(it.tolist(), it.dtype, it.is_inference()) for it in batches] == [
        ([1, 1], torch.float32, False)
    ] * 2
