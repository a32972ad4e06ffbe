"""Refuse a pipeline in which a field would fall out of step with its image in silence.

What is found here only ever raises an error, which a declaration in the spec or the stage settles.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from batchwright.data.batches import Batch, to_values, with_images
from batchwright.data.images import Images
from batchwright.errors import SpecError
from batchwright.followers.coordinates import Boxes
from batchwright.followers.pictures import Mask
from batchwright.pipelines.ops.chunk import SampleError
from batchwright.pipelines.planning.probe import Finding
from batchwright.specs.following import followers_of, takes_masks
from batchwright.specs.recipes import Recipe
from batchwright.specs.stages import Stage

_COORDINATES = {"boxes": ("box", (4, 5, 6)), "keypoints": ("point|landmark|joint|kpt", (2, 3))}
_OF_EACH_BOX = "label|class|cls|categor|area|crowd|difficult|score"
_SMALLEST_PICTURE = 4
_DRAWS = 12
_LEVELS = np.array([64, 160], np.uint8)
"""Any change of colours leaves them as two, or makes them one."""


def refuse_strays(findings: Mapping[Stage, Finding], recipe: Recipe) -> None:
    stages = list(findings)
    declared = {name for it in (*stages, recipe.collate) for name in followers_of(it).fields}
    known = {*declared, *recipe.followers, *(it.field for it in stages if _moves(it))}
    masks = {it.field for it in stages if it.traits.gives_mask}
    loaded = (it.field for it in stages if it.traits.gives == "pixels")
    image = next((name for name in loaded if name not in {*masks, *declared}), "image")
    chosen = {id(inner) for it in stages if _draws(it) for inner in it.walk()}
    _refuse_late_mapping(stages)
    for stage, finding in findings.items():
        batch = with_images(finding.before.data)
        if isinstance(batch, dict):
            _refuse_loose_entries(stage, batch, known)
        if not isinstance(batch, dict) or (size := _size_of(batch.get(stage.field))) is None:
            continue
        if not takes_masks(stage):
            present = [name for name in batch if name in declared and name != stage.field]
            if present and stage.field not in declared:
                _refuse_unknown_geometry(stage, finding, batch, present[0])
        elif _moves(stage) and id(stage) in chosen and stage.field not in {*masks, *declared}:
            if left := sorted(masks - followers_of(stage).keys()) * (stage.field == image):
                raise SpecError(
                    f"{stage.place}: {stage.name} moves {image!r} at random, but would leave the "
                    f"mask {left[0]!r} as it is. Write `masks: [{left[0]}]` at the top of the "
                    "spec, and load the mask before this stage."
                )
            if followers_of(stage).own_masks == []:
                continue
            for name, keys in _belonging(batch, size, known | {stage.field}):
                if any(getattr(recipe.settings, key) == [] for key in keys):
                    continue
                declarations = " or ".join(f"`{key}: [{name}]`" for key in keys)
                raise SpecError(
                    f"{stage.place}: {stage.name} moves {stage.field!r} at random, but would leave "
                    f"{name!r} as it is. Declare it at the top of the spec, as in {declarations}. "
                    f"If it is meant to stay, write `followers: {{{name}: null}}`."
                )


def _refuse_loose_entries(stage: Stage, batch: Batch, known: set[str]) -> None:
    """When a box goes and its label stays, each later box has the label of another."""
    for boxes in followers_of(stage).of_kind(Boxes).keys() & batch.keys():
        for name in (it for it in batch if it not in known):
            if re.search(_OF_EACH_BOX, name, re.IGNORECASE) and (
                (count := _count(batch[name])) is not None and count == _count(batch[boxes])
            ):
                raise SpecError(
                    f"{stage.place}: {name!r} has an entry for each of {boxes!r}, and would keep "
                    f"that of a box which leaves the picture. Write `boxes: {{{boxes}: {{with: "
                    f"[{name}]}}}}`. If it is meant to stay, write `followers: {{{name}: null}}`."
                )


def _count(column: Any) -> int | None:
    first = to_values(column)[0]
    has_axes = getattr(first, "ndim", 0) > 0
    return len(first) if has_axes or isinstance(first, list | tuple) else None


def _refuse_late_mapping(stages: list[Stage]) -> None:
    """The padding would be given a class, as if it were a stored value."""
    movers: dict[str, Stage] = {}
    for stage in stages:
        if stage.traits.relabels and (mover := movers.get(stage.field)):
            raise SpecError(
                f"{stage.place}: {stage.name} would change the `fill` of {stage.field!r} too. Move "
                f"it before {mover.name}, and give `fill` as one of the new numbers."
            )
        if _moves(stage):
            movers = dict.fromkeys(followers_of(stage).of_kind(Mask), stage) | movers


def _draws(stage: Stage) -> bool:
    """Whether it does so itself, and not only through the stages inside it."""
    return not (stage.func.traits if stage.nested else stage.traits).pure


def _moves(stage: Stage) -> bool:
    return takes_masks(stage) and stage.traits.moves_pixels


def _size_of(column: Any) -> tuple[int, int] | None:
    """The height and width of an array with its channels last, or of a tensor with them first."""
    if isinstance(column, Images):
        return int(column.heights[0]), int(column.widths[0])
    first = column[0] if isinstance(column, list | np.ndarray) else None
    if getattr(first, "ndim", 0) not in (2, 3):
        return None
    return first.shape[:2] if isinstance(first, np.ndarray) else tuple(first.shape[-2:])  # type: ignore[union-attr]


def _belonging(
    batch: Batch, size: tuple[int, int], known: set[str]
) -> Iterator[tuple[str, list[str]]]:
    """The fields that plainly belong to an image of this size, with the keys that declare each."""
    for name in (it for it in batch if it not in known):
        own = _size_of(batch[name]) or (0, 0)
        factor = own[0] // size[0]
        if factor and own == (factor * size[0], factor * size[1]) and min(size) > _SMALLEST_PICTURE:
            yield name, ["paired", "masks"] if factor == 1 else ["paired"]
        value = batch[name][0] if isinstance(batch[name], list) else None
        parts = value.items() if isinstance(value, dict) else ()
        for path, column in [(name, batch[name]), *((f"{name}.{key}", [it]) for key, it in parts)]:
            for key, (words, widths) in _COORDINATES.items():
                if (
                    path not in known
                    and re.search(words, path, re.IGNORECASE)
                    and _is_rows(column, widths)
                ):
                    yield path, [key]


def _is_rows(column: Any, widths: tuple[int, ...]) -> bool:
    with suppress(TypeError, ValueError):
        shape = np.array(to_values(column)[0], np.float64).shape
        return bool(shape) and shape[-1] in (0, *widths)
    return False


def _refuse_unknown_geometry(stage: Stage, finding: Finding, batch: Batch, follower: str) -> None:
    """Show a stage a picture of noise, and see whether the noise stays where it was."""
    images = batch[stage.field]
    is_in_charge = stage.nested or follower in finding.changed or stage.traits.gives == "pixels"
    if is_in_charge or not stage.traits.moves_pixels or not isinstance(images, Images):
        return
    for epoch in range(_DRAWS):
        noise = np.random.default_rng(epoch).choice(_LEVELS, (*images.shapes[0, :2], 1))
        picture = Images.of([noise.repeat(images.channels[0], axis=2)])
        given = {**batch, stage.field: picture.to_float() if images.is_float else picture}
        chunk = replace(finding.before.holding(given), job=replace(finding.before.job, epoch=epoch))
        result = None
        with suppress(SampleError):
            result = (Finding.of(finding.op, chunk).batch or {}).get(stage.field)
        size = _size_of(result)
        if size and (size != noise.shape[:2] or _are_unrelated(noise, to_values(result)[0])):
            raise SpecError(
                f"{stage.place}: {stage.name} moves the pixels of {stage.field!r}, but would leave "
                f"{follower!r} as it is. Let it take `followers` and call `followers.move`. If it "
                "moves none, declare `moves_pixels=False`."
            )


def _are_unrelated(noise: Any, result: Any) -> bool:
    is_array = isinstance(result, np.ndarray)
    plane = np.atleast_3d(result)[..., 0] if is_array else result.float().cpu().numpy()
    one, other = noise.ravel(), plane.ravel()[: noise.size].astype(np.float64)
    if min(np.ptp(one), np.ptp(other)) == 0 or min(noise.shape[:2]) <= _SMALLEST_PICTURE:
        return False
    return bool(abs(np.corrcoef(one, other)[0, 1]) < min(0.05, 4 / noise.size**0.5))
