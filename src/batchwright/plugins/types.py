"""Argument types that several components share."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, WithJsonSchema

LARGEST_SIDE = 1 << 14

Side = Annotated[int, Field(gt=0, le=LARGEST_SIDE)]
Size = Side | tuple[Side, Side]
Level = Annotated[int, Field(ge=0, le=255)]
Probability = Annotated[float, Field(ge=0, le=1)]
Function = Annotated[Callable[..., Any], WithJsonSchema({"not": {}, "title": "a Python callable"})]
"""No spec file can give one."""
Mode = Literal["RGB", "L", "RGBA", "index"]


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("should be [lowest, highest]")
    return bounds


Range = Annotated[tuple[float, float], AfterValidator(_ascending)]
UnsignedRange = Annotated[tuple[NonNegativeFloat, NonNegativeFloat], AfterValidator(_ascending)]


def height_and_width(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def uses_named_fields(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The `refine` of a stage that looks only at its `field`, `source` and `masks`."""
    named = [arguments[name] for name in ("field", "source") if name in arguments]
    return {"uses": [*named, *(arguments.get("masks") or ())]}
