"""Masks: fields of class numbers that must keep the geometry of their image."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwright.data.batches import Batch, to_values
from batchwright.data.images import Images
from batchwright.errors import SpecError, suggest
from batchwright.registry.spec import Masks, MaskSpec
from batchwright.registry.stages import Stage, Stages

Move = Callable[[Images, int | None], Images]


def mask_fills(masks: Masks) -> dict[str, int]:
    """The fields in an argument `masks`, each with the value that pads it."""
    if isinstance(masks, dict):
        return {name: MaskSpec.model_validate(mask).fill for name, mask in masks.items()}
    return dict.fromkeys(masks or (), 0)


def mask_in(batch: Batch, name: str) -> Images | list[NDArray[Any]]:
    """A uint8 mask as `Images`, and one of any other type as an array for each sample."""
    if name not in batch:
        raise ValueError(
            f"there is no mask {name!r} yet. Load it before this stage, or correct `masks`: a "
            f"split without masks has `masks: []`. {suggest(name, batch)}"
        )
    if isinstance(column := batch[name], Images):
        if column.is_float:
            raise ValueError(f"the mask {name!r} has been scaled like an image. Remove that stage")
        return column
    masks = [np.asarray(value) for value in to_values(column)]
    for mask in masks:
        if mask.dtype.kind not in "biuf" or mask.ndim not in (2, 3):
            raise ValueError(
                f"the mask {name!r} must be numbers of height x width. If it is a file or bytes, "
                f"load it first: {{type: load_images, field: {name}, mode: index}}"
            )
    return Images.of(masks) if all(mask.dtype == np.uint8 for mask in masks) else masks


def with_masks(batch: Batch, field: str, masks: Masks, move: Move) -> Batch:
    """Move an image and its masks alike.

    `move` gets None beside the image. Beside a mask it gets that mask's fill, and must then sample
    by nearest neighbour. It may be called several times for one mask.
    """
    fills = mask_fills(masks)
    moved: Batch = {}
    if field not in fills:
        moved[field] = move(batch[field], None)
    for name, fill in fills.items():
        mask = mask_in(batch, name)
        sides = mask.shapes[:, :2] if isinstance(mask, Images) else [it.shape[:2] for it in mask]
        wanted = batch[field].shapes[:, :2]
        if not np.array_equal(wanted, sides):
            row = (wanted != sides).any(axis=1).argmax()
            raise ValueError(
                f"the mask {name!r} must have the same size as {field!r}, but it is "
                "{} x {}, against {} x {}".format(*sides[row], *wanted[row])
            )
        if isinstance(mask, Images) and 0 <= fill <= 255:
            moved[name] = move(mask, fill)
        else:
            moved[name] = _byte_by_byte(to_values(mask), fill, move)
    return batch | moved


def _byte_by_byte(masks: list[NDArray[Any]], fill: int, move: Move) -> list[NDArray[Any]]:
    """Nearest neighbour only copies, so wider values can be moved as several uint8 images."""
    dtype = np.result_type(*{mask.dtype for mask in masks})
    if np.array(fill).astype(dtype) != fill:
        dtype = np.result_type(dtype, np.min_scalar_type(fill))
    split = [np.ascontiguousarray(mask, dtype)[..., None].view(np.uint8) for mask in masks]
    planes = [
        move(Images.of([mask[..., at] for mask in split]), pad).arrays()
        for at, pad in enumerate(np.array(fill, dtype).tobytes())
    ]
    return [
        np.stack(parts, axis=-1).view(dtype).reshape(*parts[0].shape[:2], *mask.shape[2:])
        for mask, *parts in zip(masks, *planes, strict=True)
    ]


def give_masks(stages: Sequence[Stage], declared: Masks) -> tuple[Stage, ...]:
    """Fill in each stage's `masks`, and refuse a mask that would fall out of step."""
    fills, every = mask_fills(declared), [inner for stage in stages for inner in stage.walk()]
    loaded = {stage.field for stage in every if stage.traits.gives_mask}
    loaders = (stage.field for stage in every if stage.traits.gives == "pixels")
    image = next((field for field in loaders if field not in {*loaded, *fills}), "image")
    known = dict(fills)

    def completed(stage: Stage, is_chosen: bool = False) -> Stage:
        stage = with_own_masks(stage, is_chosen)
        known.update(_under_every_name(known, [stage]))
        return stage

    def with_own_masks(stage: Stage, is_chosen: bool) -> Stage:
        inner = partial(completed, is_chosen=is_chosen or not stage.func.traits.pure)
        stage = stage.with_nested(lambda it: Stages(tuple(map(inner, it.stages)), it.path))
        if not _takes_masks(stage):
            return stage
        moves, given = stage.traits.moves_pixels, stage.keywords["masks"]
        is_on_mask = stage.field in fills or (moves and stage.field in loaded)
        own = mask_fills(given) if given is not None or is_on_mask else fills
        if not isinstance(given, dict):
            own = {name: known.get(name, 0) for name in own}
        if is_on_mask:
            own.setdefault(stage.field, stage.keywords.get("fill") or fills.get(stage.field, 0))
        is_random = moves and (is_chosen or not stage.traits.pure)
        if is_random and stage.field == image and (left := sorted(loaded - own.keys())):
            raise SpecError(
                f"{stage.place}: {stage.name} moves {image!r} at random, but would leave the mask "
                f"{left[0]!r} as it is. Write `masks: [{left[0]}]` at the top of the spec, and "
                "load the mask before this stage."
            )
        masks = {name: MaskSpec(fill=fill) for name, fill in own.items()}
        return stage.with_arguments(masks=masks) if masks else stage

    return tuple(map(completed, stages))


def give_collate_masks(collate: Stage, stages: Sequence[Stage], declared: Masks) -> Stage:
    """Fill in a collate's `masks`, under the names that the stages leave them with."""
    if not _takes_masks(collate) or isinstance(given := collate.keywords["masks"], dict):
        return collate
    fills = _under_every_name(mask_fills(declared), stages)
    names = fills if given is None else given
    masks = {name: MaskSpec(fill=fills.get(name, 0)) for name in names}
    return collate.with_arguments(masks=masks) if masks else collate


def _under_every_name(fills: dict[str, int], stages: Sequence[Stage]) -> dict[str, int]:
    """A mask keeps its fill under the new names that stages give it."""
    for stage in (inner for outer in stages for inner in outer.walk()):
        renames = stage.traits.renames
        fills = {new: fills[old] for old in fills for new in renames.get(old, ())} | fills
    return fills


def masks_at_the_start(stages: Sequence[Stage], declared: Masks) -> frozenset[str | int]:
    """The fields of the dataset's samples, or the parts of its tuples, that are masks."""
    found: set[str | int] = {*mask_fills(declared)}
    for stage in reversed([inner for outer in stages for inner in outer.walk()]):
        found |= {*mask_fills(stage.keywords["masks"])} if _takes_masks(stage) else set()
        found |= {old for old, new in stage.traits.renames.items() if found.intersection(new)}
    return frozenset(found)


def _takes_masks(stage: Stage) -> bool:
    argument = stage.func.model.model_fields.get("masks")
    return argument is not None and argument.annotation == Masks
