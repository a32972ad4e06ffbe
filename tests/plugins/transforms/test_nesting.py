"""Stages inside stages."""

import jsonschema
import numpy as np
import pytest
import torch
from scipy import stats
from support import assert_same, episode_spec, everything, folder_spec, noise, refused

from batchwright import registry
from batchwright.pipelines.preview import picture, stage_by_stage
from batchwright.specs.documents.schema import json_schema

CROP = {"type": "random_resized_crop", "size": 16}
VIEWS = {
    "type": "views",
    "views": {
        "global": {"count": 2, "transforms": [CROP, "to_tensor"]},
        "weak": {"transforms": [{"type": "random_crop", "size": 8}, "to_tensor"]},
    },
}


def copies(count, *stages):
    dataset = {"type": "arrays", "tensors": {"image": np.stack([noise(4, 6)] * count)}}
    return everything(dataset, transforms=list(stages))[0]


def test_random_apply_keeps_its_probability_and_the_channels():
    images = copies(4000, {"type": "random_apply", "p": 0.3, "transforms": ["grayscale"]})["image"]
    is_grey = (images == images[..., :1]).flatten(1).all(1)
    assert stats.binomtest(int(is_grey.sum()), 4000, 0.3).pvalue > 0.01
    assert (images[~is_grey] == torch.from_numpy(noise(4, 6))).all()
    assert (images[is_grey] == copies(1, "grayscale")["image"]).all()


def test_one_of_follows_its_weights_and_its_entries_draw_apart():
    flip, turn = {"type": "random_flip", "p": 1}, {"type": "rotate", "degrees": 180}
    stage = {
        "type": "one_of",
        "weights": [4, 2, 0],
        "transforms": [turn, ["random_flip"], "negate"],
    }
    images = copies(3000, stage)["image"]
    outcomes = [copies(1, *stages)["image"] for stages in ([turn], [flip], [])]
    counts = [int((images == it).flatten(1).all(1).sum()) for it in outcomes]
    assert sum(counts) == 3000
    assert stats.chisquare(counts, [2000, 500, 500]).pvalue > 0.01


def test_views_replace_the_image_and_share_one_cache_entry(photos):
    pipeline = registry.build(folder_spec(photos, ["load_images", VIEWS]))
    batch, *_ = pipeline
    assert set(batch) == {"path", "label", "global", "weak"}
    assert (batch["global"].shape, batch["weak"].shape) == ((5, 2, 3, 16, 16), (5, 3, 8, 8))
    assert len(batch["global"].flatten(0, 1).unique(dim=0)) == 10
    assert pipeline.cache_info().samples == pipeline.num_samples
    assert pipeline.plan.is_compact(pipeline.plan.prepare(pipeline.job(0))[0])  # Still fused.
    assert_same(registry.build(pipeline.spec).batch(0), batch)
    assert picture(pipeline).width > 6 * 128
    assert stage_by_stage(pipeline).width > 4 * 168


def test_each_view_has_its_own_mask(photos):
    crop = CROP | {"interpolation": "nearest"}
    views = {"type": "views", "views": {"a": {"count": 3, "transforms": [crop, "to_tensor"]}}}
    spec = folder_spec(photos, ["load_images", "add_mask", views], masks=["mask"])
    batch = registry.build(spec).batch(0)
    assert_same(batch["a_mask"], (batch["a"][:, :, 0] * 255).round().long() // 64)


@pytest.mark.parametrize("place", [4, 6])
def test_support_and_query_have_stages_of_their_own(glyphs, place):
    spec = episode_spec(glyphs)
    plain = registry.build(spec).batch(0)
    change = "negate" if place == 4 else {"type": "normalize", "mean": 1, "std": 1}
    spec["transforms"].insert(place, {"type": "support_query", "query": [change]})
    batch = registry.build(spec).batch(0)
    assert_same(batch["xs"], plain["xs"])
    assert torch.equal(batch["xq"], 1 - plain["xq"] if place == 4 else plain["xq"] - 1)


def test_the_examples_do_not_depend_on_the_other_stages(glyphs):
    spec = episode_spec(glyphs)
    before = list(registry.build(spec))
    spec["transforms"].insert(5, {"type": "normalize", "mean": 0.5, "std": 0.5})
    for one, other in zip(before, registry.build(spec), strict=True):
        assert (one["path_s"], one["path_q"]) == (other["path_s"], other["path_q"])


@pytest.mark.parametrize(
    ("inner", "pure", "threads"),
    [
        ("grayscale", True, True),
        ("random_flip", False, True),
        ("negate", True, False),
        ("roll_dice", False, False),
    ],
)
def test_traits_follow_from_the_children(inner, pure, threads):
    stage = {"type": "twice", "transforms": {"type": "twice", "transforms": [inner]}}
    (bound,) = registry.validate({"transforms": [stage]}).choose(None).transforms
    assert (bound.traits.pure, bound.traits.suits_threads) == (pure, threads)


def rarely(*stages):
    return {"type": "random_apply", "p": 1e-9, "transforms": list(stages)}


@pytest.mark.parametrize(
    ("stages", "parts"),
    [
        ([rarely("grayscal")], ["transforms[2].transforms[0]", "'grayscale'"]),
        ([rarely({"type": "scale"})], ["transforms[2].transforms[0].size", "required"]),
        (["to_tensor", rarely("grayscale")], ["transforms[3].transforms[0]", "before to_tensor"]),
        ([rarely({"type": "random_crop", "size": 99})], ["transforms[2].transforms[0]", "smaller"]),
        ([rarely({"type": "scale", "size": 5})], ["transforms[2]", "cannot share a batch"]),
        ([rarely(rarely("to_tensor"))], ["transforms[2].transforms[0]", "cannot share a batch"]),
        ([rarely("roll_dice")], ["random_apply", "'dice'"]),
        ([rarely("drop_one")], ["transforms[2].transforms[0]", "whole classes"]),
        ([{"type": "one_of", "transforms": ["negate"], "weights": [1, 2]}], ["needs 1 numbers"]),
        ([VIEWS, {"type": "normalize", "mean": 0, "std": 1, "field": "global"}], ["several"]),
        ([{"type": "views", "views": {"label": {"transforms": []}}}], ["'label' already"]),
        (
            [{"type": "views", "views": {"a": {"transform": []}}}],
            ["views.a.transform", "'transforms'"],
        ),
        (["support_query"], ["transforms[2]", "extract_episode"]),
    ],
)
def test_a_mistake_in_any_branch_is_caught_at_build(photos, stages, parts):
    refused(folder_spec(photos, ["load_images", CROP, *stages]), *parts)


def test_errors_have_the_nested_line(tmp_path, photos):
    (tmp_path / "spec.yaml").write_text(f"""
dataset: {{type: image_folder, root: {photos}}}
transforms:
  - load_images
  - type: views
    views:
      a:
        transforms:
          - random_flip
          - {{type: random_crop, size: 99}}
""")
    refused(tmp_path / "spec.yaml", "spec.yaml:10: transforms[1].views.a.transforms[1]", ".png")


def test_the_json_schema_reaches_inside():
    validator = jsonschema.Draft202012Validator(json_schema())
    assert validator.is_valid(
        {"masks": {"mask": {"fill": 255}}, "transforms": [VIEWS, rarely(CROP)]}
    )
    assert not validator.is_valid({"transforms": [rarely("grayscal")]})
    assert not validator.is_valid({"transforms": [rarely(CROP | {"size": "big"})]})
