import threading
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace
from unittest import mock

import pytest
import torch
from support import (
    AUGMENT,
    assert_same,
    episode_spec,
    epochs,
    folder_spec,
    noise,
    numbers_spec,
    refused,
)
from torch.nn.utils.rnn import pack_sequence

import batchwright as bw
from batchwright import Images, registry
from batchwright.pipelines.ops import device
from batchwright.pipelines.ops.containers import map_leaves
from batchwright.pipelines.ops.device import Destination

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
NORMALIZED = [*AUGMENT, {"type": "normalize", "mean": [0.5, 0.4, 0.3], "std": [0.21, 0.22, 0.23]}]


def test_converting_on_a_device_gives_the_same_bits():
    images = Images.of([noise(9, 7, seed=seed) for seed in range(3)]).mirror().to_float(invert=True)
    images = images.normalize([0.5, 0.4, 0.3], 0.23)
    converted = Destination(torch.device("cpu")).convert(images)
    assert converted.is_contiguous()
    assert torch.equal(converted, torch.from_numpy(images.array()))


def test_every_tensor_reaches_the_device(glyphs):
    batch = next(iter(registry.build(episode_spec(glyphs, loader={"device": "meta"}))))
    assert {batch[field].device.type for field in ("xs", "xq", "ys", "yq")} == {"meta"}
    assert batch["xq"].shape == (4, 3, 1, 28, 28)


@dataclass(frozen=True, slots=True)
class Frozen:
    x: torch.Tensor


class Graph:
    def __init__(self, x):
        self.x = x

    def to(self, target):
        return Graph(self.x.to(target))


def sent_to_meta(batch):
    return next(Destination(torch.device("meta")).send_each(iter([batch]), 1))


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        *[
            (lambda x, kind=kind: kind({"x": x}), lambda it: it["x"])
            for kind in (UserDict, OrderedDict, MappingProxyType, lambda it: defaultdict(int, it))
        ],
        *[
            (kind, lambda it: it.x)
            for kind in (Frozen, Graph, namedtuple("Named", "x"), lambda x: SimpleNamespace(x=x))
        ],
        (lambda x: deque([("text", x)]), lambda it: it[0][1]),
    ],
)
def test_containers_are_moved_and_keep_their_type(wrap, unwrap):
    given = wrap(torch.ones(2))
    sent = sent_to_meta({"nested": [given]})["nested"][0]
    assert type(sent) is type(given)
    assert unwrap(sent).is_meta
    assert not unwrap(given).is_meta


def test_a_packed_sequence_keeps_its_sizes_on_the_cpu():
    sent = sent_to_meta(pack_sequence([torch.ones(1), torch.ones(3)], enforce_sorted=False))
    assert all(it.is_meta for it in (sent.data, sent.sorted_indices, sent.unsorted_indices))
    assert sent.batch_sizes.tolist() == [2, 1, 1]


@pytest.mark.parametrize("holds_tensors", [True, False])
def test_the_side_stream_waits_if_the_samples_may_be_on_the_device(photos, holds_tensors):
    dataset = {"dataset": [{"x": torch.ones(2)}] * 4} if holds_tensors else {}
    pipeline = registry.build({"batch_size": 2} if dataset else folder_spec(photos), **dataset)
    destination = Destination(torch.device("meta"))
    destination._is_cuda, destination.convert = True, lambda images: torch.ones(len(images))
    with (
        mock.patch.object(device, "_side_stream") as side,
        mock.patch.multiple(
            torch.cuda,
            device=nullcontext,
            stream=nullcontext,
            Event=mock.Mock(),
            current_stream=lambda _: "current",
        ),
        mock.patch.object(Destination, "of", return_value=destination),
        mock.patch.object(destination, "hand_over"),
    ):
        pipeline.batch(0)
    assert side().wait_stream.mock_calls == [mock.call("current")] * holds_tensors


class Gpus(threading.local):
    """Stands in for torch.cuda: each thread has a current device, which is 0 at first."""

    current = 0

    def __init__(self, used):
        self.used = used

    @contextmanager
    def device(self, index):
        earlier, self.current = self.current, index
        yield
        self.current = earlier

    def use(self, *_, **__):
        self.used.add((self.current, threading.current_thread().name))
        return mock.MagicMock()


