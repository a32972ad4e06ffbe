"""The transforms of torchvision v2 and Albumentations, by name."""

import inspect
import os
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import Any, get_args

import numpy as np

import batchwright as bw
from batchwright.plugins.transforms.libraries.callables import may_move, transformed, with_targets
from batchwright.plugins.transforms.libraries.trees import is_all_from_libraries
from batchwright.plugins.transforms.libraries.vision_steps import V2
from batchwright.plugins.vision import find_class

_DTYPES = ("float16", "bfloat16", "float32", "float64", "uint8")
_NO_UPDATE = "NO_ALBUMENTATIONS_UPDATE"  # Without it, importing the library asks a server.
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

Maker = Callable[[str, dict[str, Any]], Any]
"""From a transform's name and arguments to the transform."""


def _traits(make: Maker, arguments: Mapping[str, Any]) -> dict[str, Any]:
    with suppress(Exception):  # The first call reports it, with the stage's place.
        spec = {key: it for key, it in arguments.items() if key not in ("field", "followers")}
        return {
            "moves_pixels": may_move(_built(make, spec)),
            "self_contained": is_all_from_libraries(spec),
        }
    return {}


def _torchvision_traits(arguments: Mapping[str, Any]) -> dict[str, Any]:
    name, statistics = arguments["name"], (arguments.get("mean"), arguments.get("std"))
    return _traits(_of_torchvision, arguments) | {
        "normalizes": statistics if name == "Normalize" else None,
        "advice": f"the built-in {_BUILT_IN[name]} is faster" if name in _BUILT_IN else "",
    }


@bw.transform(name="torchvision", refine=_torchvision_traits)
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

    transform = _built(_of_torchvision, {"name": name, **arguments})
    if not may_move(transform):  # Its masks may not be loaded yet.
        masks = followers.of_kind(bw.Mask).items()
        plain = {name for name, it in masks if not it.per_object}
        followers = bw.Followers({key: it for key, it in followers.items() if key not in plain})
    sample = transformed(transform, sample, field, followers)
    if isinstance(image := sample[field], tuple):
        raise ValueError(f"{name} gives several images, but a stage must give one. Use `views`")
    is_pixels = isinstance(image, torch.Tensor) and image.dtype == torch.uint8
    return sample | {field: image.permute(1, 2, 0).numpy()} if is_pixels else sample


@bw.transform(name="albumentations", refine=lambda given: _traits(_of_albumentations, given))
def albumentations_transform(
    sample: bw.Sample,
    *,
    name: str,
    field: str = "image",
    followers: bw.Followers = bw.Followers(),
    **arguments: Any,
) -> bw.Sample:
    """An Albumentations transform such as `ElasticTransform`. Further keys are passed to it.

    It works on pixels, before `to_tensor`. Most have `p: 0.5` by default. An entry of the
    `transforms` of `OneOf` or `Compose` is given as `{type: GridDistortion, ...}`.
    """
    transform, seed = (
        _built(_of_albumentations, {"name": name, **arguments}),
        random.getrandbits(64),
    )
    transform.set_random_state(np.random.default_rng(seed), random.Random(seed))
    return with_targets(transformed(transform, sample, field, followers), field, followers)


@dataclass(frozen=True)
class _Call:
    """A transform's spec, hashable so that each is constructed once."""

    text: str
    spec: Mapping[str, Any] = field(compare=False)


def _built(make: Maker, spec: Mapping[str, Any]) -> Any:
    return _cached(make, _Call(_text_of(spec), spec))


def _text_of(value: Any) -> str:
    """An array goes by its identity, since it is printed rounded and cut short."""
    if isinstance(value, Mapping | list | tuple):
        parts = value.items() if isinstance(value, Mapping) else value
        return f"[{', '.join(map(_text_of, parts))}]"
    return f"<{id(value)}>" if hasattr(value, "shape") else repr(value)


@lru_cache(maxsize=64)
def _cached(make: Maker, call: _Call) -> Any:
    return _construct(make, call.spec)


def _construct(make: Maker, spec: Mapping[str, Any] | str) -> Any:
    arguments: dict[str, Any] = {"name": spec} if isinstance(spec, str) else dict(spec)
    name = arguments.pop("name", None) or arguments.get("type")
    arguments.pop("type", None)
    if "transforms" in arguments:
        arguments["transforms"] = [_construct(make, it) for it in arguments["transforms"]]
    return make(str(name), arguments)


def _of_albumentations(name: str, arguments: dict[str, Any]) -> Any:
    was_set = _NO_UPDATE in os.environ
    os.environ.setdefault(_NO_UPDATE, "1")
    try:
        kind = find_class("albumentations", name, "BasicTransform", "BaseCompose")
    finally:
        if not was_set:
            os.environ.pop(_NO_UPDATE, None)
    parameters = inspect.signature(kind.__init__).parameters.keys() - {"self"}
    for key in arguments.keys() - parameters:  # The library would only warn.
        raise ValueError(f"{name} has no argument {key!r}. {bw.suggest(key, parameters)}")
    # Unless it is strict, it answers some wrong values by taking the defaults of all arguments.
    return kind(**arguments | ({"strict": True} if "InitSchema" in vars(kind) else {}))


def _of_torchvision(name: str, arguments: dict[str, Any]) -> Any:
    import torch

    kind = find_class(V2, name, "Transform")
    parameters = inspect.signature(kind).parameters
    for key, given in arguments.items():
        if isinstance(given, str) and key in parameters:
            arguments[key] = _member(parameters[key].annotation, key, given)
    if arguments.get("dtype") in _DTYPES:
        arguments["dtype"] = getattr(torch, arguments["dtype"])
    return kind(**arguments)


def _member(annotation: Any, key: str, given: str) -> Any:
    """The member of the parameter's enum that has this name, or the text if it takes no enum."""
    for kind in (annotation, *get_args(annotation)):
        if inspect.isclass(kind) and issubclass(kind, Enum):
            members = {member.name.lower(): member for member in kind}
            if (member := members.get(given.lower().replace("-", "_"))) is None:
                raise ValueError(f"there is no {key} {given!r}. {bw.suggest(given, members)}")
            return member
    return given
