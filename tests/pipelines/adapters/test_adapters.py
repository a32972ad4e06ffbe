"""Every way of consuming a pipeline gives the same batches."""

import importlib.util
import multiprocessing
import pickle
import time
from itertools import product
from operator import itemgetter
from pathlib import Path

import pytest
import torch
from support import (
    AUGMENT,
    assert_same,
    episode_spec,
    epochs,
    folder_spec,
    ids,
    numbers_spec,
    write_folder,
)
from torch.utils.data import DataLoader, IterDataPipe
from torch.utils.data.datapipes.iter import IterableWrapper
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes
from torchdata.stateful_dataloader import StatefulDataLoader

from batchwright import SpecError, registry
from batchwright.specs.randomness import global_states

HAS_DATALOADER2 = importlib.util.find_spec("torchdata.dataloader2") is not None
needs_dataloader2 = pytest.mark.skipif(not HAS_DATALOADER2, reason="needs torchdata 0.9")
needs_nodes = pytest.mark.skipif(HAS_DATALOADER2, reason="needs torchdata 0.10 or later")

WORKERS = {
    "inline": {},
    "fork": {"num_workers": 2, "multiprocessing_context": "fork"},
    "fork-persistent": {
        "num_workers": 2,
        "multiprocessing_context": "fork",
        "persistent_workers": True,
    },
    # Each start imports torch anew, so sharing among spawned workers is left to the next case.
    "spawn": {"num_workers": 1, "multiprocessing_context": "spawn"},
    "spawn-persistent": {
        "num_workers": 2,
        "multiprocessing_context": "spawn",
        "persistent_workers": True,
    },
}
FORKED = ["inline", "fork", "fork-persistent"]


def slow(*values):
    """A case that starts a process which imports torch anew."""
    return pytest.param(*values, marks=pytest.mark.slow)


ALL_WORKERS = [*FORKED, slow("spawn"), slow("spawn-persistent")]


@pytest.fixture
def spec(glyphs):
    spec = episode_spec(glyphs)
    spec["transforms"].insert(4, {"type": "random_crop", "size": 28, "padding": 2})
    return spec


def assert_follows_the_epochs(loader, spec):
    expected = epochs(registry.build(spec), 3)
    assert_same(list(loader), expected[0])
    for batch in loader:
        assert_same(batch, expected[1][0])
        break
    assert_same(list(loader), expected[2])


@pytest.mark.parametrize("workers", ALL_WORKERS)
def test_dataloader(spec, workers):
    loader, before = registry.build(spec).dataloader(**WORKERS[workers]), global_states()
    assert isinstance(loader, DataLoader)
    assert len(loader) == 5
    assert_follows_the_epochs(loader, spec)
    assert_same(global_states(), before)


@pytest.mark.parametrize("workers", ALL_WORKERS)
def test_datapipe_in_a_users_dataloader(spec, workers):
    assert_follows_the_epochs(
        DataLoader(registry.build(spec).datapipe(), batch_size=None, **WORKERS[workers]), spec
    )


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loaders_length_is_in_steps_and_its_datasets_in_samples(workers):
    pipeline = registry.build(numbers_spec(21, batch_size=4), rank=0, world_size=2)
    loader = pipeline.dataloader(num_workers=workers)
    assert (len(loader), len(loader.dataset)) == (3, 21)
    for kind in (DataLoader, StatefulDataLoader):
        assert len(kind(loader.dataset, batch_size=None)) == 3


def with_broken_files(folder):
    broken = [str(write_folder(folder, {"a": 10}) / f"a/00{at}.png") for at in (3, 9)]
    for path in broken:
        Path(path).write_text("no picture")
    spec = folder_spec(folder, sampler="sequential", cache=False, loader={"on_error": "skip"})
    return registry.build(spec), broken


@pytest.mark.parametrize("workers", FORKED)
def test_the_pipeline_lists_what_a_loaders_workers_skipped(tmp_path, workers):
    pipeline, broken = with_broken_files(tmp_path)
    loader = pipeline.dataloader(collate_fn=itemgetter("label"), **WORKERS[workers])
    for _ in range(2):
        seen = [(len(labels), [it.sample for it in pipeline.skipped]) for labels in loader]
        assert seen == [(4, broken[:1]), (4, broken)]


def test_datapipe_is_the_plan_and_composes(spec):
    pipe = registry.build(spec).datapipe()
    names = {str(node) for node in get_all_graph_pipes(traverse_dps(pipe))}
    assert isinstance(pipe, IterDataPipe)
    assert {"extract_episode", "convert_dict"} <= names
    assert any("cached(load_images, rotate, scale)" in name for name in names)
    assert_follows_the_epochs(pipe, spec)
    assert_follows_the_epochs(
        DataLoader(registry.build(spec).datapipe().map(dict), batch_size=None, num_workers=2), spec
    )


