"""Uneven episodes are the plain loop's, however they are run."""

import shutil

import numpy as np
import pytest
from episode_support import IMBALANCED, META_DATASET, SMALL, image_spec, row_spec
from oracle import plain_epoch
from support import assert_same, epochs, refused

import batchwright as bw
from batchwright import registry
from batchwright.pipelines import preview

BY_ROLE = [{"type": "support_query", "support": ["random_flip"], "query": ["negate"]}, *SMALL]
BOTH = pytest.mark.parametrize("counts", [META_DATASET, IMBALANCED])


@bw.transform(picks=True, per_image=False)
def long_tail(classes, *, rng):
    """One draw for the episode decides how many examples its first class gives."""
    episodes = classes["episode"]
    is_first = np.diff(episodes, prepend=-1) > 0
    counts = np.where(is_first, 1 + rng.per_episode(episodes).integers(4)[episodes], 1)
    return [bw.Pick(rng.choose_each(classes["size"], counts), {"xs": "image"}, "support")]


@bw.collate(pure=True)
def as_a_list(classes):
    return classes


@BOTH
@pytest.mark.parametrize(
    "how",
    [
        {"stages": BY_ROLE, "loader": {"workers": 0}},
        {"cache": False, "loader": {"workers": 2}},
        {"cache": {"max_size": 9000}, "loader": {"multiprocessing_context": "fork"}},
        {"stages": [SMALL[0], "speckle"], "collate": as_a_list},
    ],
)
def test_every_way_of_running(uneven, counts, how):
    spec = image_spec(uneven, counts, **how)
    with registry.build(spec) as pipeline:
        assert_same(epochs(pipeline), [plain_epoch(spec, epoch) for epoch in range(2)])


@BOTH
@pytest.mark.parametrize("before", [True, False])
def test_stages_on_whole_classes(uneven, counts, before):
    spec = image_spec(uneven, counts, n_way=4)
    spec["transforms"].insert(*(-1, "drop_one") if before else (9, "add_prototype"))
    assert_same(list(registry.build(spec)), plain_epoch(spec, 0))


@BOTH
def test_ranks_loaders_and_resuming(uneven, counts):
    spec = image_spec(uneven, counts, n_episodes=6)
    expected = plain_epoch(spec, 0)
    for rank in range(2):
        assert_same(list(registry.build(spec, rank=rank, world_size=2)), expected[rank::2])
    stopped, resumed = registry.build(spec), registry.build(spec, rank=1, world_size=2)
    list(stopped.steps(2))
    resumed.load_state_dict(stopped.state_dict())
    assert_same(list(resumed), expected[3::2])
    assert_same(list(registry.build(spec).dataloader(num_workers=2)), expected)


@pytest.mark.parametrize("counts", [META_DATASET, IMBALANCED, {"n_support": 2, "n_query": 1}])
@pytest.mark.parametrize("loader", [{}, {"multiprocessing_context": "fork"}])
def test_features(counts, loader):
    spec = row_spec([4, 9, 6, 30], counts | {"keep": ["label"]}, n_way=[3, 4], n_episodes=5)
    spec["dataset"]["tensors"]["image"] = np.random.default_rng(0).random((49, 7), np.float32)
    with registry.build(spec | {"loader": loader}) as pipeline:
        assert_same(list(pipeline), plain_epoch(spec, 0))


def test_a_picker_of_ones_own(uneven):
    spec = image_spec(uneven, n_episodes=20)
    spec["transforms"][-1] = long_tail
    episodes = list(registry.build(spec))
    assert_same(episodes, plain_epoch(spec, 0))
    assert {len(it["xs"]) - len(it["class"]) for it in episodes} == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("members", "duty"),
    [
        (lambda sizes: [[size] for size in sizes], "within each class"),
        (lambda sizes: [[0]] * (len(sizes) + 1), "within each class"),
        (lambda sizes: [[]] * len(sizes), "each episode an example"),
    ],
)
def test_a_faulty_picker_is_named(uneven, members, duty):
    @bw.transform(picks=True, per_image=False, pure=True)
    def faulty(classes):
        return [bw.Pick(members(classes["size"]), {"xs": "image"})]

    spec = image_spec(uneven)
    spec["transforms"][-1] = faulty
    refused(spec, "faulty must", duty)


