"""Epochs, ranks and saved state, with the ranks simulated in one process."""

import json
import shutil
from collections import Counter

import components
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from support import (
    FIXTURES,
    assert_same,
    episode_spec,
    epochs,
    folder_spec,
    ids,
    numbers_spec,
    refused,
)

from batchwright import SpecError, registry
from batchwright.pipelines.sampling.layout import Layout
from batchwright.pipelines.system.machine import Placement

SAMPLERS = [
    "sequential",
    "random",
    {"type": "random", "replacement": True, "num_samples": 50},
    {"type": "subset_random", "indices": [0, 1, 2, 3, 5, 6, 7]},
    {"type": "weighted", "balanced": True},
    {"type": "pk", "p": 2, "k": 2, "n_batches": 12},
    "global_shuffle",
]


def units_by_rank(total, start, batch, world, remainder="balance", drop_last=False):
    layouts = [
        Layout(total, start, batch, Placement(rank, world), remainder, drop_last)
        for rank in range(world)
    ]
    spans = [zip(*layout.spans(np.arange(layout.steps)), strict=True) for layout in layouts]
    return [
        [list(range(first, first + count)) for first, count in steps] for steps in spans
    ], layouts[0]


def flat(ranks):
    return sorted(unit for steps in ranks for step in steps for unit in step)


worlds = st.integers(1, 8) | st.integers(1, 1024)


