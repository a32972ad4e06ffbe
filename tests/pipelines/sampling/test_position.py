"""Passes, peeks, trainers' counts and restoring, with the ranks simulated in one process."""

import json
import os
import pickle
from itertools import islice
from types import SimpleNamespace

import pytest
import torch.distributed.checkpoint as dcp
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from support import FIXTURES, assert_same, episode_spec, epochs, ids, numbers_spec, refused

from batchwright import SpecError, registry
from batchwright.pipelines.adapters.trainers import lightning

SAMPLES, PER_STEP, STEPS = 21, 6, 4


def build(world=1, rank=0):
    spec = numbers_spec(SAMPLES, sampler="random", batch_size=PER_STEP // world)
    return registry.build(spec, rank=rank, world_size=world)


def restored(pipeline):
    copy = build()
    copy.load_state_dict(json.loads(json.dumps(pipeline.state_dict())))
    return copy


class Run:
    """A training job. Whatever the number of ranks, a step has the same samples."""

    def __init__(self, trainer, world=1, state=None, epoch=0):
        self.trainer, self.epoch, self.fabric_count = trainer, epoch, 0
        self.ranks, self.loop = [build(world, rank) for rank in range(world)], None
        self.samplers = [pipeline.dataloader().sampler for pipeline in self.ranks]
        for pipeline in self.ranks if state else ():
            pipeline.load_state_dict(json.loads(state))
        if trainer == "lightning":
            self.loop = self.start()
            lightning.start_training(self.as_lightning())
            self.tell_samplers(epoch)

    def as_lightning(self):
        progress = SimpleNamespace(current=SimpleNamespace(processed=self.epoch))
        loop = SimpleNamespace(epoch_progress=progress)
        options = {"ckpt_path": None, "overfit_batches": 0, "distributed_sampler_kwargs": None}
        return SimpleNamespace(train_dataloader=self.ranks, fit_loop=loop, world_size=1, **options)

    def tell_samplers(self, count):
        for sampler in self.samplers:
            sampler.set_epoch(count)

    def start(self):
        if self.trainer == "fabric":
            self.tell_samplers(self.fabric_count)
            self.fabric_count += 1
        return zip(*self.ranks, strict=True)

    def step(self):
        if self.loop is None or (batches := next(self.loop, None)) is None:
            self.loop = self.start()
            batches = next(self.loop)
        return ids(batches)

    def leave_loop(self):
        self.loop, self.epoch = None, self.epoch + 1
        if self.trainer == "lightning":
            self.tell_samplers(self.epoch)
            lightning.start_epoch(self.as_lightning())

    def state(self):
        (state,) = {json.dumps(pipeline.state_dict()) for pipeline in self.ranks}
        return state


class RestoredEqualsUninterrupted(RuleBasedStateMachine):
    @initialize(trainer=st.sampled_from([None, "lightning", "fabric"]))
    def start(self, trainer):
        self.whole, self.broken = Run(trainer), Run(trainer)
        self.seen, self.in_pass, self.has_nested, self.restored_at = [], 0, False, None

    def both(self, action):
        result = action(self.whole)
        assert result == action(self.broken)
        return result

    @rule(count=st.integers(1, 2 * STEPS + 1))
    def iterate_and_cycle(self, count):
        for _ in range(count):
            batch = self.both(Run.step)
            assert len(batch) < PER_STEP or batch not in self.seen
            self.seen.append(batch)
            self.in_pass, self.has_nested = self.in_pass % STEPS + 1, False

    @precondition(lambda self: self.in_pass and self.broken.loop and not self.is_fresh())
    @rule()
    def peek(self):
        self.both(lambda run: ids(next(run.start())))

    @precondition(lambda self: 1 < self.in_pass < STEPS and not self.is_fresh())
    @rule()
    def run_a_whole_pass_inside_the_loop(self):
        if not self.has_nested:
            self.has_nested = True
            self.both(lambda run: [ids(batches) for batches in run.start()])

    @precondition(lambda self: self.in_pass and not self.is_fresh())
    @rule(restart=st.sampled_from([None, "with state", "from the count"]))
    def break_out(self, restart):
        self.both(Run.leave_loop)
        self.in_pass = 0
        if self.whole.trainer == "lightning" and restart == "with state":
            self.save_and_restore(1)
        if self.whole.trainer == "lightning" and restart == "from the count":
            self.broken = Run("lightning", epoch=self.broken.epoch)
        self.iterate_and_cycle(1)

    @rule(world=st.integers(1, 3))
    def save_and_restore(self, world):
        old = self.broken
        self.broken = Run(old.trainer, world, state := old.state(), old.epoch)
        self.restored_at = len(self.seen)
        if old.trainer is None:
            assert self.broken.state() == state

    def is_fresh(self):
        """A job that was just restored is not yet inside its loop."""
        return self.restored_at == len(self.seen)


TestPosition = RestoredEqualsUninterrupted.TestCase
TestPosition.settings = settings(max_examples=80, stateful_step_count=16)


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_peek_before_a_checkpoint_loses_nothing(is_kept):
    pipeline = build()
    loop = iter(pipeline)
    next(loop), next(loop)
    next(peek := iter(pipeline))
    if not is_kept:
        del peek
    copy = restored(pipeline)
    assert [ids(copy), ids(copy)] == [ids(loop), ids(pipeline)]


@pytest.mark.parametrize("taken", [1, 2])
def test_a_forgotten_iterator_does_not_hold_the_position(taken):
    pipeline = build()
    list(islice(forgotten := iter(pipeline), taken))
    epochs(pipeline, taken)
    forgotten.close()
    assert ids(restored(pipeline)) == ids(pipeline)


def test_an_iterator_from_before_a_restore_moves_nothing():
    pipeline = build()
    next(loop := iter(pipeline))
    state = pipeline.state_dict()
    next(loop)
    pipeline.load_state_dict(state)
    next(loop)
    assert pipeline.state_dict() == state
    assert ids(pipeline) == ids(build())[PER_STEP:]


def test_setting_the_next_epoch_inside_the_loop_is_saved():
    pipeline = build()
    next(loop := iter(pipeline))
    pipeline.set_epoch(7)
    next(loop)
    copy = restored(pipeline)
    assert [ids(copy), ids(copy)] == [ids(loop), ids(epochs(build(), 8)[7])]


def test_a_trainer_brings_a_rank_that_peeked_back_into_step():
    peeking, other = build(), build()
    for epoch in range(3):
        for pipeline in (peeking, other):
            pipeline.sampler.set_epoch(epoch)
        for first, second in zip(peeking, other, strict=True):
            assert_same(first, second)
            next(iter(peeking))


def test_a_trainer_may_go_back_and_may_be_rolled_back():
    pipeline, expected = build(), [ids(epoch) for epoch in epochs(build(), 4)]

    sampler = pipeline.dataloader().sampler

    def epoch(count):
        sampler.set_epoch(count)
        return ids(pipeline)

    assert [epoch(count) for count in (3, 0, 0, 1)] == [expected[at] for at in (3, 0, 0, 1)]
    pipeline.load_state_dict(build().state_dict() | {"offset": PER_STEP})
    assert [epoch(2), epoch(3)] == [expected[0][PER_STEP:], expected[1]]


@pytest.mark.parametrize("first", [0, 1, 3])
def test_a_users_epoch_counts_for_more_than_fabrics_passes(first):
    loader, expected = build().dataloader(), epochs(build(), 6)
    for passes, epoch in enumerate(range(first, first + 3)):
        loader.sampler.set_epoch(epoch)
        loader.sampler.set_epoch(passes)
        assert_same(list(loader), expected[epoch])


def test_a_loop_that_leaves_each_epoch_early_resumes_by_its_count():
    next(iter(first := build()))
    loader = restored(first).dataloader()
    loader.sampler.set_epoch(1)
    assert_same(list(loader), epochs(build())[1])


@pytest.mark.parametrize("trainer", ["lightning", "fabric"])
@pytest.mark.parametrize(
    ("place", "counts", "done"),
    [({"epoch": 1, "offset": 12}, [1, 1, 0, 1], 6), ({"epoch": 2}, [1, 1, -1, 0], 8)],
)
def test_what_a_trainer_saved_in_format_2_resumes(trainer, place, counts, done):
    state, whole = build().state_dict() | place, Run(trainer)
    state["order"] = state["order"][:2] + counts
    run = Run(trainer, 1, json.dumps(state), place["epoch"])
    for step in range(4 * STEPS):
        batch = whole.step()
        assert step < done or run.step() == batch
        if step % STEPS == STEPS - 1:
            whole.leave_loop()
            if step >= done:
                run.leave_loop()


def test_steps_run_across_epochs_and_go_on_where_they_stopped():
    pipeline, expected = build(), [batch for epoch in epochs(build(), 3) for batch in epoch]
    assert_same(list(pipeline.steps(3)) + list(pipeline.steps(0)), expected[:3])
    assert_same(list(pipeline.steps(6)), expected[3:9])
    assert_same(list(restored(pipeline).steps(3)), expected[9:])
    pipeline.set_epoch(1, step=2)
    assert_same(list(pipeline.steps(4)), expected[6:10])


@pytest.mark.parametrize(
    "call",
    [
        lambda pipeline: pipeline.steps(-1),
        lambda pipeline: pipeline.steps("3"),
        lambda pipeline: pipeline.set_epoch(1.5),
        lambda pipeline: pipeline.set_epoch(float("nan")),
        lambda pipeline: pipeline.set_epoch(0, step=STEPS),
        lambda pipeline: pipeline.load_state_dict(pipeline.state_dict() | {"order": "0"}),
        lambda pipeline: pipeline.load_state_dict(pipeline.state_dict() | {"epoch": -1}),
    ],
)
def test_bad_counts_are_refused_and_move_nothing(call):
    pipeline = build()
    with pytest.raises(SpecError):
        call(pipeline)
    assert pipeline.state_dict() == build().state_dict()


def test_samples_labels_and_class_counts():
    tensors = {"label": [0, 2, 2, -1, 2, 0]}
    pipeline = registry.build({"dataset": {"type": "arrays", "tensors": tensors}, "batch_size": 4})
    assert (pipeline.num_samples, pipeline.labels.tolist()) == (6, tensors["label"])
    assert pipeline.class_counts.tolist() == [2, 0, 3]
    assert not pipeline.labels.flags.writeable
    unlabelled = registry.build({"dataset": {"type": "arrays", "tensors": {"x": [0.5]}}})
    assert (unlabelled.labels, unlabelled.class_counts) == (None, None)


def test_a_hundred_episodes_on_three_ranks(glyphs):
    spec = episode_spec(glyphs, n_episodes=100)
    ranks = [list(registry.build(spec, rank=rank, world_size=3)) for rank in range(3)]
    episodes = [episode for step in zip(*ranks, strict=True) for episode in step]
    assert_same(episodes[:100], list(registry.build(spec)))
    assert len({str(episode["class"]) for episode in episodes[:2] + episodes[100:]}) == 4
    spec["sampler"]["fixed"] = True
    refused(spec, "cannot give 3 ranks equal steps", rank=0, world_size=3)


@pytest.mark.parametrize("world", [3, 16])
def test_pk_resumes_on_another_world_size(world):
    spec = numbers_spec(200, classes=10, sampler={"type": "pk", "p": 2, "k": 3, "n_batches": 6})
    next(iter(first := registry.build(spec, rank=0, world_size=2)))
    ranks = [registry.build(spec, rank=rank, world_size=world) for rank in range(world)]
    for pipeline in ranks:
        pipeline.load_state_dict(first.state_dict())
    batches = [ids([batch]) for step in zip(*ranks, strict=True) for batch in step]
    assert batches[:4] == [ids([batch]) for batch in registry.build(spec)][2:]
    assert len(set(map(tuple, batches))) == len(batches) == {3: 6, 16: 16}[world]


@pytest.mark.parametrize("was_fixed", [False, True])
def test_a_change_of_fixed_is_refused(glyphs, was_fixed):
    spec = episode_spec(glyphs)
    spec["sampler"]["fixed"] = was_fixed
    state = registry.build(spec).state_dict()
    spec["sampler"]["fixed"] = not was_fixed
    with pytest.raises(SpecError, match=f"`fixed` was {was_fixed}"):
        registry.build(spec).load_state_dict(state)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_distributed_checkpoints_of_both_formats_open(photos, tmp_path):
    stored = json.loads((FIXTURES / "state-1.json").read_text())
    spec = stored["spec"] | {"dataset": {"type": "image_folder", "root": photos}}
    first, second = (registry.build(spec, split="train") for _ in range(2))
    dcp.save({"data": stored["state"]}, checkpoint_id=tmp_path / "old")
    dcp.load({"data": first}, checkpoint_id=tmp_path / "old")
    assert [path[-9:] for batch in first for path in batch["path"]] == stored["remaining"]
    next(loop := iter(first))
    next(iter(first))
    dcp.save({"data": first}, checkpoint_id=tmp_path / "new")
    dcp.load({"data": second}, checkpoint_id=tmp_path / "new")
    assert_same(epochs(second), [list(loop), list(first)])


def test_a_copy_made_inside_the_loop_keeps_its_own_position():
    pipeline = build()
    next(loop := iter(pipeline))
    copy, state = pickle.loads(pickle.dumps(pipeline)), pipeline.state_dict()
    next(loop)
    assert copy.state_dict() == state


def test_a_forked_child_leaves_the_parents_position_alone():
    pipeline, expected = build(), epochs(build())
    pipeline.datapipe()  # This puts the cursor into shared memory.
    next(loop := iter(pipeline))
    state = pipeline.state_dict()
    if not (child := os.fork()):
        status = 1
        try:
            list(loop), list(pipeline), pipeline.sampler.set_epoch(5), pipeline.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert pipeline.state_dict() == state
    assert_same([list(loop), list(pipeline)], [expected[0][1:], expected[1]])
