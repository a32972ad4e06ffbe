"""What specs, datasets and plugins declare about fields, and what is refused."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from support import assert_same, noise, refused, write_image

import batchwright as bw
from batchwright import registry, testing

MIRROR = {"type": "random_flip", "p": 1}


def table(**fields):
    return bw.Table({"image": [noise(20, 40)] * 2, **{k: [it] * 2 for k, it in fields.items()}})


def first(data, *stages, **keys):
    batch = registry.build({"transforms": list(stages), **keys}, dataset=data).batch(0)
    return {name: column[0] for name, column in batch.items()}


@pytest.mark.parametrize(
    ("stored", "keys"),
    [
        ([[4, 5, 14, 10]], {}),
        ([4, 5, 14, 10], {}),
        ([[4, 5, 10, 5]], {"format": "xywh"}),
        ([[9, 7.5, 10, 5]], {"format": "cxcywh"}),
        ([[0.225, 0.375, 0.25, 0.25]], {"format": "cxcywh", "normalized": True}),
    ],
)
def test_every_format_gives_corners_in_pixels(stored, keys):
    sample = first(table(boxes=stored), MIRROR, boxes={"boxes": keys})
    assert sample["boxes"].tolist() == [[26, 5, 36, 10]]


def test_a_box_that_leaves_takes_its_entries_along():
    data = table(boxes=[[0, 0, 5, 5], [15, 5, 45, 9]], names=["cat", "dog"], areas=[1.5, 2.5])
    crop = {"type": "center_crop", "size": 20}
    sample = first(data, crop, boxes={"boxes": {"with": ["names", "areas"]}})
    assert (sample["boxes"].tolist(), sample["names"]) == ([[5, 5, 20, 9]], ["dog"])
    assert sample["areas"].tolist() == [2.5]


def test_key_points_swap_in_a_mirror_and_not_in_a_half_turn():
    data, keys = table(points=[[1, 2], [5, 6], [30, 9]]), {"points": {"flip": [[0, 1]]}}
    mirrored = first(data, MIRROR, keypoints=keys)["points"]
    assert mirrored.tolist() == [[35, 6, 1], [39, 2, 1], [10, 9, 1]]
    turned = first(data, {"type": "rotate", "degrees": 180}, keypoints=keys)["points"]
    assert turned[0].tolist() == [39, 18, 1]
    there_and_back = {"type": "center_crop", "size": 20}, {"type": "pad", "padding": [10, 0]}
    assert first(data, *there_and_back, keypoints=keys)["points"][:, 2].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("fields", "keys", "words"),
    [
        ({"boxes": [[9, 9, 2, 2]]}, {"boxes": ["boxes"]}, "`format`"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]]}, {"boxes": ["boxes"]}, "normalized: true"),
        ({"boxes": [[1, 1, 9, 9]]}, {"boxes": {"boxes": {"normalized": True}}}, "no share"),
        ({"boxes": [[1, 1, 9]]}, {"boxes": ["boxes"]}, "four numbers"),
        ({"boxes": [[1, 1, 9, np.nan]]}, {"boxes": ["boxes"]}, "missing"),
        ({"boxes": [[1, 1, 9, 9]]}, {"boxes": ["bboxes"]}, "Did you mean 'boxes'"),
        ({"b": [[1, 1, 9, 9]], "n": [1, 2]}, {"boxes": {"b": {"with": ["n"]}}}, "one for each"),
        ({"p": [[1, 1]]}, {"keypoints": {"p": {"flip": [[0, 1]]}}}, "names point 1"),
        ({"other": noise(30, 60)}, {"paired": ["other"]}, "whole multiple"),
        ({"other": "a.png"}, {"paired": ["other"]}, "load it first"),
        ({"other": noise(20, 40)}, {"paired": ["other"], "masks": ["other"]}, "declared twice"),
        ({"other": noise(40, 80)}, {}, "`paired: [other]`"),
        ({"bbox": [[1, 1, 9, 9]]}, {}, "`boxes: [bbox]`"),
        ({"landmarks": [[1, 1], [2, 2]]}, {}, "`keypoints: [landmarks]`"),
        ({"other": noise(20, 40)}, {"paired": ["other"], "collate": "mixup"}, "paired image"),
    ],
)
def test_mistakes(fields, keys, words):
    refused({"transforms": [MIRROR, "to_tensor"], **keys}, words, dataset=table(**fields))


def test_a_field_may_be_meant_to_stay():
    sample = first(table(other=noise(20, 40)), MIRROR, followers={"other": None})
    assert_same(sample["other"], torch.from_numpy(noise(20, 40)))


def test_a_dataset_declares_its_own_and_the_spec_replaces_them(tmp_path):
    data = bw.Table(table(boxes=[[0, 0, 5, 5]]).columns, followers={"boxes": bw.Boxes()})
    assert first(data, MIRROR)["boxes"].tolist() == [[35, 0, 40, 5]]
    assert first(data, MIRROR, boxes=[], followers={"boxes": None})["boxes"].tolist() == [
        [0, 0, 5, 5]
    ]
    pipeline = registry.build({"transforms": [{"type": "scale", "factor": 2}]}, dataset=data)
    pipeline.change_stage("scale", factor=3)
    assert pipeline.batch(0)["boxes"][0].tolist() == [[0, 0, 15, 15]]

    write_image(tmp_path / "images/a.png", (2, 2))
    (tmp_path / "masks").mkdir()
    Image.fromarray(np.uint8([[0, 1], [2, 3]])).save(tmp_path / "masks/a.png")
    folder = {
        "type": "segmentation_folder",
        "root": tmp_path / "images",
        "mask_root": tmp_path / "masks",
    }
    load = {"type": "load_images", "source": "mask_path", "field": "truth", "mode": "index"}
    sample = first(None, "load_images", load, MIRROR, "to_tensor", dataset=folder)
    assert sample["truth"].tolist() == [[1, 0], [3, 2]]
    assert first(None, "load_images", MIRROR, "to_tensor", dataset=folder)["image"].shape == (
        3,
        2,
        2,
    )
    turns = [{"type": "rotate", "degrees": 90, "field": it} for it in ("image", "truth")]
    assert first(None, "load_images", load, *turns, dataset=folder)["truth"][..., 0].tolist() == [
        [1, 3],
        [0, 2],
    ]


class Arrow(bw.Follower):
    """A plugin's kind: a line from one point to another."""

    stretch: float = 1

    def follow(self, column, change):
        return self.stretch * change.move.points(np.asarray(column, float), change.before)


