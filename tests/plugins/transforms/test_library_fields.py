"""Pairs, boxes, key points and instance masks through torchvision v2 and Albumentations."""

import albumentations as A
import numpy as np
import pytest
import torch
from albumentations.pytorch import ToTensorV2
from support import assert_same, epochs, python, refused
from torchvision.transforms import v2

import batchwright as bw
from batchwright import plugins, registry

HEIGHT, WIDTH = 60, 84


def painted(count):
    """Object `n` has the level `n + 1` in red. Its left point is green, and its right one blue."""
    image, planes = np.zeros((HEIGHT, WIDTH, 3), "u1"), np.zeros((count, HEIGHT, WIDTH), "u1")
    boxes = [[2 + 28 * at, 8 + 12 * at, 22, 18] for at in range(count)]
    for at, (left, top, width, height) in enumerate(boxes):
        planes[at, top : top + height, left : left + width] = 1
        image[planes[at] > 0, 0] = at + 1
        image[top + 4 : top + 9, left + 2 : left + 7, 1] = at + 1
        image[top + 4 : top + 9, left + 14 : left + 19, 2] = at + 1
    points = [[[x + 4.5, y + 6.5], [x + 16.5, y + 6.5]] for x, y, _, _ in boxes]
    return {
        "image": image,
        "target": image.copy(),
        "mask": image[..., :1].copy(),
        "planes": planes,
        "boxes": boxes,
        "levels": list(range(1, count + 1)),
        "points": np.reshape(points, (count, 2, 2)),
    }


DATA = [painted(count) for count in (3, 0, 2, 3)]
FIELDS = {
    "masks": {"mask": {"fill": 255}, "planes": {}},
    "paired": ["target"],
    "boxes": {"boxes": {"format": "xywh", "with": ["levels", "planes"]}},
    "keypoints": ["points"],
}


def spec(*stages, **more):
    return {**FIELDS, "transforms": list(stages), "loader": {"workers": 0}, **more}


def samples(*stages, count=3, **more):
    pipeline = registry.build(spec(*stages, **more), dataset=DATA)
    for epoch in range(count):
        for step in range(len(DATA)):
            yield {name: np.asarray(it[0]) for name, it in pipeline.batch(step, epoch).items()}


def extent(paint):
    rows, columns = np.nonzero(paint)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def named(library, name, **arguments):
    return {"type": library, "name": name, **arguments}


NEAREST = {"interpolation": v2.InterpolationMode.NEAREST_EXACT}
# It drops an object whose centre has left the picture.
BY_CENTRES = v2.Compose(
    [v2.RandomZoomOut(side_range=(1, 2)), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()]
)
UPRIGHT = [
    v2.Compose([v2.RandomCrop(44, padding=6), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]),
    BY_CENTRES,
    v2.Resize((180, 252), **NEAREST),
    named("torchvision", "CenterCrop", size=[30, 100]),
    named("torchvision", "RandomChoice", transforms=["RandomHorizontalFlip", "Identity"]),
    A.Compose([A.PadIfNeeded(70, 90), A.RandomCrop(40, 44), A.OneOf([A.D4(), A.Transpose()], p=1)]),
    A.Resize(180, 252, interpolation=0),
    A.BBoxSafeRandomCrop(),
    named("albumentations", "Compose", transforms=["HorizontalFlip", "RandomRotate90"]),
]
ASKEW = [
    v2.RandomRotation(60, expand=True),
    named("torchvision", "RandomAffine", degrees=20, translate=[0.3, 0.3]),
    A.Affine(rotate=(-40, 40), translate_percent=(-0.3, 0.3), interpolation=0, p=1),
    named("albumentations", "ElasticTransform", alpha=30, sigma=12, interpolation=0, p=1),
]