def test_only_the_drawn_images_are_loaded(uneven):
    seen = []

    @bw.transform
    def note(sample):
        seen.append(sample["path"])
        return sample

    spec = image_spec(uneven, IMBALANCED, cache=False)
    spec["transforms"].insert(0, note)
    pipeline = registry.build(spec)
    seen.clear()
    episode = pipeline.batch(2)
    assert seen == episode["path_s"] + episode["path_q"]


@BOTH
def test_a_broken_file_is_skipped(uneven, tmp_path, counts):
    root = shutil.copytree(uneven, tmp_path / "data")
    (broken := root / "d/003.png").write_bytes(b"no picture")
    spec = image_spec(root, counts, n_episodes=30)
    inline, threaded = (
        registry.build(spec | {"loader": {"on_error": "skip", "workers": n}}) for n in (0, 2)
    )
    episodes = list(inline)
    assert_same(list(threaded), episodes)
    assert [it.sample for it in inline.skipped] == [str(broken)]
    assert len(episodes) == 30
    assert all(str(broken) not in it["path_s"] + it["path_q"] for it in episodes)


def test_imbalanced_episodes_of_one_size_stack(uneven):
    spec = image_spec(uneven, IMBALANCED, n_way=3, batch_size=2)
    steps = list(registry.build(spec))
    assert steps[0]["xq"].shape == (2, 7, 3, 6, 6)
    assert_same(steps, plain_epoch(spec, 0))


def test_a_range_of_ways_needs_no_flat_collate(uneven):
    spec = image_spec(uneven, {"n_support": 1, "n_query": 2}, collate="default")
    assert_same(list(registry.build(spec)), plain_epoch(spec, 0))


@BOTH
@pytest.mark.parametrize("collate", ["default", "tuple", "pad", "mixup"])
def test_collates_that_stack_classes_are_refused(uneven, counts, collate):
    refused(image_spec(uneven, counts, collate=collate), collate, "`collate: flat_episode`")


@pytest.mark.parametrize(("counts", "n_way"), [(META_DATASET, 6), (IMBALANCED, [3, 5])])
def test_episodes_of_different_sizes_cannot_be_stacked(uneven, counts, n_way):
    refused(
        image_spec(uneven, counts, n_way=n_way, n_episodes=20, batch_size=2),
        "differ in size",
        "batch_size",
    )


@BOTH
def test_the_preview_shows_each_classes_own_examples(uneven, monkeypatch, counts):
    pipeline, pasted = registry.build(image_spec(uneven, counts)), []
    monkeypatch.setattr(
        preview.sheets, "_paste", lambda _, image, x, y, side: pasted.append((x, y))
    )
    sheet, episode = preview.picture(pipeline), pipeline.batch(0)
    shown = sum(np.bincount(episode[it], minlength=9).clip(0, 10) for it in ("ys", "yq"))
    assert np.unique([y for _, y in pasted], return_counts=True)[1].tolist() == [*shown[shown > 0]]
    assert len(set(pasted)) == len(pasted)
    assert max(pasted)[0] + 56 <= sheet.width


def test_a_callable_that_gives_several_crops_is_refused_in_an_episode():
    tensors = {"image": np.zeros((4, 4, 4, 3), np.uint8), "label": np.arange(4) % 2}
    episode = {"type": "extract_episode", "n_support": 1, "n_query": 1}
    spec = {
        "dataset": {"type": "arrays", "tensors": tensors},
        "transforms": ["to_tensor", lambda image: [image, image], episode],
        "sampler": {"type": "episodic", "n_way": 2},
    }
    refused(spec, "several parts", "views")