@dataclass(frozen=True)
class Transpose(bw.Move):
    def pixels(self, images, mask_fill):
        return images.mirror().turn(1)

    def points(self, points, sizes):
        return points[..., ::-1]


@bw.transform(pure=True, whole_batch=True, needs="pixels")
def transpose(batch, *, followers: bw.Followers):
    return followers.move(batch, "image", Transpose())


@bw.transform(pure=True, whole_batch=True, needs="pixels")
def shift(batch, *, followers: bw.Followers):
    warp = bw.Warp.of([[0, 1, 3], [-1, 0, 19]], batch["image"], interpolation="nearest")
    return followers.move(batch, "image", warp)


def test_a_plugins_kind_follows_a_plugins_stage():
    registry.register(bw.follower(Arrow, "arrow"))
    data = table(line=[[1, 2], [3, 4]], boxes=[[1, 2, 3, 4]], points=[[1, 2], [5, 6]])
    keys = {"boxes": ["boxes"], "keypoints": {"points": {"flip": [[0, 1]]}}}
    sample = first(data, transpose, followers={"line": {"type": "arrow", "stretch": 2}}, **keys)
    assert (sample["line"].tolist(), sample["boxes"].tolist()) == ([[4, 2], [8, 6]], [[2, 1, 4, 3]])
    assert sample["points"].tolist() == [[6, 5, 1], [2, 1, 1]]
    assert np.array_equal(sample["image"], noise(20, 40).transpose(1, 0, 2))
    sample = first(data, shift, followers={"line": "arrow"}, **keys)
    assert sample["line"].tolist() == [[5, 18], [7, 16]]
    assert sample["image"][17, 5].tolist() == noise(20, 40)[2, 1].tolist()
    testing.check(transpose)


