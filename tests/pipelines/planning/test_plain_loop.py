"""Whatever the planner does, the batches are the plain loop's."""

import random
from itertools import product

import numpy as np
import pytest
import tifffile
import torch
from components import Pairs
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import plain_epoch
from support import AUGMENT, assert_same, episode_spec, epochs, folder_spec

from batchwright import registry
from batchwright.pipelines.planning import prefix
from batchwright.specs.randomness import global_states


def stage(name, **arguments):
    return st.fixed_dictionaries({"type": st.just(name), **arguments})


one_of = st.sampled_from
sides = st.integers(1, 40)
sizes = sides | st.lists(sides, min_size=2, max_size=2)
filters = one_of(["nearest", "bilinear", "bicubic", "lanczos"])
moving_stages = st.one_of(
    stage(
        "scale",
        size=st.integers(4, 30) | st.lists(sides, min_size=2, max_size=2),
        interpolation=filters,
    ),
    stage("center_crop", size=sizes, fill=one_of([0, 9])),
    stage("rotate", degrees=one_of([0, 90, 180, -90, 30])),
    stage(
        "random_crop",
        size=st.integers(1, 7),
        padding=one_of([3, [3, 5], [6, 1, 0, 5]]),
        fill=one_of([0, 200]),
    ),
    stage("random_resized_crop", size=sizes, interpolation=filters),
    stage("random_flip", direction=one_of(["horizontal", "vertical"])),
    stage("random_rotation", degrees=st.just(40), interpolation=one_of(["nearest", "bilinear"])),
    stage("random_quarter_turn"),
)
pixel_stages = st.one_of(
    moving_stages,
    stage("color_jitter", brightness=st.just(0.4), contrast=st.just(0.4), hue=one_of([0, 0.2])),
    stage("grayscale", channels=one_of([1, 3])),
    stage("compress", format=one_of(["blocks", "jpeg"])),
    one_of(["negate", "scribble", "speckle", "roll_dice", "relabel_some"]),
)


def nesting(inner):
    lists = st.lists(inner, max_size=2)
    return st.one_of(
        stage("random_apply", transforms=lists, p=one_of([0, 0.5, 1])),
        stage("one_of", transforms=st.lists(inner | lists, min_size=1, max_size=3)),
        stage("twice", transforms=lists),
    )


# A branch may not add a field, and grey images must stay beside grey ones.
branch_stages = pixel_stages.filter(lambda it: it != "roll_dice" and "channels" not in it)
nested_stages = nesting(branch_stages | nesting(branch_stages))
final_size = st.one_of(
    stage("scale", size=st.just([9, 11])),
    stage("center_crop", size=st.just(10)),
    stage("random_resized_crop", size=sides),
)
NORMALIZE = {"type": "normalize", "mean": 0.45, "std": 0.22}
floats = one_of(
    [
        [],
        ["to_tensor"],
        [{"type": "to_tensor", "invert": True}, NORMALIZE],
        ["to_tensor", {"type": "random_erasing", "value": "random"}, NORMALIZE],
    ]
)
running = st.fixed_dictionaries(
    {
        "seed": st.integers(-5, 2**70),
        "cache": one_of(["auto", False, {"max_size": 9000}]),
        "loader": one_of([{}, {"workers": 0}, {"workers": 3}, {"multiprocessing_context": "fork"}]),
    }
)


@st.composite
def chains(draw):
    loader = draw(stage("load_images", mode=one_of(["RGB", "L"])))
    flip = draw(one_of([[], ["random_flip"]]))
    return [
        loader,
        *draw(one_of([[], [], ["add_spectrum"], ["compress"]])),
        *draw(st.lists(pixel_stages | nested_stages, max_size=4)),
        draw(final_size),
        *flip,
        *draw(floats),
    ]


def assert_plain(spec):
    with registry.build(spec) as pipeline:
        assert_same(epochs(pipeline), [plain_epoch(spec, epoch) for epoch in range(2)])


@settings(max_examples=120)
@given(
    chains(),
    one_of(
        [
            ("sequential", 4),
            ("random", 1),
            ("random", 7),
            ({"type": "random", "replacement": True}, 30),
            ("ragged", None),
        ]
    ),
    one_of(["default", "tuple", "pad", "shuffled_list"]),
    running,
)
def test_classification(photos, transforms, sampling, collate, how):
    assert_plain(
        folder_spec(
            photos, transforms, sampler=sampling[0], batch_size=sampling[1], collate=collate, **how
        )
    )


@pytest.fixture(scope="module")
def bands(tmp_path_factory):
    """For each type, a folder of classes whose images have five bands."""
    root, rng = tmp_path_factory.mktemp("bands"), np.random.default_rng(0)
    for dtype, at in product(("uint16", "float32"), range(9)):
        (folder := root / dtype / str(at % 3)).mkdir(parents=True, exist_ok=True)
        levels = rng.uniform(0, 65535, (9 + 4 * at, 40 - 3 * at, 5)).astype(dtype)
        tifffile.imwrite(folder / f"{at}.tif", levels, photometric="minisblack", planarconfig=1)
    return root


@settings(max_examples=40)
@given(
    one_of(["uint16", "float32"]),
    st.lists(moving_stages | nesting(moving_stages), max_size=4),
    final_size,
    floats | st.just([{"type": "to_tensor", "range": [100, 4095]}, NORMALIZE]),
    st.booleans(),
    running,
)
def test_deep_images(bands, dtype, moves, last, conversion, is_paired, how):
    load = {"type": "load_images", "mode": "raw"}
    stages = [load, *[load | {"field": "target"}] * is_paired, *moves, last, *conversion]
    assert_plain(folder_spec(bands / dtype, stages, paired=["target"] * is_paired, **how))


