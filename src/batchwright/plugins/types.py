"""Argument types that several components share."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, WithJsonSchema

LARGEST_SIDE = 1 << 14

Side = Annotated[int, Field(gt=0, le=LARGEST_SIDE)]
Size = Side | tuple[Side, Side]
Margin = Annotated[int, Field(ge=0, le=LARGEST_SIDE)]
Padding = Margin | tuple[Margin, Margin] | tuple[Margin, Margin, Margin, Margin]
Level = Annotated[int, Field(ge=0, le=255)]
Probability = Annotated[float, Field(ge=0, le=1)]
Function = Annotated[Callable[..., Any], WithJsonSchema({"not": {}, "title": "a Python callable"})]
"""No spec file can give one."""
Mode = Literal["RGB", "L", "RGBA", "index", "raw"]


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("should be [lowest, highest]")
    return bounds


def _above_zero(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] <= 0:
        raise ValueError("should be above 0")
    return bounds


Range = Annotated[tuple[float, float], AfterValidator(_ascending)]
PositiveRange = Annotated[Range, AfterValidator(_above_zero)]
UnsignedRange = Annotated[tuple[NonNegativeFloat, NonNegativeFloat], AfterValidator(_ascending)]


def between(lowest: float, highest: float) -> Callable[[Range], Range]:
    """A validator for a `Range`."""

    def check(bounds: Range) -> Range:
        if bounds[0] < lowest or bounds[1] > highest:
            raise ValueError(f"should lie within [{lowest:g}, {highest:g}]")
        return bounds

    return check


def margins(padding: Padding) -> tuple[int, ...]:
    """Left, top, right and bottom."""
    return ((padding,) * 4 if isinstance(padding, int) else (*padding, *padding))[:4]


def height_and_width(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def uses_named_fields(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The `refine` of a stage that looks only at its `field`, `source` and `followers`."""
    named = [arguments[name] for name in ("field", "source") if name in arguments]
    return {"uses": [*named, *(arguments["followers"].fields if "followers" in arguments else ())]}
