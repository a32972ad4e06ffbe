"""Say why a stage does not fit the sample that it gets, and what to do about it."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from batchwright.data.batches import describe, kind_of, to_values
from batchwright.data.images import Images
from batchwright.data.stacks import Stacks
from batchwright.errors import SpecError, suggest
from batchwright.pipelines.ops.chunk import SampleError
from batchwright.pipelines.ops.stages import Apply
from batchwright.pipelines.planning.probe import Finding
from batchwright.registry.stages import Stage

_KINDS = {"pixels": "uint8 pixels", "tensor": "a float tensor"}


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


def require_field(
    stage: Stage,
    trace: Sequence[Finding],
    later: Sequence[Stage],
    providers: Mapping[str, list[str]],
) -> None:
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
    if needs is None or _kind(last, field) == needs:
        return
    found = (
        f"{field!r} is {describe(last.sample[field])} {_origin(field, trace)}"
        if field in last.batch
        else f"there is no {field!r} yet"
    )
    givers = [it for it in later if it.traits.gives == needs and it.field == field]
    takers = [
        after.op.stage
        for before, after in pairwise(trace)
        if isinstance(after.op, Apply) and _kind(before, field) == needs != _kind(after, field)
    ]
    if givers:
        remedy = f"Move it after {givers[0].name}."
    elif takers and stage.traits.gives == _kind(last, field):
        remedy = f"Remove it, since {takers[-1].name} has done its work. {takers[-1].traits.hint}"
    elif takers:
        remedy = f"Move it before {takers[-1].name}."
    elif field in last.batch and needs == "pixels":
        remedy = "Give it a uint8 NumPy array of height x width x channels, or a Pillow image."
    else:
        remedy = f"Put {' or '.join(providers.get(needs, ['a stage that gives it']))} before it"
        remedy += "." if field in last.batch else f", or set `field`. {suggest(field, last.batch)}"
    raise SpecError(
        f"{stage.place}: {stage.name} needs {_KINDS[needs]} in {field!r}, but {found}. "
        + remedy.rstrip()
    )


def _kind(finding: Finding, field: str) -> str | None:
    if (column := (finding.batch or {}).get(field)) is None:
        return None
    if isinstance(column, Images):
        return "tensor" if column.is_float else "pixels"
    return kind_of(to_values(column)[0])


def _origin(field: str, trace: Sequence[Finding]) -> str:
    makers = [finding.op.name for finding in trace[1:] if field in finding.changed]
    return f"after {', '.join(makers)}" if makers else "from the dataset"
