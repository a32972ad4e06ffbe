"""Run Albumentations' transforms on an image and its fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchwright.plugins.transforms.libraries.carried import Carried, size_of
from batchwright.plugins.transforms.libraries.trees import is_from, with_attributes, with_steps

_FAMILY = "albumentations.augmentations"
_MIRRORING_BORDERS = (2, 3, 4)  # OpenCV's BORDER_REFLECT, BORDER_WRAP and BORDER_REFLECT_101.
_POINT_COLUMNS = 5  # x, y, z, angle and scale. Further columns are passed through.


def may_move(leaf: Any) -> bool:
    import albumentations as A

    erases = is_from(leaf, f"{_FAMILY}.dropout") or isinstance(leaf, A.NoOp | A.Morphological)
    return isinstance(leaf, A.DualTransform) and not erases


def run(transform: Any, image: Any, carried: Carried, sample: Mapping[str, Any]) -> Any:
    if not isinstance(image, np.ndarray):
        raise ValueError("Albumentations needs pixels. Move it before to_tensor")
    processors, extra = transform.processors, getattr(transform, "_additional_targets", {})
    _check_processors(processors, carried)
    _check_additional_targets(extra, carried, sample)
    if carried.followers:
        step = partial(_Step, carried, processors, extra)
        transform = with_steps(transform, step, processors={}, check_each_transform=None)
    return transform(image=without_lone_channel(image))["image"]


def without_lone_channel(array: Any) -> Any:
    return array[..., 0] if isinstance(array, np.ndarray) and array.shape[2:] == (1,) else array


def _check_processors(processors: Mapping[str, Any], carried: Carried) -> None:
    for key, argument, kinds, form in (
        ("bboxes", "bbox_params", carried.boxes, "pascal_voc"),
        ("keypoints", "keypoint_params", carried.points, "xy"),
    ):
        if key not in processors:
            continue
        given, declaration = processors[key].params, key.removeprefix("b")
        if not kinds:
            raise ValueError(
                f"it has `{argument}`, but the spec has no `{declaration}`. Declare them at the "
                f"top of the spec, or remove `{argument}`"
            )
        if given.format != form:
            raise ValueError(
                f"stages get `{declaration}` in the format {form!r}, so give `{argument}` that, "
                f"not {given.format!r}. The spec says how they are stored"
            )
        companions = {name for kind in kinds.values() for name in kind.companions}
        for name in sorted({*(given.label_fields or ())} - companions):
            remedy = "Add it to the boxes' `with`" if key == "bboxes" else "Points keep their order"
            raise ValueError(f"`{argument}` has {name!r} in `label_fields`. {remedy}, or remove it")


def _check_additional_targets(
    extra: Mapping[str, str], carried: Carried, sample: Mapping[str, Any]
) -> None:
    declared: dict[str, tuple[str, Mapping[str, Any]]] = {
        "image": ("paired", carried.paired),
        "mask": ("masks", carried.masks),
        "masks": ("masks", carried.masks),
        "bboxes": ("boxes", carried.boxes),
        "keypoints": ("keypoints", carried.points),
    }
    for name, target in extra.items():
        key, kinds = declared.get(target, ("followers", {}))
        if name not in kinds and (name in sample or key != "masks"):  # A split may have no masks.
            raise ValueError(
                f"`additional_targets` has {name!r}, which is not among the spec's `{key}`. Use "
                "the field's own name, and declare it at the top of the spec"
            )


@dataclass
class _Step:
    carried: Carried
    processors: Mapping[str, Any]
    extra: Mapping[str, str]
    """The user's `additional_targets`. An image in it gets the changes of colour too."""
    leaf: Any

    def __post_init__(self) -> None:
        """What cannot work is refused here, however rarely it is drawn."""
        import albumentations as A

        carried, leaf, built_in = self.carried, self.leaf, "Use another transform"
        if not may_move(leaf):
            return
        coordinates = [*carried.boxes, *carried.points]
        if getattr(leaf, "border_mode", None) in _MIRRORING_BORDERS:
            remedy = "Its border repeats the picture and its objects, so set `border_mode` to 0"
            carried.refuse(leaf, coordinates, remedy)
        if isinstance(leaf, A.RandomGridShuffle) or is_from(leaf, f"{_FAMILY}.mixing"):
            carried.refuse(leaf, coordinates, built_in)
        if isinstance(leaf, A.Lambda) and carried.followers.own_masks != []:
            remedy = "If it moves no pixel, write {type: the callable, masks: []}"
            carried.refuse(leaf, carried.paired.keys() - self.extra.keys(), remedy)
        for names, method in (carried.boxes, "bboxes"), (carried.points, "keypoints"):
            method = f"apply_to_{method}"
            if getattr(type(leaf), method) is getattr(A.DualTransform, method):
                carried.refuse(leaf, names, f"Give it a method `{method}`")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.leaf, name)

    def __call__(self, force_apply: bool = False, **data: Any) -> dict[str, Any]:
        import albumentations as A

        carried, leaf, given = self.carried, self.leaf, {}
        plain = [name for name, kind in carried.masks.items() if not kind.per_object]
        # A transform that looks at a mask, as CropNonEmptyMaskIfExists does, gets this one.
        first = min(plain, key=self.extra.__contains__, default=None)
        if first:
            given["mask"] = without_lone_channel(carried.values[first])
        is_dual, shift = isinstance(leaf, A.DualTransform), _shift(leaf)
        if is_dual and carried.boxes:
            boxes = carried.all_boxes() / np.tile(size_of(data["image"])[::-1], 2)
            given["bboxes"] = _numbered(boxes, 4)
        if is_dual and carried.points:
            given["keypoints"] = _numbered(carried.all_points() - shift, _POINT_COLUMNS)
        used = self._padding(carried.masks[first].fill if first else 0)
        result = used(force_apply=force_apply, **data, **given)
        if parameters := getattr(used, "params", None):  # It was drawn.
            if first:
                carried.values[first] = result["mask"]
            self._repeat(parameters, first, size_of(result["image"]))
            if is_dual:
                self._take_back(given, result, shift)
        return {key: result[key] for key in data}

    def _padding(self, fill: int | None) -> Any:
        """A copy of the transform that pads masks so. None stands for a mask of one object."""
        leaf = self.leaf
        own = getattr(leaf, "fill_mask", None)
        if fill is None or (fill and hasattr(leaf, "border_mode") and own == 0):
            leaf = with_attributes(leaf, fill_mask=fill or 0)
            leaf._set_keys()  # Its methods are bound to each target in advance.
        return leaf

    def _repeat(self, parameters: Any, done: str | None, size: tuple[int, int]) -> None:
        """Do to the other masks and the paired images what was done to the image."""
        import albumentations as A

        carried, values, moves = self.carried, self.carried.values, may_move(self.leaf)

        def again(target: str, value: Any, fill: int | None = 0) -> Any:
            leaf = self._padding(fill)
            own = {"fill_mask": leaf.fill_mask} if hasattr(leaf, "fill_mask") else {}
            inputs = {target: without_lone_channel(value)}
            return leaf.apply_with_params(parameters | own, **inputs)[target]

        for name, kind in carried.masks.items():
            if kind.per_object and moves:
                planes = [again("mask", plane, None) for plane in values[name]]
                values[name] = np.array(planes, np.uint8).reshape(-1, *size)
            elif not kind.per_object and name != done:
                values[name] = again("mask", values[name], kind.fill)
        for name in carried.paired:
            if name in self.extra or (moves and not isinstance(self.leaf, A.Lambda)):
                values[name] = again("image", values[name])

    def _take_back(self, given: Mapping[str, Any], result: Mapping[str, Any], shift: float) -> None:
        height, width = size_of(result["image"])
        boxes = points = None
        if "bboxes" in given:
            found = result["bboxes"]
            if "bboxes" in self.processors:  # The user's `min_area`, `min_visibility` and so on.
                found = self.processors["bboxes"].filter(found, {"height": height, "width": width})
            boxes = _in_order(found, len(given["bboxes"]), 4, 0) * [width, height, width, height]
        if "keypoints" in given:
            points = _in_order(result["keypoints"], len(given["keypoints"]), 2, np.nan) + shift
        self.carried.update(result["image"], boxes, points)


def _shift(leaf: Any) -> float:
    """What scales a picture measures points from its corner, and all else counts whole pixels."""
    return 0 if is_from(leaf, f"{_FAMILY}.crops", f"{_FAMILY}.geometric.resize") else 0.5


def _numbered(rows: Any, columns: int) -> Any:
    """With each row's number in a further column, which the library takes for a label."""
    unused = np.zeros((len(rows), columns - rows.shape[1]))
    return np.column_stack((rows, unused, np.arange(len(rows)))).astype(np.float32)


def _in_order(rows: Any, count: int, columns: int, absent: float) -> Any:
    ordered = np.full((count, columns), absent, np.float64)
    if len(rows):
        ordered[rows[:, -1].astype(np.int64)] = rows[:, :columns]
    return ordered
