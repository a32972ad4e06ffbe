"""A user's own callable as a stage: a torchvision or timm transform, Albumentations, a lambda."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

import batchwright as bw
from batchwright.plugins.transforms.padding import padding_masks, widened
from batchwright.plugins.types import Function
from batchwright.plugins.vision import call_with_masks

_VIEWED_AS = {"1": "L", "P": "RGB"}  # Their stored values are not levels.


def _traits(arguments: Mapping[str, Any]) -> dict[str, Any]:
    is_albumentations = _is_from(arguments["function"], "albumentations")
    return {
        "moves_pixels": arguments["followers"].own_masks != [],
        "hint": "End the Compose with ToTensorV2, which puts the channels first."
        * is_albumentations,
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
    Its generators and the global ones are seeded for each sample. Masks go along through
    Albumentations and torchvision v2, padded with their `fill`; for a callable that moves no pixel,
    write `masks: []`.
    """
    import torch

    if field not in sample:
        raise ValueError(f"there is no {field!r} yet. Put load_images before it, or set `field`")
    fills = {name: fill for name, fill in _fills(followers).items() if name != field}
    names = list(fills)
    for name in names:  # This says what is wrong with one that is missing or not loaded.
        bw.mask_in({key: [value] for key, value in sample.items()}, name)
    sample = sample | {name: widened(sample[name], fill) for name, fill in fills.items()}
    through = _through_albumentations if _is_from(function, "albumentations") else _through_pillow
    function = padding_masks(function, set(fills.values())) if any(fills.values()) else function
    changed = through(function, sample, field, names)
    if isinstance(changed[field], torch.Tensor):  # It has done the work of to_tensor.
        changed |= {
            name: bw.as_target(mask, name)
            for name in names
            if (mask := changed[name]).shape[2:] in ((), (1,))
        }
    return sample | changed


def _fills(followers: bw.Followers) -> dict[str, int]:
    masks = followers.of_kind(bw.Mask)
    if followers.own_masks != [] and (others := [it for it in followers if it not in masks]):
        raise ValueError(f"it cannot move {others[0]!r} with the image. Use built-in stages")
    return {name: it.fill for name, it in masks.items()}


def _through_pillow(
    function: Callable[..., Any], sample: bw.Sample, field: str, names: list[str]
) -> bw.Sample:
    if names and not _is_from(function, "torchvision.transforms.v2"):
        raise ValueError(
            f"it cannot move the mask {names[0]!r} with the image. Use torchvision v2 or "
            "Albumentations; or, if it moves no pixel, write {type: the callable, masks: []}"
        )
    if _is_pixels(image := sample[field]):
        image = Image.fromarray(_without_lone_channel(image))
    image, moved = call_with_masks(function, image, {name: sample[name] for name in names})
    return {field: _from_result(image), **moved}


def _through_albumentations(
    function: Callable[..., Any], sample: bw.Sample, field: str, masks: list[str]
) -> bw.Sample:
    if not isinstance(sample[field], np.ndarray):
        raise ValueError("Albumentations needs pixels. Move it before to_tensor")
    # It knows `mask`, and any further one by the name that `additional_targets` gives it.
    known = getattr(function, "additional_targets", {})
    keywords = {field: "image"} | {name: name if name in known else "mask" for name in masks}
    if len(set(keywords.values())) < len(keywords):
        raise ValueError(f"give Compose `additional_targets` for all but one of the masks {masks}")
    result = function(**{key: _without_lone_channel(sample[it]) for it, key in keywords.items()})
    return {name: _from_result(result[key]) for name, key in keywords.items()}


def _is_from(value: Any, package: str) -> bool:
    return any(kind.__module__.startswith(f"{package}.") for kind in type(value).__mro__)


def _is_pixels(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3)


def _without_lone_channel(array: Any) -> Any:
    return array[..., 0] if array.shape[2:] == (1,) else array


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