@settings(max_examples=50)
@given(chains(), st.data(), running)
def test_masks_and_views(photos, transforms, data, how):
    masks = data.draw(one_of([["mask"], {"mask": {"fill": 255}}, []]))
    loading, rest = [transforms[0], *["add_mask"] * bool(masks)], transforms[1:]
    if data.draw(st.booleans()):
        other = {"transforms": data.draw(chains())[1:], "count": data.draw(one_of([None, 1, 3]))}
        rest = [{"type": "views", "views": {"one": {"transforms": rest}, "other": other}}]
    assert_plain(folder_spec(photos, loading + rest, masks=masks, **how))


@settings(max_examples=50)
@given(chains(), st.data(), running)
def test_episodes(glyphs, photos, transforms, data, how):
    spec = episode_spec(glyphs, data.draw(st.integers(1, 3)), 3, **how)
    if data.draw(st.booleans()):
        spec["dataset"] = {"type": "image_folder", "root": photos}
    else:
        transforms.insert(1, {"type": "rotate", "degrees": "from_class"})
    extract = {
        "type": "extract_episode",
        "n_support": 2,
        "n_query": data.draw(one_of([-1, 0, 3])),
        "keep": ["path"],
    }
    tail = data.draw(one_of([[extract], ["drop_one", extract], [extract, "add_prototype"]]))
    if "drop_one" not in tail and data.draw(st.booleans()):
        roles = stage(
            "support_query", support=st.lists(branch_stages, max_size=2), query=nested_stages
        )
        transforms.insert(1, data.draw(roles))
    spec["sampler"]["fixed"] = data.draw(st.booleans())
    spec |= {"transforms": transforms + tail, "batch_size": data.draw(one_of([None, 2]))}
    assert_plain(spec)


@pytest.mark.parametrize("cache", ["auto", False, {"max_size": 20_000}])
@pytest.mark.parametrize(
    "collate", [{"type": "mixup", "num_classes": 3}, {"type": "cutmix", "num_classes": 3}]
)
def test_large_images_taken_a_few_at_a_time(photos, monkeypatch, cache, collate):
    monkeypatch.setattr(prefix, "_DECODED_BYTES_AT_ONCE", 4000)
    assert_plain(folder_spec(photos, cache=cache, batch_size=11, collate=collate))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (torch.tensor(0.0), torch.tensor(-0.0)),
        (torch.ones(2), torch.ones(2).double()),
        (np.ones((1, 2)), np.ones((2, 1))),
        ({"a": [1]}, {"a": [1.0]}),
        ([1], (1,)),
    ],
)
def test_the_comparison_is_bit_for_bit(one, other):
    with pytest.raises(AssertionError):
        assert_same(one, other)


def test_images_of_different_sizes_in_batches_of_one(photos):
    assert_plain(folder_spec(photos, ["load_images", "random_flip", "to_tensor"], batch_size=1))


def test_sequential_classes_make_episodes(glyphs):
    assert_plain(episode_spec(glyphs, sampler="sequential", batch_size=5))


def test_an_image_stage_may_follow_extract_episode(glyphs):
    before, after = episode_spec(glyphs), episode_spec(glyphs)
    after["transforms"].append(NORMALIZE)
    expected = registry.build(before).batch(1)["xq"]
    assert torch.equal(registry.build(after).batch(1)["xq"], (expected - 0.45) / 0.22)


@pytest.mark.parametrize("loader", [{}, {"workers": 0}, {"workers": 2}])
def test_global_generators_are_left_alone(photos, loader):
    random.seed(1), np.random.seed(2), torch.manual_seed(3)
    before, threads = global_states(), torch.get_num_threads()
    pipeline = registry.build(
        folder_spec(photos, [*AUGMENT, "roll_dice"], sampler="global_shuffle", loader=loader)
    )
    dice = torch.cat(
        [
            batch["dice"]
            for epoch in epochs(pipeline) + epochs(pipeline.dataloader())
            for batch in epoch
        ]
    )
    assert_same(global_states(), before)
    assert torch.get_num_threads() == threads
    assert len(dice.unique()) == dice.numel()


def test_a_users_dataset_is_seeded_in_every_mode():
    spec = {
        "transforms": [{"type": "convert_dict", "keys": ["image", "label", "id"]}],
        "sampler": "random",
        "batch_size": 5,
    }
    inline, forked = (
        epochs(registry.build(spec | {"loader": {"workers": n}}, dataset=Pairs())) for n in (0, 2)
    )
    assert_same(forked, inline)
    first, second = (
        torch.cat([batch["image"] for batch in epoch]).sort(0).values for epoch in inline
    )
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    "loader", [{"workers": 0}, {"workers": 2}, {"multiprocessing_context": "fork"}]
)
@pytest.mark.parametrize("last", [[], ["to_tensor"]])
def test_a_batch_belongs_to_its_user(photos, loader, last):
    spec = folder_spec(
        photos, ["load_images", {"type": "scale", "size": [80, 80]}, *last], loader=loader
    )
    pipeline, views = registry.build(spec), []
    for epoch in range(3):
        for batch, expected in zip(pipeline, plain_epoch(spec, epoch), strict=True):
            assert_same(batch, expected)
            views.append((batch["image"][1:].numpy()[::2], expected["image"][1::2].numpy()))
            batch["image"][0], batch["label"][:] = 7, -1
    for view, expected in views:
        assert np.array_equal(view, expected)


def test_memory_is_recycled_once_a_batch_is_dropped(photos):
    pipeline = registry.build(
        folder_spec(
            photos, ["load_images", {"type": "scale", "size": [80, 80]}, "to_tensor"], batch_size=6
        )
    )
    assert len({batch["image"].data_ptr() for _ in range(5) for batch in pipeline}) <= 4
