"""torchvision's v2 transforms, by name."""

import inspect
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import Any, get_args

import numpy as np

import batchwright as bw
from batchwright.plugins.transforms.callables import _fills
from batchwright.plugins.transforms.padding import padding_masks, widened
from batchwright.plugins.vision import call_with_masks, find_class

_DTYPES = ("float16", "bfloat16", "float32", "float64", "uint8")
_BUILT_IN = {
    "AutoAugment": "auto_augment",
    "CenterCrop": "center_crop",
    "ColorJitter": "color_jitter",
    "GaussianBlur": "gaussian_blur",
    "Grayscale": "grayscale",
    "Normalize": "normalize",
    "RandAugment": "rand_augment",
    "RandomAffine": "random_affine",
    "RandomApply": "random_apply",
    "RandomChoice": "one_of",
    "RandomCrop": "random_crop",
    "RandomErasing": "random_erasing",
    "RandomGrayscale": "random_grayscale",
    "RandomHorizontalFlip": "random_flip",
    "RandomResizedCrop": "random_resized_crop",
    "RandomRotation": "random_rotation",
    "RandomSolarize": "random_solarize",
    "RandomVerticalFlip": "random_flip",
    "Resize": "scale",
    "TrivialAugmentWide": "trivial_augment",
}
_POLICIES = ("AugMix", "AutoAugment", "RandAugment", "TrivialAugmentWide")
# On tensors, torchvision has no bicubic for these.
_WARPS = (*_POLICIES, "RandomAffine", "RandomPerspective", "RandomRotation")
_GEOMETRIC = (
    "Crop",
    "Flip",
    "Resize",
    "Pad",
    "Elastic",
    "Zoom",
    "ScaleJitter",
    "Shortest",
    *_WARPS,
)


def _traits(arguments: Mapping[str, Any]) -> dict[str, Any]:
    name, named = arguments["name"], repr([arguments["name"], arguments.get("transforms")])
    return {
        "moves_pixels": any(word in named for word in _GEOMETRIC),
        "normalizes": (arguments.get("mean"), arguments.get("std"))
        if name == "Normalize"
        else None,
        "advice": f"the built-in {_BUILT_IN[name]} is faster" if name in _BUILT_IN else "",
    }


@bw.transform(name="torchvision", refine=_traits)
def torchvision_transform(
    sample: bw.Sample,
    *,
    name: str,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
    **arguments: Any,
) -> bw.Sample:
    """A torchvision v2 transform such as `AugMix`. Further keys are passed to it.

    It works before `to_tensor`, on pixels, or after it, on the float tensor. An enum is given by
    name, as in `policy: imagenet`, and an entry of `transforms` as `{type: ColorJitter, ...}`.
    """
    import torch

    fills = _fills(followers) if _traits({"name": name, **arguments})["moves_pixels"] else {}
    fills.pop(field, None)
    call, image = _Call({"name": name, **arguments}, set(fills.values())), sample[field]
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        image = torch.tensor(np.atleast_3d(image)).permute(2, 0, 1)
    result, moved = call_with_masks(
        _built(call),
        torch.as_tensor(image),
        {it: widened(sample[it], fill) for it, fill in fills.items()},
    )
    if not isinstance(result, torch.Tensor):
        raise ValueError(f"{name} gives {type(result).__name__}, but a stage must give one image")
    result = result.as_subclass(torch.Tensor)
    pixels = result.permute(1, 2, 0).numpy() if result.dtype == torch.uint8 else result
    return {**sample, field: pixels, **moved}


class _Call:
    """A transform's spec, hashable so that each is constructed once."""

    def __init__(self, spec: Mapping[str, Any], fills: set[int]) -> None:
        self.spec, self.fills, self._key = spec, fills, repr((spec, fills))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self._key == other._key


@lru_cache(maxsize=64)
def _built(call: _Call) -> Any:
    return _construct(call.spec, call.fills)


def _construct(spec: Mapping[str, Any] | str, fills: set[int]) -> Any:
    import torch

    arguments: dict[str, Any] = {"name": spec} if isinstance(spec, str) else dict(spec)
    name = arguments.pop("name", None) or arguments.get("type")
    arguments.pop("type", None)
    kind = find_class("transforms.v2", "Transform", str(name))
    if fills and name in _POLICIES:
        raise ValueError(
            f"torchvision's {name} cannot move masks. Use the built-in "
            f"{_BUILT_IN.get(name, 'rand_augment')}"
        )
    parameters = inspect.signature(kind).parameters
    for key, given in arguments.items():
        if isinstance(given, str) and key in parameters:
            arguments[key] = _member(parameters[key].annotation, key, given)
    if arguments.get("dtype") in _DTYPES:
        arguments["dtype"] = getattr(torch, arguments["dtype"])
    if "transforms" in arguments:  # RandomApply, RandomChoice and Compose hold others.
        parts = [_construct(it, fills) for it in arguments.pop("transforms")]
        return kind(transforms=parts, **arguments)
    transform = padding_masks(kind(**arguments), fills) if fills else kind(**arguments)
    is_bicubic = getattr(arguments.get("interpolation"), "value", None) == "bicubic"
    return _through_pillow(transform) if is_bicubic and name in _WARPS else transform


def _member(annotation: Any, key: str, given: str) -> Any:
    """The member of the parameter's enum that has this name, or the text if it takes no enum."""
    for kind in (annotation, *get_args(annotation)):
        if inspect.isclass(kind) and issubclass(kind, Enum):
            members = {member.name.lower(): member for member in kind}
            if (member := members.get(given.lower().replace("-", "_"))) is None:
                raise ValueError(f"there is no {key} {given!r}. {bw.suggest(given, members)}")
            return member
    return given


def _through_pillow(transform: Any) -> Any:
    from torchvision.transforms.v2 import functional

    def call(*inputs: Any) -> Any:
        image, *masks = inputs[0] if isinstance(inputs[0], tuple) else inputs
        if image.is_floating_point():
            raise ValueError("bicubic needs pixels here. Move the stage before to_tensor")
        result = transform(functional.to_pil_image(image), *masks)
        image, *masks = result if masks else [result]
        return (
            (functional.pil_to_tensor(image), *masks) if masks else functional.pil_to_tensor(image)
        )

    return call
