"""Run torchvision v2's transforms on an image and its fields."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from batchwright.plugins.transforms.libraries.carried import Carried, size_of
from batchwright.plugins.transforms.libraries.trees import is_from, with_attributes, with_steps

V2 = "torchvision.transforms.v2"
# torchvision has no base class for geometry, but keeps each family in a module of its own.
_GEOMETRY, _POLICIES = f"{V2}._geometry", f"{V2}._auto_augment"
_IF_IT_MOVES_NONE = "If it moves no pixel, write {type: the callable, masks: []}"


def may_move(leaf: Any) -> bool:
    return is_from(leaf, _GEOMETRY, _POLICIES) or _is_users(leaf)


def _is_users(leaf: Any) -> bool:
    return not type(leaf).__module__.startswith(V2) or hasattr(leaf, "lambd")


def run(transform: Any, image: Any, carried: Carried) -> Any:
    return with_steps(transform, partial(_step, carried))(image)


def _step(carried: Carried, leaf: Any) -> Callable[[Any], Any]:
    """What cannot work is refused here, however rarely it is drawn."""
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    if is_from(leaf, _POLICIES):
        carried.refuse(leaf, carried.followers, "Use a built-in policy, such as rand_augment")
    if isinstance(leaf, (v2.FiveCrop, v2.TenCrop)):
        carried.refuse(leaf, carried.followers, "Use `views`")
    is_trusted = carried.followers.own_masks == []
    is_unknown = _is_users(leaf) and not is_from(leaf, _GEOMETRY)
    if is_unknown and not is_trusted:
        carried.refuse(leaf, carried.paired, _IF_IT_MOVES_NONE)
    if carried.points and not hasattr(tv_tensors, "KeyPoints"):
        carried.refuse(leaf, carried.points, "Install torchvision 0.23 or later")
    if isinstance(leaf, v2.ConvertBoundingBoxFormat) and not str(leaf.format).endswith("XYXY"):
        carried.refuse(leaf, carried.boxes, "Stages keep boxes as xyxy, so convert them afterwards")
    if isinstance(leaf, v2.SanitizeBoundingBoxes):  # The labels are dropped with their boxes here.
        return partial(_sanitize, carried, leaf)
    call = leaf if is_unknown and is_trusted else partial(_with_fields, carried, leaf)
    return partial(_on_any_image, leaf, call)


def _sanitize(carried: Carried, leaf: Any, image: Any) -> Any:
    if carried.boxes:
        boxes = carried.all_boxes()
        sides = boxes[:, 2:] - boxes[:, :2]
        boxes[(sides.min(axis=1) < leaf.min_size) | (sides.prod(axis=1) < leaf.min_area)] = 0
        carried.update(image, boxes, carried.all_points())
    return image


def _on_any_image(leaf: Any, call: Callable[[Any], Any], image: Any) -> Any:
    """torchvision passes over an array in silence, unless it is asked to convert it."""
    import torch
    from torchvision.transforms import v2

    if not isinstance(image, np.ndarray) or isinstance(leaf, v2.ToImage | v2.ToTensor):
        return call(image)
    result = call(_handed(image, leaf))
    is_converted = isinstance(result, torch.Tensor) and result.dtype != _type_for(image, leaf)
    return result if is_converted else _like(image, result)


def _type_for(array: Any, leaf: Any) -> Any:
    """torch cannot flip or resample uint16."""
    import torch

    is_wide = array.dtype == np.uint16 and is_from(leaf, _GEOMETRY)
    return torch.float32 if is_wide else getattr(torch, array.dtype.name)


def _handed(array: Any, leaf: Any, as_pillow: bool = False) -> Any:
    """An array with its channels last, as a tensor or a Pillow image."""
    import torch
    from torchvision.transforms import v2

    if not isinstance(array, np.ndarray):
        return array
    tensor = torch.tensor(np.atleast_3d(array)).to(_type_for(array, leaf)).permute(2, 0, 1)
    warps = v2.RandomAffine, v2.RandomPerspective, v2.RandomRotation
    if isinstance(leaf, warps) or is_from(leaf, _POLICIES):  # On tensors, these have no bicubic.
        as_pillow |= getattr(leaf.interpolation, "value", leaf.interpolation) == "bicubic"
    is_picture = as_pillow and array.dtype == np.uint8 and len(tensor) in (1, 3)
    return v2.functional.to_pil_image(tensor) if is_picture else tensor


def _like(original: Any, result: Any) -> Any:
    """Undo `_handed`."""
    import torch

    if isinstance(result, Image.Image):
        return np.atleast_3d(np.array(result))
    if not isinstance(result, torch.Tensor):
        return result
    result = result.as_subclass(torch.Tensor)
    if not isinstance(original, np.ndarray):
        return result
    if original.dtype == np.uint16 and result.is_floating_point():
        result = result.round().clamp(0, 65535)
    return np.ascontiguousarray(result.permute(1, 2, 0).numpy(), original.dtype)


def _with_fields(carried: Carried, leaf: Any, image: Any) -> Any:
    import torch
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    if not (carried.followers and (may_move(leaf) or isinstance(leaf, v2.ToDtype))):
        return leaf(image)
    values, size, is_pillow = carried.values, size_of(image), isinstance(image, Image.Image)
    target, fills = dict[str, Any](), {}
    for name, kind in carried.masks.items():
        planes = values[name] if kind.per_object else np.atleast_3d(values[name]).transpose(2, 0, 1)
        if len(planes):
            target[name] = tv_tensors.Mask(torch.tensor(planes))
            fills[id(target[name])] = 0 if kind.per_object else kind.fill or None
    paired = list(carried.paired) * is_from(leaf, _GEOMETRY)
    for name in paired:
        target[name] = _marked(_handed(values[name], leaf, is_pillow))
    if carried.boxes:
        target["boxes"] = tv_tensors.BoundingBoxes(
            carried.all_boxes(), format="XYXY", canvas_size=size
        )
    # A flip counts a point's place in whole pixels, and all else measures it from the corner.
    shift = 0.5 * isinstance(leaf, (v2.RandomHorizontalFlip, v2.RandomVerticalFlip))
    if carried.points:
        target["keypoints"] = tv_tensors.KeyPoints(carried.all_points() - shift, canvas_size=size)
    if isinstance(leaf, v2.Transform) and any(it is not None for it in fills.values()):
        leaf = with_attributes(leaf, transform=partial(_padding_masks, leaf, fills))
    image = _marked(image) if paired else image
    if carried.boxes or carried.points:
        image, target = leaf(image, target)
    elif target:
        image, *moved = leaf(image, *target.values())
        target = dict(zip(target, moved, strict=True))
    else:
        image = leaf(image)
    for name, kind in carried.masks.items():
        planes = (
            target[name].contiguous().numpy()
            if name in target
            else np.zeros((0, *size_of(image)), "u1")
        )
        shape = *planes.shape[1:], *values[name].shape[2:]
        values[name] = planes if kind.per_object else planes.transpose(1, 2, 0).reshape(shape)
    values |= {name: _like(values[name], target[name]) for name in paired}
    boxes = target["boxes"].numpy() if carried.boxes else None
    if boxes is not None and len(boxes) != len(carried.all_boxes()):
        raise ValueError("a transform has added or removed boxes. To drop one, make it all zeros")
    carried.update(image, boxes, target["keypoints"].numpy() + shift if carried.points else None)
    return image


def _marked(image: Any) -> Any:
    """Of several plain tensors, torchvision transforms only the first."""
    from torchvision import tv_tensors

    return image if isinstance(image, Image.Image) else tv_tensors.Image(image)


def _padding_masks(leaf: Any, fills: dict[int, int | None], given: Any, parameters: Any) -> Any:
    """Stands for `leaf.transform`. `fills` is by each mask's `id`, and None leaves it to `leaf`."""
    from torchvision.transforms import v2
    from torchvision.tv_tensors import Mask

    fill = fills.get(id(given))
    if fill is not None and isinstance(by_type := getattr(leaf, "_fill", None), dict):
        leaf = with_attributes(leaf, _fill=by_type | {Mask: fill and (by_type.get(Mask) or fill)})
    result = leaf.transform(given, parameters)
    # CenterCrop pads a small image too, but takes no `fill`.
    if fill and isinstance(leaf, v2.CenterCrop) and np.less(given.shape, result.shape).any():
        result[leaf.transform(Mask(given.new_ones(given.shape)), parameters) == 0] = fill
    return result
