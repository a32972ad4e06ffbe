"""A user's own callable as a stage: a torchvision or timm transform, Albumentations, a lambda."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

import batchwright as bw
from batchwright.plugins.transforms.libraries import albumentations_steps, vision_steps
from batchwright.plugins.transforms.libraries.albumentations_steps import without_lone_channel
from batchwright.plugins.transforms.libraries.carried import Carried
from batchwright.plugins.transforms.libraries.trees import is_all_from_libraries, is_from, leaves
from batchwright.plugins.types import Function

_VIEWED_AS = {"1": "L", "P": "RGB"}  # Their stored values are not levels.


def may_move(function: Any) -> bool:
    if is_from(function, "albumentations"):
        return any(map(albumentations_steps.may_move, leaves(function)))
    if is_from(function, vision_steps.V2):
        return any(map(vision_steps.may_move, leaves(function)))
    return True


def _traits(arguments: Mapping[str, Any]) -> dict[str, Any]:
    function = arguments["function"]
    return {
        "moves_pixels": arguments["followers"].own_masks != [] and may_move(function),
        "self_contained": is_all_from_libraries(function),
        "hint": "End the Compose with ToTensorV2, which puts the channels first."
        * is_from(function, "albumentations"),
    }


@bw.transform(name="callable", refine=_traits)
def callable_transform(
    sample: bw.Sample,
    *,
    function: Function,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
) -> bw.Sample:
    """Any Python callable. In a spec given from Python, write just the callable as the stage.

    It gets a Pillow image, or the float tensor after `to_tensor`, and Albumentations gets an array.
    Its generators and the global ones are seeded for each sample. Masks, paired images, boxes and
    key points go along through Albumentations and torchvision v2. For any other callable that moves
    no pixel, write `masks: []`.
    """
    return with_targets(transformed(function, sample, field, followers, True), field, followers)


def with_targets(sample: bw.Sample, field: str, followers: bw.Followers) -> bw.Sample:
    """Where the image has become a tensor, its masks become what `to_tensor` makes of them."""
    import torch

    masks = followers.of_kind(bw.Mask) if isinstance(sample[field], torch.Tensor) else {}
    return sample | {
        name: bw.as_target(sample[name], name)
        for name, kind in masks.items()
        if name in sample.keys() - {field}
        and not kind.per_object
        and sample[name].shape[2:] in ((), (1,))
    }


def transformed(
    function: Any, sample: bw.Sample, field: str, followers: bw.Followers, as_pillow: bool = False
) -> bw.Sample:
    if field not in sample:
        raise ValueError(f"there is no {field!r} yet. Put load_images before it, or set `field`")
    image, is_v2 = sample[field], is_from(function, vision_steps.V2)
    is_albumentations = is_from(function, "albumentations")
    is_trusted = followers.own_masks == [] and not (is_v2 or is_albumentations)
    carried = Carried(sample, field, followers, not is_trusted and may_move(function))
    if as_pillow and not is_albumentations and _is_pixels(image):
        image = Image.fromarray(without_lone_channel(image))
    if is_albumentations:
        image = albumentations_steps.run(function, image, carried, sample)
        for name in (
            it for it in (*carried.masks, *carried.paired) if not followers[it].per_object
        ):
            carried.values[name] = _from_result(carried.values[name])
    elif is_v2 and (carried.followers or isinstance(image, np.ndarray)):
        image = vision_steps.run(function, image, carried)
    else:
        remedy = (
            "Use torchvision v2 or Albumentations; or, if it moves no pixel, write "
            "{type: the callable, masks: []}"
        )
        carried.refuse(function, () if is_trusted else carried.followers, remedy)
        image = function(image)
    return sample | {field: _from_result(image)} | carried.results(image)


def _is_pixels(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3)


def _from_result(value: Any) -> Any:
    """Pictures become pixels again, so that the built-in stages can follow."""
    import torch

    if value is None:
        raise ValueError("it returned None. Return the image")
    if isinstance(value, Image.Image):
        value = np.array(
            value.convert(_VIEWED_AS[value.mode]) if value.mode in _VIEWED_AS else value
        )
    if isinstance(value, list | tuple):
        return tuple(map(_from_result, value))
    if isinstance(value, torch.Tensor):
        return value.as_subclass(torch.Tensor)
    return np.atleast_3d(value) if _is_pixels(value) else value
