"""Refuse a stage that would run, and give what nobody wants."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from batchwright.data.batches import kind_of
from batchwright.data.images import is_pixels
from batchwright.errors import SpecError
from batchwright.followers.pictures import Mask
from batchwright.pipelines.ops.stages import Apply
from batchwright.pipelines.planning.probe import Finding
from batchwright.specs.stages import Stage

_LARGEST_MEAN, _LARGEST_DEVIATION = 2, 8  # Far more than values from 0 to 1 can have.


def refuse_slips(stage: Stage, trace: Sequence[Finding]) -> None:
    if stage.traits.normalizes:
        _refuse_repeat_or_levels(stage, trace)
    if stage.traits.loads:
        _refuse_picture_as_mask(stage, trace)


def _refuse_repeat_or_levels(stage: Stage, trace: Sequence[Finding]) -> None:
    field, start = stage.field, f"{stage.place}: {stage.name}"
    for before, finding in reversed(list(pairwise(trace))):
        assert isinstance(finding.op, Apply)
        earlier = [it for it in finding.op.stage.walk() if it.field == field]
        if repeated := [it for it in earlier if it.traits.normalizes]:
            raise SpecError(
                f"{start} would normalise {field!r} again, after {repeated[0].place}. Remove one."
            )
        if any(it.traits.gives == "tensor" for it in earlier):
            _refuse_levels(stage, before.sample.get(field), trace[-1].sample.get(field))
            return


def _refuse_levels(stage: Stage, levels: Any, values: Any) -> None:
    """`levels` is the image before it became a tensor, and `values` is what the stage gets."""
    mean, std = (np.max(it or 0) for it in stage.traits.normalizes or ())
    are_levels = mean > _LARGEST_MEAN or std > _LARGEST_DEVIATION
    is_scaled = is_pixels(levels) and levels.dtype.kind == "u" and kind_of(values) == "tensor"
    if are_levels and is_scaled and 0 < values.max() <= 1:
        white = 255 if levels.dtype == np.uint8 else "the level that became 1"
        raise SpecError(
            f"{stage.place}: {stage.name} has a mean and deviation in stored levels, but "
            f"{stage.field!r} has been scaled to between 0 and 1. Divide them by {white}."
        )


def _refuse_picture_as_mask(stage: Stage, trace: Sequence[Finding]) -> None:
    def files(at: int, loader: Stage) -> Any:
        if isinstance(trace[at].sample.get(loader.field), bytes):
            return loader.field
        return list(loader.traits.reads or [loader.source or "path"]), loader.root

    def is_mask(loader: Stage) -> bool:
        kind = loader.keywords.get("followers", {}).get(loader.field)
        return loader.traits.gives_mask or isinstance(kind, Mask)

    for at, finding in enumerate(trace[1:]):
        other = finding.op.stage if isinstance(finding.op, Apply) else stage
        if (
            other.traits.loads
            and is_mask(other) != is_mask(stage)
            and files(at, other) == files(-1, stage)
        ):
            mask, image = (stage, other) if is_mask(stage) else (other, stage)
            raise SpecError(
                f"{mask.place}: {mask.name} would load the file of {image.field!r} as a mask. Set "
                f"its `source` to the field that names the mask's file, of {list(trace[0].sample)}."
            )
