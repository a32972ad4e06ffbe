"""Users' own callables, and torchvision by name."""

from functools import partial

import albumentations as A
import numpy as np
import pytest
import timm
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image
from support import assert_same, epochs, folder_spec, numbers_spec, refused
from torch.utils.data import DataLoader, default_collate
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from torchvision.tv_tensors import Mask

from batchwright import plugins, registry

ALBUMENTATIONS = A.Compose([A.RandomResizedCrop((12, 12)), A.HorizontalFlip(), A.GaussNoise(p=1)])
RANDOM = {
    "v1": v1.Compose([v1.RandomResizedCrop(12), v1.ColorJitter(0.4), v1.ToTensor()]),
    "v2": v2.Compose([v2.ToImage(), v2.RandomResizedCrop(12), v2.ToDtype(torch.float32, True)]),
    "timm": timm.data.create_transform(12, is_training=True, auto_augment="rand-m9", re_prob=0.5),
    "albumentations": A.Compose([ALBUMENTATIONS, A.Normalize(), ToTensorV2()]),
    "wrapped albumentations": lambda image: ALBUMENTATIONS(image=np.array(image))["image"],
}


@pytest.mark.parametrize("name", RANDOM)
def test_the_draws_are_the_same_for_any_workers_and_new_in_each_epoch(photos, name):
    spec = folder_spec(photos, ["load_images", RANDOM[name]], sampler="sequential")
    inline = registry.build(spec | {"loader": {"workers": 0}})
    first, second = expected = epochs(inline)
    with registry.build(spec | {"loader": {"workers": 2}}) as forked:
        assert_same(epochs(forked), expected)
    assert not torch.equal(first[0]["image"], second[0]["image"])
    assert inline.cache_info().samples == inline.num_samples
    assert_same(registry.build(inline.spec).batch(0), first[0])


@pytest.mark.parametrize(
    "transform",
    [
        v1.Compose([v1.Resize((9, 9)), v1.ToTensor()]),
        v1.Compose([v1.CenterCrop(9), v1.Grayscale(), v1.PILToTensor()]),
        timm.data.create_transform(12),
        lambda image: [v1.ToTensor()(image.resize((side, side))) for side in (4, 6)],
    ],
)
def test_a_callable_gives_what_it_gives_under_image_folder(photos, transform):
    spec = folder_spec(photos, ["load_images", transform], sampler="sequential")
    expected, _ = next(iter(DataLoader(ImageFolder(photos, transform), 5)))
    image = registry.build(spec).batch(0)["image"]
    assert_same(list(image) if isinstance(image, tuple) else image, expected)


def test_built_in_stages_may_come_before_and_after(photos):
    def build(*stages):
        crop = {"type": "center_crop", "size": 9}
        return registry.build(folder_spec(photos, ["load_images", crop, *stages])).batch(0)

    mirror = partial(Image.Image.transpose, method=Image.Transpose.FLIP_LEFT_RIGHT)
    expected = build(partial(plugins.random_flip, p=1), plugins.to_tensor)
    assert_same(build(mirror, "to_tensor"), expected)
    assert_same(build("to_tensor", lambda tensor: tensor.flip(2)), expected)
    assert_same(build({"type": "one_of", "transforms": [mirror]}, "to_tensor"), expected)