@pytest.mark.parametrize("stage", UPRIGHT + ASKEW)
def test_every_field_stays_on_the_paint(stage):
    is_upright = any(stage is it for it in UPRIGHT)
    for sample in samples(stage):
        image, levels = sample["image"], sample["levels"].tolist()
        assert stage is BY_CENTRES or set(np.unique(image[..., 0])) <= {0, *levels}
        assert np.array_equal(sample["target"], image)
        assert (sample["mask"][..., 0] % 255 != image[..., 0]).mean() < 0.02
        assert sample["planes"].shape == (len(levels), *image.shape[:2])
        assert np.array_equal(sample["boxes"], sample["boxes"].clip(0, image.shape[1::-1] * 2))
        for at, level in enumerate(levels):
            paint = image[..., 0] == level
            assert (sample["planes"][at] != paint).mean() < 0.02
            if is_upright:
                assert np.allclose(sample["boxes"][at], extent(paint), atol=0.01)
            elif paint.any():
                assert ((extent(paint) - sample["boxes"][at]) * [1, 1, -1, -1] > -2).all()
            for channel, (x, y, visible) in enumerate(sample["points"][at], 1):
                dot = image[..., channel] == level
                if min(x, y, image.shape[1] - x, image.shape[0] - y) > 4:
                    centre = extent(dot).reshape(2, 2).mean(axis=0)
                    assert visible == 1
                    assert np.allclose([x, y], centre, atol=0.01 if is_upright else 2)
                elif not dot.any():
                    assert visible == 0


@pytest.mark.parametrize(
    ("stage", "is_mirror"),
    [
        (v2.RandomHorizontalFlip(1), True),
        (v2.Compose([v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)]), False),
        (A.Transpose(p=1), True),
        (A.Compose([A.HorizontalFlip(p=1), A.ElasticTransform(interpolation=0, p=1)]), True),
        (A.Rotate((180, 180), interpolation=0, p=1), False),
    ],
)
def test_left_and_right_swap_in_a_mirror(stage, is_mirror):
    sample = next(samples(stage, keypoints={"points": {"flip": [[0, 1]]}}))
    x, y, _ = sample["points"][1, 0].astype(int)
    assert sample["image"][y, x].tolist() == ([2, 0, 2] if is_mirror else [2, 2, 0])


@pytest.mark.parametrize(
    "stage",
    [
        v2.Compose([v2.RandomInvert(1), v2.RandomHorizontalFlip(1)]),
        A.Compose([A.InvertImg(p=1), A.CoarseDropout(p=1), A.HorizontalFlip(p=1)]),
    ],
)
def test_colours_change_only_in_the_image(stage):
    ours, theirs = next(samples({"type": "random_flip", "p": 1})), next(samples(stage))
    assert theirs.pop("image").max() == 255
    for name, value in theirs.items():
        assert np.allclose(value, ours[name], atol=1e-4), name


@pytest.mark.parametrize(
    "stage",
    [
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize([1], [2])]),
        A.Compose([A.Normalize(), ToTensorV2()]),
    ],
)
def test_fields_become_tensors_with_the_image(stage):
    ours, theirs = next(samples("to_tensor")), next(samples(stage))
    assert theirs.pop("image").min() < 0
    assert_same(theirs, {name: ours[name] for name in theirs})


def test_the_settings_of_albumentations_are_honoured():
    def first(*parts, **options):
        return next(samples(A.Compose(list(parts), **options)))

    crop = A.Crop(0, 0, 36, 60)
    assert first(crop)["levels"].tolist() == [1, 2]
    strict = first(crop, bbox_params=A.BboxParams("pascal_voc", ["levels"], min_visibility=0.5))
    assert (strict["levels"].tolist(), len(strict["planes"]), len(strict["points"])) == ([1], 1, 1)
    alike = first(A.InvertImg(p=1), additional_targets={"target": "image"})
    assert np.array_equal(alike["target"], 255 - DATA[0]["target"])
    sanitized = v2.Compose([v2.CenterCrop((60, 40)), v2.SanitizeBoundingBoxes(min_size=5)])
    assert next(samples(sanitized))["levels"].tolist() == [2]


class Slide(A.DualTransform):
    def apply(self, img, **params):
        return np.roll(img, 1, axis=0)


