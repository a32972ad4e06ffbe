"""Say why a stage does not fit the sample that it gets, and what to do about it."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from batchwright.data.batches import describe, kind_of, to_values
from batchwright.data.images import Images, is_pixels
from batchwright.data.images.checks import has_channels_last
from batchwright.data.stacks import Stacks
from batchwright.errors import SpecError, suggest
from batchwright.pipelines.ops.chunk import SampleError
from batchwright.pipelines.ops.stages import Apply
from batchwright.pipelines.planning.probe import Finding
from batchwright.specs.catalog import catalog
from batchwright.specs.stages import Stage

_KINDS = {"pixels": "pixels", "tensor": "a float tensor"}


class Misfit(SpecError):
    """A stage failed on the first sample: the spec's fault, unless other samples pass."""


def misfit(error: SampleError, stage: Stage, trace: Sequence[Finding]) -> Misfit:
    sample, field = trace[-1].sample, stage.field
    if not isinstance(sample, Mapping):
        context = f"The sample is a {type(sample).__name__}; convert_dict names its parts"
    elif field in sample:
        context = f"Here {field!r} is {describe(sample[field])} {_origin(field, trace)}"
    else:
        context = f"Here the fields are {list(sample)}"
    said = str(error).rstrip(".")
    return Misfit(f"{said}{'' if said.endswith('?') else '.'} {context}.")


def require_field(stage: Stage, trace: Sequence[Finding], later: Sequence[Stage]) -> None:
    """Refuse a stage whose field does not hold what it `needs`."""
    needs, field, last = stage.traits.needs, stage.field, trace[-1]
    if needs is None and "field" not in stage.keywords:
        return
    if last.batch is None:
        raise SpecError(
            f"{stage.place}: {stage.name} needs named fields, but the sample is a "
            f"{type(last.sample).__name__}. Put convert_dict before it."
        )
    if needs and isinstance(last.batch.get(field), Stacks):
        raise SpecError(
            f"{stage.place}: {stage.name} needs one image in {field!r}, but there are several "
            f"{_origin(field, trace)}. Move it into that stage's own `transforms`."
        )
    kinds = _kinds(trace, field)
    if needs is None or kinds[-1] == needs:
        return
    value = last.sample.get(field)
    if (
        needs == "tensor"
        and not isinstance(last.batch.get(field), Images)
        and kind_of(value) == needs
    ):
        return  # A float array that no stage has taken as pixels.
    found = (
        f"{field!r} is {describe(last.sample[field])} {_origin(field, trace)}"
        if field in last.batch
        else f"there is no {field!r} yet"
    )
    givers = [it for it in later if it.traits.gives == needs and it.field == field]
    takers = [
        finding.op.stage
        for finding, (before, after) in zip(trace[1:], pairwise(kinds), strict=True)
        if isinstance(finding.op, Apply) and before == needs != after
    ]
    if givers:
        remedy = f"Move it after {givers[0].name}."
    elif takers and stage.traits.gives == kinds[-1]:
        remedy = f"Remove it, since {takers[-1].name} has done its work. {takers[-1].traits.hint}"
    elif takers:
        remedy = f"Move it before {takers[-1].name}."
    elif needs == "pixels" and getattr(value, "ndim", 0) in (2, 3):
        remedy = "If it is an image, put {type: to_pixels, channels: first} or `last` before it."
    elif field in last.batch and needs == "pixels":
        remedy = "Give it a NumPy array of height x width x channels, or a Pillow image."
    else:
        every = (entry.component for entry in catalog.entries("transform"))
        remedy = f"Put {' or '.join(it.name for it in every if it.traits.gives == needs)} before it"
        remedy += "." if field in last.batch else f", or set `field`. {suggest(field, last.batch)}"
    raise SpecError(
        f"{stage.place}: {stage.name} needs {_KINDS[needs]} in {field!r}, but {found}. "
        + remedy.rstrip()
    )


def _kinds(trace: Sequence[Finding], field: str) -> list[str | None]:
    """What the field holds after each op. Floats that a stage made of uint8 are finished."""
    kinds: list[str | None] = []
    was_uint8 = False
    for finding in trace:
        column = (finding.batch or {}).get(field)
        if isinstance(column, Images):
            kinds.append("tensor" if column.is_float else "pixels")
            was_uint8 = column.dtype == np.uint8
        elif column is None or not is_pixels(value := to_values(column)[0]):
            kinds.append(None if column is None else kind_of(value))
        elif value.dtype == np.uint8:
            kinds.append("pixels")
            was_uint8 = True
        elif (was_uint8 and value.dtype.kind == "f") or not has_channels_last(value.shape):
            kinds.append("tensor" if value.dtype.kind == "f" else None)
        else:
            kinds.append("pixels")
    return kinds


def _origin(field: str, trace: Sequence[Finding]) -> str:
    makers = [finding.op.name for finding in trace[1:] if field in finding.changed]
    return f"after {', '.join(makers)}" if makers else "from the dataset"