@pytest.mark.parametrize(
    "transform",
    [
        A.Compose([A.RandomCrop(9, 9), A.HorizontalFlip()]),
        v2.Compose([v2.RandomCrop(9), v2.RandomHorizontalFlip()]),
    ],
)
def test_masks_go_along(photos, transform):
    stages = ["load_images", "add_mask", transform, "to_tensor"]
    batch = registry.build(folder_spec(photos, stages, masks=["mask"])).batch(0)
    assert_same(batch["mask"], (batch["image"][:, 0] * 255).round().long() // 64)


def padded(stage, **masks):
    """White images, whose masks are all of class 0."""
    tensors = {name: np.zeros((2, 8, 10), np.uint8) for name in masks}
    tensors["image"] = np.full((2, 8, 10, 3), 255, np.uint8)
    return {
        "dataset": {"type": "arrays", "tensors": tensors},
        "masks": {name: {"fill": fill} for name, fill in masks.items()},
        "transforms": [stage, "to_tensor"],
    }


@pytest.mark.parametrize(
    "stage",
    [
        A.Compose([A.OneOf([A.PadIfNeeded(12, 12)], p=1), A.HorizontalFlip()]),
        A.Rotate((40, 50), interpolation=0, p=1),
        v2.Compose([v2.RandomApply([v2.RandomRotation((40, 50), fill=(9, 9, 9))], p=1)]),
        v2.CenterCrop((6, 13)),
        {"type": "torchvision", "name": "CenterCrop", "size": 12},
        {"type": "torchvision", "name": "Compose", "transforms": [{"type": "Pad", "padding": 2}]},
    ],
)
def test_a_mask_is_padded_with_the_fill_of_the_spec(stage):
    for fill in (255, -100):
        batch = registry.build(padded(stage, mask=fill)).batch(0)
        assert batch["mask"].unique().tolist() == sorted([0, fill])
        assert_same(batch["mask"] == fill, batch["image"][:, 0] < 1)


def test_a_transform_keeps_its_own_fill_for_masks_and_is_left_as_it_was():
    for stage in (A.Pad(1, fill_mask=7), v2.Pad(1, fill={Mask: 7, "others": 0})):
        assert registry.build(padded(stage, mask=255)).batch(0)["mask"].max() == 7
    for stage in (A.Pad(1), v2.Pad(1), v2.CenterCrop(12)):
        for fill in (255, 0):
            assert registry.build(padded(stage, mask=fill)).batch(0)["mask"].max() == fill


def test_each_mask_is_padded_with_its_own_fill():
    for stage in (A.Pad(1), v2.Pad(1)):
        batch = registry.build(padded(stage, mask=255, depth=0, parts=7)).batch(0)
        assert [batch[name].max() for name in ("mask", "depth", "parts")] == [255, 0, 7]


def test_mistakes_with_callables(photos):
    stages = ["load_images", "add_mask", v1.RandomCrop(9)]
    refused(folder_spec(photos, stages, masks=["mask"]), "transforms[2]", "cannot move the mask")
    refused(folder_spec(photos, [v1.ToTensor()]), "transforms[0]", "load_images")
    refused(folder_spec(photos, ["load_images", lambda image: None]), "returned None")
    refused(folder_spec(photos, [{"type": "callable", "function": "os.system"}]), "callable")
    refused(numbers_spec(4, sampler=range), "@batchwright.sampler")


def test_a_callable_as_the_collate():
    spec = numbers_spec(4, batch_size=4)
    assert_same(
        registry.build(spec | {"collate": default_collate}).batch(0), registry.build(spec).batch(0)
    )
    collate = {"type": list, "fields": ["label", "id"]}
    assert registry.build(spec | {"collate": collate}).batch(0) == [(0, 0), (1, 1), (0, 2), (1, 3)]


@pytest.mark.parametrize(
    ("arguments", "theirs"),
    [
        ({"name": "AutoAugment", "policy": "svhn"}, v2.AutoAugment(v2.AutoAugmentPolicy.SVHN)),
        (
            {"name": "RandAugment", "interpolation": "bicubic"},
            v2.Compose(
                [
                    v2.ToPILImage(),
                    v2.RandAugment(interpolation=v2.InterpolationMode.BICUBIC),
                    v2.PILToTensor(),
                ]
            ),
        ),
        (
            {
                "name": "RandomChoice",
                "transforms": [
                    {"type": "ColorJitter", "hue": 0.3},
                    "RandomInvert",
                    {"type": "torchvision", "name": "RandomEqualize"},
                ],
            },
            v2.RandomChoice([v2.ColorJitter(hue=0.3), v2.RandomInvert(), v2.RandomEqualize()]),
        ),
    ],
)
def test_torchvision_by_name(arguments, theirs):
    image = np.random.default_rng(0).integers(200, size=(20, 24, 3), dtype=np.uint8)
    for seed in range(20):
        torch.manual_seed(seed)
        ours = plugins.torchvision_transform({"image": image}, **arguments)["image"]
        torch.manual_seed(seed)
        assert np.array_equal(ours, theirs(torch.tensor(image).permute(2, 0, 1)).permute(1, 2, 0))


def test_an_unknown_enum_member(photos):
    stage = {"type": "torchvision", "name": "AutoAugment", "policy": "imagnet"}
    refused(folder_spec(photos, ["load_images", stage]), "policy", "'imagenet'")


def test_a_palette_image_comes_back_as_its_colours():
    image = np.zeros((1, 4, 4, 3), np.uint8) + np.array([200, 10, 90], np.uint8)
    dataset = {"type": "arrays", "tensors": {"image": image}, "channels": "last"}
    batch = registry.build({"dataset": dataset, "transforms": [lambda it: it.quantize(4)]}).batch(0)
    assert batch["image"].tolist() == image.tolist()


def test_torchvision_by_name_tells_apart_tensors_that_print_alike():
    for mean in torch.tensor([0.50001]), torch.tensor([0.50002]):
        sample = {"image": torch.zeros(1, 2, 2)}
        result = plugins.torchvision_transform(sample, name="Normalize", mean=mean, std=[1.0])
        assert result["image"].unique() == -mean
