"""A mask keeps its values and its image's geometry."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import assert_same, everything, refused

from batchwright import SpecError, registry

IDS = [3, 100, 200]
GEOMETRY = [
    {"type": "scale", "size": 37},
    {"type": "scale", "size": [90, 75], "interpolation": "bicubic"},
    {"type": "center_crop", "size": 70},
    {"type": "rotate", "degrees": 90},
    {"type": "rotate", "degrees": 25, "interpolation": "bilinear"},
    {"type": "random_crop", "size": 50, "padding": 9},
    {"type": "random_resized_crop", "size": 44, "scale": [0.3, 1], "interpolation": "lanczos"},
    {"type": "random_flip"},
    {"type": "random_rotation", "degrees": 40, "interpolation": "bilinear"},
    {"type": "one_of", "transforms": ["random_flip", {"type": "rotate", "degrees": 33}]},
    {"type": "torchvision", "name": "RandomCrop", "size": 50, "padding": 9},
    {"type": "torchvision", "name": "RandomRotation", "degrees": 40, "interpolation": "bicubic"},
]


def blocks():
    """Regions of the three ids, different in each of 8 masks."""
    return np.random.default_rng(0).choice(IDS, (8, 3, 3)).repeat(20, 1).repeat(20, 2).astype("u1")


def dataset():
    return {"type": "arrays", "tensors": {"image": blocks()[..., None], "mask": blocks()}}


@pytest.mark.parametrize("stage", GEOMETRY, ids=str)
def test_a_mask_is_sampled_by_nearest_and_has_its_own_fill(stage):
    batch, _ = everything(dataset(), transforms=[stage], masks={"mask": {"fill": 255}})
    image, mask = batch["image"].squeeze(-1).int(), batch["mask"].squeeze(-1).int()
    assert set(IDS) <= set(mask.unique().tolist()) <= {*IDS, 255}
    assert ((mask == 255) == (image == 0)).float().mean() > 0.95
    assert ((image - mask).abs() <= 1)[mask != 255].float().mean() > 0.75
    if "interpolation" in stage:  # The image is blended, so the mask has settings of its own.
        assert len(image.unique()) > 10
    if "padding" in stage or stage["type"] in ("center_crop", "random_rotation"):
        assert (mask == 255).any()


def test_to_tensor_gives_class_numbers():
    batch, _ = everything(dataset(), transforms=["to_tensor"], masks=["mask"])
    assert_same(batch["mask"], torch.from_numpy(blocks()).long())
    assert batch["image"].shape == (8, 1, 60, 60)


def test_a_stage_and_a_split_may_say_otherwise():
    flip = {"type": "random_flip", "p": 1}
    batch, _ = everything(dataset(), transforms=[flip | {"masks": []}], masks=["mask"])
    assert np.array_equal(batch["mask"], blocks())
    splits = {"a": {"fraction": 0.5}, "b": {"fraction": 0.5, "masks": []}}
    spec = {"dataset": dataset(), "transforms": [flip], "masks": ["mask"], "splits": splits}
    for split, follows in (("a", True), ("b", False)):
        for given in (spec, registry.validate(spec).spec):
            batch = registry.build(given, split=split).batch(0)
            assert torch.equal(batch["mask"].squeeze(), batch["image"].squeeze()) == follows
    refused(spec | {"masks": ["maks"]}, "random_flip", "'maks'", "'mask'", split="a")


@pytest.fixture
def files(tmp_path):
    for at, mask in enumerate(blocks()):
        Image.fromarray(mask).save(tmp_path / f"{at}.png")
    mask = {"type": "load_images", "field": "mask", "mode": "index", "root": str(tmp_path)}
    loading = ["load_images", mask]
    return {"dataset": {"type": "image_folder", "root": tmp_path}, "batch_size": 8}, loading


def test_a_field_of_indices_is_never_blended(files):
    spec, loading = files
    stages = [*loading, {"type": "scale", "size": 37, "field": "mask"}]
    assert registry.build(spec | {"transforms": stages}).batch(0)["mask"].unique().tolist() == IDS


@pytest.mark.parametrize("stage", [*GEOMETRY[5:], {"type": "random_flip", "masks": []}], ids=str)
def test_a_field_of_indices_must_follow_a_random_stage(files, stage):
    spec, (image, mask) = files
    for stages in ([image, mask, stage], [image, stage, mask]):
        refused(spec | {"transforms": stages}, "transforms[", "masks: [mask]")


def test_a_colour_stage_need_not_know_of_masks(files):
    spec, loading = files
    stages = [*loading, {"type": "torchvision", "name": "RandomInvert", "p": 1}]
    batch = registry.build(spec | {"transforms": stages}).batch(0)
    assert torch.equal(batch["image"][..., :1], 255 - batch["mask"])


@pytest.mark.parametrize(
    "stage", [*GEOMETRY[:1], *GEOMETRY[4:7], GEOMETRY[9], GEOMETRY[10]], ids=str
)
@pytest.mark.parametrize(("dtype", "factor"), [("i8", -70001), ("u2", 300), ("f4", 0.5), ("u1", 1)])
def test_a_mask_of_any_type_moves_as_one_of_bytes_does(stage, dtype, factor):
    def moved(mask, fill):
        arrays = {"type": "arrays", "tensors": {"image": blocks()[..., None], "mask": mask}}
        masks = {"mask": {"fill": fill}}
        return everything(arrays, transforms=[stage, "to_tensor"], masks=masks)[0]["mask"]

    narrow, wide = moved(blocks(), 255), moved(blocks().astype(dtype) * factor, -100)
    assert_same(wide, torch.where(narrow == 255, -100, narrow * factor))


@pytest.mark.parametrize("make", [Image.fromarray, np.array, torch.tensor])
def test_a_mask_of_one_bit_is_zeros_and_ones(make):
    samples = [{"image": Image.fromarray(mask), "mask": make(mask == 3)} for mask in blocks()]
    spec = {"masks": ["mask"], "transforms": ["random_flip", "to_tensor"], "batch_size": 8}
    batch = registry.build(spec, dataset=samples).batch(0)
    assert_same(batch["mask"], (batch["image"][:, 0] < 0.1).long())


def test_a_callable_that_makes_tensors_gives_masks_as_to_tensor_does():
    from torchvision.transforms import v2

    mine = v2.Compose([v2.RandomHorizontalFlip(), v2.ToImage()])
    batch, _ = everything(dataset(), transforms=[mine], masks=["mask"])
    assert_same(batch["mask"], batch["image"][:, 0].long())


def test_a_fixed_stage_that_is_chosen_at_random_must_not_leave_a_mask_behind(tmp_path):
    sometimes = {"type": "random_apply", "transforms": [{"type": "rotate", "degrees": 180}]}
    Image.fromarray(blocks()[0]).save(file := tmp_path / "a.png")
    mask = {"type": "load_images", "source": "truth", "field": "mask", "mode": "index"}
    arrays = {"type": "arrays", "tensors": {"path": [str(file)], "truth": [str(file)]}}
    spec = {"dataset": arrays, "transforms": ["load_images", mask, sometimes]}
    with pytest.raises(SpecError, match="rotate moves 'image' at random, but would leave the mask"):
        registry.build(spec)


def test_a_mask_that_is_not_loaded_is_named():
    arrays = {"type": "arrays", "tensors": {"image": blocks(), "mask": [b"png"] * 8}}
    with pytest.raises(SpecError, match=r"load it first: .type: load_images, field: mask, mode"):
        registry.build({"dataset": arrays, "masks": ["mask"], "transforms": ["random_flip"]})


@pytest.mark.parametrize(
    ("transforms", "field"),
    [
        ([], "mask"),
        (["to_tensor"], "mask"),
        ([{"type": "views", "views": {"weak": {"transforms": "to_tensor"}}}], "weak_mask"),
        ([{"type": "rename", "fields": {"mask": "labels"}}], "labels"),
    ],
)
def test_the_collate_pad_gives_a_mask_its_fill(transforms, field):
    samples = [
        {"image": np.ones((side, 2, 3), np.uint8), "mask": np.ones((side, 2), np.uint8)}
        for side in (1, 2)
    ]
    spec = {"masks": {"mask": {"fill": -100}}, "transforms": transforms, "batch_size": 2}
    batch = registry.build(spec | {"collate": "pad"}, dataset=samples).batch(0)
    assert batch[field].flatten().tolist() == [1, 1, -100, -100, 1, 1, 1, 1]


@pytest.mark.parametrize("collate", ["mixup", "cutmix", "mixup_cutmix"])
def test_mixing_does_not_leave_a_mask_behind_unasked(collate):
    spec = {"dataset": dataset(), "masks": ["mask"], "transforms": ["to_tensor"], "batch_size": 8}
    spec["dataset"]["tensors"]["label"] = np.arange(8)
    refused(spec | {"collate": collate}, "collate", "leave the mask 'mask'")
    batch = registry.build(spec | {"collate": {"type": collate, "masks": []}}).batch(0)
    assert np.array_equal(batch["mask"], blocks())


def test_the_mask_of_a_view_keeps_its_fill_in_later_stages():
    views = {"type": "views", "views": {"weak": {"transforms": "random_flip"}}}
    crop = {"type": "center_crop", "size": 70, "field": "weak", "masks": ["weak_mask"]}
    batch, _ = everything(dataset(), transforms=[views, crop], masks={"mask": {"fill": 255}})
    assert batch["weak_mask"].unique().tolist() == [*IDS, 255]


@pytest.mark.parametrize(
    ("stage", "masks", "padding"),
    [
        ({"type": "letterbox", "size": 8}, ["mask"], 0),
        ({"type": "letterbox", "size": 8}, {"mask": {"fill": 255}}, 255),
        ({"type": "letterbox", "size": 8, "fill": 7}, {"mask": {"fill": 255}}, 7),
        (
            {"type": "random_affine", "degrees": [30, 30], "fill": [1, 2, 3]},
            {"mask": {"fill": 255}},
            255,
        ),
    ],
)
def test_a_mask_that_is_moved_alone_is_not_padded_with_a_colour(stage, masks, padding):
    spec = {"masks": masks, "transforms": [stage | {"field": "mask"}]}
    batch = registry.build(spec, dataset=[{"mask": np.full((4, 8, 1), 3, np.uint8)}]).batch(0)
    assert set(batch["mask"].unique().tolist()) == {3, padding}