@pytest.mark.parametrize("context", ["fork", slow("spawn"), slow("forkserver")])
def test_own_worker_processes(spec, context):
    with registry.build(spec | {"loader": {"multiprocessing_context": context}}) as pipeline:
        assert_follows_the_epochs(pipeline, spec)


@pytest.mark.parametrize("workers", FORKED)
def test_each_item_once_and_fresh_augmentation(photos, workers):
    loader = registry.build(folder_spec(photos, [*AUGMENT, "roll_dice"])).dataloader(
        **WORKERS[workers]
    )
    first, second = (
        {p: x for b in epoch for p, x in zip(b["path"], b["dice"], strict=True)}
        for epoch in epochs(loader)
    )
    assert len(first) == len(second) == 24
    assert not any(torch.equal(first[path], second[path]) for path in first)


@pytest.mark.parametrize("prefetch", [1, 3])
def test_workers_do_not_overwrite_what_a_slow_reader_has_yet_to_read(prefetch):
    pipeline, seen = registry.build(numbers_spec(31)), []
    loader = pipeline.dataloader(prefetch_factor=prefetch, **WORKERS["fork-persistent"])
    next(iter(loader))
    for batch in loader:
        time.sleep(0.01)
        seen += ids([batch])
    assert seen == list(range(31))


def test_persistent_workers_end_with_their_loader(children):
    loader = registry.build(numbers_spec(4)).dataloader(**WORKERS["fork-persistent"])
    assert (len(list(loader)), len(children())) == (4, 2)
    del loader
    assert not children()


def test_adapters_share_one_cursor(spec):
    pipeline, expected = registry.build(spec), epochs(registry.build(spec), 4)
    foreign = DataLoader(pipeline.datapipe(), batch_size=None, **WORKERS["fork-persistent"])
    assert_same(
        [list(it) for it in (pipeline, foreign, pipeline.dataloader(num_workers=1), pipeline)],
        expected,
    )
    pipeline.set_epoch(1)
    assert_same(list(foreign), expected[1])
    with pytest.raises(SpecError, match="cannot count"):
        pipeline.state_dict()


@pytest.mark.parametrize("workers", FORKED)
def test_dataloader_counts_delivered_batches(workers):
    spec = numbers_spec(20, sampler="random", batch_size=3)
    loader = registry.build(spec).dataloader(**WORKERS[workers])
    list(loader)
    batches = iter(loader)
    seen = ids([next(batches), next(batches), next(batches)])
    resumed = registry.build(spec).dataloader(num_workers=3 if workers == "fork" else 0)
    resumed.load_state_dict(loader.state_dict())
    assert seen + ids(resumed) == ids(epochs(registry.build(spec))[1])


@pytest.mark.parametrize(
    ("workers", "stop"), [*product(FORKED, [3, None]), slow("spawn-persistent", 3)]
)
def test_stateful_dataloader(workers, stop):
    spec = numbers_spec(20, sampler="random", batch_size=3)
    expected = [ids(epoch) for epoch in epochs(registry.build(spec), 4)]
    first, second = (
        StatefulDataLoader(registry.build(spec).datapipe(), batch_size=None, **WORKERS[workers])
        for _ in range(2)
    )
    assert ids(first) == expected[0]
    batches = iter(first)
    seen = ids(next(batches) for _ in range(stop)) if stop else ids(batches)
    second.load_state_dict(first.state_dict())
    rest = [ids(second), ids(second)]
    assert ([seen + rest[0], rest[1]] if stop else [seen, *rest]) == expected[1 : 3 if stop else 4]


def test_stateful_dataloader_over_a_longer_graph():
    def pipe():
        return registry.build(numbers_spec(9, sampler="random", batch_size=3)).datapipe()

    first, second = (StatefulDataLoader(pipe().map(dict), batch_size=None) for _ in range(2))
    list(first)
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert ids(second) == ids(batches)
    with pytest.raises(SpecError, match="two pipelines"):
        StatefulDataLoader(pipe().zip(pipe()), batch_size=None).state_dict()


def test_a_graph_without_a_pipeline_is_wrapped_as_ever():
    registry.build(numbers_spec(4)).datapipe()
    first, second = (
        StatefulDataLoader(IterableWrapper(range(4)), batch_size=None) for _ in range(2)
    )
    assert not hasattr(first.dataset, "state_dict")
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert list(second) == [1, 2, 3]