def rarely(transform):
    return A.Compose([A.OneOf([transform], p=0.001)])


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        (A.Compose([A.D4()], bbox_params=A.BboxParams("coco")), "'pascal_voc'"),
        (A.Compose([A.D4()], bbox_params=A.BboxParams("pascal_voc", ["area"])), "`with`"),
        (A.Compose([A.D4()], keypoint_params=A.KeypointParams("yx")), "'xy'"),
        (A.Compose([A.D4()], additional_targets={"image0": "image"}), "`paired`"),
        (rarely(A.Rotate(border_mode=4)), "`border_mode`"),
        (rarely(A.RandomGridShuffle()), "the boxes 'boxes'"),
        (rarely(Slide()), "`apply_to_bboxes`"),
        (v2.RandomApply([v2.RandAugment()], p=0.001), "rand_augment"),
        (v2.Compose([v2.Lambda(lambda it: it)]), "the paired image 'target'"),
        (v2.ConvertBoundingBoxFormat("XYWH"), "keep boxes as xyxy"),
        (lambda it: it, "masks: []"),
        (named("albumentations", "ElasticTransfrom"), "'ElasticTransform'"),
        (named("albumentations", "ElasticTransform", alpah=1), "'alpha'"),
        (named("albumentations", "Blur", p=2), "less than or equal to 1"),
        (named("albumentations", "load"), "has no 'load'"),
        (named("albumentations", "BboxParams"), "has no 'BboxParams'"),
    ],
)
def test_what_cannot_work_is_refused_at_build(stage, words):
    refused(spec(stage), "transforms[0]", words, dataset=DATA)


def test_fields_that_a_library_cannot_take():
    class Gaze(bw.Follower):
        def follow(self, column, change):
            return column

    image, gaze = DATA[0]["image"], bw.Followers({"gaze": Gaze()})
    large = [{"image": image, "target": image.repeat(2, 0).repeat(2, 1)}]
    for flip in (v2.RandomHorizontalFlip(), A.HorizontalFlip()):
        refused({"paired": ["target"], "transforms": [flip]}, "built-in stages", dataset=large)
        with pytest.raises(ValueError, match="cannot move the field 'gaze'"):
            plugins.callable_transform({"image": image, "gaze": 0}, function=flip, followers=gaze)
    unused = A.Compose([A.D4()], bbox_params=A.BboxParams("pascal_voc"))
    refused({"transforms": [unused]}, "no `boxes`", dataset=[{"image": image}])


@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
@pytest.mark.parametrize(
    "stage",
    [
        named("torchvision", "RandomHorizontalFlip", p=1),
        named("albumentations", "HorizontalFlip", p=1),
        v2.RandomHorizontalFlip(1),
    ],
)
def test_an_array_of_four_bands_is_mirrored(stage, dtype):
    image = (np.random.default_rng(0).random((6, 8, 4)) * 60000).astype(dtype)
    batch = registry.build({"transforms": [stage]}, dataset=[{"image": image}]).batch(0)
    assert_same(batch["image"][0].numpy(), image[:, ::-1])


def test_albumentations_by_name_draws_alike_for_any_workers():
    given = spec(named("albumentations", "RandomCrop", height=40, width=40), batch_size=2)
    first, second = expected = epochs(registry.build(given, dataset=DATA))
    with registry.build(given | {"loader": {"workers": 2}}, dataset=DATA) as forked:
        assert_same(epochs(forked), expected)
    assert not torch.equal(first[0]["image"], second[0]["image"])


@pytest.mark.slow
def test_naming_albumentations_looks_up_no_update():
    script = """if True:
        import os, urllib.request, numpy
        del os.environ["NO_ALBUMENTATIONS_UPDATE"]
        from batchwright import plugins
        urllib.request.OpenerDirector.open = lambda *given, **more: os._exit(3)
        plugins.albumentations_transform({"image": numpy.zeros((4, 4, 3), "u1")}, name="NoOp")
        assert "NO_ALBUMENTATIONS_UPDATE" not in os.environ
    """
    assert python("-c", script, check=False).returncode == 0