@bw.transform(whole_batch=True, needs="pixels")
def masks_only(batch, *, rng, masks: bw.Masks = None):
    return bw.with_masks(batch, "image", masks, lambda images, fill: images.mirror())


@bw.transform(needs="pixels")
def sometimes_flips(sample, *, rng):
    return {**sample, "image": sample["image"][:, ::-1] if rng.random() < 0.3 else sample["image"]}


@bw.transform(needs="pixels")
def recolours(sample, *, rng):
    image = sample["image"]
    image = np.where(image < 128, image, 255 - image) + rng.integers(
        9, size=image.shape, dtype="u1"
    )
    return {**sample, "image": image // 2 + np.roll(image, 1, axis=0) // 2}


def test_a_stage_that_cannot_move_a_field_is_refused():
    data, keys = table(boxes=[[1, 2, 3, 4]]), {"boxes": ["boxes"]}
    refused({"transforms": [masks_only], **keys}, "only masks", "'boxes'", dataset=data)
    for stage in (sometimes_flips, {"type": "random_apply", "transforms": [sometimes_flips]}):
        refused({"transforms": [stage], **keys}, "sometimes_flips moves the pixels", dataset=data)
    refused({"transforms": [lambda image: image], **keys}, "cannot move", dataset=data)
    assert first(data, recolours, **keys)["boxes"].tolist() == [[1, 2, 3, 4]]
    mask = first(table(mask=noise(20, 40, 1)), masks_only, masks=["mask"])["mask"]
    assert np.array_equal(mask, noise(20, 40, 1)[:, ::-1])


@pytest.mark.parametrize(
    "image", [np.zeros((3, 20, 40), "f4"), np.zeros((20, 40, 3), "f4"), np.zeros((20, 40), "f4")]
)
@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_boxes_find_the_size_of_an_image_in_any_layout(image, convert):
    data = [{"image": convert(image), "boxes": [[0.25, 0.25, 0.5, 1]]}]
    assert first(data, boxes={"boxes": {"normalized": True}})["boxes"].tolist() == [[10, 5, 20, 20]]


def test_boxes_find_the_size_of_an_image_of_another_name():
    data = [{"img": noise(20, 40), "boxes": [[0.25, 0.25, 0.5, 1]]}]
    sample = first(data, MIRROR | {"field": "img"}, boxes={"boxes": {"normalized": True}})
    assert sample["boxes"].tolist() == [[20, 5, 30, 20]]


def test_labels_that_would_outlast_their_boxes_are_refused():
    data = table(boxes=[[0, 0, 4, 4], [15, 5, 25, 10]], labels=[3, 5], shape=[20, 40])
    crop = {"type": "center_crop", "size": 20}
    with pytest.raises(bw.SpecError, match=r"with: \[labels\]"):
        first(data, crop, boxes=["boxes"])
    assert first(data, crop, boxes={"boxes": {"with": ["labels"]}})["labels"].tolist() == [5]
    assert list(first(data, crop, boxes=["boxes"], followers={"labels": None})["labels"]) == [3, 5]


def test_fields_do_not_follow_a_second_picture():
    mask = np.tile(np.arange(40, dtype="u1"), (20, 1))
    data = table(boxes=[[4, 5, 14, 10]], template=noise(20, 40), mask=mask)
    sample = first(
        data, MIRROR, MIRROR | {"field": "template"}, "to_tensor", masks=["mask"], boxes=[]
    )
    assert sample["mask"].tolist() == mask[:, ::-1].tolist()
    shrink = {"type": "scale", "size": 4, "field": "template"}
    sample = first(data, MIRROR, shrink, boxes=["boxes"], masks=["mask"])
    assert sample["boxes"].tolist() == [[26, 5, 36, 10]]