class Parcel:
    def __init__(self, gpus):
        self.gpus = gpus

    def to(self, _=None):
        return self.gpus.use()

    pin_memory = to


@pytest.mark.parametrize("loader", [{"device": "cuda"}, {"device": "cuda:3"}, {"pin_memory": True}])
def test_threads_use_no_gpu_but_the_trainers(loader):
    gpus = Gpus(used := set())

    @bw.collate(pure=True, releases_gil=True)
    def parcel(samples):
        return Parcel(gpus)

    cuda = {
        "device": gpus.device,
        "stream": gpus.use,
        "Event": gpus.use,
        "current_stream": gpus.use,
    }
    cuda |= {"is_available": lambda: True, "device_count": lambda: 4}
    with (
        mock.patch.multiple(torch.cuda, current_device=lambda: gpus.current, **cuda),
        mock.patch.object(device, "_side_stream", gpus.use),
        gpus.device(3),
    ):
        spec = numbers_spec(8, batch_size=2, collate=parcel, loader=loader | {"workers": 2})
        assert len(list(registry.build(spec))) == 4
    assert {gpu for gpu, _ in used} == {3}
    assert (3, "batchwright") in used


def test_the_trainers_stream_is_recorded_on_every_tensor():
    destination, tensor = Destination(torch.device("meta")), mock.Mock(torch.Tensor, is_cuda=True)
    destination._is_cuda, batch = True, UserDict(a=Frozen(tensor), b=[Graph(tensor)])
    with mock.patch.object(torch.cuda, "current_stream", return_value="current"):
        assert destination.hand_over(batch) is batch
    assert tensor.record_stream.mock_calls == [mock.call("current")] * 2


def test_the_level_table_is_built_once_for_a_pass(glyphs):
    pipeline = registry.build(
        episode_spec(glyphs, n_episodes=64, loader={"device": "meta", "workers": 0})
    )
    with mock.patch.object(Images, "level_table", return_value=torch.ones(1, 256).numpy()) as spy:
        assert len(list(pipeline)) == 64
    assert spy.call_count == 1


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_a_missing_device_is_refused_at_build(photos, name):
    refused(folder_spec(photos, loader={"device": name}), "loader.device", name)


def on_cpu(batches):
    def fetch(leaf):
        assert getattr(leaf, "is_cuda", True)
        return leaf.cpu() if torch.is_tensor(leaf) else leaf

    return map_leaves(fetch, batches)


@needs_gpu
@pytest.mark.parametrize("loader", [{}, {"workers": 0}, {"multiprocessing_context": "fork"}])
@pytest.mark.parametrize(
    "collate", ["default", "tuple", "pad", "shuffled_list", {"type": "mixup", "num_classes": 3}]
)
def test_gpu_batches_equal_cpu_batches(photos, loader, collate):
    spec = folder_spec(photos, NORMALIZED, collate=collate)
    pipeline = registry.build(spec | {"loader": {**loader, "device": "cuda"}})
    assert_same(on_cpu(epochs(pipeline)), epochs(registry.build(spec)))


@needs_gpu
def test_gpu_episodes_through_every_adapter(glyphs):
    spec = episode_spec(glyphs, batch_size=2)
    pipeline = registry.build(spec | {"loader": {"device": "cuda"}})
    expected = epochs(registry.build(spec), 3)
    loaders = [pipeline.datapipe(), pipeline.dataloader(), pipeline.dataloader(num_workers=2)]
    assert_same(on_cpu([list(loader) for loader in loaders]), expected)
    assert_same(on_cpu(pipeline.batch(1)), expected[0][1])


@needs_gpu
def test_a_dropped_batch_is_not_reused_while_the_gpu_still_reads_it(photos):
    spec = folder_spec(photos, NORMALIZED, batch_size=2)
    pipeline, copies = registry.build(spec | {"loader": {"device": "cuda"}}), []
    for batch in pipeline:
        torch.cuda._sleep(20_000_000)
        copies.append(batch["image"].clone())
    assert_same(on_cpu(copies), [batch["image"] for batch in registry.build(spec)])


@needs_gpu
def test_pinned_batches(photos):
    batches = list(registry.build(folder_spec(photos, loader={"pin_memory": True})))
    assert all(batch["image"].is_pinned() and batch["label"].is_pinned() for batch in batches)
    assert_same(batches, list(registry.build(folder_spec(photos))))