@given(st.integers(0, 5000), st.integers(2, 40), worlds, worlds, st.floats(0, 1))
@example(1, 2, 1024, 3, 0.0)
@example(1025, 2, 1024, 1000, 0.0)
def test_balance_gives_equal_steps_and_each_unit_once(extra, batch, world, new_world, share):
    total = world + extra
    ranks, layout = units_by_rank(total, 0, batch, world)
    assert flat(ranks) == list(range(total))
    assert {len(steps) for steps in ranks} == {-(-total // (batch * world))}
    assert all(1 <= len(step) <= batch for steps in ranks for step in steps)

    step = int(share * (layout.steps - 1))
    if (consumed := layout.consumed(step)) is not None:
        assert units_by_rank(total, consumed, batch, world)[0] == [
            steps[step + 1 :] for steps in ranks
        ]
        if total - consumed >= new_world:
            before = [steps[: step + 1] for steps in ranks]
            assert flat(before + units_by_rank(total, consumed, batch, new_world)[0]) == list(
                range(total)
            )


@given(st.integers(0, 300), st.integers(1, 9), worlds)
def test_the_other_remainders(extra, batch, world):
    total = world + extra
    for remainder, count in (
        ("pad", total + -total % world),
        ("drop", total - total % world),
        ("uneven", total),
    ):
        ranks, _ = units_by_rank(total, 0, batch, world, remainder)
        assert flat(ranks) == list(range(count))
        assert len({len(steps) for steps in ranks}) <= (2 if remainder == "uneven" else 1)
    assume(total >= batch * world)
    ranks, _ = units_by_rank(total, 0, batch, world, drop_last=True)
    assert {(len(steps), len(step)) for steps in ranks for step in steps} == {
        (total // (batch * world), batch)
    }


@settings(max_examples=60)
@given(
    st.integers(8, 60),
    st.integers(2, 6),
    st.integers(1, 4),
    st.integers(1, 4),
    st.sampled_from(SAMPLERS),
    st.data(),
)
def test_any_sampler_resumes_anywhere_on_any_world(size, batch, world, new_world, sampler, data):
    makes_batches = "pk" in str(sampler)
    spec = numbers_spec(size, sampler=sampler, batch_size=None if makes_batches else batch)
    whole = epochs(registry.build(spec), 3)
    ranks = [registry.build(spec, rank=rank, world_size=world) for rank in range(world)]
    stop, seen = data.draw(st.integers(1, len(ranks[0]))), []
    for pipeline in ranks:
        pipeline.set_epoch(1)
        seen += ids(batch for _, batch in zip(range(stop), pipeline, strict=False))
    (state,) = {json.dumps(pipeline.state_dict()) for pipeline in ranks}
    is_over = stop == len(ranks[0])
    spec["distributed"] = {"remainder": "uneven"}
    for rank in range(new_world):
        resumed = registry.build(spec, rank=rank, world_size=new_world)
        resumed.load_state_dict(json.loads(state))
        seen += ids(resumed)
        assert resumed.state_dict()["epoch"] == 2 + is_over
    assert Counter(seen) == Counter(ids(whole[1]) + ids(whole[2]) * is_over)


@pytest.mark.parametrize(
    "loader", [{"workers": 0}, {"workers": 3}, {"multiprocessing_context": "fork"}]
)
@pytest.mark.parametrize("kind", ["images", "episodes"])
def test_resuming_at_every_step_gives_the_unbroken_run(photos, glyphs, kind, loader):
    spec = folder_spec(photos) if kind == "images" else episode_spec(glyphs)
    pipeline, batches, states = registry.build(spec), [], []
    for _ in range(3):
        for batch in pipeline:
            batches.append(batch)
            states.append(json.loads(json.dumps(pipeline.state_dict())))
    resumed = registry.build(spec | {"loader": loader, "cache": False})
    for done, state in enumerate(states[:6], 1):
        resumed.load_state_dict(state)
        resumed.set_epoch(state["epoch"])
        assert_same(list(resumed) + list(resumed), batches[done : (done // 5 + 2) * 5])
    assert_same(pipeline.batch(2, epoch=1), batches[7])


def test_resuming_reads_nothing_that_it_skips():
    spec = numbers_spec(100, transforms=["tally"], batch_size=10)
    pipeline = registry.build(spec)
    pipeline.load_state_dict(pipeline.state_dict() | {"offset": 80})
    components.calls.clear()
    assert ids(pipeline) == sorted(components.calls) == list(range(80, 100))


def test_a_pass_uses_up_its_epoch_only_once_it_delivers():
    pipeline = registry.build(numbers_spec(10, sampler="random", batch_size=4))
    expected = [ids([pipeline.batch(0, epoch)]) for epoch in range(3)]
    iter(pipeline), iter(pipeline)
    assert [ids([next(iter(pipeline))]) for _ in range(3)] == expected
    assert (pipeline.state_dict()["epoch"], pipeline.state_dict()["offset"]) == (2, 4)
    pipeline.set_epoch(1)
    assert ids([next(iter(pipeline))]) == expected[1]
    with pytest.raises(IndexError):
        pipeline.batch(3)


def test_five_samples_on_two_ranks():
    ranks = [
        list(registry.build(numbers_spec(5, batch_size=2), rank=rank, world_size=2))
        for rank in range(2)
    ]
    assert [[batch["id"].tolist() for batch in steps] for steps in ranks] == [
        [[0, 1], [3]],
        [[2], [4]],
    ]
    refused(numbers_spec(5), "pad", "drop", "uneven", rank=0, world_size=2)
    padded = numbers_spec(5, distributed={"remainder": "pad"})
    assert ids(registry.build(padded, rank=1, world_size=2)) == [1, 3, 0]
    refused(padded, "rank=2", rank=2, world_size=2)


@pytest.mark.parametrize(
    ("size", "batch_size", "done", "world", "rest"),
    [(19, 4, 4, 8, [16, 17, 18, 0, 1, 2, 3, 4]), (8, 1, 3, 4, [3, 4, 5, 6, 7, 0, 1, 2])],
)
@pytest.mark.parametrize("sampler", ["sequential", "random", "block_shuffle"])
def test_a_rest_that_the_ranks_cannot_share_is_padded(sampler, size, batch_size, done, world, rest):
    spec = numbers_spec(size, sampler=sampler, batch_size=batch_size)
    order, second_epoch = map(ids, epochs(registry.build(spec)))
    list((first := registry.build(spec)).steps(done))
    ranks = [registry.build(spec, rank=rank, world_size=world) for rank in range(world)]
    for pipeline in ranks:
        pipeline.load_state_dict(first.state_dict())
    for expected in ([order[place] for place in rest], second_epoch):
        seen = [number for step in zip(*ranks, strict=True) for number in ids(step)]
        assert sorted(seen) == sorted(expected)


def test_ranks_share_out_the_same_episodes_and_augmentations(glyphs):
    spec = episode_spec(glyphs, n_episodes=6)
    spec["transforms"].insert(4, "speckle")
    whole = list(registry.build(spec))
    for rank in range(3):
        assert_same(list(registry.build(spec, rank=rank, world_size=3)), whole[rank::3])


def test_the_rank_is_read_when_it_is_used(monkeypatch):
    sharded, whole = (
        registry.build(numbers_spec(4, distributed=setting)) for setting in ("auto", False)
    )
    assert len(sharded) == 4
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert (len(sharded), ids(sharded), ids(whole)) == (2, [1, 3], [0, 1, 2, 3])


def test_state_from_another_pipeline_is_refused(photos, tmp_path):
    moved = shutil.copytree(photos, tmp_path / "moved")
    state = registry.build(folder_spec(photos)).state_dict()
    registry.build(folder_spec(moved, cache=False, loader={"workers": 1})).load_state_dict(state)
    (moved / "a/000.png").rename(moved / "a/renamed.png")
    for spec, saved, difference in [
        (folder_spec(photos, seed=1), state, "seed was 0 and is now 1"),
        (folder_spec(photos, sampler="sequential"), state, "'random' and is now 'sequential'"),
        (folder_spec(photos, sampler={"type": "random", "replacement": True}), state, "the order"),
        (folder_spec(moved), state, "the data"),
        (folder_spec(photos), state | {"version": 3}, "Upgrade"),
        (folder_spec(photos), state | {"offset": "3"}, "damaged"),
        (folder_spec(photos), {}, "not a pipeline's state"),
    ]:
        with pytest.raises(SpecError, match=difference):
            registry.build(spec).load_state_dict(saved)


def test_a_state_of_format_1_still_resumes(photos):
    """The fixture is never regenerated: later releases must open it as it is."""
    stored = json.loads((FIXTURES / "state-1.json").read_text())
    pipeline = registry.build(
        stored["spec"] | {"dataset": {"type": "image_folder", "root": photos}}, split="train"
    )
    pipeline.load_state_dict(stored["state"])
    assert [path[-9:] for batch in pipeline for path in batch["path"]] == stored["remaining"]