def last_epoch_of(loader, results):
    results.put(ids(epochs(loader)[1]))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "multiprocessing_context": "fork"}])
def test_a_dataloader_can_be_sent_to_a_spawned_rank(workers):
    spec, context = numbers_spec(9, sampler="random"), multiprocessing.get_context("spawn")
    loader, results = registry.build(spec).dataloader(**workers), context.Queue()
    (rank := context.Process(target=last_epoch_of, args=(loader, results))).start()
    rank.join()
    assert results.get(timeout=1) == ids(epochs(loader)[1])


@pytest.mark.parametrize(
    "option", [{"batch_size": 4}, {"shuffle": True}, {"sampler": [0]}, {"in_order": False}]
)
def test_dataloader_options_that_belong_in_the_spec(option):
    with pytest.raises(SpecError, match=next(iter(option))):
        registry.build(numbers_spec(4)).dataloader(**option)


def test_sharding_a_datapipe_again_is_an_error():
    with pytest.raises(RuntimeError, match="Sharding twice"):
        list(
            DataLoader(
                registry.build(numbers_spec(4)).datapipe().sharding_filter(), batch_size=None
            )
        )


def test_a_pipeline_and_its_datapipe_pickle(spec):
    expected, pipeline = epochs(registry.build(spec)), registry.build(spec)
    list(pipeline)
    stored = pickle.dumps(pipeline), pickle.dumps(pipeline.datapipe())
    del pipeline
    for payload in stored:
        assert_same(list(pickle.loads(payload)), expected[1])


@needs_nodes
def test_node(spec):
    from torchdata.nodes import BaseNode, Loader

    node = registry.build(spec).node()
    assert isinstance(node, BaseNode)
    assert_follows_the_epochs(loader := Loader(node), spec)
    next(batches := iter(loader))
    resumed = Loader(registry.build(spec).node())
    resumed.load_state_dict(loader.state_dict())
    assert_same(epochs(resumed), [list(batches), list(loader)])


@needs_nodes
def test_without_dataloader2_the_error_says_what_to_install(spec):
    with pytest.raises(SpecError, match=r"batchwright\[dataloader2\]"):
        registry.build(spec).dataloader2()


@needs_dataloader2
@pytest.mark.parametrize("context", [None, "in-process", "fork", slow("spawn")])
@pytest.mark.parametrize("maker", ["method", "user"])
def test_dataloader2(spec, context, maker):
    from torchdata.dataloader2 import (
        DataLoader2,
        InProcessReadingService,
        MultiProcessingReadingService,
    )

    service = {None: None, "in-process": InProcessReadingService()}.get(context, ...)
    service = MultiProcessingReadingService(2, context) if service is ... else service
    pipeline, before = registry.build(spec), global_states()
    if maker == "user":
        loader = DataLoader2(pipeline.datapipe(), reading_service=service)
    else:
        loader = pipeline.dataloader2(reading_service=service)
    with loader:
        assert isinstance(loader, DataLoader2)
        assert_follows_the_epochs(loader, spec)
        if maker == "method":
            next(iter(loader))
            assert (pipeline.state_dict()["epoch"], pipeline.state_dict()["offset"]) == (3, 1)
            assert_same(global_states(), before)


@needs_dataloader2
@pytest.mark.parametrize("context", ["fork", slow("spawn")])
def test_the_pipeline_lists_what_dataloader2s_workers_skipped(tmp_path, context):
    from torchdata.dataloader2 import MultiProcessingReadingService

    pipeline, broken = with_broken_files(tmp_path)
    with pipeline.dataloader2(reading_service=MultiProcessingReadingService(2, context)) as loader:
        for _ in range(2):
            assert [[it.sample for it in pipeline.skipped] for _ in loader] == [broken[:1], broken]


def tagged(datapipe, worker):
    return datapipe.map(lambda batch: batch | {"worker": worker.worker_id})


@needs_dataloader2
@pytest.mark.parametrize("prefetch", [0, 3])
def test_dataloader2_workers_do_not_overwrite_what_a_slow_reader_has_yet_to_read(prefetch):
    from torchdata.dataloader2 import MultiProcessingReadingService, SequentialReadingService

    service = MultiProcessingReadingService(2, "fork", prefetch, 0, worker_init_fn=tagged)
    pipeline, seen = registry.build(numbers_spec(40)), []
    with pipeline.dataloader2(reading_service=SequentialReadingService(service)) as loader:
        for batch in loader:
            time.sleep(0.01)
            seen.append((batch["id"].item(), batch["worker"]))
    assert seen == [(number, number % 2) for number in range(40)]
